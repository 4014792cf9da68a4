"""Padded bins."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sdtvm.strategy import (
    LONG_SHOT,
    Format,
    Guess,
    Hardware,
    Indices,
    PaddedBins,
    Pattern,
    Plan,
    Settings,
    Strategy,
    Task,
    Tiling,
    by_length,
    fills_a_load,
    guesses,
)

_LATENCY_BOUND = 1_800_000  # entries at k <= 8 up to which the wait saved is worth more than the padding
_SHAPES = (2, 2), (4, 4), (6, 6), (8, 8), (12, 12), (16, 16), (16, 4), (32, 4)  # a lane's entries and batch
_LONG_THREADS = 512
_LONG_DEPTHS = range(8, 25, 4)  # plain bins hold shorter rows whole, and more would spill registers
_WELL_FILLED = 0.75  # from which the padding hardly decides what fits L2
_OFFERED = 12
_MOST_GATHERED = 32  # elements of X that a lane has in flight


class Padded(Strategy):
    """Saves one of a lane's three waits for memory, at the price of padding. It suits small products."""

    name = "padded_bins"
    serves_attention = True
    packs_on_device = True
    wins_by_padding = True

    def promise(self, task: Task) -> float:
        if not task.target.is_gpu:
            return LONG_SHOT
        limits, fill = task.limits, task.features["binned_fill"]
        if fill < _WELL_FILLED and fill * limits.cache_share_bytes < task.csr_bytes <= limits.cache_bytes:
            return 0  # its padding would push the matrix out of L2
        size = _load(task) * max(task.row_bytes / 32, 1) ** 1.5 / _LATENCY_BOUND
        return max(2.5 / (1 + size**3), LONG_SHOT)

    def plans(self, task: Task) -> Iterator[Plan]:
        on_cpu = guesses(task, entries_per_lane={4: 0, 8: 0.1})
        for place, guess in enumerate(_gpu_guesses(task) if task.target.is_gpu else on_cpu):
            entries = guess.chosen["entries_per_lane"]
            settings = Settings(entries_per_lane=entries, run=math.gcd(entries, guess.run))
            yield Plan(self.name, settings, guess.tiling, guess.hardware)
            if place == 0 and task.target.is_gpu and task.k == 1:
                yield from self._with_long_rows(task)

    def _with_long_rows(self, task: Task) -> Iterator[Plan]:
        """A block of deep lanes for each long row, so that none is cut, and shallow lanes for the others."""
        depth = -(-task.pattern.max_length // (4 * _LONG_THREADS)) * 4
        if depth in _LONG_DEPTHS and not fills_a_load(task):
            entries = 2 if task.pattern.mean_length < 3 else 4
            long = {"long_rows": _LONG_THREADS * entries, "long_per_lane": depth}
            registers = 16 + 2 * depth * task.working_dtype.itemsize // 4  # a gather replaces its column
            settings = Settings(entries_per_lane=entries, run=entries, **long)
            yield Plan(self.name, settings, Tiling(_LONG_THREADS), Hardware(depth, registers))

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, dict(plan.representation)
        if settings.pop("long_rows", None) is None:
            return [PaddedBins(slots, **settings)]
        depth = settings.pop("long_per_lane", 0)
        return [PaddedBins(slots, **settings | {"entries_per_lane": depth}), PaddedBins(slots, **settings)]

    def divide(self, pattern: Pattern, plan: Plan) -> Sequence[Indices]:
        if "long_rows" not in plan.representation:
            return super().divide(pattern, plan)
        short, long, _ = by_length(pattern, plan.representation.long_rows)
        return [long, short]


def _load(task: Task) -> float:
    """The entries that would keep an H200 as busy."""
    return max(task.pattern.nnz, 1) / task.limits.relative_size


def _gpu_guesses(task: Task) -> Iterator[Guess]:
    """Threads and entries go together, since their product says whether a row must be cut."""
    first = next(guesses(task))
    tiling, is_wide = first.tiling, fills_a_load(task)
    most, run = _MOST_GATHERED // (4 if is_wide else 1), 1 if is_wide and task.k == 1 else 4
    options = [
        (threads, entries, batch)
        for threads in (128, 256, 512, 1024)
        for entries, batch in _SHAPES
        if batch * tiling.vector * tiling.repeats <= most
    ]
    penalties = _penalties(task, tiling.column_lanes, *np.array(options).T)
    for best in penalties.argsort(kind="stable")[:_OFFERED]:
        threads, entries, batch = options[best]
        yield first.varied(
            task, threads=threads, entries_per_lane=entries, in_flight=batch, ahead=batch < entries, run=run
        )


def _penalties(
    task: Task, column_lanes: int, threads: NDArray, entries: NDArray, batches: NDArray
) -> NDArray:
    """Rounded from a least-squares fit to timings on Hopper."""
    slots, is_vector = threads // column_lanes, task.k == 1
    best_entries = (3.4 if is_vector else 3.7) + 0.25 * math.log2(_load(task) / 300_000) - fills_a_load(task)
    return (
        -(0.2 if is_vector else 0.4) * np.log(PaddedBins.fills(task.pattern, slots, entries))
        + (0.02 if is_vector else 0.045) * (np.log2(entries) - best_entries) ** 2
        + (0.015 * np.log2(threads / 240) ** 2 if is_vector else 0.04 * np.log2(threads / 140) ** 2)
        + 0.15 * (task.pattern.max_length > slots * entries)
        + (0.1 if is_vector else 0.06) * (batches < entries)
    )

"""Padded bins."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sdtvm.strategy import (
    LONG_SHOT,
    Format,
    Guess,
    Indices,
    PaddedBins,
    Pattern,
    Plan,
    Settings,
    Strategy,
    Task,
    by_length,
    guesses,
)

_LATENCY_BOUND = 1_800_000  # entries at k <= 8 up to which the wait saved is worth more than the padding
_SHAPES = (2, 2), (4, 4), (6, 6), (8, 8), (12, 12), (16, 16), (16, 4), (32, 4)  # a lane's entries and batch
_OFFERED = 12
_MOST_GATHERED = 32  # elements of X that a lane has in flight


class _LongRows(PaddedBins):
    name = "long"


class Padded(Strategy):
    """Saves one of a lane's three waits for memory, at the price of padding. It suits small products."""

    name = "padded_bins"
    packs_on_device = True
    wins_by_padding = True

    def promise(self, task: Task) -> float:
        if not task.target.is_gpu:
            return LONG_SHOT
        size = _load(task) * max(task.row_bytes / 32, 1) ** 1.5 / _LATENCY_BOUND
        return max(2.5 / (1 + size**3), LONG_SHOT)

    def plans(self, task: Task) -> Iterator[Plan]:
        on_cpu = guesses(task, entries_per_lane={4: 0, 8: 0.1})
        for guess in _gpu_guesses(task) if task.target.is_gpu else on_cpu:
            entries = guess.chosen["entries_per_lane"]
            settings = Settings(entries_per_lane=entries, run=math.gcd(entries, guess.run))
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, plan.representation
        rest = PaddedBins(slots, settings.entries_per_lane, settings.run)
        return (
            [_LongRows(slots, settings.long_per_lane, settings.run), rest]
            if "long_rows" in settings
            else [rest]
        )

    def divide(self, pattern: Pattern, plan: Plan) -> Sequence[Indices]:
        if "long_rows" not in plan.representation:
            return super().divide(pattern, plan)
        return by_length(pattern, plan.representation.long_rows)[1::-1]


def _load(task: Task) -> float:
    """The entries that would keep an H200 as busy."""
    return max(task.pattern.nnz, 1) / task.limits.relative_size


def _gpu_guesses(task: Task) -> Iterator[Guess]:
    """Threads and entries go together, since their product says whether a row must be cut."""
    first = next(guesses(task))
    tiling = first.tiling
    options = [
        (threads, entries, batch)
        for threads in (128, 256, 512, 1024)
        for entries, batch in _SHAPES
        if batch * tiling.vector * tiling.repeats <= _MOST_GATHERED
    ]
    penalties = _penalties(task, tiling.column_lanes, *np.array(options).T)
    for best in penalties.argsort(kind="stable")[:_OFFERED]:
        threads, entries, batch = options[best]
        yield first.varied(
            task, threads=threads, entries_per_lane=entries, in_flight=batch, ahead=batch < entries, run=4
        )


def _penalties(
    task: Task, column_lanes: int, threads: NDArray, entries: NDArray, batches: NDArray
) -> NDArray:
    """Rounded from a least-squares fit to timings on an H200."""
    slots, is_vector = threads // column_lanes, task.k == 1
    best_entries = (3.0 if is_vector else 3.7) + 0.25 * math.log2(_load(task) / 300_000)
    return (
        -0.4 * np.log(PaddedBins.fills(task.pattern, slots, entries))
        + 0.045 * (np.log2(entries) - best_entries) ** 2
        + (0.02 * np.log2(threads / 360) ** 2 if is_vector else 0.05 * np.log2(threads / 128) ** 2)
        + 0.15 * (task.pattern.max_length > slots * entries)
        + (0.1 if is_vector else 0.04) * (batches < entries)
    )

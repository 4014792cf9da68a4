"""Plans over `ColumnTiles`: the sizes of tiles, panels and blocks, from the device's limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sdtvm.formats.column_tiles import MOST_TILE_COLUMNS, ColumnTiles
from sdtvm.plan import LINE_BYTES, WARP, Plan, Settings, power_of_two_above
from sdtvm.strategy.choices import fills_a_load, gpu_vector
from sdtvm.strategy.guesses import Guess, guesses
from sdtvm.strategy.penalties import Penalties
from sdtvm.strategy.row_wise import Strategy
from sdtvm.task import Task

_CPU_TILE_BYTES = 1 << 18  # which stays in a core's own cache
_PANEL_BLOCKS = 8  # that a panel should fill
_MOST_ROUNDS, _SPARE_REUSE = 16, 1.25
_LEAST_PER_LANE, _MOST_PER_LANE = 32, 4096  # more would no longer shrink the cost of a block's copy


class _Size(NamedTuple):
    """Of the cell where a tile and a panel meet."""

    shared_share: float
    """Of a multiprocessor's shared memory. The rest stays L1, for A and the remainder."""
    panel_rounds: int
    """The usual most. A taller panel reads a tile more often, and its finisher takes longer."""


class SharedTiles(Strategy):
    """A GPU's block copies a tile of X to shared memory, and gathers there."""

    wins_by_padding = sorts_entries = True

    def plans(self, task: Task) -> Iterator[Plan]:
        choices = guesses(
            task,
            entries_per_lane={_LEAST_PER_LANE: 0},  # so that it is no choice: the waves decide
            run={2 if fills_a_load(task) else 4: 0},
            **_tile_choices(task),
            **_gpu_choices(task) if task.target.is_gpu else {},
        )
        for guess in choices:
            tiling, chosen, pattern = guess.tiling, guess.chosen, task.pattern
            blocks = chosen["waves"] * task.limits.multiprocessors * _resident_blocks(task, guess)
            per_lane = min(
                max(power_of_two_above(pattern.nnz / blocks / tiling.slots), _LEAST_PER_LANE), _MOST_PER_LANE
            )
            settings = Settings(
                tile_columns=_tile_columns(task, guess),
                panel_rows=_panel_rows(task, guess, per_lane),
                height=WARP // tiling.column_lanes if task.target.is_gpu else 1,
                piece_entries=chosen["piece_entries"],
                entries_per_lane=per_lane,
                least_entries=chosen["least_entries"],
                least_reuse=chosen["least_reuse"],
                run=guess.run,
            )
            hardware = guess.hardware
            if task.target.is_gpu:  # shared memory allows no more blocks, so they may have all the registers
                registers = task.limits.multiprocessor_registers // task.limits.block_threads
                batch = max(hardware.batch // tiling.repeats, guess.run)
                hardware = replace(hardware, batch=batch, max_registers=registers, streams=True)
            yield Plan(self.name, settings, tiling, hardware)

    def formats(self, plan: Plan) -> list[ColumnTiles]:
        return [ColumnTiles(plan.schedule.slots, **plan.representation)]


def _tile_choices(task: Task) -> dict[str, Penalties]:
    """A wider X gains less in a tile and has dearer totals, so it leaves more to the remainder.

    `waves` is how often the blocks fill the device. More even out their times, and copy more tiles.
    """
    if task.k == 1:
        return {
            "size": {_Size(0.85, 4): 0, _Size(0.5, 8): 0.004},
            "waves": {2: 0, 4: 0.005, 8: 0.04},
            "piece_entries": {256: 0, 64: 0.03},
            "least_entries": {4: 0, 2: 0.03, 16: 0.05},
            "least_reuse": {1: 0},
        }
    return {
        "size": {_Size(0.85, 16): 0, _Size(0.85, 4): 0.03},
        "waves": {4: 0, 2: 0.006, 8: 0.04},
        "piece_entries": {256: 0, 128: 0.03},
        "least_entries": {16: 0, 32: 0.02, 8: 0.03},
        "least_reuse": {4: 0, 8: 0.02} if task.row_bytes < LINE_BYTES else {8: 0, 4: 0.02},
    }


def _gpu_choices(task: Task) -> dict[str, Penalties]:
    """A row of the tile should be one line, which the lanes read without a bank conflict."""
    vector, limits = gpu_vector(task), task.limits
    lanes = min(power_of_two_above(task.k / vector), LINE_BYTES // (vector * task.dtype.itemsize), WARP)
    is_half = task.dtype != task.working_dtype  # once widened, a load takes twice the registers
    # Two lines halve the passes over A, and the columns of a tile.
    has_two_lines = task.k > lanes * vector and not is_half
    # Where bank conflicts or a large remainder leave gaps, a second resident block fills them.
    whole, half = limits.block_threads, limits.block_threads // 2
    in_flight = {8: 0, 16: 0.03} if task.k == 1 else {4: 0} if is_half else {8: 0}
    half_penalty = 0.025 if task.k == 1 else -0.01 if task.row_bytes < LINE_BYTES else 0.01
    return {
        "columns": {(lanes, 2): 0, (lanes, 1): 0.005} if has_two_lines else {(lanes, 1): 0},
        "threads": {whole: 0, half: half_penalty},
        "in_flight": {2: 0, 4: 0.02} if fills_a_load(task) else in_flight,  # more would spill
        "ahead": {True: 0, False: 0.03},
        "spare_registers": {0: 0},
    }


def _resident_blocks(task: Task, guess: Guess) -> int:
    """On a multiprocessor. With two, one computes while the other copies its tile, but tiles are smaller."""
    return max(task.limits.block_threads // guess.tiling.threads, 1)


def _panel_rows(task: Task, guess: Guess, per_lane: int) -> int:
    """A panel grows past the usual if that lets even evenly scattered entries stay in their tiles."""
    mean_length, slots, chosen = max(task.pattern.mean_length, 1), guess.tiling.slots, guess.chosen
    rounds = min(power_of_two_above(_PANEL_BLOCKS * per_lane / mean_length), chosen["size"].panel_rounds)
    needed = power_of_two_above(
        _SPARE_REUSE * chosen["least_reuse"] * task.pattern.cols / mean_length / slots
    )
    return (needed if rounds < needed <= _MOST_ROUNDS else rounds) * slots


def _tile_columns(task: Task, guess: Guess) -> int:
    nbytes, limits = _CPU_TILE_BYTES, task.limits
    if task.target.is_gpu:
        share = (
            limits.multiprocessor_shared_bytes
            * guess.chosen["size"].shared_share
            / _resident_blocks(task, guess)
        )
        nbytes = min(int(share), limits.block_shared_bytes)
    return max(min(nbytes // (guess.tiling.tile_width * task.dtype.itemsize) - 1, MOST_TILE_COLUMNS), 1)

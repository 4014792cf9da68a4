"""Plans over `ColumnTiles`: the sizes of tiles, panels and blocks, from the device's limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sdtvm.formats.column_tiles import MOST_TILE_COLUMNS, ColumnTiles
from sdtvm.plan import LINE_BYTES, WARP, Plan, Settings
from sdtvm.strategy.choices import gpu_vector
from sdtvm.strategy.guesses import Guess, guesses
from sdtvm.strategy.penalties import Penalties, power_of_two_above
from sdtvm.strategy.row_wise import Strategy
from sdtvm.task import Task

_SHARED_SHARE = 0.85  # of a multiprocessor's shared memory; the rest stays L1, for A and the remainder
_CPU_TILE_BYTES = 1 << 18  # which stays in a core's own cache
_PANEL_BLOCKS, _PANEL_ROUNDS = 8, 16  # a taller panel fills its blocks better, and its finisher takes longer
_LEAST_PER_LANE, _MOST_PER_LANE = 32, 4096  # more would no longer shrink the cost of a block's copy


class SharedTiles(Strategy):
    """A GPU's block copies a tile of X to shared memory, and gathers there."""

    wins_by_padding = True

    def plans(self, task: Task) -> Iterator[Plan]:
        is_narrow = task.k * task.dtype.itemsize < LINE_BYTES
        choices = guesses(
            task,
            # How often the blocks fill the device. More even out their times, and copy more tiles.
            waves={4: 0, 8: 0.02, 2: 0.03},
            piece_entries={64: 0, 128: 0.01, 256: 0.04} if is_narrow else {256: 0, 128: 0.02},
            least_entries={4: 0, 16: 0.03} if is_narrow else {8: 0, 24: 0.03},
            entries_per_lane={_LEAST_PER_LANE: 0},  # so that it is no choice: the waves decide
            run={4: 0},
            **_gpu_choices(task) if task.target.is_gpu else {},
        )
        for guess in choices:
            tiling, chosen, pattern = guess.tiling, guess.chosen, task.pattern
            blocks = chosen["waves"] * task.limits.multiprocessors * _resident_blocks(task, guess)
            per_lane = min(
                max(power_of_two_above(pattern.nnz / blocks / tiling.slots), _LEAST_PER_LANE), _MOST_PER_LANE
            )
            panel_rows = power_of_two_above(_PANEL_BLOCKS * per_lane / max(pattern.mean_length, 1))
            settings = Settings(
                tile_columns=_tile_columns(task, guess),
                panel_rows=min(panel_rows, _PANEL_ROUNDS) * tiling.slots,
                height=WARP // tiling.column_lanes if task.target.is_gpu else 1,
                piece_entries=chosen["piece_entries"],
                entries_per_lane=per_lane,
                least_entries=chosen["least_entries"],
                least_reuse=1 if is_narrow else 4,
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


def _gpu_choices(task: Task) -> dict[str, Penalties]:
    """A row of the tile should be one line, which the lanes read without a bank conflict."""
    vector, limits = gpu_vector(task), task.limits
    lanes = min(power_of_two_above(task.k / vector), LINE_BYTES // (vector * task.dtype.itemsize), WARP)
    is_half = task.dtype != task.working_dtype  # once widened, a load takes twice the registers
    # Two lines halve the passes over A, and the columns of a tile.
    two_lines = {(lanes, 2): 0.005} if task.k > lanes * vector and not is_half else {}
    return {
        "columns": {(lanes, 1): 0.0, **two_lines},
        "threads": {limits.block_threads: 0, limits.block_threads // 2: 0.025},
        "in_flight": {8: 0, 16: 0.01} if task.k == 1 else {4: 0} if is_half else {8: 0, 4: 0.01},
        "ahead": {True: 0, False: 0.02},
        "spare_registers": {0: 0},
    }


def _resident_blocks(task: Task, guess: Guess) -> int:
    """On a multiprocessor. With two, one computes while the other copies its tile, but tiles are smaller."""
    return max(task.limits.block_threads // guess.tiling.threads, 1)


def _tile_columns(task: Task, guess: Guess) -> int:
    nbytes, limits = _CPU_TILE_BYTES, task.limits
    if task.target.is_gpu:
        share = limits.multiprocessor_shared_bytes * _SHARED_SHARE / _resident_blocks(task, guess)
        nbytes = min(int(share), limits.block_shared_bytes)
    return max(min(nbytes // (guess.tiling.tile_width * task.dtype.itemsize) - 1, MOST_TILE_COLUMNS), 1)

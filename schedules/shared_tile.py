"""A tile of X in shared memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tvm.ir import Expr, IRModule

from sdtvm.strategy import (
    Bands,
    Guess,
    Indices,
    Pass,
    Pattern,
    Plan,
    Settings,
    Structured,
    Target,
    Task,
    blocks,
    budgeted,
    guesses,
    passes,
    require_shared,
)

_LINE_BYTES = 128  # of X's row in the tile: a narrower one would leave banks of shared memory idle
_LEAST_READS = 2  # of each row of the tile; with fewer the copy saves nothing


class SharedTile(Structured):
    """A block copies the range of X that its rows read, once. It suits narrow and banded matrices.

    The CPU has no such memory, and runs the same bands straight from X.
    """

    name = "shared_tile"

    def plans(self, task: Task) -> Iterator[Plan]:
        threads, tile_bytes = {1024: 0, 512: 0.02, 256: 0.04}, {64 << 10: 0, 32 << 10: 0.01}
        for guess in guesses(task, threads=threads, lanes={1: 0, 4: 0.02}, tile_bytes=tile_bytes):
            guess = _tall(task, guess) if task.target.is_gpu else guess
            row_bytes = guess.tiling.tile_width * task.dtype.itemsize
            settings = Settings(
                lanes=guess.chosen["lanes"],
                # Rounded up, so that one binary serves many narrow matrices.
                span=min(guess.chosen["tile_bytes"] // row_bytes, 1 << task.pattern.cols.bit_length()),
                run=guess.run,
                **self.rest_settings(task, guess),
            )
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def own_format(self, plan: Plan) -> Bands:
        settings = plan.representation
        return Bands(plan.schedule.slots, settings.lanes, settings.span, settings.run)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        layout, longest = self.own_format(plan), plan.representation.long_rows or pattern.nnz
        rows = np.flatnonzero(pattern.lengths <= longest).astype(np.int32)
        spans, entries = layout.ranges(pattern, rows)[:, 1], blocks.entry_counts(pattern, rows, layout.height)
        return blocks.rows_of_groups(
            rows, layout.height, (spans <= layout.span) & (spans <= entries // _LEAST_READS)
        )

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        layout = self.own_format(plan)
        spans = layout.ranges(pattern, np.arange(pattern.rows, dtype=np.int32))[:, 1]
        return (
            f"a band of {layout.height} rows has {pattern.nnz / len(spans):,.0f} entries over "
            f"{spans.mean():,.0f} columns in the mean, a tile holds {layout.span:,}"
        )

    def require_fit(self, task: Task, plan: Plan) -> None:
        if task.target.is_gpu:
            require_shared(
                task, plan, self.own_format(plan).span * plan.schedule.tile_width * task.dtype.itemsize
            )
        super().require_fit(task, plan)

    def thread_passes(self, plan: Plan) -> list[Pass]:
        return [passes.stage_operand(Bands.name, plan.representation.span)]

    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        mod = super().lower(mod, plan, target, width)
        return passes.anchor_tile()(mod) if target.is_gpu else mod


def _tall(task: Task, guess: Guess) -> Guess:
    """Many rows by few columns, so that many entries share the copy."""
    vector, batch = guess.tiling.vector, min(guess.hardware.batch, 4)
    column_lanes = min(guess.tiling.column_lanes, _LINE_BYTES // (vector * task.dtype.itemsize))
    tiling = replace(
        guess.tiling, slots=guess.chosen["threads"] // column_lanes, column_lanes=column_lanes, repeats=1
    )
    return budgeted(task, replace(guess, tiling=tiling, hardware=replace(guess.hardware, batch=batch)))

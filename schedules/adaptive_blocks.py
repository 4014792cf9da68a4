"""Adaptive 2-D blocks."""

from collections.abc import Iterator

import numpy as np

from sdtvm.strategy import (
    LONG_SHOT,
    AdaptiveBlocks,
    Indices,
    Pattern,
    Plan,
    Settings,
    Structured,
    Task,
    adaptive,
    blocks,
    group_guess,
    guesses,
    is_streamed,
    reuse,
    shallow_choices,
)

_LEAST_REUSE = 2  # of a column, among the rows of a band
_MOST_ENTRIES = 10_000_000  # it packs on the host, which beyond that would be nearly all of a GPU's set-up


class Adaptive(Structured):
    """Stores each block in the way that takes fewest bytes. It suits SpMV on clusters of mixed density.

    A band of rows takes part if at least half of its entries lie in dense or CSR blocks.
    """

    name = "adaptive_blocks"

    def promise(self, task: Task) -> float:
        if task.target.is_gpu and task.pattern.nnz > _MOST_ENTRIES:
            return 0
        return 0.4 if is_streamed(task) and reuse(task.pattern, adaptive.SIDE) >= _LEAST_REUSE else LONG_SHOT

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task, **shallow_choices(task)):
            guess = group_guess(task, guess, adaptive.SIDE, adaptive.CSR_ENTRIES)
            # A lane takes a whole block at a time, so it needs more entries than in a row.
            per_lane = max(2 * guess.entries_per_lane, adaptive.SIDE**2)
            settings = Settings(entries_per_lane=per_lane, run=guess.run, **self.rest_settings(task, guess))
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def own_format(self, plan: Plan) -> AdaptiveBlocks:
        settings = plan.representation
        return AdaptiveBlocks(plan.schedule.slots, settings.entries_per_lane, settings.run)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        rows = np.arange(pattern.rows, dtype=np.int32)
        entries, (*_, loose) = (
            blocks.entry_counts(pattern, rows, adaptive.SIDE),
            adaptive.kind_counts(pattern, rows),
        )
        longest = plan.representation.long_rows or pattern.nnz
        return blocks.rows_of_groups(rows, adaptive.SIDE, (loose <= entries // 2) & (entries <= longest))

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        *_, loose = adaptive.kind_counts(pattern, np.arange(pattern.rows, dtype=np.int32))
        return f"{1 - loose.sum() / pattern.nnz:.0%} of the entries would lie in dense or CSR blocks"

"""A hybrid: merge path for the longest rows, sliced ELL for the shortest, and lanes for those between."""

from collections.abc import Iterator

from sdtvm.strategy import (
    WARP,
    Binned,
    Format,
    Indices,
    MergePath,
    Pattern,
    Plan,
    Settings,
    SlicedEll,
    Strategy,
    Task,
    by_length,
    guesses,
    long_row_length,
    row_lengths,
    row_skew,
)

_SORTED_BLOCKS = 8  # a wider window pads less, and scatters the rows of a block further


class Hybrid(Strategy):
    """Rows longer than `long_rows` and rows shorter than `short_rows` get a part of their own.

    A bound of 0 leaves its part out. The longest rows come first, since they finish last.
    """

    name = "hybrid"
    serves_attention = True
    packs_on_device = True

    def promise(self, task: Task) -> float:
        has_long_rows = task.pattern.max_length > long_row_length(task)
        return (1.0 if has_long_rows and row_skew(task) > 2 else 0.4) * (1.0 if task.target.is_gpu else 0.6)

    def plans(self, task: Task) -> Iterator[Plan]:
        longest = task.pattern.max_length
        mostly_short = row_lengths(task.pattern).rows_over(8) < task.pattern.rows / 2
        choices = guesses(
            task,
            short_rows={9: 0, 0: 0.02, 5: 0.04, 17: 0.04}
            if mostly_short
            else {0: 0, 9: 0.02, 17: 0.04, 33: 0.05},
            share={1.0: 0, 0.5: 0.03, 2.0: 0.04},
        )
        for guess in choices:
            tiling = guess.tiling
            share_per_lane = int(max(guess.entries_per_lane, 8) * guess.chosen["share"])
            long_rows = (
                2 * tiling.slots * share_per_lane
            )  # a row of two shares gains less than its finisher costs
            settings = Settings(
                long_rows=long_rows if longest > long_rows else 0,
                share_per_lane=share_per_lane if longest > long_rows else 0,
                entries_per_lane=guess.entries_per_lane,
                short_rows=guess.chosen["short_rows"],
                height=WARP // tiling.column_lanes if task.target.is_gpu else 1,
                run=guess.run,
            )
            if settings.long_rows or settings.short_rows:
                yield Plan(self.name, settings, tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, plan.representation
        parts: list[Format] = [Binned(slots, settings.entries_per_lane, settings.run)]
        if settings.long_rows:
            parts.insert(0, MergePath(slots, settings.share_per_lane, settings.run))
        if settings.short_rows:
            parts.append(SlicedEll(slots, settings.height, window=_SORTED_BLOCKS * slots, run=settings.run))
        return parts

    def divide(self, pattern: Pattern, plan: Plan) -> list[Indices]:
        settings = plan.representation
        short, middle, long = by_length(pattern, settings.short_rows - 1, settings.long_rows or pattern.nnz)
        parts = (long, settings.long_rows), (middle, True), (short, settings.short_rows)
        return [rows for rows, is_present in parts if is_present]

"""Long rows, taken one range of columns at a time."""

from collections.abc import Iterator

from sdtvm.strategy import (
    LEAST_SHARE,
    LONG_SHOT,
    Indices,
    MergePath,
    Pattern,
    Plan,
    Settings,
    Structured,
    Task,
    by_length,
    guesses,
    is_streamed,
    long_row_share,
)

_LEAST_PER_LANE = 8  # a shorter piece costs more to save and combine than it gains


class ColumnRanges(Structured):
    """Cuts long rows as merge path does, and runs together the pieces that read the same range of X.

    It suits sorted long rows over an X that overflows the cache, which would else be read once a row.
    """

    name = "column_ranges"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        x_bytes = task.pattern.cols * task.row_bytes
        overflows = is_streamed(task) or x_bytes > task.limits.cache_share_bytes
        if not task.target.is_gpu or not overflows:
            return LONG_SHOT
        in_long_rows = long_row_share(task)
        return min(1.5 * in_long_rows, 0.9) if in_long_rows >= LEAST_SHARE else LONG_SHOT

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task, share={1.0: 0, 0.5: 0.02, 0.25: 0.03}):
            per_lane = max(int(guess.entries_per_lane * guess.chosen["share"]), _LEAST_PER_LANE)
            rest = self.rest_settings(task, guess) | {"long_rows": 0}
            yield Plan(self.name, Settings(share_per_lane=per_lane, **rest), guess.tiling, guess.hardware)

    def own_format(self, plan: Plan) -> MergePath:
        settings = plan.representation
        return MergePath(plan.schedule.slots, settings.share_per_lane, settings.rest_run, by_column=True)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        return by_length(pattern, self.own_format(plan).share)[1]

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        share = self.own_format(plan).share
        return f"a row needs over {share:,} entries to be cut, and the mean is {pattern.mean_length:,.0f}"

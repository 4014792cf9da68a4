"""For a matrix whose rows far outnumber its entries."""

from collections.abc import Iterator

from sdtvm.strategy import (
    Binned,
    EmptyRows,
    Format,
    Indices,
    MergePath,
    Pattern,
    Plan,
    Settings,
    Strategy,
    Task,
    guesses,
)

_LEAST_SHARE_PER_LANE = 8  # a shorter piece costs more to save and combine than it gains


class Hypersparse(Strategy):
    """Only rows with entries get row pointers, as in doubly compressed rows (DCSR). An empty row is one bit.

    Rows longer than `long_rows` go to merge path, and a bound of 0 leaves that out. The others are binned.
    """

    name = "hypersparse"
    serves_attention = True
    skips_empty_rows = True

    def promise(self, task: Task) -> float:
        return 1.0 if task.pattern.is_hypersparse else 0.0

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task):
            long_rows = 2 * guess.tiling.slots * max(guess.entries_per_lane, _LEAST_SHARE_PER_LANE)
            settings = Settings(
                long_rows=long_rows if task.pattern.max_length > long_rows else 0,
                entries_per_lane=guess.entries_per_lane,
                run=guess.run,
            )
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, plan.representation
        long = MergePath(slots, max(settings.entries_per_lane, _LEAST_SHARE_PER_LANE), settings.run)
        parts = [Binned(slots, settings.entries_per_lane, settings.run), EmptyRows(slots)]
        return [long, *parts] if settings.long_rows else parts

    def divide(self, pattern: Pattern, plan: Plan) -> list[Indices]:
        filled, long_rows = pattern.filled_rows, plan.representation.long_rows
        if not long_rows:
            return [filled, pattern.empty_rows]
        is_long = pattern.lengths_of(filled) > long_rows
        return [filled[is_long], filled[~is_long], pattern.empty_rows]

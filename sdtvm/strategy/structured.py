"""Strategies that exploit a structure, which only some of a matrix's rows may have."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from sdtvm.analysis.rows import checked_rows, entry_total, other_rows
from sdtvm.errors import Refusal
from sdtvm.formats import Binned, Format, MergePath
from sdtvm.matrix import MAX_INDEX, Indices, Pattern
from sdtvm.matrix.memo import last_per_pattern
from sdtvm.plan import Plan, require_count
from sdtvm.strategy import row_wise
from sdtvm.strategy.base import LONG_SHOT
from sdtvm.strategy.guesses import Guess
from sdtvm.task import Task

LEAST_SHARE = 0.25
"""Of the entries, which must lie in rows that have the structure. Fewer would not repay their registers."""

_LEAST_SHARE_PER_LANE = 8


class Structured(row_wise.Strategy):
    """The rows that suit the strategy's own format take it. The rest go to bins, or if long to merge path.

    A plan's settings include those of `rest_settings`.
    """

    wins_by_padding = True

    @abstractmethod
    def own_format(self, plan: Plan) -> Format: ...

    @abstractmethod
    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        """The rows that suit the format, in the order in which it groups them."""

    @abstractmethod
    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        """Why few rows suit it, with numbers: "BSR 8x8 would be 4% full"."""

    def promise(self, task: Task) -> float:
        return LONG_SHOT

    @staticmethod
    def rest_settings(task: Task, guess: Guess, slots: int | None = None) -> dict[str, int]:
        """The settings of the other parts. A `long_rows` of 0 leaves merge path out."""
        long_rows = 2 * (slots or guess.tiling.slots) * max(guess.entries_per_lane, _LEAST_SHARE_PER_LANE)
        return {
            "long_rows": long_rows if task.pattern.max_length > long_rows else 0,
            "rest_per_lane": guess.entries_per_lane,
            "rest_run": guess.run,
        }

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, plan.representation
        require_count("long_rows", settings.long_rows, 0, MAX_INDEX)
        long = MergePath(slots, max(settings.rest_per_lane, _LEAST_SHARE_PER_LANE), settings.rest_run)
        parts = [self.own_format(plan), Binned(slots, settings.rest_per_lane, settings.rest_run)]
        return [long, *parts] if settings.long_rows else parts

    def divide(self, pattern: Pattern, plan: Plan) -> list[Indices]:
        own, long_rows = _own_rows(pattern, self, plan), plan.representation.long_rows
        rest, long = other_rows(pattern, own, long_rows or MAX_INDEX)
        return [long, own, rest] if long_rows else [own, rest]

    def require_fit(self, task: Task, plan: Plan) -> None:
        self.formats(plan)  # which refuse settings out of range
        pattern = task.pattern
        held = entry_total(pattern, _own_rows(pattern, self, plan))
        if held < LEAST_SHARE * pattern.nnz:
            reason = self.misfit(pattern, plan)
            raise Refusal(f"{reason}, and the rows that fit hold {held:,} of {pattern.nnz:,} entries")
        super().require_fit(task, plan)


@last_per_pattern
def _own_rows(pattern: Pattern, strategy: Structured, plan: Plan) -> Any:
    return checked_rows(pattern, strategy.own_rows(pattern, plan))

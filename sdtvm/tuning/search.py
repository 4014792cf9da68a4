"""The search: which candidates to measure next.

The leading strategies are opened as branches with equal budgets. Those that turn out correct and fast
then get more, and further ones open as the trials go on. Within a branch the cost model chooses.
One branch is free: it opens when the search stalls, and a proposer fills it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import attrgetter

from sdtvm.cost_model.space import Branch
from sdtvm.plan import Plan
from sdtvm.planning.planner import LEADERS, Planner
from sdtvm.tuning.mutation import neighbours

_TRIALS_PER_BRANCH = 10  # until another opens
_SHARPNESS = 10  # a branch that is 7% slower gets half the trials
_TRIALS_PER_MUTANT, _FIRST_MUTANT = 4, 8
# Ordering the rows takes as long as many trials, so it waits, and the longer for a larger matrix,
# up to the size from which packing makes a trial as much dearer.
_REORDERING_TURN, _LATEST_REORDERING_TURN, _ENTRIES_PER_TURN = 2, 5, 3_000_000
_GAIN = 0.02  # less is noise, and does not end a stall
_FREE_OPENING = 4  # trials, before the free branch must earn more: a first proposal seldom works


@dataclass
class _Account:
    """What a branch has been given, and has made of it."""

    given: int = 0
    failed: int = 0
    seconds: float = math.inf

    def note(self, seconds: float | None) -> None:
        self.failed += seconds is None
        self.seconds = min(self.seconds, seconds or math.inf)


class Search:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._space = planner, planner.space
        self._cost_model = planner.cost_model
        self._accounts: dict[Branch, _Account] = {}
        self._seen: set[Plan] = set()
        self._seconds: dict[Plan, float] = {}
        self._free, self._fruitless = _Account(), 0

    def tell(self, plan: Plan, seconds: float | None) -> None:
        """A trial's time, or None if it failed."""
        is_gain = seconds is not None and seconds < (1 - _GAIN) * self._best_seconds
        self._fruitless = 0 if is_gain else self._fruitless + 1
        self._charge(plan).note(seconds)
        if seconds is not None:
            self._seconds[plan] = seconds

    def tell_free(self, seconds: float | None) -> None:
        """The same, for a trial of the free branch."""
        self._free.given += 1
        self._free.note(seconds)

    def is_free_turn(self, patience: int) -> bool:
        """Whether so many trials in a row have gained nothing, and the free branch is behind its share."""
        if self._fruitless < patience or not self._seconds:
            return False
        leader = min(self._accounts.values(), key=attrgetter("seconds"))
        return self._free.given < _FREE_OPENING or self._used_share(self._free) <= self._used_share(leader)

    @property
    def _best_seconds(self) -> float:
        return min(self._seconds.values(), default=math.inf)

    def propose(self, count: int) -> list[Plan]:
        """Up to `count` plans that fit and are new. The first of all is an untuned build's."""
        self._cost_model.update(self._space, self._seconds)
        return list(islice(self._candidates(), count))

    def _candidates(self) -> Iterator[Plan]:
        turn = _REORDERING_TURN + self._space.features(False)["entries"] / _ENTRIES_PER_TURN
        reordered = self._planner.clusters or len(self._seen) >= min(turn, _LATEST_REORDERING_TURN)
        opened = len(self._seen) // _TRIALS_PER_BRANCH + LEADERS
        from_branches = partial(self._from_branches, opened, queues={})
        while plan := self._untuned() or self._mutant() or from_branches(reordered) or from_branches(True):
            self._charge(plan)
            yield plan

    def _untuned(self) -> Plan | None:
        return None if (plan := self._planner.first_plan) in self._seen else plan

    def _from_branches(self, opened: int, reordered: bool, queues: dict[Branch, list[Plan]]) -> Plan | None:
        """The next plan of the branch that is furthest behind its share."""

        def is_live(branch: Branch) -> bool:
            if branch not in queues:
                queues[branch] = self._cost_model.ranked(self._space, list(self._space.offered(branch)))
            queue = queues[branch]
            while queue and not self._is_new(queue[0]):
                queue.pop(0)
            return bool(queue)

        ranked = self._planner.energies(reordered)
        leading, adopted = islice(filter(is_live, ranked), opened), filter(self._space.is_unproven, ranked)
        branches = dict.fromkeys([*leading, *filter(is_live, [*adopted, *self._accounts])])
        shares = {branch: self._used_share(self._accounts.get(branch, _Account())) for branch in branches}
        return queues[min(shares, key=shares.__getitem__)][0] if branches else None

    def _used_share(self, account: _Account) -> float:
        slowness = min(account.seconds / self._best_seconds, 100) if account.seconds < math.inf else 1
        return account.given * slowness**_SHARPNESS * (1 + account.failed) ** 2

    def _mutant(self) -> Plan | None:
        """Now and then, the likeliest neighbour of the best plan."""
        if len(self._seen) < _FIRST_MUTANT or len(self._seen) % _TRIALS_PER_MUTANT or not self._seconds:
            return None
        best = min(self._seconds, key=self._seconds.__getitem__)
        mutants = neighbours(best, self._space.offered(Branch.of(best)))
        return next(filter(self._is_new, self._cost_model.ranked(self._space, mutants)), None)

    def _is_new(self, plan: Plan) -> bool:
        return plan not in self._seen and self._space.fits(plan)

    def _charge(self, plan: Plan) -> _Account:
        account = self._accounts.setdefault(Branch.of(plan), _Account())
        account.given += plan not in self._seen
        self._seen.add(plan)
        return account


def round_size(trials: int, width: int = 1) -> int:
    """The candidates proposed at once. More compile side by side, and fewer are chosen with more known."""
    return max(4, min(trials // 4, 16), width)

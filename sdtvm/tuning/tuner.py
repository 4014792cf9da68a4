"""The loop of a session: share one budget among tasks, and keep every trial as it ends."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any

from sdtvm.compiler.machine_code import identity, is_worth_timing, resources
from sdtvm.cost_model.ranking import CostModel
from sdtvm.cost_model.weights import Weights
from sdtvm.errors import TuningError
from sdtvm.measure.measuring import measure
from sdtvm.measure.parts import Builder, Job, Proposer, Runner
from sdtvm.plan import Plan
from sdtvm.planning.few_calls import can_repay_a_trial
from sdtvm.planning.history import History
from sdtvm.planning.planner import Planner
from sdtvm.planning.space import TaskSpace
from sdtvm.planning.trials import Database, Trial
from sdtvm.runtime.binary import Binary
from sdtvm.tuning.search import Search, round_size

Callback = Callable[[Any, Trial], object]
"""Called with the task's session and each new trial."""

_HOPELESS = 1.5  # times the best so far


@dataclass(frozen=True)
class Budget:
    trials: int
    """Of all tasks, with those that were resumed."""
    deadline: float = math.inf
    """By `time.monotonic`."""


class _TaskSearch:
    """One task's search."""

    def __init__(
        self,
        history: History,
        weights: Weights | None,
        cost_model: CostModel | None,
        proposer: Proposer | None,
    ) -> None:
        planner = Planner(TaskSpace(history.task), weights, cost_model)
        history.untuned = planner.first_plan
        self.history, self._search, self._proposer = history, Search(planner), proposer
        self._has_plans = True
        self._codes = {trial.code for trial in history.trials if trial.seconds}
        for trial in history.trials:
            self.tell(trial)

    def tell(self, trial: Trial) -> None:
        if trial.proposal is None:
            self._search.tell(trial.plan, trial.seconds)
        else:
            self._search.tell_free(trial.seconds)

    @property
    def is_exhausted(self) -> bool:
        return bool(self.history.obstacle) or not (self._has_plans or self._proposer)

    @property
    def is_free_turn(self) -> bool:
        proposer = self._proposer
        return proposer is not None and (not self._has_plans or self._search.is_free_turn(proposer.patience))

    def free_round(self, deadline: float) -> Iterator[Trial]:
        if self._proposer and (trial := self._proposer.propose(deadline)):
            yield trial
        else:
            self._proposer = None

    def round(
        self, size: int, builder: Builder, runner: Runner, is_over: Callable[[], bool]
    ) -> Iterator[Trial]:
        plans = self._search.propose(size)
        self._has_plans = bool(plans)
        try:
            yield from (
                measure(self.history.task, plans, builder, runner, self._admit, is_over) if plans else ()
            )
        except TuningError as error:
            self.history.obstacle = str(error) or "the runner gave up"
            if self.history.seconds:
                warnings.warn(f"tuning stops with the trials that it has: {error}", stacklevel=2)

    def _admit(self, plan: Plan, binaries: Sequence[Binary]) -> Job | None:
        """Neither a twin of an earlier candidate nor one that is short of registers costs a trial."""
        history, code = self.history, identity(plan, binaries)
        needs, is_complex = resources(binaries), history.task.dtype.kind == "c"
        is_sound = plan == history.untuned or is_worth_timing(plan, needs, history.task.limits, is_complex)
        if code in self._codes or not is_sound:
            return None
        self._codes.add(code)
        return Job(plan, binaries, history.seconds and _HOPELESS * history.seconds)

    @property
    def used_share(self) -> float:
        """Its trials over its part of the program's time. A task whose candidates all fail comes last."""
        trials, seconds = len(self.history.trials), self.history.seconds
        if seconds is None:
            return math.inf if trials else 0
        return trials / (self.history.calls * seconds)


@dataclass
class Tuner:
    builder: Builder
    runner: Runner
    cost_model: CostModel | None = None
    database: Database | None = None
    callbacks: Sequence[Callback] = ()
    proposers: Mapping[History, Proposer] = field(default_factory=dict)
    weights: Weights | None = None
    """In place of the user's own or the shipped ones."""
    _last_end: float = field(default=0, init=False)

    def run(self, histories: Sequence[History], budget: Budget) -> None:
        """Add trials to each history. Whatever the deadline, a task gets one."""
        self._last_end = time.monotonic()
        if budget.trials > sum(len(history.trials) for history in histories):
            self.builder.start(histories[0].task)
            self.runner.start(histories[0].task)
        searches = [
            _TaskSearch(history, self.weights, self.cost_model, self.proposers.get(history))
            for history in histories
        ]

        def is_over(history: History) -> bool:
            is_late = bool(history.trials) and time.monotonic() > budget.deadline
            return history.is_stopped or is_late or not can_repay_a_trial(history)

        while (left := budget.trials - sum(len(history.trials) for history in histories)) > 0:
            live = [search for search in searches if not (search.is_exhausted or is_over(search.history))]
            if not live:
                return
            search = min(live, key=attrgetter("used_share"))
            # Every task must get its first trial, and after the deadline that alone.
            untried = sum(not other.history.trials for other in live)
            most = 1 if time.monotonic() > budget.deadline else max(left // max(untried, 1), 1)
            if search.history.task.calls and not search.history.trials:  # whose time may end the search
                most = 1
            width = max(self.builder.width, 2 * self.runner.width)
            size = min(round_size(len(search.history.trials), width), most)
            if search.is_free_turn:
                trials = search.free_round(budget.deadline)
            else:
                trials = search.round(size, self.builder, self.runner, partial(is_over, search.history))
            for trial in trials:
                self._keep(search, trial)

    def _keep(self, search: _TaskSearch, trial: Trial) -> None:
        started, self._last_end = self._last_end, time.monotonic()
        history, trial = search.history, replace(trial, spent=self._last_end - started)
        history.trials.append(trial)
        if self.database is not None:
            self.database.commit(history.task, trial)
        search.tell(trial)
        for callback in self.callbacks:
            callback(history, trial)

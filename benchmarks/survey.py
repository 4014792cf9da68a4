"""Which idea wins where: each strategy tuned alone on one task, with and without reordering."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import attrgetter
from statistics import median

from scipy.sparse import csr_array

from benchmarks.results import Timed, timed
from sdtvm.baselines.numerics import Numerics
from sdtvm.cost_model.space import Branch
from sdtvm.machine.target import Target
from sdtvm.matrix import Pattern
from sdtvm.measure.measuring import measure
from sdtvm.measure.parts import Builder, Runner
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.planning.trials import Trial
from sdtvm.strategy import Structured, strategies
from sdtvm.strategy.reordering import reordering_gains
from sdtvm.task import Task


@dataclass
class StrategyRun:
    """One strategy on one task, with the rows in their given order or reordered."""

    strategy: str
    is_structured: bool
    is_reordered: bool
    refusal: str = ""
    trials: list[Timed] = field(default_factory=list)
    """A winner that fails later comes again."""
    plan: str = ""
    microseconds: float | None = None
    """Of the winning plan, timed afresh."""


@dataclass
class SurveyResult:
    """One matrix at one width. It has reordered runs only if reordering would raise the reuse of X."""

    matrix: str
    nnz: int
    k: int
    entrants: list[StrategyRun]

    @property
    def baseline(self) -> float | None:
        """The time of the best plain strategy: not structured, and not reordered."""
        return fastest(e for e in self.entrants if not e.is_structured and not e.is_reordered)


def fastest(runs: Iterable[StrategyRun]) -> float | None:
    return min((run.microseconds for run in runs if run.microseconds), default=None)


@dataclass(frozen=True)
class Survey:
    """Runs tasks on one target, with one pool of compilers and one measuring process for all."""

    target: Target
    numerics: Numerics
    builder: Builder
    runner: Runner
    max_trials: int
    """For each strategy, and again with reordering."""
    rounds: int
    """How often each winner is timed afresh."""

    def run(self, name: str, A: csr_array, widths: Iterable[int]) -> Iterator[SurveyResult]:
        pattern: Pattern | None = None
        for k in widths:
            task, _ = self.numerics.task(A, k, self.target)
            pattern = pattern or task.pattern  # Analyses are kept by pattern, so the widths share them.
            yield SurveyResult(name, A.nnz, k, self._tune_each(replace(task, pattern=pattern)))

    def _tune_each(self, task: Task) -> list[StrategyRun]:
        runs = {
            (strategy.name, reorder): StrategyRun(strategy.name, isinstance(strategy, Structured), reorder)
            for reorder in ((False, True) if reordering_gains(task) else (False,))
            for strategy in strategies()
            if strategy.serves(task)
        }
        space = TaskSpace(task)
        plans = [plan for run in runs.values() for plan in self._plans(space, run)]
        winners: dict[tuple[str, bool], Trial] = {}
        for trial in measure(task, plans, self.builder, self.runner):
            key = trial.plan.strategy, trial.plan.reorder
            runs[key].trials.append(timed(trial))
            if trial.seconds:
                winners[key] = min(winners.get(key, trial), trial, key=attrgetter("seconds"))
        retimed = self._time_afresh(task, [trial.plan for trial in winners.values()])
        for key, trial in zip(winners, retimed, strict=True):
            if trial.seconds:
                runs[key].plan, runs[key].microseconds = trial.plan.to_json(), trial.seconds * 1e6
            else:
                runs[key].trials.append(timed(trial))
        return list(runs.values())

    def _plans(self, space: TaskSpace, run: StrategyRun) -> list[Plan]:
        """In the strategy's own order, so that the models favour none."""
        branch = Branch(run.strategy, run.is_reordered)
        plans = list(islice(filter(space.fits, space.offered(branch)), self.max_trials))
        run.refusal = "" if plans else space.reason(branch)
        return plans

    def _time_afresh(self, task: Task, plans: list[Plan]) -> list[Trial]:
        """The least of many noisy times flatters its plan. Rounds spread a busy moment over all plans."""
        trials = [t for _ in range(self.rounds) for t in measure(task, plans, self.builder, self.runner)]
        return [_typical([trial for trial in trials if trial.plan == plan]) for plan in plans]


def _typical(trials: Sequence[Trial]) -> Trial:
    """The first failure, or else the median time."""
    failure = next((trial for trial in trials if not trial.seconds), None)
    return failure or Trial(trials[0].plan, median(trial.seconds for trial in trials if trial.seconds))

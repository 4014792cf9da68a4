"""What a session has measured of one task."""

from __future__ import annotations

from collections.abc import Iterable

from sdtvm.errors import TuningError
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.task import Task


class History:
    def __init__(self, task: Task, trials: Iterable[Trial] = (), calls: float = 1) -> None:
        self.task, self.trials, self.calls = task, list(trials), calls
        """`calls` is how often the program runs this task, beside the others that share its budget."""
        self.untuned: Plan | None = None
        """The plan of an untuned build."""
        self.obstacle: str | None = None
        """Why no more could be measured."""
        self.is_stopped = False

    @property
    def seconds(self) -> float | None:
        """Of one call of the best plan. None until a trial has succeeded."""
        return min((trial.seconds or 0 for trial in self.trials if trial.can_win), default=None)

    @property
    def best_trial(self) -> Trial:
        if (seconds := self.seconds) is None:
            raise self.failure()
        return next(trial for trial in self.trials if trial.can_win and trial.seconds == seconds)

    @property
    def best(self) -> Plan:
        return self.best_trial.plan

    def of_library(self) -> History:
        """As it would be without any proposal."""
        history = History(self.task, (trial for trial in self.trials if trial.proposal is None), self.calls)
        history.untuned = self.untuned
        return history

    def failure(self) -> TuningError:
        errors = "".join(f"\n  {trial.plan}: {trial.error}" for trial in self.trials)
        return TuningError(f"{self.obstacle or f'all {len(self.trials)} candidates failed:'}{errors}")

    def stop(self) -> None:
        """Begin no further candidate of this task. For callbacks."""
        self.is_stopped = True

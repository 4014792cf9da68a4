"""A finished tuning session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sdtvm.errors import TuningError
from sdtvm.kernel import kernel_for
from sdtvm.plan import Plan
from sdtvm.task import Task
from sdtvm.tuning.parts import Trial


class Session:
    """What `tune` measured: `trials` in the order they ran, and the `best` Plan with its `best_trial`."""

    def __init__(self, task: Task, values: Any, trials: Sequence[Trial]) -> None:
        self._task, self._values = task, values
        self.trials = list(trials)
        timed = [
            (trial.seconds, place) for place, trial in enumerate(self.trials) if trial.seconds is not None
        ]
        if not timed:
            failures = "".join(f"\n  {trial.plan}: {trial.error}" for trial in self.trials)
            raise TuningError(f"all {len(self.trials)} candidates failed:{failures}")
        self.best_trial = self.trials[min(timed)[1]]

    @property
    def best(self) -> Plan:
        return self.best_trial.plan

    def build(self) -> Any:
        """The kernel of the best plan, with the values that the matrices had when they were tuned."""
        return kernel_for(self._task, self._values, self.best)

    def __repr__(self) -> str:
        return f"<sdtvm.Session of {len(self.trials)} trials, best {self.best}>"

"""The replaceable parts of a tuning session, and what passes between them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtvm.plan import Plan
from sdtvm.planning.trials import Closing, Trial
from sdtvm.runtime.binary import Binary

if TYPE_CHECKING:
    from sdtvm.task import Task


@dataclass(frozen=True)
class Job:
    """A compiled candidate."""

    plan: Plan
    binaries: Sequence[Binary]
    cutoff: float | None = None
    """The seconds a call beyond which it is not worth timing well."""

    def trial(self, seconds: float | None, error: str | None) -> Trial:
        is_hopeless = bool(seconds and self.cutoff and seconds > self.cutoff)
        return Trial(self.plan, seconds, error, stopped_early=is_hopeless)


class Builder(Closing, ABC):
    """Compiles candidates."""

    @property
    def width(self) -> int:
        """The candidates that it compiles at once."""
        return 1

    def start(self, task: Task) -> None:
        """Begin any slow start-up without waiting for it, since the matrix is yet to be analysed."""

    @abstractmethod
    def submit(self, task: Task, plans: Sequence[Plan]) -> list[Future[list[Binary]]]:
        """Start compiling each plan. One that does not compile gives its future an exception."""


class Runner(Closing, ABC):
    """Checks and times candidates, and outlives those that crash or hang."""

    def locate(self, task: Task, target: Any) -> Task:
        """The task, for the device that it measures on. `target` is that option as the user gave it."""
        return task

    @property
    def width(self) -> int:
        """The candidates that it measures at once."""
        return 1

    def start(self, task: Task) -> None:
        """As `Builder.start`."""

    def prepare(self, task: Task) -> None:
        """Set up the task's operands ahead of `run`, while candidates compile."""

    @abstractmethod
    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        """Yield each job's trial as it ends. A job is drawn only when it can begin.

        A candidate's failure is a trial. TuningError means that nothing more can be measured.
        """


class Proposer(ABC):
    """The free branch of one task's search, which looks beyond the library of strategies."""

    patience: int
    """The trials in a row without a gain, after which the search counts as stalled."""

    @abstractmethod
    def propose(self, deadline: float) -> Trial | None:
        """Come up with a candidate and try it. None means that there will be no more."""

"""The replaceable parts of a tuning session, and what passes between them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from sdtvm.errors import InputError
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary

if TYPE_CHECKING:
    from sdtvm.task import Task


@dataclass(frozen=True)
class Trial:
    """One candidate's outcome: the seconds that a call takes, or why it failed."""

    plan: Plan
    seconds: float | None = None
    error: str | None = None
    stopped_early: bool = False
    """Whether it was so slow that it was timed only once."""
    spent: float = 0.0
    """The seconds of tuning that went into it."""
    code: str | None = None
    """Equal for candidates with the same machine code and packing. For a proposal, with the same source."""
    proposal: str | None = None
    """If a model wrote its strategy, the digest of that file."""
    is_accepted: bool = False
    """Whether that proposal passed the strict check and was clearly the fastest so far."""

    def __post_init__(self) -> None:
        if self.seconds is not None:
            object.__setattr__(self, "seconds", float(self.seconds))
        if not (isinstance(self.error, str) if self.seconds is None else 0 < self.seconds < math.inf):
            raise InputError(f"the trial has neither a time nor an error: {self.seconds!r}, {self.error!r}")

    @property
    def can_win(self) -> bool:
        return self.seconds is not None and (self.proposal is None or self.is_accepted)


@dataclass(frozen=True)
class Job:
    """A compiled candidate."""

    plan: Plan
    binaries: Sequence[Binary]
    cutoff: float | None = None
    """The seconds a call beyond which it is not worth timing well."""


class _Closing:
    def close(self) -> None:
        """End every process and connection that this part started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Builder(_Closing, ABC):
    """Compiles candidates."""

    @abstractmethod
    def submit(self, task: Task, plans: Sequence[Plan]) -> list[Future[list[Binary]]]:
        """Start compiling each plan. One that does not compile gives its future an exception."""


class Runner(_Closing, ABC):
    """Checks and times candidates, and outlives those that crash or hang."""

    def locate(self, task: Task, target: Any) -> Task:
        """The task, for the device that it measures on. `target` is that option as the user gave it."""
        return task

    @property
    def width(self) -> int:
        """The candidates that it measures at once."""
        return 1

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


class Database(_Closing, ABC):
    """Keeps trials, so that a session can be resumed."""

    @abstractmethod
    def trials(self, task: Task) -> list[Trial]:
        """Every trial of this task, in the order in which they ended."""

    @abstractmethod
    def commit(self, task: Task, trial: Trial) -> None:
        """Keep a trial that has just ended."""

"""The outcome of measuring one plan, and where such outcomes are kept."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from sdtvm.errors import InputError
from sdtvm.plan import Plan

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


class Closing:
    def close(self) -> None:
        """End every process and connection that this part started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Database(Closing, ABC):
    """Keeps trials, so that a session can be resumed."""

    @abstractmethod
    def trials(self, task: Task) -> list[Trial]:
        """Every trial of this task, in the order in which they ended."""

    @abstractmethod
    def commit(self, task: Task, trial: Trial) -> None:
        """Keep a trial that has just ended."""

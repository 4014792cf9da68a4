"""What every strategy is: a family of plans for one kind of task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from sdtvm.errors import Refusal
from sdtvm.plan import BLOCK_REGISTERS, BLOCK_THREADS, WARP, Plan
from sdtvm.target import Target
from sdtvm.task import Task

LONG_SHOT = 0.005
"""The promise of plans that fit but seldom win. They are listed after those of every general strategy."""

TaskType = TypeVar("TaskType", bound=Task)


class BaseStrategy(ABC, Generic[TaskType]):
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it whenever a plan comes to mean other code or another packing."""
    task_type: ClassVar[type[Task]]

    def serves(self, task: Task) -> bool:
        return type(task) is self.task_type

    @abstractmethod
    def plans(self, task: TaskType) -> Iterable[Plan]:
        """The plans worth trying, best guess first. Raise Refusal, with numbers, if none applies."""

    def promise(self, task: TaskType) -> float:
        """How likely the strategy is to win: 1 for a good general one. Every build asks, so it must be quick.

        Trials are shared in this proportion, and an untuned build takes the greatest.
        """
        return 0.5

    def is_deterministic(self, plan: Plan) -> bool:
        """Whether results repeat bit for bit. A plan that adds by float atomics must say no."""
        return True

    def needs_finite(self, plan: Plan) -> bool:
        """Whether the plan multiplies filled-in zeros, so that inf or NaN in X would spread."""
        return False

    def needs_tf32(self, plan: Plan) -> bool:
        """Whether the plan, given float32, rounds it to TF32 before it multiplies."""
        return False

    def compiled_for(self, target: Target) -> Target:
        """The target, or its variant with the instructions that only this architecture has."""
        return target

    @abstractmethod
    def require_fit(self, task: TaskType, plan: Plan) -> None:
        """Raise Refusal, before anything is packed, unless the plan fits the machine and the memory."""


def require_launchable(plan: Plan) -> None:
    """Refuse a block that no GPU can run."""
    threads, registers = plan.schedule.threads, plan.hardware.max_registers
    if not WARP <= threads <= BLOCK_THREADS:
        raise Refusal(f"a GPU block needs {WARP} to {BLOCK_THREADS} threads, and the plan has {threads}")
    if registers is not None and registers * threads > BLOCK_REGISTERS:
        raise Refusal(f"{threads} threads of {registers} registers pass a block's {BLOCK_REGISTERS:,}")

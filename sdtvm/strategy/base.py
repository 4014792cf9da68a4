"""What every strategy is: a family of plans for one kind of task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from sdtvm.errors import Refusal
from sdtvm.plan import WARP, Plan
from sdtvm.target import Target
from sdtvm.task import Task

# The same on every GPU that NVRTC compiles for.
_MAX_THREADS, _MAX_BLOCK_REGISTERS = 1024, 1 << 16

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
        """How likely the strategy is to win, from 0 to 1. Early trials are shared in this proportion."""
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
    if not WARP <= threads <= _MAX_THREADS:
        raise Refusal(f"a GPU block needs {WARP} to {_MAX_THREADS} threads, and the plan has {threads}")
    if registers is not None and registers * threads > _MAX_BLOCK_REGISTERS:
        raise Refusal(f"{threads} threads of {registers} registers pass a block's {_MAX_BLOCK_REGISTERS:,}")

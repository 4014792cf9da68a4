"""What every strategy is: a family of plans for one kind of task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

from sdtvm.errors import Refusal
from sdtvm.machine.target import Target
from sdtvm.plan import WARP, Plan
from sdtvm.runtime.device import STATIC_SHARED_BYTES
from sdtvm.runtime.limits import Limits
from sdtvm.task import Task

LONG_SHOT = 0.005
"""The promise of plans that fit but seldom win. A strategy that the models have not seen then comes last."""

TaskType = TypeVar("TaskType", bound=Task)


class BaseStrategy(ABC, Generic[TaskType]):
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it whenever a plan comes to mean other code or another packing."""
    task_type: ClassVar[type[Task]]
    is_model_written: ClassVar[bool] = False
    """If so, tuning tries it, and an untuned build, which checks nothing, does not pick it."""
    skips_empty_rows: ClassVar[bool] = False
    """Whether sizing a plan ignores the empty rows. Other built-ins refuse a hypersparse matrix."""
    sorts_entries: ClassVar[bool] = False
    """Whether sizing a plan takes as long as a reordering, and as much memory."""

    packs_on_device: ClassVar[bool] = False
    """Whether it works on `pattern.vectors`, wherever they lie, and not by NumPy. It is not inherited."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.packs_on_device = vars(cls).get("packs_on_device", False)

    def serves(self, task: Task) -> bool:
        return type(task) is self.task_type

    @abstractmethod
    def plans(self, task: TaskType) -> Iterable[Plan]:
        """The plans worth trying, best guess first. Raise Refusal, with numbers, if none applies."""

    def promise(self, task: TaskType) -> float:
        """How likely the strategy is to win: 1 for a good general one. Every build asks, so it must be quick.

        The models read it, and it ranks a strategy that they have not seen. With 0 it is tried only if named,
        and with 10 or more an untuned build takes it, unless it is a built-in one.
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


def require_launchable(limits: Limits, plan: Plan, shared_bytes: int = 0) -> None:
    """Refuse a block that this GPU cannot run."""
    threads = plan.schedule.threads
    if not WARP <= threads <= limits.block_threads:
        raise Refusal(
            f"a GPU block needs {WARP} to {limits.block_threads} threads, and the plan has {threads}"
        )
    require_registers(limits, threads, plan.hardware.max_registers or 0)
    require_shared(shared_bytes, limits.block_shared_bytes)


def require_registers(limits: Limits, threads: int, registers: int) -> None:
    if registers * threads > limits.block_registers:
        raise Refusal(f"{threads} threads of {registers} registers pass a block's {limits.block_registers:,}")


def require_shared(needed: int, most: int = STATIC_SHARED_BYTES) -> None:
    if needed > most:
        raise Refusal(f"the plan needs {needed:,} bytes of shared memory, and a block has {most:,}")

"""The measuring loop: load a Program, check it, time it, and check it again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from sdtvm.compiler.packing import pack_program, tuned_binaries
from sdtvm.errors import DeviceError
from sdtvm.machine.devices import open_device
from sdtvm.measure.checks.attention import AttentionChecker
from sdtvm.measure.checks.dense import DenseChecker, IntervalChecker, SddmmChecker
from sdtvm.measure.checks.guards import GuardedDevice, OutOfBounds
from sdtvm.measure.checks.sparse import SparseChecker
from sdtvm.measure.description import Description
from sdtvm.measure.parts import Job
from sdtvm.measure.timer import seconds_by_wall_clock, seconds_per_call
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.program import Program
from sdtvm.strategy.loader import find

Time = TypeVar("Time")
Checker = TypeVar("Checker", bound=IntervalChecker | SparseChecker)

_CHECKERS: dict[str, Any] = {
    "row_wise": DenseChecker,
    "sddmm": SddmmChecker,
    "attention": AttentionChecker,
    "spgemm": SparseChecker,
}


class Outcome(NamedTuple):
    seconds: float | None = None
    error: str | None = None
    """The stage that failed, and its message."""
    needs_restart: bool = False
    """After a fault on the GPU the whole context is lost, and only a new process gets another."""


@dataclass(frozen=True)
class Measurer(Generic[Checker]):
    """A task with its operands resident."""

    description: Description
    device: Device
    checker: Checker

    @staticmethod
    def open(description: Description) -> Measurer:
        task = description.task
        device = open_device(task.target, task.device)
        checker = _CHECKERS[task.kind](GuardedDevice(device), task, description.spec, description.helpers)
        return Measurer(description, device, checker)

    def pack(self, plan: Plan) -> Program:
        return pack_program(self.description.task, find(plan.strategy), plan)

    def load(self, program: Program, binaries: Mapping[str, Binary], is_guarded: bool = True) -> Executor:
        device = self.checker.device if is_guarded else self.device
        return Executor(device, program, {**binaries, **self.description.helpers})

    def time(self, executor: Executor, cutoff: float = math.inf) -> float:
        self.checker.poison()  # or calls that write nothing would pass on the result of earlier ones
        timer = seconds_by_wall_clock if self.checker.run_waits else seconds_per_call
        return timer(self.device, partial(self.checker.run, executor), cutoff)

    def check_and_time(self, executor: Executor, time: Callable[[Executor], Time]) -> Time:
        """What `time` returns, unless the program is wrong before or after it."""
        with self._in_bounds():
            self.checker.check(executor)
        with self._in_bounds():
            measured = time(executor)
            self.checker.check_again()
        return measured

    def measure(self, job: Job) -> Outcome:
        """A candidate's failure is an outcome too."""
        stage = "pack"

        def time(executor: Executor) -> float:
            nonlocal stage
            stage = "measure"
            return self.time(executor, job.cutoff or math.inf)

        try:
            binaries = dict(zip(tuned_binaries(self.description.task, job.plan), job.binaries, strict=True))
            executor = self.load(self.pack(job.plan), binaries)
            stage = "check"
            return Outcome(self.check_and_time(executor, time))
        except Exception as error:  # a user's strategy may raise anything
            return Outcome(None, f"{stage}: {error}", isinstance(error, DeviceError | OutOfBounds))

    @contextmanager
    def _in_bounds(self) -> Iterator[None]:
        try:
            yield
        finally:  # after a wrong answer too, or the next candidate would be blamed for this one's writes
            self.checker.device.require_in_bounds(self.checker.outputs)

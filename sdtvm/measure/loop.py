"""A task as the measuring process holds it: operands resident, ready to pack, check and time candidates."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sdtvm.compiler.lowering import STEP_PREFIX
from sdtvm.errors import DeviceError
from sdtvm.machine.devices import open_device
from sdtvm.machine.target import as_target
from sdtvm.matrix import Pattern
from sdtvm.measure.checks.dense import CheckSpec, DenseChecker, SddmmChecker
from sdtvm.measure.checks.guards import GuardedDevice, OutOfBounds
from sdtvm.measure.checks.sparse import SparseChecker
from sdtvm.measure.parts import Job
from sdtvm.measure.timer import seconds_by_wall_clock, seconds_per_call
from sdtvm.ops import SPGEMM
from sdtvm.plan import Plan
from sdtvm.programs.packing import Packing
from sdtvm.programs.parts import GATHER, PackedMatrix
from sdtvm.programs.row_wise import row_wise_program
from sdtvm.programs.sddmm import sddmm_program
from sdtvm.programs.spgemm import spgemm_program
from sdtvm.programs.spgemm_packing import SpgemmPacking
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device
from sdtvm.runtime.executor import Executor
from sdtvm.strategy.loader import StrategyFile, install
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.task import SpgemmTask


def open_bench(description: str, folder: Path) -> Bench:
    """From what the runner wrote and said of a task."""
    task = json.loads(description)
    patterns = {
        name: Pattern(tuple(shape), **{array: np.load(folder / f"{name}_{array}.npy") for array in arrays})
        for name, (shape, arrays) in task["patterns"].items()
    }
    helpers = {name: Binary.from_bytes((folder / f"{name}.bin").read_bytes()) for name in task["helpers"]}
    A, target, dtype = patterns["A"], as_target(task["target"]), np.dtype(task["dtype"])
    guards = GuardedDevice(device := open_device(target, task["device"]))
    if "mode" not in task:
        spec = CheckSpec(**task["check"])
        checker = (SddmmChecker if spec.is_sddmm else DenseChecker)(
            guards, A, dtype, task["k"], spec, helpers
        )
        return RowWiseBench(device, checker, A, helpers, guards=guards)
    options = {"memory_limit": task["memory_limit"], "B": patterns.get("B", A), "mode": task["mode"]}
    product = SpgemmTask(SPGEMM, A, dtype, 1, target, task["device"], **options)
    return SpgemmBench(device, SparseChecker(guards, product, helpers), product, helpers, guards=guards)


@dataclass
class Bench(ABC):
    device: Device
    checker: DenseChecker | SparseChecker
    guards: GuardedDevice | None = field(default=None, kw_only=True)
    """The same device, if the result and a candidate's scratch memory are to lie between bands."""

    def measure(self, file: StrategyFile, job: Job) -> dict[str, Any]:
        """`{"seconds": ...}`, or the stage that failed and its message."""
        try:
            packing = self.pack(install(file), job.plan)
        except Exception as error:  # a candidate's failure is a result
            return {"error": f"pack: {error}"}
        return self.measure_packed(job, packing)

    def measure_packed(self, job: Job, packing: Any) -> dict[str, Any]:
        """The part of `measure` that uses the device."""
        stage = "pack"
        try:
            executor = self.load(job, packing)
            stage = "check"
            with self._in_bounds():
                self.checker.check(executor)
            stage = "measure"
            with self._in_bounds():
                seconds = self.time(executor, job.cutoff or math.inf)
                self.checker.check_again()
        except Exception as error:
            # After a fault on the GPU the whole context is lost, and only a new process gets another.
            return {"error": f"{stage}: {error}", "restart": isinstance(error, DeviceError | OutOfBounds)}
        return {"seconds": seconds}

    @contextmanager
    def _in_bounds(self) -> Iterator[None]:
        try:
            yield
        finally:  # after a wrong answer too, or the next candidate would be blamed for this one's writes
            if self.guards:
                self.guards.require_in_bounds(self.checker.outputs)

    @abstractmethod
    def pack(self, strategy: Any, plan: Plan) -> Any: ...

    @abstractmethod
    def load(self, job: Job, packing: Any) -> Any:
        """The candidate's executor."""

    @abstractmethod
    def time(self, executor: Any, cutoff: float) -> float: ...


@dataclass(frozen=True)
class _SentCode:
    """The binaries that came with a row-wise candidate."""

    product: Binary
    gather: Binary

    def __getitem__(self, name: str) -> Binary:
        return self.gather if name == GATHER else self.product


@dataclass
class RowWiseBench(Bench):
    checker: DenseChecker
    pattern: Pattern
    helpers: dict[str, Binary]

    def pack(self, strategy: Any, plan: Plan) -> Packing:
        return pack_in_order(strategy, self.pattern, plan)

    def load(self, job: Job, packing: Packing) -> Executor:
        code, checker = _SentCode(job.binaries[0], self.helpers["gather"]), self.checker
        if checker.spec.needs_row_lengths:
            packing = replace(packing, row_lengths=self.pattern.lengths)
        A = PackedMatrix(packing, job.plan.schedule, checker.dtype, checker.k, self.device.is_gpu)
        spec = checker.spec
        program = sddmm_program(A) if spec.is_sddmm else row_wise_program(A, "", [2], spec.operand_names)
        return Executor(self.guards or self.device, program, code)

    def time(self, executor: Executor, cutoff: float) -> float:
        return seconds_per_call(self.device, partial(self.checker.run, executor), cutoff)


@dataclass
class SpgemmBench(Bench):
    checker: SparseChecker
    task: SpgemmTask
    helpers: dict[str, Binary]

    def pack(self, strategy: Any, plan: Plan) -> SpgemmPacking:
        return strategy.pack(self.task, plan)

    def load(self, job: Job, packing: SpgemmPacking) -> Executor:
        code = self.helpers | {binary.symbol.removeprefix(STEP_PREFIX): binary for binary in job.binaries}
        task, entries = self.task, {"a": self.task.pattern.nnz, "b": self.task.B.nnz}
        program = spgemm_program(packing, task.dtype, self.device.is_gpu, entries, b_follows_a=False)
        return Executor(self.guards or self.device, program, code)

    def time(self, executor: Executor, cutoff: float) -> float:
        if self.task.mode == "values":
            return seconds_per_call(self.device, partial(self.checker.run_values, executor), cutoff)
        return seconds_by_wall_clock(self.device, partial(self.checker.run_whole, executor), cutoff)

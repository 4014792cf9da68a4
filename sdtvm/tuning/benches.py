"""A task as the measuring process holds it: operands resident, ready to pack, check and time candidates."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sdtvm.errors import DeviceError
from sdtvm.machine import open_device
from sdtvm.matrix import Pattern
from sdtvm.ops import SPGEMM
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.packing import Packing
from sdtvm.runtime.spgemm_executable import SpgemmExecutable
from sdtvm.runtime.spgemm_packing import SpgemmPacking
from sdtvm.strategy.loader import StrategyFile, install
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.target import as_target
from sdtvm.task import SpgemmTask
from sdtvm.tuning.check import Checker, CheckSpec
from sdtvm.tuning.parts import Job
from sdtvm.tuning.spgemm_check import SpgemmChecker
from sdtvm.tuning.timer import seconds_by_wall_clock, seconds_per_call


def open_bench(description: str, folder: Path) -> Bench:
    """From what the runner wrote and said of a task."""
    task = json.loads(description)
    return SpgemmBench(task, folder) if "mode" in task else RowWiseBench(task, folder)


class Bench(ABC):
    checker: Checker | SpgemmChecker

    def __init__(self, task: dict[str, Any], folder: Path) -> None:
        self.patterns = {
            name: Pattern(
                tuple(shape), **{array: np.load(folder / f"{name}_{array}.npy") for array in arrays}
            )
            for name, (shape, arrays) in task["patterns"].items()
        }
        self.helpers = {
            name: Binary.from_bytes((folder / f"{name}.bin").read_bytes()) for name in task["helpers"]
        }
        self.target, self.dtype = as_target(task["target"]), np.dtype(task["dtype"])
        self.device = open_device(self.target, task["device"])

    def measure(self, file: StrategyFile, job: Job) -> dict[str, Any]:
        """`{"seconds": ...}`, or the stage that failed and its message."""
        try:
            strategy = install(file)
            packing = self.pack(strategy, job.plan)
        except Exception as error:  # a candidate's failure is a result
            return {"error": f"pack: {error}"}
        return self.measure_packed(strategy, job, packing)

    def measure_packed(self, strategy: Any, job: Job, packing: Any) -> dict[str, Any]:
        """The part of `measure` that uses the device."""
        stage = "pack"
        try:
            executable = self.load(strategy, job, packing)
            stage = "check"
            self.checker.check(executable)
            stage = "measure"
            seconds = self.time(executable, job.cutoff or math.inf)
            self.checker.check_again()
        except Exception as error:
            # After a fault on the GPU the whole context is lost, and only a new process gets another.
            return {"error": f"{stage}: {error}", "restart": isinstance(error, DeviceError)}
        return {"seconds": seconds}

    @abstractmethod
    def pack(self, strategy: Any, plan: Plan) -> Any: ...

    @abstractmethod
    def load(self, strategy: Any, job: Job, packing: Any) -> Any:
        """The candidate's executable."""

    @abstractmethod
    def time(self, executable: Any, cutoff: float) -> float: ...


@dataclass(frozen=True)
class _SentCode:
    """The binaries that came with a row-wise candidate."""

    binary: Binary
    gather_binary: Binary

    def product(self, variant: Variant) -> Binary:
        return self.binary

    def gather(self) -> Binary:
        return self.gather_binary


class RowWiseBench(Bench):
    checker: Checker

    def __init__(self, task: dict[str, Any], folder: Path) -> None:
        super().__init__(task, folder)
        spec = CheckSpec(**task["check"])
        self.checker = Checker(self.device, self.patterns["A"], self.dtype, task["k"], spec, self.helpers)

    def pack(self, strategy: Any, plan: Plan) -> Packing:
        return pack_in_order(strategy, self.patterns["A"], plan)

    def load(self, strategy: Any, job: Job, packing: Packing) -> Executable:
        code = _SentCode(job.binaries[0], self.helpers["gather"])
        return Executable(self.device, packing, code, job.plan.schedule, self.dtype, self.checker.k)

    def time(self, executable: Executable, cutoff: float) -> float:
        return seconds_per_call(self.device, partial(self.checker.run, executable), cutoff)


class SpgemmBench(Bench):
    checker: SpgemmChecker

    def __init__(self, task: dict[str, Any], folder: Path) -> None:
        super().__init__(task, folder)
        A, B = self.patterns["A"], self.patterns.get("B", self.patterns["A"])
        options = {"memory_limit": task["memory_limit"], "B": B, "mode": task["mode"]}
        self._task = SpgemmTask(SPGEMM, A, self.dtype, 1, self.target, task["device"], **options)
        self.checker = SpgemmChecker(self.device, self._task, self.helpers)

    def pack(self, strategy: Any, plan: Plan) -> SpgemmPacking:
        return strategy.pack(self._task, plan)

    def load(self, strategy: Any, job: Job, packing: SpgemmPacking) -> SpgemmExecutable:
        code = self.helpers | dict(zip(strategy.steps(job.plan), job.binaries, strict=True))
        return SpgemmExecutable(self.device, packing, code.__getitem__, self.dtype)

    def time(self, executable: SpgemmExecutable, cutoff: float) -> float:
        if self._task.mode == "values":
            return seconds_per_call(self.device, partial(self.checker.run_values, executable), cutoff)
        return seconds_by_wall_clock(self.device, partial(self.checker.run_whole, executable), cutoff)

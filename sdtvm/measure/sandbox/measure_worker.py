"""The process that checks and times a proposal's machine code. It runs none of the proposal's Python."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sdtvm.compiler.jobs import Operands
from sdtvm.compiler.machine_code import resources, source_digest
from sdtvm.machine.devices import open_device
from sdtvm.measure.bandwidth_bound import least_bytes, streaming_seconds
from sdtvm.measure.checks.strict import StrictDenseChecker, StrictSparseChecker, require_no_globals
from sdtvm.measure.checks.write_guards import WriteGuardedDevice
from sdtvm.measure.loop import RowWiseBench, SpgemmBench
from sdtvm.measure.parts import Job
from sdtvm.measure.sandbox.artifacts import OWN, Build, Setting
from sdtvm.measure.sandbox.process import Announce
from sdtvm.measure.sandbox.samples import is_affordable
from sdtvm.plan import Plan
from sdtvm.runtime.device import Device
from sdtvm.task import SpgemmTask, Task

_HOPELESS = 2  # times the library's best


@dataclass(frozen=True)
class Timing:
    """A plan beside the library's best. They took turns in one process, on the same operands."""

    plan: str
    seconds: float
    library_seconds: float
    speedup: float
    """Of the turn with the median speedup, as both times are."""
    won: float
    """The share of the turns in which it was the faster."""
    registers: int
    spill_bytes: int
    code: str


class MeasureWorker:
    def __init__(self, announce: Announce) -> None:
        self._announce = announce

    def open(self, setting: str, plan: str, path: str) -> None:
        """With the plan and the build of the library's best."""
        self._announce("measure")
        self._setting = Setting.load(Path(setting))
        self._task = task = self._setting.tasks[OWN]
        self._device = open_device(task.target, task.device)
        self._guarded = WriteGuardedDevice(self._device)
        # Times are taken without guards, which would move the packed arrays.
        self._bench = self._bench_on(self._device, task, self._checker(task, Operands(task.k)))
        self._baseline = _load(self._bench, plan, Build.load(Path(path)), OWN, Operands(task.k))

    def check_baseline(self) -> None:
        self._bench.checker.check(self._baseline)

    def profile(self) -> dict[str, float]:
        """The time of the library's best, and of merely streaming as many bytes as any kernel must move."""
        task, checker = self._task, self._bench.checker
        moved = least_bytes(task, checker.entries if isinstance(task, SpgemmTask) else 0)
        self.check_baseline()
        seconds = min(self._bench.time(self._baseline, math.inf) for _ in range(3))
        return {
            "seconds": seconds,
            "bytes": moved,
            "bound": streaming_seconds(self._device, task.target, moved),
        }

    def examine(self, plan: str, path: str, turns: int) -> dict[str, Any]:
        """Check all that the build holds, and time it. Returns a Timing's fields, and the matrices tried."""
        build, own = Build.load(Path(path)), Operands(self._task.k)
        for name in build.packings:
            sample = self._setting.tasks[name]
            for operands in (o for o in build.binaries if is_affordable(sample, self._task, o.width)):
                self._announce(
                    "check", f"{Plan.from_json(plan)}, on {describe_sample(name, sample, operands)}"
                )
                is_own = (name, operands) == (OWN, own)
                checker = self._bench.checker if is_own else self._checker(sample, operands)
                bench = self._bench_on(self._guarded, sample, checker)
                checker.check_strictly(_load(bench, plan, build, name, operands), build)
        self._announce("check", str(Plan.from_json(plan)))
        require_no_globals(build)
        return {"timing": asdict(self._time(plan, build, turns)), "matrices": len(build.packings)}

    def _time(self, plan: str, build: Build, turns: int) -> Timing:
        own, bench, shown = Operands(self._task.k), self._bench, str(Plan.from_json(plan))
        self._announce("measure", shown)
        candidate, pairs = _load(bench, plan, build, OWN, own), list[tuple[float, float]]()
        for executable in (self._baseline, candidate):
            bench.checker.check(executable)
        while len(pairs) < turns and not (pairs and pairs[-1][0] > _HOPELESS * pairs[-1][1]):
            library = bench.time(self._baseline, math.inf)
            pairs.append((bench.time(candidate, _HOPELESS * library), library))
        self._announce("check", f"{shown}, after being timed")
        bench.checker.check_again()
        bench.checker.check_strictly(candidate, build)
        seconds, library = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
        speedup, binaries = library / seconds, build.binaries[own]
        won = sum(ours < theirs for ours, theirs in pairs) / len(pairs)
        return Timing(plan, seconds, library, speedup, won, *resources(binaries), source_digest(binaries))

    def _checker(self, task: Task, operands: Operands) -> Any:
        if isinstance(task, SpgemmTask):
            return StrictSparseChecker(self._guarded, task, self._setting.helpers)
        return StrictDenseChecker(self._guarded, task, operands, self._setting.helpers)

    def _bench_on(self, device: Device, task: Task, checker: Any) -> Any:
        if isinstance(task, SpgemmTask):
            return SpgemmBench(device, checker, task, self._setting.helpers)
        return RowWiseBench(device, checker, task.pattern, self._setting.helpers)


def describe_sample(name: str, task: Task, operands: Operands) -> str:
    matrix = f"{name!r} ({task.pattern.rows}x{task.pattern.cols}, {task.pattern.nnz} entries)"
    return matrix if isinstance(task, SpgemmTask) else f"{matrix}, {operands}"


def _load(bench: Any, plan: str, build: Build, name: str, operands: Operands) -> Any:
    return bench.load(Job(Plan.from_json(plan), build.binaries[operands]), build.packings[name])

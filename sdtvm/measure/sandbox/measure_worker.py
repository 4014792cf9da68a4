"""The process that checks and times a proposal's machine code. It runs none of the proposal's Python."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sdtvm.compiler.jobs import Operands
from sdtvm.compiler.machine_code import resources, source_digest
from sdtvm.machine.devices import open_device
from sdtvm.measure.bandwidth_bound import least_bytes, streaming_seconds
from sdtvm.measure.checks.strict import StrictDenseChecker, StrictSparseChecker, require_no_globals
from sdtvm.measure.checks.write_guards import WriteGuardedDevice
from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer
from sdtvm.measure.sandbox.artifacts import OWN, Build
from sdtvm.measure.sandbox.process import Announce
from sdtvm.measure.sandbox.samples import is_affordable
from sdtvm.plan import Plan
from sdtvm.runtime.executor import Executor
from sdtvm.task import SpgemmTask, Task

StrictChecker = StrictDenseChecker | StrictSparseChecker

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

    def open(self, description: str, baseline: str) -> None:
        """With the files of the task, and of the Build of the library's best."""
        self._announce("measure")
        self._description = Description.load(Path(description))
        self._task = task = self._description.task
        self._device, self._operands = open_device(task.target, task.device), Operands(task.k)
        self._guarded = WriteGuardedDevice(self._device)
        self._measurer = self._measurer_for(task, self._operands)
        self._baseline = self._load_for_timing(Build.load(Path(baseline)))

    def check_baseline(self) -> None:
        self._measurer.checker.check(self._baseline)

    def profile(self) -> dict[str, float]:
        """The time of the library's best, and of merely streaming as many bytes as any kernel must move."""
        task, measurer = self._task, self._measurer
        moved = least_bytes(task, getattr(measurer.checker, "entries", 0))
        seconds = measurer.check_and_time(self._baseline, lambda own: min(map(measurer.time, [own] * 3)))
        bound = streaming_seconds(self._device, task.target, moved)
        return {"seconds": seconds, "bytes": moved, "bound": bound}

    def measure(self, plan: str, path: str, turns: int) -> dict[str, Any]:
        """Check all that the build holds, and time it. Returns a Timing's fields, and the matrices tried."""
        build, shown = Build.load(Path(path)), str(Plan.from_json(plan))
        for name, program in build.programs.items():
            sample = self._task if name == OWN else self._description.samples[name]
            for operands in (o for o in build.binaries if is_affordable(sample, self._task, o.width)):
                self._announce("check", f"{shown}, on {_sample_name(name, sample, operands)}")
                is_own = (name, operands) == (OWN, self._operands)
                measurer = self._measurer if is_own else self._measurer_for(sample, operands)
                measurer.checker.check_strictly(
                    measurer.load(program, build.binaries[operands]), build.claims
                )
        self._announce("check", shown)
        require_no_globals(binary for own in build.binaries.values() for binary in own.values())

        candidate = self._load_for_timing(build)
        self.check_baseline()
        pairs = self._measurer.check_and_time(candidate, partial(self._time_in_turns, shown, turns))
        self._measurer.checker.check_strictly(candidate, build.claims)
        seconds, library = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
        speedup, binaries = library / seconds, list(build.binaries[self._operands].values())
        won = sum(ours < theirs for ours, theirs in pairs) / len(pairs)
        timing = Timing(plan, seconds, library, speedup, won, *resources(binaries), source_digest(binaries))
        return {"timing": asdict(timing), "matrices": len(build.programs)}

    def _time_in_turns(self, shown: str, turns: int, candidate: Executor) -> list[tuple[float, float]]:
        """Its seconds and the baseline's, in each turn. It runs last."""
        self._announce("measure", shown)
        pairs: list[tuple[float, float]] = []
        while len(pairs) < turns and not (pairs and pairs[-1][0] > _HOPELESS * pairs[-1][1]):
            library = self._measurer.time(self._baseline)
            pairs.append((self._measurer.time(candidate, _HOPELESS * library), library))
        self._announce("check", f"{shown}, after being timed")
        return pairs

    def _load_for_timing(self, build: Build) -> Executor:
        """Guards would move the packed arrays."""
        return self._measurer.load(build.programs[OWN], build.binaries[self._operands], is_guarded=False)

    def _measurer_for(self, task: Task, operands: Operands) -> Measurer[StrictChecker]:
        given = self._description.spec, self._description.helpers
        checker: StrictChecker = (
            StrictSparseChecker(self._guarded, task, *given)
            if isinstance(task, SpgemmTask)
            else StrictDenseChecker(self._guarded, task, *given, operands)
        )
        return Measurer(self._description, self._device, checker)


def _sample_name(name: str, task: Task, operands: Operands) -> str:
    matrix = f"{name!r} ({task.pattern.rows}x{task.pattern.cols}, {task.pattern.nnz} entries)"
    return matrix if isinstance(task, SpgemmTask) else f"{matrix}, {operands}"

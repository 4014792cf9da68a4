"""A proposal's trial: load, lower, compile, pack, check, measure.

Its Python runs in one sandbox and its machine code in another, so that it cannot patch its own check.
The second lies where the session measures: on this machine, or on a server.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from sdtvm.compiler.jobs import Operands
from sdtvm.errors import TuningError
from sdtvm.llm.options import LLM
from sdtvm.llm.proposal import Proposal
from sdtvm.measure.description import Description
from sdtvm.measure.processes.client import START_SECONDS, timeout_for
from sdtvm.measure.rpc.sandbox import RemoteSandbox, remote_sandbox
from sdtvm.measure.rpc.worker_pool import WorkerPool
from sdtvm.measure.sandbox.artifacts import OWN, Build, Setting
from sdtvm.measure.sandbox.compile_worker import MOST_PLANS, CompileWorker, make_build
from sdtvm.measure.sandbox.measure_worker import MeasureWorker, Timing
from sdtvm.measure.sandbox.process import Allowance, Failure, Sandbox
from sdtvm.measure.sandbox.samples import sample_tasks
from sdtvm.measure.temporary import require_room, temporary_folder
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.storage.temporary import writing
from sdtvm.strategy.loader import file_of, strategies
from sdtvm.task import Task

_FIRST_TURNS, _FINAL_TURNS = 3, 15  # the fastest is timed anew, since luck has a part in being the fastest
_MOST_INHERITED = 64  # measured plans that the compile worker is told of
_FILES = "the sandbox's files"


@dataclass
class Evaluation:
    timings: list[Timing] = field(default_factory=list)
    """Of each plan; then, of a valid proposal, the fastest one's again."""
    error: str | None = None
    matrices: tuple[int, int] = (0, 0)
    """Those on which it was checked, and those that it was offered."""


class Evaluator:
    """Tries one task's proposals against the library's best. With `servers`, it measures on one of them."""

    def __init__(self, task: Task, options: LLM, servers: WorkerPool | None = None) -> None:
        self._task, self._options, self._servers = task, options, servers
        self._allowance = Allowance(options.step_seconds or 2 * timeout_for(task), options.memory_bytes)
        self._opening_seconds = START_SECONDS + 4 * timeout_for(task)
        self._folder = temporary_folder()
        self._root = Path(self._folder.name).resolve()
        self._given = self._root / "given"
        self.files = self._given / "description", self._given / "baseline"
        """What `MeasureWorker.open` takes."""
        self._tasks = sample_tasks(task)
        setting = Setting(self._tasks, [file_of(strategy.name) for strategy in strategies()])
        samples = {name: sample for name, sample in self._tasks.items() if name != OWN}
        description = replace(Description.of(replace(task, device=0) if servers else task), samples=samples)
        with writing(_FILES, TuningError):
            self._given.mkdir()
            setting.save(self._given / "setting")
            description.save(self.files[0])
        self._baseline: tuple[Plan, Build] | None = None

    def set_baseline(self, plan: Plan) -> list[Binary]:
        """Make this plan of the library the one to beat."""
        operands = Operands(self._task.k)
        if self._baseline is None or self._baseline[0] != plan:
            self._baseline = plan, make_build(plan, {OWN: self._tasks[OWN]}, [operands])
            with writing(_FILES, TuningError):
                self._baseline[1].save(self.files[1])
        return list(self._baseline[1].binaries[operands].values())

    def profile(self) -> dict[str, float]:
        """The baseline's. A Failure here means that no proposal could be tried."""
        with temporary_folder(self._root) as scratch, self._measuring(Path(scratch)) as measurer:
            measurer.ask("open", *map(measurer.share, self.files), seconds=self._opening_seconds)
            return measurer.ask("profile", seconds=self._opening_seconds)

    def evaluate(self, proposal: Proposal, measured: Sequence[Plan], deadline: float) -> Evaluation:
        """After the deadline no further plan is begun. One wrong plan fails the whole proposal."""
        evaluation, file = Evaluation(), self._given / f"{proposal.name}.py"
        with writing(_FILES, TuningError):
            file.write_text(proposal.file_text, encoding="utf-8")
        try:
            with (
                temporary_folder(self._root) as scratch,
                self._sandbox(CompileWorker, Path(scratch), has_gpu=False) as compiler,
                self._measuring(Path(scratch)) as measurer,
            ):
                build = Path(scratch, CompileWorker.__name__, "build")

                def attempt(plan: str, in_full: bool) -> None:
                    compiler.ask("build", plan, str(build), in_full)
                    turns = _FINAL_TURNS if in_full else _FIRST_TURNS
                    outcome = measurer.ask("measure", plan, measurer.share(build), turns)
                    evaluation.timings.append(_timing(plan, outcome))
                    evaluation.matrices = int(outcome["matrices"]), len(self._tasks)

                compiler.ask("open", str(self._given / "setting"), seconds=self._opening_seconds)
                measurer.ask("open", *map(measurer.share, self.files), seconds=self._opening_seconds)
                inherited = [plan.to_json() for plan in measured[:_MOST_INHERITED]]
                for plan in _plans(compiler.ask("load", str(file), proposal.kind, inherited), proposal.name):
                    if not evaluation.timings or time.monotonic() < deadline:
                        attempt(plan, in_full=False)
                attempt(max(evaluation.timings, key=attrgetter("speedup")).plan, in_full=True)
        except Failure as failure:
            require_room(str(failure))
            evaluation.error = str(failure)
        finally:
            file.unlink()
        return evaluation

    def _measuring(self, scratch: Path) -> AbstractContextManager[Sandbox | RemoteSandbox]:
        if self._servers:
            return remote_sandbox(self._servers, self._task, self._allowance, self._options.allow_unsandboxed)
        return self._sandbox(MeasureWorker, scratch, self._task.target.is_gpu)

    def _sandbox(self, service: type, scratch: Path, has_gpu: bool) -> AbstractContextManager[Sandbox]:
        return closing(Sandbox(service, self._root, scratch / service.__name__, self._allowance, has_gpu))

    def close(self) -> None:
        self._folder.cleanup()


def _plans(answer: Any, name: str) -> list[str]:
    """The compile worker's word is checked: a plan that named another strategy would be run as that one."""
    try:
        plans = [Plan.from_json(text) for text in answer[:MOST_PLANS]]
    except (LookupError, TypeError, ValueError) as error:
        raise Failure("load: a plan's settings must be integers, booleans or strings") from error
    if not plans or any(plan.strategy != name for plan in plans):
        raise Failure("load: the file's strategy must be the class Proposed")
    return [plan.to_json() for plan in plans]


def _timing(plan: str, outcome: Any) -> Timing:
    try:
        timing = Timing(**outcome["timing"] | {"plan": plan})
        figures = timing.seconds, timing.library_seconds, timing.speedup, 1 + int(outcome["matrices"])
        are_positive = all(0 < figure < math.inf for figure in figures)
        if are_positive and 0 <= timing.won <= 1 and isinstance(timing.code, str):
            return timing
    except (LookupError, TypeError, ValueError):
        pass
    raise Failure("measure: its process garbled an answer")

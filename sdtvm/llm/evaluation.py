"""A proposal's trial: load, lower, compile, pack, check, measure.

Its Python runs in one sandbox and its machine code in another, so that it cannot patch its own check.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

import psutil

from sdtvm.compiler.jobs import Operands
from sdtvm.errors import TuningError
from sdtvm.llm.options import LLM
from sdtvm.llm.proposal import Proposal
from sdtvm.measure.description import check_helpers
from sdtvm.measure.processes.client import START_SECONDS, timeout_for
from sdtvm.measure.sandbox.artifacts import OWN, Build, Setting
from sdtvm.measure.sandbox.compile_worker import MOST_PLANS, CompileWorker, make_build
from sdtvm.measure.sandbox.measure_worker import MeasureWorker, Timing
from sdtvm.measure.sandbox.process import Allowance, Failure, Sandbox
from sdtvm.measure.sandbox.samples import sample_tasks
from sdtvm.measure.temporary import require_room, temporary_folder
from sdtvm.plan import Plan
from sdtvm.storage.temporary import writing
from sdtvm.strategy.loader import file_of, strategies
from sdtvm.task import Task

_FIRST_TURNS, _FINAL_TURNS = 3, 15  # the fastest is timed anew, since luck has a part in being the fastest
_MOST_INHERITED = 64  # measured plans that the workshop is told of
_FILES = "the sandbox's files"


@dataclass
class Evaluation:
    timings: list[Timing] = field(default_factory=list)
    """Of each plan; then, of a valid proposal, the fastest one's again."""
    error: str | None = None
    matrices: tuple[int, int] = (0, 0)
    """Those on which it was checked, and those that it was offered."""


class Evaluator:
    """Tries the proposals for one task against `baseline`, the library's best."""

    def __init__(self, task: Task, options: LLM) -> None:
        self._task, self._options = task, options
        self._folder = temporary_folder()
        self._root = Path(self._folder.name).resolve()
        self._given = self._root / "given"
        library = [file_of(strategy.name) for strategy in strategies()]
        self._tasks = sample_tasks(task)
        setting = Setting(self._tasks, check_helpers(task), library)
        with writing(_FILES, TuningError):
            self._given.mkdir()
            setting.save(self._given / "setting")
        self._baseline: tuple[Plan, Build] | None = None

    def baseline(self, plan: Plan) -> Build:
        """Make this plan of the library the one to beat."""
        if self._baseline is None or self._baseline[0] != plan:
            self._baseline = plan, make_build(plan, {OWN: self._tasks[OWN]}, [Operands(self._task.k)])
            with writing(_FILES, TuningError):
                self._baseline[1].save(self._given / "baseline")
        return self._baseline[1]

    @property
    def opening(self) -> list[str]:
        """The arguments of `MeasureWorker.open`."""
        assert self._baseline is not None
        return [str(self._given / "setting"), self._baseline[0].to_json(), str(self._given / "baseline")]

    def profile(self) -> dict[str, float]:
        """The baseline's. A Failure here means that no proposal could be tried."""
        with self._sandboxes(MeasureWorker) as (_, examiner):
            examiner.ask("open", *self.opening, seconds=self._opening_seconds)
            return examiner.ask("profile", seconds=self._opening_seconds)

    def evaluate(self, proposal: Proposal, measured: Sequence[Plan], deadline: float) -> Evaluation:
        """After the deadline no further plan is begun. One wrong plan fails the whole proposal."""
        evaluation, file = Evaluation(), self._given / f"{proposal.name}.py"
        with writing(_FILES, TuningError):
            file.write_text(proposal.file_text, encoding="utf-8")
        try:
            with self._sandboxes(CompileWorker, MeasureWorker) as (scratch, workshop, examiner):
                build = str(scratch / CompileWorker.__name__ / "build")

                def attempt(plan: str, in_full: bool) -> None:
                    workshop.ask("build", plan, build, in_full)
                    outcome = examiner.ask("examine", plan, build, _FINAL_TURNS if in_full else _FIRST_TURNS)
                    evaluation.timings.append(_timing(plan, outcome))
                    evaluation.matrices = int(outcome["matrices"]), len(self._tasks)

                workshop.ask("open", self.opening[0], seconds=self._opening_seconds)
                examiner.ask("open", *self.opening, seconds=self._opening_seconds)
                inherited = [plan.to_json() for plan in measured[:_MOST_INHERITED]]
                for plan in _plans(workshop.ask("load", str(file), proposal.kind, inherited), proposal.name):
                    if not evaluation.timings or time.monotonic() < deadline:
                        attempt(plan, in_full=False)
                attempt(max(evaluation.timings, key=attrgetter("speedup")).plan, in_full=True)
        except Failure as failure:
            require_room(str(failure))
            evaluation.error = str(failure)
        finally:
            file.unlink()
        return evaluation

    @property
    def _opening_seconds(self) -> float:
        return START_SECONDS + 4 * timeout_for(self._task)

    @contextmanager
    def _sandboxes(self, *services: type) -> Iterator[tuple[Any, ...]]:
        """A scratch folder, and a new sandbox for each service. Only the examiner gets the GPU."""
        options, free = self._options, psutil.virtual_memory().available
        allowance = Allowance(
            options.step_seconds or 2 * timeout_for(self._task), options.memory_bytes or free // 3
        )
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(temporary_folder(self._root)))

            def start(service: type) -> Sandbox:
                has_gpu = service is MeasureWorker and self._task.target.is_gpu
                sandbox = Sandbox(service, self._root, scratch / service.__name__, allowance, has_gpu)
                return stack.enter_context(closing(sandbox))

            yield scratch, *map(start, services)

    def close(self) -> None:
        self._folder.cleanup()


def _plans(answer: Any, name: str) -> list[str]:
    """The workshop's word is checked: a plan that named another strategy would be run as that one."""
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

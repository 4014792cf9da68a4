"""Tuning sessions, from their tasks and options to their results."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from typing import Any

from sdtvm.cost_model.ranking import CostModel
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count, as_path
from sdtvm.kernel.recipe import kernel_for
from sdtvm.llm.conversation import Conversation
from sdtvm.llm.options import as_llm
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.parts import Builder, Proposer, Runner
from sdtvm.measure.processes.runner import LocalRunner
from sdtvm.measure.rpc.runner import RpcRunner, servers_of
from sdtvm.measure.rpc.sandbox import require_remote_sandbox
from sdtvm.ops import Operator
from sdtvm.planning.choice import best_of
from sdtvm.planning.history import History
from sdtvm.planning.records import Records
from sdtvm.planning.stored import task_key
from sdtvm.planning.trials import Database, Trial
from sdtvm.planning.work_folder import WorkFolder
from sdtvm.storage.cache import work_folder_conflict
from sdtvm.storage.outputs import REPORT, require_replaceable
from sdtvm.task import Task, make_task
from sdtvm.tuning.progress import progress_bar
from sdtvm.tuning.tuner import Budget, Tuner


class Session(History):
    """What tuning measured: `trials` in the order they ended, and the `best` Plan with its `best_trial`."""

    def __init__(self, task: Task, values: Any, trials: Iterable[Trial] = (), calls: float = 1) -> None:
        super().__init__(task, trials, calls)
        self._values = values
        self.llm: Conversation | None = None
        """With `llm=`: the model's `rounds`, its `usage`, and the file of its `winner`."""

    def build(self) -> Any:
        """The kernel of the best plan, with the values that the matrices had when they were tuned.

        With `calls`, it is the quick plan's if they would not repay packing for the best.
        """
        return kernel_for(self.task, self._values, best_of(self))

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        bench: bool = True,
        overwrite: bool = False,
    ) -> None:
        """Write one HTML page about this session, with `name` as the matrix's.

        With `bench`, the best plan is first timed beside cuSPARSE or SciPy. On a GPU that needs torch.
        Without `overwrite` it replaces only an empty file or another report.
        """
        from sdtvm.report import Report, compared  # which a session that is not reported need not load

        require_replaceable(file := as_path("path", path), REPORT, overwrite)
        rounds = self.llm.rounds if self.llm else []
        Report.of(self, compared(self, bench), name, rounds).write(file)

    def __repr__(self) -> str:
        return f"<sdtvm.Session of {len(self.trials)} trials, best {self.seconds and self.best}>"


class Workload:
    """One task for `tune_all`: the arguments of `build`, and how often the program `calls` the kernel."""

    def __init__(self, op: Operator | str, A: Any, *, calls: Any = 1, **options: Any) -> None:
        if not (isinstance(calls, Real) and 0 < float(calls) < math.inf):
            raise InputError(f"calls must be a number above 0, got {calls!r}")
        self._task, self._values = make_task(op, A, **options)
        self._calls, self._target = float(calls), options.get("target")

    @classmethod
    def _alone(cls, op: Operator | str, A: Any, *, calls: Any = None, **options: Any) -> Workload:
        """For `tune`, whose `calls` are all that there will be, and not a weight beside other workloads."""
        count = None if calls is None else as_count("calls", calls, least=1)
        workload = cls(op, A, **options)
        workload._task = replace(workload._task, calls=count)
        return workload

    def _session(self, runner: Runner) -> Session:
        return Session(runner.locate(self._task, self._target), self._values, calls=self._calls)


def tune_all(
    workloads: Iterable[Workload],
    *,
    max_trials: int | None = None,
    timeout: float | None = None,
    work_dir: Any = None,
    rpc: Any = None,
    llm: Any = None,
    builder: Builder | None = None,
    runner: Runner | None = None,
    cost_model: CostModel | None = None,
    database: Database | None = None,
    callbacks: Sequence[Callable[[Session, Trial], object]] = (),
) -> list[Session]:
    """Tune several tasks on one budget, shared in proportion to `calls` times each one's best time so far.

    The options are those of `tune`. `max_trials` is for all tasks together; by default 32 for each.
    """
    workloads = _listed("workloads", workloads, "sdtvm.Workload", lambda item: isinstance(item, Workload))
    callbacks = _listed("callbacks", callbacks, "functions", callable)
    if not workloads:
        raise InputError("there is no workload to tune")
    if llm is not None and (
        kinds := {workload._task.kind for workload in workloads} & {"sddmm", "attention"}
    ):
        raise InputError(f"a model cannot propose kernels for {max(kinds)}; tune it without llm=")
    budget, llm = _budget(max_trials, timeout, len(workloads)), as_llm(llm)
    for name, part, kind in (
        ("builder", builder, Builder),
        ("runner", runner, Runner),
        ("cost_model", cost_model, CostModel),
        ("database", database, Database),
    ):
        if not isinstance(part, kind | None):
            raise InputTypeError(f"{name} must be an sdtvm.{kind.__name__}, not {type(part).__name__}")
    for names, given in (("rpc and runner", (rpc, runner)), ("work_dir and database", (work_dir, database))):
        if all(option is not None for option in given):
            raise InputError(f"{names} do the same job; leave one of them out")

    with ExitStack() as stack:  # closes the parts made here; the caller's are the caller's to close
        runner = runner or stack.enter_context(_own_runner(rpc, budget))
        sessions = [workload._session(runner) for workload in workloads]
        if len({task_key(session.task) for session in sessions}) < len(sessions):
            raise InputError("two workloads are the same task; list it once, with their calls added up")
        if (servers := servers_of(runner)) and llm:
            require_remote_sandbox(servers, sessions[0].task, llm.allow_unsandboxed)
        folder = None if work_dir is None else WorkFolder(work_dir)
        if folder is not None:
            database = stack.enter_context(folder)
            if not folder.claim([session.task for session in sessions], budget.deadline):
                budget = Budget(0)
        if conflict := work_folder_conflict():
            warnings.warn(conflict, stacklevel=3)
        records = {session: Records(session.task) for session in sessions}
        for session in sessions:
            session.trials += [] if database is None else database.trials(session.task)
            stack.callback(records[session].offer, session)
            session.llm = llm and stack.enter_context(Conversation(llm, session, folder, servers))

        def record(session: Session, trial: Trial) -> None:
            if trial.seconds == session.seconds:
                records[session].offer(session)

        callbacks = [record, *stack.enter_context(progress_bar(sessions, budget)), *callbacks]
        builder = builder or stack.enter_context(LocalBuilder())
        try:
            proposers: dict[History, Proposer] = {session: session.llm for session in sessions if session.llm}
            Tuner(builder, runner, cost_model, database, callbacks, proposers).run(sessions, budget)
        except KeyboardInterrupt as interrupt:
            interrupt.sessions = sessions  # type: ignore[attr-defined]
            interrupt.add_note("the finished trials are in this exception's .sessions, and in any work_dir")
            raise
    _report_failures(sessions)
    if llm and not any(session.llm and session.llm.has_had_turn for session in sessions):
        warnings.warn(
            f"the model was not asked: the session ended before {llm.stall} trials in a row had gained "
            "nothing; raise max_trials or timeout",
            stacklevel=3,
        )
    return sessions


def _own_runner(rpc: Any, budget: Budget) -> Runner:
    if rpc is None:
        return LocalRunner()
    # A server needs some seconds to start, whatever the timeout.
    return RpcRunner(rpc, patience=min(max(budget.deadline - time.monotonic(), 10), 30))


def _budget(max_trials: Any, timeout: Any, tasks: int) -> Budget:
    trials = 32 * tasks if max_trials is None else as_count("max_trials", max_trials, tasks, most=1 << 30)
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
        raise InputError(f"timeout must be a number of seconds, or None for no limit; got {timeout!r}")
    return Budget(trials, time.monotonic() + (math.inf if timeout is None else float(timeout)))


def _listed(name: str, items: Any, kind: str, is_right: Callable[[Any], bool]) -> list[Any]:
    if not isinstance(items, Iterable) or not all(map(is_right, listed := list(items))):
        raise InputTypeError(f"{name} must be a list of {kind}")
    return listed


def _report_failures(sessions: Sequence[Session]) -> None:
    failed = [session for session in sessions if session.seconds is None]
    if len(failed) == len(sessions):
        raise failed[0].failure()
    for session in failed:
        warnings.warn(f"for workload {sessions.index(session)}, {session.failure()}", stacklevel=3)

"""Settling on a kernel's plan without measuring: the caller's, else a record's, else the models' pick."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sdtvm.errors import CompileError, InputError, Refusal
from sdtvm.plan import Plan
from sdtvm.planning.few_calls import Trade, plan_for_few_calls
from sdtvm.planning.fit import require_fit
from sdtvm.planning.history import History
from sdtvm.planning.records import Record, Records
from sdtvm.planning.untuned import untuned_pick
from sdtvm.storage.cache import cache_dir, work_folder_conflict
from sdtvm.strategy.loader import file_of
from sdtvm.task import Task


@dataclass(frozen=True)
class Choice:
    """A plan that fits its task, and where it came from."""

    plan: Plan
    origin: str
    record: Record | None = None

    @staticmethod
    def given(task: Task, plan: Plan, origin: str = "given by the caller") -> Choice:
        require_fit(task, plan)
        return Choice(plan, origin)

    @staticmethod
    def tuned(record: Record) -> Choice:
        return Choice(record.best.plan, "tuned", record)


def choose(task: Task, plan: Plan | None = None, work_dir: Any = None) -> Choice:
    if conflict := _conflict_in(cache_dir()):
        warnings.warn(conflict, stacklevel=3)
    if plan is not None:
        return Choice.given(task, plan)
    for record in _in_cache(task) if work_dir is None else _in_folder(work_dir, task):
        if _still_holds(task, record):
            return for_few_calls(task, record) or Choice.tuned(record)
    return for_few_calls(task) or Choice(*untuned_pick(task))


@lru_cache(maxsize=4)
def _conflict_in(_cache: Path) -> str | None:
    """Only for a warning. The cache looks again whenever it reads code."""
    return work_folder_conflict()


def best_of(history: History) -> Choice:
    """What a session found. Should its model-written winner not hold, the library's best."""
    record = Record.of(history)
    if record.best.proposal and not _still_holds(history.task, record):
        record = Record.of(history.of_library())
    return for_few_calls(history.task, record) or Choice.tuned(record)


def for_few_calls(task: Task, record: Record | None = None) -> Choice | None:
    """The quick plan, if the task's calls would not repay the record's, or else the models' pick."""
    if (plan := plan_for_few_calls(task)) is None or (trade := Trade.of(task, record)).is_repaid:
        return None
    return Choice(plan, f"picked for calls={task.calls:,}: the {'tuned' if record else 'usual'} plan {trade}")


def _still_holds(task: Task, record: Record) -> bool:
    best = record.best
    try:
        require_fit(task, best.plan)  # the order of the entries, which is no part of the key, takes memory
        if best.proposal and _code_now(task, best.plan) != best.code:
            raise Refusal(
                f"{best.plan.strategy} no longer gives the code that was checked; to check it anew, run "
                f"`sdtvm adopt {file_of(best.plan.strategy).path}`, and tune without the old work_dir"
            )
    except (InputError, CompileError) as error:
        warnings.warn(f"not using the tuned plan: {error}", stacklevel=3)
        return False
    return True


def _code_now(task: Task, plan: Plan) -> str:
    from sdtvm.compiler.jobs import compilations
    from sdtvm.compiler.machine_code import source_digest

    return source_digest(compilations(task, [plan])[0]())


def _in_cache(task: Task) -> Iterator[Record]:
    if Records.may_exist(task) and (best := (records := Records(task)).best()):
        yield best
        if best.best.proposal and (runner_up := records.best(of_library=True)):
            yield runner_up


def _in_folder(work_dir: Any, task: Task) -> Iterator[Record]:
    from sdtvm.planning.planner import first_plan
    from sdtvm.planning.work_folder import WorkFolder

    folder = WorkFolder(work_dir)
    history = History(task, folder.trials(task))
    if history.seconds is None:
        warnings.warn(f"{folder.path} holds no successful trial of this task yet", stacklevel=2)
        return
    history.untuned = first_plan(task)
    yield Record.of(history)
    if history.best_trial.proposal and history.of_library().seconds:
        yield Record.of(history.of_library())

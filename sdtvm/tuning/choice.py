"""Settling on a kernel's plan without measuring: the caller's, else a record's, else the models' pick."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

from sdtvm.errors import Refusal
from sdtvm.plan import Plan
from sdtvm.task import Task
from sdtvm.tuning.fit import require_fit
from sdtvm.tuning.history import History
from sdtvm.tuning.planner import first_plan
from sdtvm.tuning.records import Record, Records
from sdtvm.tuning.work_folder import WorkFolder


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
    if plan is not None:
        return Choice.given(task, plan)
    if record := Records(task).best() if work_dir is None else _record_in(WorkFolder(work_dir), task):
        try:
            require_fit(task, record.best.plan)
            return Choice.tuned(record)
        except Refusal as refusal:  # the order of the entries, which is no part of the key, takes memory
            warnings.warn(f"not using the tuned plan: {refusal}", stacklevel=2)
    return Choice(first_plan(task), "picked by the models, with nothing measured")


def _record_in(folder: WorkFolder, task: Task) -> Record | None:
    history = History(task, folder.trials(task))
    if history.seconds is None:
        warnings.warn(f"{folder.path} holds no successful trial of this task yet", stacklevel=2)
        return None
    history.untuned = first_plan(task)
    return Record.of(history)

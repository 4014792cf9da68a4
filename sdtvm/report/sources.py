"""What a report is made from: a session that a folder has kept, and fresh times of the baselines."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import NamedTuple

from sdtvm.baselines.comparison import Comparison, compare, require_comparable
from sdtvm.errors import Refusal
from sdtvm.llm.transcript import Round, Transcript
from sdtvm.matrix.memo import forget_large_results
from sdtvm.planning.choice import best_of
from sdtvm.planning.history import History
from sdtvm.planning.planner import first_plan
from sdtvm.planning.stored import key_of
from sdtvm.planning.work_folder import TRANSCRIPT, WorkFolder
from sdtvm.task import Task


class Kept(NamedTuple):
    history: History
    rounds: list[Round]
    device: str
    """On which the trials were measured. A GPU's folder can be read where there is no GPU."""


def kept_session(task: Task, work_dir: Path | None) -> Kept:
    """With no trial if the folder has none yet. Nothing is measured or written."""
    if work_dir is None or not (folder := WorkFolder(work_dir)).has_trials:
        return Kept(History(task), [], task.limits.identity)
    history, fields = History(task, folder.trials(task)), folder.fields_of(task)
    history.untuned = first_plan(task)
    return Kept(history, Transcript(key_of(fields), folder.path / TRANSCRIPT).rounds, str(fields["device"]))


def compared(history: History, is_wanted: bool = True) -> Comparison | str:
    """The best plan beside its baselines, or why it has none."""
    if not is_wanted:
        return "this report was asked not to time them"
    try:
        require_comparable(history.task)
    except Refusal as refusal:
        return str(refusal)
    forget_large_results()  # of tuning, since the operands and the baselines need the room
    return compare(history.task, partial(best_of, history))

"""Records: the best plan that tuning has found for a task, kept in the cache for later builds."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass

from sdtvm.planning.history import History
from sdtvm.planning.stored import Fields, is_foreign, read_seconds, read_trial, task_key, trial_entry
from sdtvm.planning.trials import Trial
from sdtvm.storage.cache import Folder, cache_dir, warn_unwritable
from sdtvm.storage.journal import Journal
from sdtvm.task import Task


@dataclass(frozen=True)
class Record:
    best: Trial
    trials: int
    tuning_seconds: float
    untuned_seconds: float | None
    """Of a call of the untuned plan, in the same session."""

    @staticmethod
    def of(history: History) -> Record:
        untuned = next((trial.seconds for trial in history.trials if trial.plan == history.untuned), None)
        spent = sum(trial.spent for trial in history.trials)
        return Record(history.best_trial, len(history.trials), spent, untuned)

    @property
    def saved_seconds(self) -> float:
        """In a call, against the untuned plan."""
        return max((self.untuned_seconds or 0) - (self.best.seconds or 0), 0)

    @property
    def repaying_calls(self) -> int | None:
        """The calls after which the time saved exceeds the time spent tuning. None if none is saved."""
        return calls_to_repay(self.tuning_seconds, self.saved_seconds)


def calls_to_repay(spent_seconds: float, saved_seconds: float) -> int | None:
    return math.ceil(spent_seconds / saved_seconds) if saved_seconds > 0 else None


def _ending(task: Task) -> str:
    pattern = task.pattern
    return f"-{pattern.rows}x{pattern.cols}-{pattern.nnz}.jsonl"


class Records:
    """Those of one task. They have a file to themselves, whose last sound line counts."""

    def __init__(self, task: Task) -> None:
        self._key, folder = task_key(task), cache_dir() / Folder.RECORDS
        of_format_1 = folder / f"{self._key}.jsonl"
        self._journal = Journal(
            of_format_1 if os.path.exists(of_format_1) else folder / f"{self._key}{_ending(task)}"
        )

    @staticmethod
    def may_exist(task: Task) -> bool:
        """Without the key, for which a pattern must come to the host. Format 1's names tell no size."""
        try:
            names, ending = os.listdir(f"{cache_dir()}/{Folder.RECORDS}"), _ending(task)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)  # so that reading them names any other cause
        return any(name.endswith(ending) or name[32:] == ".jsonl" for name in names)

    def best(self, of_library: bool = False) -> Record | None:
        try:
            records = self._journal.read(self._parse, only_last=not of_library)
        except OSError as error:
            warnings.warn(f"cannot read the records in {self._journal.path}: {error.strerror}", stacklevel=2)
            return None
        return next((record for record in records[::-1] if not (of_library and record.best.proposal)), None)

    def offer(self, history: History) -> None:
        """Keep the session's best plan, unless a faster one is known that the session has not tried."""
        if history.seconds is None:
            return
        record, known = Record.of(history), self.best()
        if known and not any(trial.plan == known.best.plan for trial in history.trials):
            is_news = history.seconds < (known.best.seconds or 0)
        else:
            is_news = record != known
        if is_news:
            figures = {name: value for name, value in vars(record).items() if name != "best"}
            try:
                self._journal.append(trial_entry(self._key, record.best) | figures)
            except OSError as error:
                warn_unwritable(error)

    def _parse(self, entry: Fields) -> Record:
        best, untuned = read_trial(entry), entry["untuned_seconds"]
        if entry["task"] != self._key or not best.can_win:
            raise ValueError("it is no record of this task")
        if is_foreign(best):
            raise ValueError(f"the file of its strategy, {best.plan.strategy}, is gone or has changed")
        spent = read_seconds(entry["tuning_seconds"])
        return Record(best, int(entry["trials"]), spent, None if untuned is None else read_seconds(untuned))

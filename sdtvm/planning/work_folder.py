"""The work folder: `session.json` names a session's tasks, and `trials.jsonl` has a line for each trial."""

from __future__ import annotations

import fcntl
import json
import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdtvm.errors import MALFORMED, InputError, InputTypeError
from sdtvm.planning.stored import (
    FORMAT,
    Fields,
    is_foreign,
    key_of,
    read_trial,
    task_fields,
    task_key,
    trial_entry,
)
from sdtvm.planning.trials import Database, Trial
from sdtvm.runtime.limits import ABSENT
from sdtvm.storage.cache import MANIFEST, TRIALS, write_atomically
from sdtvm.storage.journal import Journal
from sdtvm.task import Task

WINNERS = "strategies"
"""The subfolder of accepted proposals."""

TRANSCRIPT = "transcript.jsonl"
"""The file of a model's rounds."""

_REMEDY = "pass another work_dir"


class WorkFolder(Database):
    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputTypeError(f"work_dir must be a path, not {type(path).__name__}")
        self.path = Path(path).expanduser().absolute()
        self._manifest, self._journal = self.path / MANIFEST, Journal(self.path / TRIALS)
        self._lock: int | None = None

    @property
    def has_trials(self) -> bool:
        return os.path.exists(self._journal.path)

    def claim(self, tasks: Sequence[Task], deadline: float) -> bool:
        """Make the folder these tasks', and wait until no other session writes to it.

        Sessions take turns, since two on one device would spoil each other's times. It is False if the
        deadline has come first, and the other session has a trial of each task to show.
        """
        self._require_own_files()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
            if not self._try_lock():
                warnings.warn(f"another session is using {self.path}; waiting for it to end", stacklevel=2)
                while not self._try_lock():
                    if self._manifest.exists():
                        self._require_tasks(tasks)
                        if time.monotonic() > deadline and all(map(self.trials, tasks)):
                            return False
                    time.sleep(0.1)
            if not self._manifest.exists():
                manifest = {"format": FORMAT, "tasks": list(map(task_fields, tasks))}
                write_atomically(self._manifest, json.dumps(manifest, indent=1).encode())
        except OSError as error:
            raise InputError(
                f"cannot use {self.path} as a work folder: {error.strerror}; {_REMEDY}"
            ) from error
        self._require_tasks(tasks)
        return True

    def _require_own_files(self) -> None:
        """A link in a received folder could turn a write into code, in the cache or in a shell's profile."""
        for path in (self.path / name for name in (TRIALS, TRANSCRIPT, WINNERS)):
            if not (end := Path(os.path.realpath(path))).is_relative_to(os.path.realpath(self.path)):
                raise InputError(
                    f"{path} leads out of the work folder, to {end}; put a copy in its place, or {_REMEDY}"
                )
        self._journal.require_own("trial", _REMEDY)

    def trials(self, task: Task) -> list[Trial]:
        key, keys = key_of(self.fields_of(task)), set(map(key_of, self._tasks()))

        def parse(entry: Fields) -> tuple[str, Trial]:
            if entry["task"] not in keys:
                raise ValueError("it is a trial of another task")
            return entry["task"], read_trial(entry)

        try:
            found = [trial for owner, trial in self._journal.read(parse) if owner == key]
        except OSError as error:
            raise InputError(f"cannot read {self._journal.path}: {error.strerror}") from error
        return list({trial.plan: self._trusted(trial) for trial in found}.values())

    def _trusted(self, trial: Trial) -> Trial:
        """Opening a folder runs none of its files, so a proposal that won elsewhere does not count."""
        if not is_foreign(trial):
            return trial
        warnings.warn(
            f"not using the model-written strategy {trial.plan.strategy!r}, which was not accepted on this "
            f"machine; read its file in {self.path / WINNERS}, and if you trust it call sdtvm.strategy.load "
            "on it, unedited",
            stacklevel=4,
        )
        return replace(trial, is_accepted=False)

    def commit(self, task: Task, trial: Trial) -> None:
        self._journal.append_or_warn(trial_entry(task_key(task), trial))

    def close(self) -> None:
        try:
            self._journal.flush()
        except OSError as error:
            self._journal.warn(
                error, f"{len(self._journal.unwritten)} trials are in the returned session only"
            )
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _try_lock(self) -> bool:
        assert self._lock is not None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some network file systems have no locks
            return not isinstance(error, BlockingIOError)
        return True

    def _tasks(self) -> list[Fields]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if (version := int(manifest["format"])) <= FORMAT:
                return [dict(fields) for fields in manifest["tasks"]]
        except OSError as error:
            raise InputError(
                f"{self.path} is no work folder ({self._manifest.name}: {error.strerror}); tune into it first"
            ) from error
        except MALFORMED as error:
            raise InputError(
                f"{self._manifest} is damaged or not sdtvm's; move it, which loses no trial, or {_REMEDY}"
            ) from error
        raise InputError(
            f"the work folder {self.path} has format {version}, and this sdtvm reads up to {FORMAT}; "
            f"upgrade sdtvm, or {_REMEDY}"
        )

    def _require_tasks(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.fields_of(task)

    def fields_of(self, task: Task) -> Fields:
        """Refuses a task that is not one of the folder's. With no GPU here, the folder's own is meant."""
        ours = task_fields(task)
        ignored = {"device"} if task.limits.model == ABSENT else set()

        def differences(theirs: Fields) -> list[str]:
            names = (
                name for name in theirs | ours if name not in ignored and theirs.get(name) != ours.get(name)
            )
            return [f"its {name} is {theirs.get(name)!r}, not {ours.get(name)!r}" for name in names]

        nearest = min(self._tasks(), key=lambda theirs: len(differences(theirs)), default={})
        if found := differences(nearest):
            raise InputError(f"the work folder {self.path} is another task's: {'; '.join(found)}; {_REMEDY}")
        return nearest

"""The tuner's end of a session with one measuring process, on this machine or another."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from sdtvm.errors import TuningError
from sdtvm.measure.description import Description
from sdtvm.measure.parts import Job
from sdtvm.planning.trials import Trial
from sdtvm.runtime.binary import Binary
from sdtvm.storage.temporary import writing
from sdtvm.strategy.loader import file_of
from sdtvm.task import SpgemmTask, Task

Result = TypeVar("Result")

ENTRY_POINT = "sdtvm.runner"
START_SECONDS = 60


class Lost(Exception):
    """The measuring process has gone: it crashed, or its machine did."""


class Hung(Lost):
    """It gave no answer in time."""


def in_background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """On a thread that does not keep Python from exiting, since TVM's calls cannot be interrupted."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:  # the future raises it again
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class TaskPayload:
    """A task's Description in a file, and the seconds that one of its candidates may take."""

    def __init__(self, task: Task, folder: Path, timeout: float | None, device: int | None = None) -> None:
        self.task, self.path, self.timeout = task, folder / "task", timeout or timeout_for(task)
        description = Description.of(task if device is None else replace(task, device=device))
        with writing("the matrix", TuningError):
            description.save(self.path)


class WorkerClient:
    def __init__(self, function: Callable[..., str]) -> None:
        """`function` calls the process's entry point."""
        self._function: Callable[..., str] | None = function
        self._call: Future[str | None] | None = None
        self._open: TaskPayload | None = None
        self.is_spent = False
        """Whether the process has gone, is stuck in a call, or can no longer use its device."""

    def ask(self, name: str, timeout: float, *arguments: Any) -> dict[str, Any]:
        """Call a method of the process. The wait lets Ctrl-C through."""
        was_spent, self.is_spent = self.is_spent, True  # until it has answered
        try:
            reply = self.start_call(name, float(timeout), *arguments).result(timeout)
        except TimeoutError:
            raise Hung(f"hung: no answer in {timeout:.0f} s") from None
        if reply is None:
            raise Lost("crashed")
        self.is_spent = was_spent
        return json.loads(reply)

    def start_call(self, *arguments: Any) -> Future[str | None]:
        """Its result is the reply's JSON, or None if the process has gone."""
        self._call = in_background(self._send, *arguments)
        return self._call

    def open(self, payload: TaskPayload) -> None:
        """Make the task's operands resident."""
        if self._open is not payload:
            self._open = None
            reply = self.ask(
                "open_task", 4 * timeout_for(payload.task), self.share(payload.path, payload.timeout)
            )
            if "error" in reply:
                raise TuningError(f"cannot set up the operands for measuring: {reply['error']}")
            self._open = payload

    def share(self, path: Path, timeout: float) -> str:
        """Bring a file to where the process reads it, and return its name there."""
        return str(path)

    def measure(self, payload: TaskPayload, job: Job) -> Trial:
        self.open(payload)
        file, binaries = file_of(job.plan.strategy), map(Binary.to_bytes, job.binaries)
        arguments = file.path, file.text, job.plan.to_json(), job.cutoff and float(job.cutoff), *binaries
        reply = self.ask("measure", payload.timeout, *arguments)
        self.is_spent = bool(reply.get("needs_restart"))
        return job.trial(reply.get("seconds"), reply.get("error"))

    def hang_up(self) -> None:
        """End the session, once the last call has returned."""
        if self._call is not None:
            self._call.exception()
        self._function = None

    def _send(self, *arguments: Any) -> str | None:
        try:
            return None if self._function is None else str(self._function(*arguments))
        except (OSError, RuntimeError):
            return None


def timeout_for(task: Task) -> float:
    """Seconds enough to pack a matrix and run a poor plan on a slow, busy machine."""
    size = task.pattern.nnz + task.pattern.rows
    if isinstance(task, SpgemmTask):  # the reference runs on the CPU whatever the target
        return 30 + (size + task.B.nnz) * 1e-6 + task.product.totals.products * 5e-8
    return 30 + size * (5e-7 + task.k * (1e-9 if task.target.is_gpu else 5e-8))

"""Measuring candidates in a child process, over a TVM RPC pipe session. No port is opened."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import tvm_ffi
from tvm import rpc

from sdtvm.errors import TuningError
from sdtvm.errors.arguments import as_seconds
from sdtvm.machine.devices import require_device
from sdtvm.measure.parts import Job, Runner
from sdtvm.measure.processes import child
from sdtvm.measure.processes.client import (
    ENTRY_POINT,
    START_SECONDS,
    Lost,
    TaskPayload,
    WorkerClient,
    in_background,
)
from sdtvm.measure.temporary import temporary_folder
from sdtvm.planning.trials import Trial
from sdtvm.task import Task


class MeasuringProcess(WorkerClient):
    def __init__(self, folder: Path) -> None:
        connect = tvm_ffi.get_global_func("rpc.CreatePipeClient")
        try:
            session = rpc.RPCSession(connect(*child.command("sdtvm.measure.processes.worker"), str(folder)))
            # Kept for good: dropping a remote function is itself a call, which a busy process would block.
            super().__init__(session.get_function(ENTRY_POINT))
            self.pid = int(self.ask("greet", START_SECONDS)["pid"])
        except (RuntimeError, Lost) as error:
            raise TuningError(
                f"the measuring process did not start under {sys.executable}: {error}"
            ) from error

    def stop(self) -> str:
        """End the process and reap it. Returns the name of the signal that ended it earlier, if one did."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.hang_up()  # TVM kills the pid once more here, so the pid must not be free for reuse yet
        try:
            status = os.waitpid(self.pid, 0)[1]
        except ChildProcessError:
            return ""
        ended_by = os.WTERMSIG(status) if os.WIFSIGNALED(status) else signal.SIGKILL
        return "" if ended_by == signal.SIGKILL else signal.Signals(ended_by).name


def _process_for(task: Task, folder: Path) -> MeasuringProcess:
    """It opens its GPU while the matrix is still being analysed. Opening the task meets any error again."""
    process = MeasuringProcess(folder)
    try:
        if task.target.is_gpu:
            process.ask("open_gpu", START_SECONDS, str(task.target), task.device)
    except Lost as lost:
        process.stop()
        raise TuningError(f"cannot open the GPU: the measuring process {lost}") from None
    return process


class LocalRunner(Runner):
    """Measures on this machine, one candidate at a time. It can serve task after task."""

    def __init__(self, timeout: float | None = None) -> None:
        """`timeout` is the seconds that one candidate may take. By default it grows with the task."""
        self._timeout = None if timeout is None else as_seconds("timeout", timeout)
        self._folder = temporary_folder()
        self._child: MeasuringProcess | None = None
        self._starting: Future[MeasuringProcess] | None = None
        self._payload: TaskPayload | None = None

    def locate(self, task: Task, target: Any) -> Task:
        # The child cannot free what this process's libraries have cached.
        require_device(task.target, task.device).reclaim()
        return task

    def start(self, task: Task) -> None:
        if not (self._child or self._starting):
            self._starting = in_background(_process_for, task, Path(self._folder.name))

    def prepare(self, task: Task) -> None:
        self._serve(task)

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        for job in jobs:
            yield self._measure(task, job)

    def _measure(self, task: Task, job: Job) -> Trial:
        measurer, payload = self._serve(task)
        try:
            trial = measurer.measure(payload, job)
        except Lost as lost:
            ended_by = self._stop()
            return Trial(job.plan, error=f"{lost} ({ended_by})" if ended_by else str(lost))
        if measurer.is_spent:
            self._stop()
        return trial

    def _serve(self, task: Task) -> tuple[MeasuringProcess, TaskPayload]:
        """The child, started if need be, with this task's operands resident."""
        if self._child and self._child.is_spent:  # as when Ctrl-C left it in a call
            self._stop()
        self.start(task)
        measurer = self._child or self._await_start()
        if self._payload is None or self._payload.task is not task:
            self._payload = None
            self._payload = TaskPayload(task, Path(self._folder.name), self._timeout)
        try:
            measurer.open(self._payload)
        except TuningError:
            self._stop()
            raise
        except Lost as lost:
            self._stop()
            raise TuningError(f"cannot set up the operands: the measuring process {lost}") from None
        return measurer, self._payload

    def _await_start(self) -> MeasuringProcess:
        assert self._starting is not None
        wait([self._starting])  # so that Ctrl-C leaves it for `close` to end
        started, self._starting = self._starting, None
        self._child = started.result()
        return self._child

    def _stop(self) -> str:
        stopped, self._child = self._child, None
        return stopped.stop() if stopped else ""

    def close(self) -> None:
        if self._starting:
            with suppress(TuningError):
                self._await_start()
        self._stop()
        self._folder.cleanup()

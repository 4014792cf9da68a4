"""Measuring candidates in a child process, over a TVM RPC pipe session. No port is opened."""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import tvm_ffi
from tvm import rpc

from sdtvm.errors import DeviceError, TuningError
from sdtvm.machine import limits_of, open_device
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.cpu import Absent
from sdtvm.runtime.limits import Limits
from sdtvm.strategy.loader import file_of
from sdtvm.target import Target, as_target
from sdtvm.task import SpgemmTask, Task
from sdtvm.tuning import child
from sdtvm.tuning.description import describe
from sdtvm.tuning.parts import Job, Runner, Trial


class _ChildLost(Exception):
    """The child crashed, or was killed for taking too long."""


class _Child:
    """One measuring process. Calls wait on their own thread, so that Ctrl-C and time-outs get through."""

    def __init__(self, folder: str) -> None:
        connect = tvm_ffi.get_global_func("rpc.CreatePipeClient")
        try:
            session = rpc.RPCSession(connect(*child.command("sdtvm.tuning.server"), folder))
            # Kept for good: dropping a remote function is itself a call, which a busy child would block.
            self._functions = {
                name: session.get_function(f"sdtvm.runner.{name}") for name in ("pid", "open_task", "measure")
            }
            self._pid = int(self._functions["pid"]())
        except RuntimeError as error:
            raise TuningError(
                f"the measuring process did not start under {sys.executable}: {error}"
            ) from error
        self._caller = ThreadPoolExecutor(1)

    def call(self, name: str, *arguments: Any, timeout: float) -> str:
        try:
            reply = self._caller.submit(self._ask, name, arguments).result(timeout)
        except TimeoutError:
            raise _ChildLost(f"hung: no answer in {timeout:.0f} s") from None
        if reply is None:
            raise _ChildLost("crashed")
        return reply

    def _ask(self, name: str, arguments: tuple[Any, ...]) -> str | None:
        try:
            return str(self._functions[name](*arguments))
        except RuntimeError:
            return None

    def stop(self) -> str:
        """End the process and reap it. Returns the name of the signal that ended it earlier, if one did."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
        self._caller.shutdown()
        self._functions.clear()  # TVM kills the pid once more here, so the pid must not be free for reuse yet
        try:
            status = os.waitpid(self._pid, 0)[1]
        except ChildProcessError:
            return ""
        ended_by = os.WTERMSIG(status) if os.WIFSIGNALED(status) else signal.SIGKILL
        return "" if ended_by == signal.SIGKILL else signal.Signals(ended_by).name


class LocalRunner(Runner):
    """Measures on this machine, one candidate at a time. It can serve task after task."""

    def __init__(self, timeout: float | None = None) -> None:
        """`timeout` is the seconds that one candidate may take. By default it grows with the task."""
        self._timeout = timeout
        self._folder = tempfile.TemporaryDirectory(prefix="sdtvm-")
        self._child: _Child | None = None
        self._open: Task | None = None

    def machine(self, target: Any, device: int) -> tuple[Target, Limits]:
        machine = as_target(target, device)
        if isinstance(found := open_device(machine, device), Absent):
            raise DeviceError(f"tuning measures on the target, but {found.reason}")
        return machine, limits_of(machine, device)

    def prepare(self, task: Task) -> None:
        self._serve(task)

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        for job in jobs:
            yield self._measure(task, job)

    def _measure(self, task: Task, job: Job) -> Trial:
        plan = job.plan
        measurer = self._serve(task)
        file = file_of(plan.strategy)
        try:
            timeout = self._timeout or _patience(task)
            reply = json.loads(
                measurer.call(
                    "measure",
                    file.path,
                    file.text,
                    plan.to_json(),
                    job.cutoff,
                    *map(Binary.to_bytes, job.binaries),
                    timeout=timeout,
                )
            )
        except _ChildLost as lost:
            ended_by = self._stop()
            return Trial(plan, error=f"{lost} ({ended_by})" if ended_by else str(lost))
        if reply.get("restart"):
            self._stop()
        return Trial(plan, reply.get("seconds"), reply.get("error"))

    def _serve(self, task: Task) -> _Child:
        """The child, started if need be, with this task's operands resident."""
        self._child = self._child or _Child(self._folder.name)
        if self._open is not task:
            self._open = None
            description = describe(task, Path(self._folder.name))
            try:
                problem = self._child.call("open_task", description, timeout=4 * _patience(task))
            except _ChildLost as lost:
                problem = f"the measuring process {lost}"
            if problem:
                self._stop()
                raise TuningError(f"cannot set up the operands for measuring: {problem}")
            self._open = task
        return self._child

    def _stop(self) -> str:
        stopped, self._child, self._open = self._child, None, None
        return stopped.stop() if stopped else ""

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()


def _patience(task: Task) -> float:
    """Seconds enough to pack a matrix and run a poor plan on a slow, busy machine."""
    size = task.pattern.nnz + task.pattern.rows
    if isinstance(task, SpgemmTask):  # the reference runs on the CPU whatever the target
        return 30 + (size + task.B.nnz) * 1e-6 + int(task.product.rows.products.sum()) * 5e-8
    return 30 + size * (5e-7 + task.k * (1e-9 if task.target.is_gpu else 5e-8))

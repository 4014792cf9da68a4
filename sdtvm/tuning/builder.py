"""Compiling candidates in a pool of processes.

TVM's own pool deadlocks when a worker dies during shutdown, as on Ctrl-C, and the standard library's
runs the user's script again in each worker.
"""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

import tvm
from tvm import tirx

from sdtvm.compiler import compile_plan, compile_spgemm
from sdtvm.errors import CompileError, Error
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.runtime.cpu import usable_cores
from sdtvm.strategy.loader import StrategyFile, file_of, install
from sdtvm.target import Target
from sdtvm.task import SpgemmTask, Task
from sdtvm.tuning import child

_MAX_WORKERS = 8  # a worker takes seconds to import TVM and a fifth of a second a plan, so more do not pay
_COMPILE_SECONDS = 120
_REMEMBERED = 4096  # compiled plans, of about 50 kB each: tasks that share a pool share many of them


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [*child.command(__name__), str(theirs.fileno())]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Builder:
    """The pool. Its processes start when first needed, and a compiler's crash costs only its candidate."""

    def __init__(self) -> None:
        self.workers = min(usable_cores(), _MAX_WORKERS)
        self._threads = ThreadPoolExecutor(self.workers)
        self._by_thread: dict[int, _Worker] = {}
        self._lock, self._is_closed = threading.Lock(), False
        self._started: dict[Hashable, Future[list[Binary]]] = {}

    def submit(self, task: Task, plans: list[Plan]) -> list[Future[list[Binary]]]:
        """Start compiling each plan: for the task's width, or each step of a sparse product."""
        compile_one: tuple[Any, ...]
        if isinstance(task, SpgemmTask):
            compile_one = _compile_steps, task.dtype.name, task.target
        else:
            operator_ir = tvm.ir.save_json(task.prim_func())
            compile_one = _compile_row_wise, operator_ir, task.k, task.target
        return [self._start(*compile_one, file_of(plan.strategy), plan) for plan in plans]

    def _start(self, function: Callable[..., list[Binary]], *arguments: Hashable) -> Future[list[Binary]]:
        """Each job runs once. One that failed is tried again, since its process may have been killed."""
        started = self._started.get(arguments)
        if started is None or (started.done() and started.exception()):
            if len(self._started) >= _REMEMBERED:
                self._started.clear()
            started = self._threads.submit(self._delegate, partial(function, *arguments))
            self._started[arguments] = started
        return started

    def _delegate(self, job: Callable[[], list[Binary]]) -> list[Binary]:
        """Have this thread's process do the job."""
        with self._lock:
            if self._is_closed:
                raise CompileError("the builder is closed")
            worker = self._by_thread.get(threading.get_ident())
            if worker is None or worker.process.poll() is not None:
                worker = self._by_thread[threading.get_ident()] = _Worker()
        try:
            worker.connection.send(job)
            if not worker.connection.poll(_COMPILE_SECONDS):
                raise TimeoutError
            reply = worker.connection.recv()
        except (EOFError, OSError) as error:
            worker.stop()
            fate = f"gave no answer in {_COMPILE_SECONDS} s" if isinstance(error, TimeoutError) else "crashed"
            raise CompileError(f"the compiler's process {fate}") from error
        if isinstance(reply, str):
            raise CompileError(reply)
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._by_thread.values():
            worker.stop()
        self._threads.shutdown(cancel_futures=True)


def main() -> None:
    """A worker: answer each job with its binaries, or with the text of its error."""
    child.exit_with_parent()
    connection = Connection(int(sys.argv[-1]))
    while True:
        try:
            connection.send(connection.recv()())
        except Error as error:
            connection.send(str(error))
        except (EOFError, ConnectionError):
            return


def _compile_steps(dtype: str, target: Target, file: StrategyFile, plan: Plan) -> list[Binary]:
    strategy = install(file)
    return [compile_spgemm(strategy, plan, target, dtype, step) for step in strategy.steps(plan)]


def _compile_row_wise(
    operator_ir: str, k: int, target: Target, file: StrategyFile, plan: Plan
) -> list[Binary]:
    variant = Variant.serving(k, True, vector=plan.schedule.vector, tuned_width=k, is_gpu=target.is_gpu)
    return [compile_plan(_operator(operator_ir), install(file), plan, target, variant)]


@lru_cache(maxsize=4)
def _operator(operator_ir: str) -> tirx.PrimFunc:
    return tvm.ir.load_json(operator_ir)

"""A pool of processes that outlives a job which crashes or hangs.

TVM's own pool deadlocks when a worker dies during shutdown, as on Ctrl-C, and the standard library's
runs the user's script again in each worker.
"""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

from sdtvm.errors import DeviceError, Error, TuningError
from sdtvm.measure.processes import child
from sdtvm.planning.trials import Closing

Result = TypeVar("Result")


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [*child.command(__name__), str(theirs.fileno())]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Pool(Closing):
    """Its processes start when first needed. Messages call each of them by `name`."""

    def __init__(self, size: int, name: str) -> None:
        self._name, self._threads = name, ThreadPoolExecutor(size)
        self._by_thread: dict[int, _Worker] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, job: Callable[[], Result], timeout: float | None = None) -> Future[Result]:
        return self._threads.submit(self._delegate, job, timeout)

    def _delegate(self, job: Callable[[], Result], timeout: float | None) -> Result:
        """Have this thread's process do the job."""
        with self._lock:
            if self._is_closed:
                raise TuningError("the pool is closed")
            worker = self._by_thread.get(threading.get_ident())
            if worker is None or worker.process.poll() is not None:
                worker = self._by_thread[threading.get_ident()] = _Worker()
        try:
            worker.connection.send(job)
            if not worker.connection.poll(timeout):
                raise TimeoutError
            reply = worker.connection.recv()
        except (EOFError, OSError) as error:
            worker.stop()
            fate = f"gave no answer in {timeout:.0f} s" if isinstance(error, TimeoutError) else "crashed"
            raise TuningError(f"{self._name} {fate}") from error
        if isinstance(reply, DeviceError):  # after a fault, only a new process can use the GPU again
            worker.stop()
        if isinstance(reply, Error):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._by_thread.values():
            worker.stop()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._by_thread.values():  # only now, when no thread reads from it
            worker.connection.close()


def main() -> None:
    """A worker: answer each job with its result, or with its error."""
    child.exit_with_parent()
    connection = Connection(int(sys.argv[-1]))
    while True:
        try:
            connection.send(connection.recv()())
        except Error as error:
            connection.send(error)
        except (EOFError, ConnectionError):
            return

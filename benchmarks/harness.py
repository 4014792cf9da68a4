"""What a comparison tunes with, in one process or in several that take turns at the GPU."""

from __future__ import annotations

import fcntl
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import as_completed
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from sdtvm.cost_model.weights import Weights
from sdtvm.errors import DeviceError, Error
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.in_process import InProcessRunner
from sdtvm.measure.parts import Builder, Job, Runner
from sdtvm.measure.processes.pool import Pool
from sdtvm.measure.processes.runner import LocalRunner
from sdtvm.planning.trials import Trial
from sdtvm.runtime.cpu import usable_cores
from sdtvm.session import Session
from sdtvm.task import Task
from sdtvm.tuning.tuner import Budget, Tuner

Outcome = TypeVar("Outcome")


@dataclass
class GpuLock:
    """Held by one at a time of the processes that name the same file. Without a file it never waits."""

    file: Path | None = None
    waited: float = 0

    @contextmanager
    def hold(self) -> Iterator[None]:
        if self.file is None:
            yield
            return
        with self.file.open("w") as lock:
            start = time.perf_counter()
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.waited += time.perf_counter() - start
            yield
            import_module("torch").cuda.empty_cache()  # cuSPARSE's buffers can take half the card

    def clock(self) -> float:
        """Seconds, which stand still during a wait for the lock."""
        return time.perf_counter() - self.waited


class LockingRunner(InProcessRunner):
    def __init__(self, lock: GpuLock) -> None:
        super().__init__(lock.hold)

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        try:
            yield from super().run(task, jobs)
        except DeviceError as fault:
            raise DeviceError(f"{fault}; run with --jobs 1, which outlives that") from None


@dataclass(frozen=True)
class Harness:
    builder: Builder
    runner: Runner
    lock: GpuLock = field(default_factory=GpuLock)

    def tune(
        self, task: Task, values: Any, trials: int, weights: Weights | None = None
    ) -> tuple[Session, Any, float, float]:
        """The session and its kernel, and the seconds that each took."""
        session, start = Session(task, values), self.lock.clock()
        Tuner(self.builder, self.runner, weights=weights).run([session], Budget(trials))
        tuned_at = self.lock.clock()
        with self.lock.hold():
            kernel = session.build()
        return session, kernel, tuned_at - start, self.lock.clock() - tuned_at


@dataclass(frozen=True)
class Lost:
    """A task that gave no result."""

    reason: str


def run_in_workers(
    works: Mapping[str, Callable[[Harness], Outcome]], jobs: int, lock: GpuLock
) -> Iterator[tuple[str, Outcome | Lost]]:
    """Yield each work's name and outcome as it ends. A crash or a GPU's fault costs only that work."""
    with Pool(jobs, "its process") as pool:
        names = {pool.submit(partial(_do, work, lock.file, jobs)): name for name, work in works.items()}
        for future in as_completed(names):
            try:
                yield names[future], future.result()
            except Error as error:
                yield names[future], Lost(str(error))


def _do(work: Callable[[Harness], Outcome], file: Path | None, jobs: int) -> Outcome:
    harness = _own_harness(file, jobs)
    try:
        with nullcontext() if jobs == 1 else harness.runner:
            return work(harness)
    except Exception as error:  # It may have spoilt the GPU's context, and a DeviceError gets a new process.
        traceback.print_exc()
        raise DeviceError(f"{type(error).__name__}: {error}".partition("\n")[0]) from None


@cache
def _own_harness(file: Path | None, jobs: int) -> Harness:
    if jobs == 1:
        return Harness(LocalBuilder(), LocalRunner())
    lock = GpuLock(file)
    return Harness(LocalBuilder(max(usable_cores() // jobs, 1)), LockingRunner(lock), lock)

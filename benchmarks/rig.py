"""What a contest tunes with, in one process or in several that take turns at the GPU."""

from __future__ import annotations

import fcntl
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import as_completed
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from sdtvm.cost_model.weights import Weights
from sdtvm.errors import DeviceError, Error
from sdtvm.measure.benches import Bench, open_bench
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.description import describe
from sdtvm.measure.parts import Builder, Job, Runner
from sdtvm.measure.pool import Pool
from sdtvm.measure.runner import LocalRunner
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.runtime.cpu import usable_cores
from sdtvm.session import Session
from sdtvm.strategy.loader import find
from sdtvm.task import SpgemmTask, Task
from sdtvm.tuning.tuner import Budget, Tuner

Outcome = TypeVar("Outcome")


@dataclass
class Turns:
    """Of all processes that name the same file, one at a time has the turn. Without a file it is alone."""

    file: Path | None = None
    waited: float = 0

    @contextmanager
    def take(self) -> Iterator[None]:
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
        """Seconds, which stand still during a wait for the turn."""
        return time.perf_counter() - self.waited


class TurnRunner(Runner):
    """Measures in this process, so that it can pack a round's candidates while another has the turn."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._open: tuple[Task, Bench] | None = None

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        bench = self._bench(task)
        packed = [(job, bench.pack(find(job.plan.strategy), job.plan)) for job in jobs]
        outcomes: dict[Plan, dict[str, Any]] = {}
        with self._turns.take():  # the first timing of a turn is off, so it is taken twice
            for job, packing in packed[:1] + packed:
                if "error" not in outcomes.get(job.plan, {}):
                    outcomes[job.plan] = bench.measure_packed(job, packing)
        for plan, outcome in outcomes.items():
            if outcome.get("restart"):
                raise DeviceError(f"{plan}: {outcome['error']}; run with --jobs 1, which outlives that")
            yield Trial(plan, outcome.get("seconds"), outcome.get("error"))

    def close(self) -> None:
        """A checker can hold gigabytes, which another process's opponent may need."""
        self._open = None

    def _bench(self, task: Task) -> Bench:
        if self._open is None or self._open[0] is not task:
            self.close()
            with tempfile.TemporaryDirectory() as folder:
                description = describe(task, Path(folder))
                # A sparse product's reference takes long, and runs on the CPU.
                with nullcontext() if isinstance(task, SpgemmTask) else self._turns.take():
                    self._open = task, open_bench(description, Path(folder))
        return self._open[1]


@dataclass(frozen=True)
class Rig:
    builder: Builder
    runner: Runner
    turns: Turns = field(default_factory=Turns)

    def tune(
        self, task: Task, values: Any, trials: int, weights: Weights | None = None
    ) -> tuple[Session, Any, float, float]:
        """The session and its kernel, and the seconds that each took."""
        session, start = Session(task, values), self.turns.clock()
        Tuner(self.builder, self.runner, weights=weights).run([session], Budget(trials))
        tuned_at = self.turns.clock()
        kernel = session.build()
        return session, kernel, tuned_at - start, self.turns.clock() - tuned_at


@dataclass(frozen=True)
class Lost:
    """A task that gave no result."""

    reason: str


def on_rigs(
    works: Mapping[str, Callable[[Rig], Outcome]], jobs: int, turns: Turns
) -> Iterator[tuple[str, Outcome | Lost]]:
    """Yield each work's name and outcome as it ends. A crash or a GPU's fault costs only that work."""
    with closing(Pool(jobs, "its process")) as pool:
        names = {pool.submit(partial(_do, work, turns.file, jobs)): name for name, work in works.items()}
        for future in as_completed(names):
            try:
                yield names[future], future.result()
            except Error as error:
                yield names[future], Lost(str(error))


def _do(work: Callable[[Rig], Outcome], file: Path | None, jobs: int) -> Outcome:
    rig = _own_rig(file, jobs)
    try:
        with nullcontext() if jobs == 1 else rig.runner:
            return work(rig)
    except Exception as error:  # It may have spoilt the GPU's context, and a DeviceError gets a new process.
        traceback.print_exc()
        raise DeviceError(f"{type(error).__name__}: {error}".partition("\n")[0]) from None


@cache
def _own_rig(file: Path | None, jobs: int) -> Rig:
    if jobs == 1:
        return Rig(LocalBuilder(), LocalRunner())
    turns = Turns(file)
    return Rig(LocalBuilder(max(usable_cores() // jobs, 1)), TurnRunner(turns), turns)

"""Measuring in this process, which takes turns at the device with others."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from sdtvm.errors import DeviceError
from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer
from sdtvm.measure.parts import Job, Runner
from sdtvm.planning.trials import Trial
from sdtvm.task import SpgemmTask, Task


class InProcessRunner(Runner):
    """It packs and times its jobs under the `lock`. A fault is a DeviceError."""

    def __init__(self, lock: Callable[[], AbstractContextManager[None]]) -> None:
        self._lock = lock
        self._measurer: Measurer | None = None

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        yield from list(self.run_locked(task, jobs))

    def run_locked(
        self, task: Task, jobs: Iterable[Job], cutoff: Callable[[], float | None] = lambda: None
    ) -> Iterator[Trial]:
        """It yields with the lock held, so that `cutoff`, which replaces a job's, can follow the trials."""
        measurer = self._open(task)
        compiled = list(jobs)  # while another process has the device
        with self._lock():
            for number, job in enumerate(compiled):
                limited = replace(job, cutoff=cutoff() or job.cutoff)
                outcome = measurer.measure(limited)
                if number == 0 and outcome.seconds:  # the first timing under the lock is off
                    outcome = measurer.measure(limited)
                if outcome.needs_restart:
                    raise DeviceError(f"{job.plan}: {outcome.error}")
                yield limited.trial(outcome.seconds, outcome.error)

    def close(self) -> None:
        """A checker can hold gigabytes, which another process may need."""
        self._measurer = None

    def _open(self, task: Task) -> Measurer:
        if self._measurer is None or self._measurer.description.task is not task:
            self.close()
            description = Description.of(task)
            # Allocating would disturb another's timing. But a sparse reference takes long, on the CPU.
            with nullcontext() if isinstance(task, SpgemmTask) else self._lock():
                self._measurer = Measurer.open(description)
        return self._measurer

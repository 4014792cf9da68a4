"""From plans to trials: compile them side by side, filter them, and hand them to the runner."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace

from sdtvm.compiler.machine_code import identity
from sdtvm.measure.parts import Builder, Job, Runner
from sdtvm.measure.temporary import require_room
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.runtime.binary import Binary
from sdtvm.task import Task

_POLL_SECONDS = 0.05

Admission = Callable[[Plan, Sequence[Binary]], Job | None]


def measure(
    task: Task,
    plans: Sequence[Plan],
    builder: Builder,
    runner: Runner,
    admit: Admission = Job,
    is_over: Callable[[], bool] = lambda: False,
) -> Iterator[Trial]:
    """Yield trials as they end. `admit` may turn a compiled plan away. None is begun once `is_over()`."""
    compiled = builder.submit(task, plans)
    pending = deque(zip(plans, compiled, strict=True))
    failures: list[Trial] = []
    codes: dict[Plan, str] = {}

    def jobs() -> Iterator[Job]:
        """They break off at a plan that did not compile, so that its trial is yielded at once."""
        while pending and not failures:
            plan, future = pending.popleft()
            # On the CPU, compilers at work would disturb a timing.
            awaited = [future] if task.target.is_gpu else compiled
            while not is_over() and wait(awaited, _POLL_SECONDS).not_done:
                pass
            if is_over():
                pending.clear()
            elif (error := future.exception()) is not None:
                require_room(str(error))
                failures.append(Trial(plan, error=f"compile: {str(error) or type(error).__name__}"))
            elif job := admit(plan, future.result()):
                codes[plan] = identity(plan, job.binaries)
                yield job

    runner.prepare(task)  # while they compile
    while True:
        with closing(runner.run(task, jobs())) as trials:
            for trial in trials:
                require_room(trial.error)
                yield replace(trial, code=codes.get(trial.plan))
        if not failures:
            return
        yield failures.pop()

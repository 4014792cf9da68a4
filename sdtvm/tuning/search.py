"""The search: walk the plans in order, and measure each."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import islice

from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.task import Task
from sdtvm.tuning.parts import Builder, Job, Runner, Trial


def search(
    task: Task, plans: Iterable[Plan], builder: Builder, runner: Runner, timeout: float | None = None
) -> Iterator[Trial]:
    """Yield each plan's trial. After `timeout` seconds none is begun, unless none has succeeded yet."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    has_result, plans = False, iter(plans)
    while batch := list(islice(plans, 32)):
        compiled = builder.submit(task, batch)
        runner.prepare(task)  # while they compile
        if not task.target.is_gpu:  # compilers at work would disturb a timing on the same cores
            wait(compiled)
        for plan, binaries in zip(batch, compiled, strict=True):
            trial = _try(task, plan, binaries, runner)
            has_result |= trial.seconds is not None
            yield trial
            if has_result and time.monotonic() > deadline:
                return


def _try(task: Task, plan: Plan, binaries: Future[list[Binary]], runner: Runner) -> Trial:
    if (error := binaries.exception()) is not None:
        return Trial(plan, error=f"compile: {str(error) or type(error).__name__}")
    return next(runner.run(task, [Job(plan, binaries.result())]))

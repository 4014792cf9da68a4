"""Timing all of a task's plans, or a sample, in this process: the work of one collecting process."""

from __future__ import annotations

import fcntl
import marshal
import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sdtvm.compiler.jobs import compilations
from sdtvm.compiler.machine_code import identity, resources
from sdtvm.cost_model.measurements import Timing
from sdtvm.cost_model.space import Branch
from sdtvm.errors import CompileError
from sdtvm.measure.in_process import InProcessRunner
from sdtvm.measure.parts import Job
from sdtvm.measure.temporary import require_room
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.runtime.binary import Binary
from sdtvm.storage.cache import cached
from sdtvm.strategy.loader import find

_HOPELESS = 1.3  # times the best so far; stricter than a session, since the loss ignores slow plans
# The leaders that are timed again, and how often. Luck would else flatter them, and a CPU's speed drifts.
_GPU_RETIMING, _CPU_RETIMING = (8, 2), (24, 4)
_BATCH, _BATCH_ENTRIES = 32, 40_000_000  # packed ahead of a turn at the device


def sampled_plans(space: TaskSpace, per_branch: int | None) -> list[Plan]:
    """Of each branch all plans, or its first two and others at random."""

    def sample(branch: Branch) -> list[Plan]:
        offered = list(space.offered(branch))
        if per_branch is not None and len(offered) > per_branch:
            offered[2:] = random.Random(str(space.task.features)).sample(offered[2:], per_branch - 2)
        return offered

    return _fitting(space, sample)


def first_plans(space: TaskSpace) -> list[Plan]:
    """Those among which an untuned build chooses, but for any that would be packed on the host."""
    return _fitting(space, lambda own: list(space.first_offered(own)) * find(own.strategy).packs_on_device)


def _fitting(space: TaskSpace, choose: Callable[[Branch], list[Plan]]) -> list[Plan]:
    """Likely winners first."""
    branches = *space.branches(False), *space.branches(True)
    chosen = [plan for branch in branches for plan in choose(branch) if space.fits(plan)]
    return sorted(chosen, key=lambda plan: space.offered(Branch.of(plan))[plan])


@contextmanager
def turn(scratch: Path) -> Iterator[None]:
    """At the device, among the processes that share this folder."""
    with open(scratch / "turn", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Sweep:
    """Processes that share `scratch` share their binaries, and take turns at the device."""

    def __init__(self, space: TaskSpace, scratch: Path) -> None:
        self.space, self.scratch, self._runner = space, scratch, InProcessRunner(partial(turn, scratch))
        self.failures: list[str] = []

    def run(self, plans: Sequence[Plan]) -> dict[Plan, Timing]:
        binaries = self._compiled(plans)
        firsts: dict[str, Plan] = {}
        twins = {plan: firsts.setdefault(identity(plan, binaries[plan]), plan) for plan in binaries}
        retimed, again = _GPU_RETIMING if self.space.limits.is_gpu else _CPU_RETIMING
        try:
            seconds = self._time(list(firsts.values()), binaries)
            leaders = sorted(seconds, key=seconds.__getitem__)[:retimed]
            rounds = [seconds, *(self._time(leaders, binaries) for _ in range(again))]
        finally:
            with turn(self.scratch):  # freeing would disturb another's timing
                self._runner.close()
        timings: dict[Plan, Timing] = {}
        for plan, twin in twins.items():
            if twin in seconds:
                median = statistics.median(times[twin] for times in rounds if twin in times)
                number = None if twin is plan else list(timings).index(twin)
                place = self.space.offered(Branch.of(plan))[plan]
                timings[plan] = Timing(place, median * 1e6, *resources(binaries[plan]), number)
        return timings

    def _compiled(self, plans: Sequence[Plan]) -> dict[Plan, list[Binary]]:
        compiled, pending = {}, list(zip(plans, compilations(self.space.task, plans), strict=True))
        # At random, or all processes would compile the same plan at the same time.
        for plan, compilation in random.sample(pending, len(pending)):
            try:
                content = cached(
                    list(map(repr, compilation.args)),
                    lambda make=compilation: marshal.dumps(list(map(Binary.to_bytes, make()))),  # type: ignore[misc]
                    self.scratch / "binaries",
                )
                compiled[plan] = list(map(Binary.from_bytes, marshal.loads(content)))
            except CompileError as error:
                require_room(str(error))
                self.failures.append(f"{plan}: compile: {error}")
        return {plan: compiled[plan] for plan in plans if plan in compiled}

    def _time(self, plans: Sequence[Plan], binaries: dict[Plan, list[Binary]]) -> dict[Plan, float]:
        seconds: dict[Plan, float] = {}
        size = max(min(_BATCH, _BATCH_ENTRIES // (self.space.task.pattern.nnz + 1)), 1)

        def cutoff() -> float:
            return _HOPELESS * min(seconds.values(), default=math.inf)

        for start in range(0, len(plans), size):
            jobs = (Job(plan, binaries[plan]) for plan in plans[start : start + size])
            for trial in self._runner.run_locked(self.space.task, jobs, cutoff):
                if trial.seconds:
                    seconds[trial.plan] = trial.seconds
                else:
                    require_room(trial.error)
                    self.failures.append(f"{trial.plan}: {trial.error}")
        return seconds

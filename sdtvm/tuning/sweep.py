"""Timing a task's plans in this process: the work of one collecting process."""

from __future__ import annotations

import fcntl
import marshal
import math
import random
import statistics
from collections.abc import Iterator, Sequence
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
from sdtvm.planning.trials import Closing
from sdtvm.runtime.binary import Binary
from sdtvm.storage.cache import cached

_HOPELESS = 1.3  # times the best so far; stricter than a session, since the loss ignores slow plans
# The leaders that are timed again, and how often. Luck would else flatter them, and a CPU's speed drifts.
_GPU_RETIMING, _CPU_RETIMING = (5, 2), (24, 4)
_BATCH, _BATCH_ENTRIES = 32, 40_000_000  # packed ahead of a turn at the device


@contextmanager
def device_lock(scratch: Path) -> Iterator[None]:
    """The processes that share this folder take turns at the device."""
    with open(scratch / "turn", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Sweep(Closing):
    """Processes that share `scratch` share their binaries, and take turns at the device."""

    def __init__(self, space: TaskSpace, scratch: Path) -> None:
        self.space, self.scratch, self._runner = (
            space,
            scratch,
            InProcessRunner(partial(device_lock, scratch)),
        )
        self.failures: list[str] = []
        self.seconds: dict[Plan, float] = {}
        """Of each plan whose code and packing no earlier one has."""
        self._binaries: dict[Plan, list[Binary]] = {}
        self._firsts: dict[str, Plan] = {}

    def time(self, plans: Sequence[Plan]) -> None:
        """Add those that are new. Likely winners should come first, so that others are cut short."""
        compiled = self._compiled([plan for plan in plans if plan not in self._binaries])
        self._binaries |= compiled
        self._time([plan for plan in compiled if self._twin(plan) is plan], self.seconds)

    def timings(self) -> dict[Plan, Timing]:
        retimed, again = _GPU_RETIMING if self.space.limits.is_gpu else _CPU_RETIMING
        leaders = sorted(self.seconds, key=self.seconds.__getitem__)[:retimed]
        rounds = [self.seconds, *(self._time(leaders, {}) for _ in range(again))]
        timings: dict[Plan, Timing] = {}
        for plan, binaries in self._binaries.items():
            if (twin := self._twin(plan)) in self.seconds:
                median = statistics.median(times[twin] for times in rounds if twin in times)
                number = None if twin is plan else list(timings).index(twin)
                place = self.space.offered(Branch.of(plan))[plan]
                timings[plan] = Timing(place, median * 1e6, *resources(binaries), number)
        return timings

    def close(self) -> None:
        with device_lock(self.scratch):  # freeing would disturb another's timing
            self._runner.close()

    def _twin(self, plan: Plan) -> Plan:
        return self._firsts.setdefault(identity(plan, self._binaries[plan]), plan)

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

    def _time(self, plans: Sequence[Plan], seconds: dict[Plan, float]) -> dict[Plan, float]:
        size = max(min(_BATCH, _BATCH_ENTRIES // (self.space.task.pattern.nnz + 1)), 1)

        def cutoff() -> float:
            return _HOPELESS * min(seconds.values(), default=math.inf)

        for start in range(0, len(plans), size):
            jobs = (Job(plan, self._binaries[plan]) for plan in plans[start : start + size])
            for trial in self._runner.run_locked(self.space.task, jobs, cutoff):
                if trial.seconds:
                    seconds[trial.plan] = trial.seconds
                else:
                    require_room(trial.error)
                    self.failures.append(f"{trial.plan}: {trial.error}")
        return seconds

"""A builder and a runner that start no process, for tests of what a session does with them."""

import zlib
from concurrent.futures import Future

import sdtvm
from sdtvm.runtime.binary import Binary


def arbitrary_seconds(task, plan):
    return 1e-5 * (1 + zlib.crc32(plan.to_json().encode()) % 1000 / 1000)


class FakeBuilder(sdtvm.Builder):
    def __init__(self, image=lambda plan: plan.to_json().encode(), log=lambda plan: ""):
        self.image, self.log, self.plans = image, log, []

    def submit(self, task, plans):
        self.plans += plans
        futures = [Future() for _ in plans]
        for plan, future in zip(plans, futures, strict=True):
            future.set_result([Binary("so", self.image(plan), "main", (), "", log=self.log(plan))])
        return futures


class FakeRunner(sdtvm.Runner):
    """`seconds` gives a plan's time, or None for a failure."""

    def __init__(self, seconds=arbitrary_seconds):
        self.seconds, self.jobs = seconds, []

    def run(self, task, jobs):
        for job in jobs:
            self.jobs.append(job)
            seconds = self.seconds(task, job.plan)
            yield sdtvm.Trial(job.plan, seconds, None if seconds else "check: wrong")


def fake_tune(op, A, seconds=arbitrary_seconds, **options):
    parts = {"builder": FakeBuilder(), "runner": FakeRunner(seconds), "target": "llvm"}
    return sdtvm.tune(op, A, **parts | options)

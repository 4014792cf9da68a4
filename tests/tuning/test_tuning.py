"""Tuning through real builder and measuring processes."""

import math
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.compiler.jobs import compilations
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.in_process import InProcessRunner
from sdtvm.measure.measuring import measure
from sdtvm.measure.parts import Job
from sdtvm.measure.processes.runner import LocalRunner
from sdtvm.planning.planner import first_plan
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed, shuffled, with_lengths
from tests.support import faulty_strategy
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts


@pytest.fixture(params=["cpu", "real_gpu"])
def target(request, monkeypatch):
    return BACKENDS[request.param].activate(monkeypatch).target


@pytest.fixture
def faulty():
    yield sdtvm.strategy.load(Path(faulty_strategy.__file__))
    sdtvm.strategy.unload("faulty")


def test_tune_begins_with_the_untuned_plan_and_leaves_nothing_behind(target):
    A, process = shuffled(mixed()), psutil.Process()
    children = set(process.children())
    session = sdtvm.tune("spmm", A, target=target, k=7, max_trials=5)
    assert set(process.children()) <= children
    assert session.trials[0].plan == sdtvm.plans("spmm", A, target=target, k=7)[0]
    assert len({trial.plan for trial in session.trials}) == 5
    assert [trial.error for trial in session.trials] == [None] * 5
    assert session.best_trial.seconds == min(trial.seconds for trial in session.trials) > 0
    kernel = session.build()
    assert kernel.plan == session.best
    assert_same(kernel(operand(A, 7)), reference(A, operand(A, 7)))


@pytest.mark.slow
def test_each_fault_fails_its_own_trial_and_tuning_goes_on(target, faulty):
    # The last row is so long that one entry of it is lost in the rounding of a test on reals.
    task, _ = make_task("spmm", with_lengths([3, 0, 8, 1_000_000], 50), target=target, k=4)
    with LocalBuilder() as builder, LocalRunner(timeout=8) as runner:
        trials = list(measure(task, faulty.plans(task), builder, runner))
    errors = {trial.plan.representation.fault: trial.error for trial in trials}
    assert errors.pop("none") is None
    assert trials[-1].seconds > 0
    assert all(trial.seconds is None for trial in trials[:-1])
    expected = {
        "does not compile": ("compile:", "no schedule"),
        "does not pack": ("pack: no room",),
        "drops an entry": ("check: on small integers, Y[3, ",),
        "skips the last row": ("check: on small integers, Y[3, ", "is nan"),
        "lowers precision": ("check: on random reals",),
        "reads out of bounds": ("crashed (SIGSEGV)" if target == "llvm" else "ILLEGAL_ADDRESS",),
        "crashes": ("crashed (SIGSEGV)",),
        "hangs": ("hung: no answer in 8 s",),
    }
    for fault, phrases in expected.items():
        assert all(phrase in errors[fault] for phrase in phrases), errors[fault]


def faulty_jobs(faulty, task, *faults):
    plans = {plan.representation.fault: plan for plan in faulty.plans(task)}
    return [Job(plans[fault], compilations(task, [plans[fault]])[0]()) for fault in faults]


@pytest.mark.slow
def test_a_runner_that_was_interrupted_does_not_blame_the_next_candidate(faulty, monkeypatch):
    task, _ = make_task("spmv", with_lengths([3, 0, 8], 50), target="llvm")
    hanging, sound = faulty_jobs(faulty, task, "hangs", "none")

    def ctrl_c(*_):
        raise KeyboardInterrupt

    with LocalRunner(timeout=8) as runner:
        runner.prepare(task)
        with monkeypatch.context() as patch:
            patch.setattr(Future, "result", ctrl_c)
            with pytest.raises(KeyboardInterrupt):
                list(runner.run(task, [hanging]))
        assert [trial.error for trial in runner.run(task, [sound])] == [None]


def test_in_this_process_too_a_plan_that_does_not_pack_fails_only_its_own_trial(faulty):
    task, _ = make_task("spmv", with_lengths([3, 0, 8], 50), target="llvm")
    unpackable, sound = faulty_jobs(faulty, task, "does not pack", "none")
    trials = InProcessRunner(nullcontext).run(task, [unpackable, sound, replace(sound, cutoff=1e-9)])
    expected = [("pack: no room", False), (None, False), (None, True)]
    assert [(trial.error, trial.stopped_early) for trial in trials] == expected


@pytest.mark.slow
def test_one_runner_serves_many_tasks_and_opens_no_port(target):
    operators = [
        "spmm",
        sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf),
        sdtvm.Operator("log", term=lambda a, x: a * T.log(x), combine=lambda s, t: s + t, identity=0),
        sdtvm.Operator(
            "norm", term=lambda a, x: a * x, combine=lambda s, t: T.sqrt(s * s + t * t), identity=0
        ),
    ]
    tasks = [make_task(op, mixed(), target=target, k=8)[0] for op in operators]
    tasks += [
        make_task("spmv", A, target=target, dtype="float64")[0]
        for A in (mixed(), with_lengths([], 0), with_lengths([0], 3))
    ]
    with LocalBuilder() as builder, LocalRunner() as runner:
        for task in tasks:
            plans = [first_plan(task), three_parts(vector=2)]
            assert [trial.error for trial in measure(task, plans, builder, runner)] == [None, None], (
                task.operator
            )
        assert psutil.Process(runner._child.pid).net_connections("inet") == []


@pytest.mark.slow
def test_a_pool_compiles_a_plan_once_unless_it_failed(monkeypatch):
    tasks = [make_task("spmm", A, target="llvm")[0] for A in (mixed(), mixed().T)]
    with LocalBuilder() as builder:
        with monkeypatch.context() as impatient:
            impatient.setattr("sdtvm.measure.builder._COMPILE_SECONDS", 0)
            assert "no answer" in str(builder.submit(tasks[0], [three_parts()])[0].exception())
        first, second = (builder.submit(task, [three_parts()])[0] for task in tasks)
        assert first is second
        assert first.exception() is None


@pytest.mark.parametrize("workers", [-1, "2"])
def test_a_builder_names_a_wrong_number_of_workers(workers):
    with pytest.raises(sdtvm.InputError, match="workers must be"):
        LocalBuilder(workers)

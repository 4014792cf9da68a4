"""Comparisons in several processes."""

import os
import signal
import time
from functools import partial

import pytest

from benchmarks.harness import GpuLock, Harness, LockingRunner, Lost, run_in_workers
from benchmarks.products import SpgemmComparison
from benchmarks.speed import SpeedComparison
from sdtvm.baselines.numerics import Numerics
from sdtvm.machine.target import as_target
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.loop import Measurer, Outcome
from sdtvm.task import make_task
from sdtvm.testing.generate import rmat
from tests.support.backends import BACKENDS

pytestmark = pytest.mark.slow


def hold_lock(harness):
    spans = []
    for _ in range(20):
        with harness.lock.hold():
            start = time.monotonic()
            time.sleep(0.01)
            spans.append((start, time.monotonic(), os.getpid()))
    return spans


def test_one_process_at_a_time_has_the_turn(tmp_path):
    pytest.importorskip("torch")
    works = dict.fromkeys("abcdef", hold_lock)
    spans = sorted(span for _, own in run_in_workers(works, 2, GpuLock(tmp_path / "turn")) for span in own)
    assert len(spans) == 120
    assert os.getpid() not in {pid for *_, pid in spans}
    assert all(spans[i][1] <= spans[i + 1][0] for i in range(len(spans) - 1))


def crash(harness):
    os.kill(os.getpid(), signal.SIGKILL)


def fault(harness):
    raise RuntimeError(f"illegal address in {os.getpid()}")


def process_id(harness):
    return os.getpid()


def test_a_crash_or_a_fault_costs_only_its_own_work():
    found = dict(
        run_in_workers(
            {"crash": crash, "before": process_id, "fault": fault, "after": process_id}, 1, GpuLock()
        )
    )
    assert found["crash"] == Lost("its process crashed")
    assert found["fault"] == Lost(f"RuntimeError: illegal address in {found['before']}")
    assert isinstance(found["after"], int)
    assert found["after"] != found["before"]


def test_a_candidate_that_fails_once_has_failed(monkeypatch):
    outcomes = iter([Outcome(error="check: wrong")])
    monkeypatch.setattr(Measurer, "measure", lambda *_: next(outcomes, Outcome(1e-6)))
    with LocalBuilder() as builder:
        session, *_ = Harness(builder, LockingRunner(GpuLock())).tune(
            *make_task("spmv", rmat(6), target="llvm"), 2
        )
    assert [trial.error for trial in session.trials] == ["check: wrong", None]


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_comparisons_under_the_lock(monkeypatch, tmp_path, name):
    pytest.importorskip("torch")
    target, load = as_target(BACKENDS[name].activate(monkeypatch).target), partial(rmat, scale=6)
    works = {
        "dense": partial(
            SpeedComparison("real", target, Numerics(), max_trials=3).run, "graph", load, 8, None
        ),
        "sparse": partial(SpgemmComparison(target, max_trials=2).run, "graph", load, None),
    }
    found = dict(run_in_workers(works, 2, GpuLock(tmp_path / "turn")))
    result, product = found["dense"], found["sparse"]
    assert [type(outcome) for _, outcome in result.trials] == [float] * 3
    assert min(result.best, result.tuned, result.tune_seconds, product.first.untuned) > 0
    if target.is_gpu:
        assert [type(outcome) for _, outcome in product.values.trials] == [float] * 2
        assert result.opponents_interleaved.keys() == result.opponents.keys()

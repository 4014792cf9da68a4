"""A full TMPDIR is an sdtvm.Error that names the remedy, and no candidate's failure."""

import errno
import math
import os
import tempfile
from contextlib import closing

import pytest

import sdtvm
from sdtvm.llm.evaluation import Evaluator
from sdtvm.llm.proposal import Proposal
from sdtvm.planning.planner import first_plan
from sdtvm.task import make_task
from sdtvm.testing.awkward import even
from tests.support.parts import FakeRunner, fake_tune
from tests.support.proposals import plain, reply

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def serve():
    from sdtvm.measure.rpc.serve import serve
    from sdtvm.measure.rpc.tracker import Address

    serve(Address("127.0.0.1", 1), "test")


@pytest.mark.parametrize(
    "start",
    [
        lambda: sdtvm.tune("spmv", even(), target="llvm"),
        lambda: sdtvm.RpcRunner("127.0.0.1:1/test"),
        lambda: Evaluator(make_task("spmv", even(), target="llvm")[0], sdtvm.LLM("m")),
        serve,
    ],
    ids=["tune", "rpc", "sandbox", "serve"],
)
def test_no_room_for_a_folder(monkeypatch, start):
    def mkdtemp(*_):
        raise FULL

    monkeypatch.setattr(tempfile, "mkdtemp", mkdtemp)
    with pytest.raises(sdtvm.TuningError, match=r"No space left on device.*set TMPDIR"):
        start()


def test_a_candidate_that_finds_no_room_is_measured_on_resuming(tmp_path):
    class Filling(FakeRunner):
        def run(self, task, jobs):
            for trial in super().run(task, jobs):
                yield trial if len(self.jobs) < 3 else sdtvm.Trial(trial.plan, error=str(FULL))

    with pytest.warns(UserWarning, match="tuning stops with the trials that it has: .*set TMPDIR"):
        assert len(fake_tune("spmv", even(), runner=Filling(), work_dir=tmp_path, max_trials=5).trials) == 2
    trials = fake_tune("spmv", even(), work_dir=tmp_path, max_trials=5).trials
    assert [trial.error for trial in trials] == [None] * 5


@pytest.mark.slow
def test_nor_is_a_proposal_blamed():
    task = make_task("spmv", even(), target="llvm")[0]
    proposal = Proposal.parse(reply(plain(f"raise {FULL!r}")), "m")
    with closing(Evaluator(task, sdtvm.LLM("m"))) as evaluator:
        evaluator.set_baseline(baseline := first_plan(task))
        with pytest.raises(sdtvm.TuningError, match="set TMPDIR"):
            evaluator.evaluate(proposal, [baseline], math.inf)

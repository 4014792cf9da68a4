"""The benchmark of a model's proposals."""

import json
from itertools import chain, repeat

import pytest
import scipy.sparse as sp

import sdtvm
from benchmarks.__main__ import app
from benchmarks.proposals import Outcome, Retiming, converse, proposal_report, retime
from sdtvm.llm.transcript import Round
from sdtvm.testing.awkward import even
from tests.support.parts import FakeBuilder, FakeRunner, fake_tune
from tests.support.proposals import SLOW


def test_the_report_has_a_column_for_each_round():
    won = Round("m", "", "", kind="intrinsic", speedup=1.5, is_accepted=True)
    lost, failed = Round("m", "", "", kind="strategy", speedup=0.9), Round("m", "", "", error="check: wrong")
    lines = proposal_report(
        {"a:1": Outcome([failed, won], Retiming(2, 3, 5)), "b:8": Outcome([lost])}
    ).splitlines()
    assert lines[0] == "| task | round_1 | round_2 | us | over_library | over_best_baseline |"
    assert lines[2:] == [
        "| a:1 | failed to check | intrinsic, 1.50x, accepted | 2.0 | 1.50 | 2.50 |",
        "| b:8 | strategy, 0.90x |  |  |  |  |",
    ]


@pytest.mark.slow
def test_a_retiming_times_the_winner_and_the_librarys_best(tmp_path):
    (path := tmp_path / "slow.py").write_text(SLOW)
    A, slow = even().sorted_indices(), sdtvm.strategy.load(path).name
    A.sum_duplicates()
    try:
        session = fake_tune("spmv", A, strategy=slow)
        winner = sdtvm.plans("spmv", A, target="llvm", strategy="row_split")[0]
        session.trials.append(sdtvm.Trial(winner, 1e-9, proposal="digest", is_accepted=True))
        times = retime(session, A)
    finally:
        sdtvm.strategy.unload(slow)
    assert times.library >= 20_000  # its nap
    assert min(times.proposal, times.opponent) > 0


@pytest.mark.slow
def test_a_search_that_still_gains_goes_on_until_it_stalls(tmp_path):
    times = chain([8e-5, 4e-5, 2e-5, 1e-5], repeat(1e-5))
    parts = {"builder": FakeBuilder(), "runner": FakeRunner(lambda *_: next(times))}
    converse("spmv", even(), tmp_path / "run", tmp_path / "none.jsonl", 2, 1, target="llvm", **parts)
    assert "===== system =====" in (tmp_path / "run" / "request.txt").read_text()


@pytest.mark.slow
def test_a_request_is_left_until_the_last_reply_is_in(tmp_path, capsys):
    sp.save_npz(tmp_path / "even.npz", even())
    command = ["proposals", tmp_path, "--task", "even:1", "--target", "llvm", "--max-trials", 2]
    command += ["--rounds", 1, "--replies", tmp_path, "--out", tmp_path / "out"]
    request = tmp_path / "out" / "proposals" / "even-1" / "request.txt"

    app(list(map(str, command)), standalone_mode=False)
    assert "===== system =====" in request.read_text()

    (tmp_path / "even-1.jsonl").write_text(json.dumps({"reply": "No idea."}))
    with pytest.warns(UserWarning, match="not valid JSON"):
        app(list(map(str, command)), standalone_mode=False)
    assert "| even:1 | failed to reply |" in capsys.readouterr().out
    assert not request.exists()

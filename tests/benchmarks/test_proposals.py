"""The benchmark of a model's proposals."""

import json
from itertools import chain, repeat

import pytest
import scipy.sparse as sp

from benchmarks.__main__ import app
from benchmarks.proposals import converse, proposal_report
from sdtvm.llm.transcript import Round
from sdtvm.matrix.awkward import even
from tests.support.parts import FakeBuilder, FakeRunner


def test_the_report_has_a_column_for_each_round():
    won = Round("m", "", "", kind="intrinsic", speedup=1.5, is_accepted=True)
    lost, failed = Round("m", "", "", kind="strategy", speedup=0.9), Round("m", "", "", error="check: wrong")
    lines = proposal_report({"a:1": [failed, won], "b:8": [lost]}).splitlines()
    assert lines[0] == "| Task | Round 1 | Round 2 |"
    assert lines[2:] == [
        "| a:1 | failed to check | intrinsic, 1.50x, accepted |",
        "| b:8 | strategy, 0.90x |  |",
    ]


def test_a_search_that_still_gains_goes_on_until_it_stalls(tmp_path):
    times = chain([8e-5, 4e-5, 2e-5, 1e-5], repeat(1e-5))
    parts = {"builder": FakeBuilder(), "runner": FakeRunner(lambda *_: next(times))}
    converse("spmv", even(), tmp_path / "run", tmp_path / "none.jsonl", 2, 1, target="llvm", **parts)
    assert "===== system =====" in (tmp_path / "run" / "request.txt").read_text()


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

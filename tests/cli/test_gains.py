"""The commands bench and report."""

import json
import re

import pytest

from sdtvm.cli.tasks import tuning_of
from sdtvm.planning.records import Record
from sdtvm.testing.awkward import even
from tests.support.backends import BACKENDS
from tests.support.command import as_json, invoke, run
from tests.support.parts import fake_tune


@pytest.fixture(params=["cpu", "real_gpu"])
def target(request, monkeypatch):
    return BACKENDS[request.param].activate(monkeypatch).target


@pytest.mark.parametrize("op", ["spmv", "spmm", "spgemm", "sddmm"])
def test_bench_times_the_target_s_baselines(file, target, op):
    found = as_json("bench", file, "--op", op, "--target", target)
    on_cpu = "NumPy" if op == "sddmm" else "SciPy"
    assert ("cuSPARSE ALG_DEFAULT" if target == "cuda" else on_cpu) in found["opponents"], found["failures"]
    assert not [reason for reason in found["failures"].values() if "differs" in reason]
    assert (found["operator"], found["tuned"]) == (op, False)
    assert found["speedup"] == min(found["opponents"].values()) / found["seconds"]
    assert found["bound_seconds"] > 0


@pytest.mark.slow
def test_report_tunes_times_and_writes_its_page(file, target, tmp_path):
    """In a process of its own, where torch is kept out until the baselines need it."""
    out = tmp_path / "report.html"
    done = run("report", file, out, "-k", 8, "--target", target, "--max-trials", 2, "--json")
    assert done.returncode == 0, done.stderr
    found, page = json.loads(done.stdout), out.read_text()
    assert (found["trials"], found["failed_trials"], found["bytes"]) == (2, 0, out.stat().st_size)
    assert found["bench"]["best"].startswith("cuSPARSE") == (target == "cuda")
    assert f"over {found['bench']['best']}" in page
    assert ("__global__" in page) == (target == "cuda")


@pytest.mark.slow
def test_a_folder_s_session_is_benched_and_reported_without_more_trials(file, tmp_path):
    task, out = [file, "-k", 1, "--target", "llvm", "--work-dir", tmp_path / "run"], tmp_path / "a.html"
    assert "tuned, the best of 2 trials" in invoke("bench", *task, "--max-trials", 2)
    assert as_json("bench", *task)["tuned"]
    found = as_json("report", *task, out, "--no-bench")
    assert (found["trials"], found["bench"]) == (2, None)
    assert file.name in out.read_text()


def test_each_repayment_names_its_baseline(file, target):
    text = invoke("bench", file, "-k", 1, "--target", target)
    best = re.search(r"for the best baseline, (.*?)( \(version .*)?$", text, re.MULTILINE)[1]
    assert re.search(f"^set-up .* against {re.escape(best)}$", text, re.MULTILINE)
    assert bool(re.search(r"^cuSPARSE +\d+\.\d+\.\d+$", text, re.MULTILINE)) == (target == "cuda")


def test_tuning_is_repaid_against_the_untuned_plan(monkeypatch):
    session = fake_tune("spmv", even(), max_trials=2)
    monkeypatch.setattr(Record, "repaying_calls", 1200)
    assert tuning_of(session)[1]["tuning"] == "repaid by 1,200 calls against the untuned plan"

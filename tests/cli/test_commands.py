import json

import numpy as np
import pytest
import typer
from scipy import sparse
from typer.testing import CliRunner

import sdtvm
from sdtvm.cli import app
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.testing.awkward import even
from sdtvm.tuning import collect
from tests.support.backends import has_gpu
from tests.support.command import as_json, invoke
from tests.support.processes import python


@pytest.mark.slow
def test_collect_resumes_and_train_gives_later_builds_their_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(collect, "_CPU_TASKS", [{"mode": "whole"}])
    monkeypatch.setattr(collect, "_RARER_TASKS", [{"mode": "whole"}])
    (tmp_path / "grids").mkdir()
    sparse.save_npz(tmp_path / "grids" / "eye.npz", sparse.eye_array(50, dtype=np.float32, format="csr"))
    command = "collect", tmp_path / "m.jsonl", "--matrices", tmp_path, "--no-generated", "--target", "llvm"
    assert "eye {'mode': 'whole'}: " in invoke(*command)
    assert invoke(*command) == ""
    assert as_json(*command) == {"measurements": str(tmp_path / "m.jsonl"), "measured": 0, "skipped": 0}
    (task,) = read_measurements(tmp_path / "m.jsonl")
    assert (task.family, task.is_exhaustive, task.failures) == ("grids", True, [])
    assert set(task.timings) == set(
        sdtvm.plans("spgemm", sparse.eye_array(50), dtype="float32", target="llvm")
    )

    assert "trained on 1 tasks" in invoke("train", tmp_path / "m.jsonl")
    assert as_json("train", tmp_path / "m.jsonl")["trained_on"].startswith("1 tasks")
    # These weights have seen no SpMV, which is then ranked by the strategies' promises.
    assert "trained on 1 tasks" in sdtvm.build("spmv", even(), target="llvm").explain()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing.jsonl"], "cannot read the measurements in missing.jsonl"),
        (["train", "measurements/cpu.jsonl.xz", "measurements/hopper.jsonl.xz"], "train for one at a time"),
        (["tune", "a.mtx", "--max-trials", "many"], "'--max-trials'"),
        (["inspect", "missing.mtx"], "missing.mtx"),
        (["inspect", None, "--dtype", "int8"], "; pass --dtype float32"),
        (["export", "a.mtx", "b", "--op", "sddmm", "--transpose"], "sddmm has no transpose"),
        (["serve", "--key", "gpu", "--tracker", "127.0.0.1"], "host:port"),
    ],
)
def test_an_error_is_one_line(file, arguments, message):
    with python("-m", "sdtvm", *(argument or file for argument in arguments), stderr=-1) as command:
        (line,) = command.stderr.read().splitlines()
        assert command.wait() == 1
    assert line.startswith("error: ")
    assert message in line


def test_inspect_says_what_the_library_would(file):
    found = as_json("inspect", file, "-k", 8, "--target", "cuda -arch=sm_90")
    options = {"target": "cuda -arch=sm_90", "k": 8, "reorder": False}
    A = sdtvm.read_matrix(file)
    plans = sdtvm.plans("spmm", A, **options)
    assert found["features"] == sdtvm.features("spmm", A, **options)
    assert found["plan"] == json.loads(plans[0].to_json())
    assert set(found["fitting"]) == {plan.strategy for plan in plans}
    assert "full" in found["refused"]["bsr"]
    assert f"{file}: {A.shape[0]} x {A.shape[1]}" in invoke("inspect", file, "--target", "llvm")


def test_a_file_s_name_neither_breaks_a_line_nor_steers_the_terminal(file):
    file = file.rename(file.with_name("a\x1b[2J\nb.npz"))
    assert "a\\x1b[2J\\nb.npz: 150 x 97" in invoke("inspect", file, "--target", "llvm")
    assert as_json("inspect", file, "--target", "llvm")["file"] == str(file)


def test_every_command_that_ends_takes_json():
    commands = typer.main.get_command(app).commands
    commands = commands | commands["cache"].commands
    without = {name for name, own in commands.items() if not any("--json" in p.opts for p in own.params)}
    assert without == {"serve", "cache"}


def test_the_version_needs_no_command():
    assert invoke("--version") == f"sdtvm {sdtvm.__version__}\n"


@pytest.mark.slow
def test_an_export_takes_the_plan_that_tuning_found(file, tmp_path):
    task, out = [file, "-k", 1, "--target", "llvm"], tmp_path / "a.sdtvm"
    assert not as_json("export", *task, out)["tuned"]
    tuned = as_json("tune", *task, "--max-trials", 3, "--work-dir", tmp_path / "run")
    assert (tuned["operator"], tuned["trials"], tuned["failed_trials"]) == ("spmv", 3, 0)
    assert "of which 0 failed" in invoke("tune", *task, "--max-trials", 3, "--work-dir", tmp_path / "run")
    written = as_json("export", *task, out, "--transpose")
    assert (written["tuned"], written["plan"], written["bytes"]) == (True, tuned["plan"], out.stat().st_size)
    y = np.ones(even().shape[0], np.float32)
    assert np.array_equal(sdtvm.load(out).T(y), even().T @ y)


def test_spgemm_of_a_matrix_that_is_not_square(file, tmp_path):
    invoke("export", file, tmp_path / "g", "--op", "spgemm", "--target", "llvm")
    A = sdtvm.read_matrix(file)
    assert A.shape[0] != A.shape[1]
    assert np.array_equal(sdtvm.load(tmp_path / "g")().to_scipy().toarray(), (A @ A.T).toarray())


def test_the_doctor_tells_what_works_from_what_does_not(monkeypatch):
    found = as_json("doctor")
    assert (found["kernel"]["ok"], found["GPU"]["ok"]) == (True, has_gpu())
    monkeypatch.setattr(sdtvm, "build", lambda *_, **__: np.zeros_like, raising=False)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "gave [0. 0.], not [14. 15.]" in result.output


def test_help_loads_no_numerical_library():
    program = "import sys, sdtvm.cli; print({'numpy', 'scipy', 'tvm'} & set(sys.modules))"
    with python("-c", program, stdout=-1) as command:
        assert command.stdout.read().strip() == "set()"


def test_calls_reach_the_choice_of_a_plan(file, tmp_path):
    for command in (["inspect", file], ["export", file, tmp_path / "few.sdtvm"]):
        assert as_json(*command, "--target", "llvm", "--calls", "5")["plan"]["strategy"] == "balanced_csr"

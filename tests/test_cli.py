import numpy as np
import pytest
from scipy import sparse
from typer.testing import CliRunner

import sdtvm
from sdtvm.cli import app
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.matrix.awkward import even
from sdtvm.tuning import collect
from tests.support.processes import python


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_collect_resumes_and_train_gives_later_builds_their_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(collect, "_CPU_TASKS", [{"mode": "whole"}])
    monkeypatch.setattr(collect, "_RARER_TASKS", [{"mode": "whole"}])
    (tmp_path / "grids").mkdir()
    sparse.save_npz(tmp_path / "grids" / "eye.npz", sparse.eye_array(50, dtype=np.float32, format="csr"))
    command = "collect", tmp_path / "m.jsonl", "--matrices", tmp_path, "--no-generated", "--target", "llvm"
    assert "eye {'mode': 'whole'}: " in invoke(*command)
    assert invoke(*command) == ""
    (task,) = read_measurements(tmp_path / "m.jsonl")
    assert (task.family, task.is_exhaustive, task.failures) == ("grids", True, [])
    assert set(task.timings) == set(
        sdtvm.plans("spgemm", sparse.eye_array(50), dtype="float32", target="llvm")
    )

    assert "trained on 1 tasks" in invoke("train", tmp_path / "m.jsonl")
    # These weights have seen no SpMV, which is then ranked by the strategies' promises.
    assert "trained on 1 tasks" in sdtvm.build("spmv", even(), target="llvm").explain()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing.jsonl"], "cannot read the measurements in missing.jsonl"),
        (["train", "measurements/cpu.jsonl.xz", "measurements/hopper.jsonl.xz"], "train for one at a time"),
        (["serve", "--key", "gpu", "--tracker", "127.0.0.1"], "host:port"),
    ],
)
def test_an_error_is_one_line(arguments, message):
    with python("-m", "sdtvm", *arguments, stderr=-1) as command:
        (line,) = command.stderr.read().splitlines()
        assert command.wait() == 1
    assert line.startswith("error: ")
    assert message in line

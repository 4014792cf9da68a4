"""Each release's trials, strategies, training data and checkpoints open whole, and serve as before."""

import json
import platform
import shutil
from importlib import import_module

import numpy as np
import pytest

import sdtvm
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.cost_model.weights import Weights
from sdtvm.strategy import loader
from tests.stored.samples import (
    FOLDERS,
    TARGETS,
    TASKS,
    USER_FILES,
    archived,
    matrix,
    on_one_processor,
    workloads,
)
from tests.stored.user_files import REPLIES, TASK, banded, model, scores
from tests.support.command import invoke
from tests.support.compare import assert_same, reduced, reference
from tests.support.matrices import operand

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples are of an x86-64 processor"),
    pytest.mark.filterwarnings("error::UserWarning"),  # as anything that is passed over gives
]

A = matrix()


@pytest.fixture(params=[folder.name for folder in FOLDERS])
def files(request, tmp_path):
    for name, content in archived(USER_FILES).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path / request.param


@pytest.fixture
def upgraded(files, cache, monkeypatch):
    """A new process with that release's cache."""
    shutil.copytree(files / "cache", cache, dirs_exist_ok=True)
    for name, empty in {"_loaded": {}, "_accepted": {}, "_unlisted": set()}.items():
        monkeypatch.setattr(loader, name, empty)
    with on_one_processor():
        yield


def test_each_task_finds_its_record(files, cache):
    shutil.copytree(files / "records", cache / "records")
    kept = {
        json.dumps(json.loads(file.read_text().splitlines()[-1])["trial"]["plan"])
        for file in (cache / "records").iterdir()
    }
    with on_one_processor():
        kernels = [sdtvm.build(op, A, target=TARGETS["cpu"], **options) for op, options in TASKS.values()]
    assert all(kernel._side.recipe.choice.record for kernel in kernels)
    assert {kernel.plan.to_json() for kernel in kernels} == kept


def test_a_work_folder_resumes_with_every_trial(files):
    work_dir = files / "work"
    before = (work_dir / "trials.jsonl").read_text()
    with on_one_processor():
        sessions = sdtvm.tune_all(workloads(), max_trials=len(TASKS), work_dir=work_dir)
    assert sum(len(session.trials) for session in sessions) == len(before.splitlines()) > len(TASKS)
    assert (work_dir / "trials.jsonl").read_text() == before


def test_an_adopted_strategy_runs_with_its_record(files, upgraded):
    names = {path.stem for path in (files / "cache/strategies").glob("*.py")} - {"slow"}
    assert "plain_ell" in names
    for name in names:
        f, X = sdtvm.build("spmm", banded(), strategy=name, **TASK), operand(A, 8)
        assert "It was tuned" in f.explain()
        assert_same(f(X), reference(banded(), X))


def test_a_models_winner(files, upgraded):
    (winner,) = (files / "rounds/strategies").glob("*.py")
    for where in ({}, {"work_dir": files / "rounds"}):
        f, X = sdtvm.build("spmm", A, strategy="slow", **where, **TASK), operand(A, 8)
        assert f.plan.strategy == winner.stem
        assert_same(f(X), reference(A, X))


def test_a_conversation_resumes_with_every_round(files, upgraded):
    llm = sdtvm.LLM(replay=files / "rounds/transcript.jsonl", allow_unsandboxed=True)
    session = sdtvm.tune("spmm", A, strategy="slow", llm=llm, work_dir=files / "rounds", max_trials=3, **TASK)
    rounds = [(own.reply, own.error is None, own.is_accepted) for own in session.llm.rounds]
    assert rounds == [(REPLIES[0], False, False), (REPLIES[1], True, True)]
    assert [said["role"] for said in session.llm.messages] == ["system", "user", *["assistant", "user"] * 2]
    assert session.best_trial is session.trials[2]


def test_trained_weights_score_as_they_did(files):
    then = json.loads((files / "scores.json").read_text())
    np.testing.assert_allclose(scores(files, "trained.npz"), then, atol=1e-4)


def test_they_keep_every_bit_in_the_current_format(files):
    (old := Weights.load(files / "trained.npz")).save(files / "again.npz")
    for name, array in vars(Weights.load(files / "again.npz").forest).items():
        np.testing.assert_array_equal(array, getattr(old.forest, name), strict=True)


def test_collected_times_can_be_trained_on(files):
    (task,) = read_measurements(files / "collected.jsonl")
    assert (task.matrix, task.features(False)["entries"]) == ("banded", banded().nnz)
    invoke("train", files / "collected.jsonl", "--out", files / "again.npz")
    speeds = list(map(task.speed, task.timings))
    assert speeds[scores(files, "again.npz").argmax()] > np.median(speeds)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    import_module("sdtvm.torch")  # as the manual says to before `torch.export.load`
    return torch


def assert_is_the_saved_model(torch, parts):
    X, dense = operand(A, 61), torch.tensor(A.toarray())
    x = torch.tensor(X, requires_grad=True)
    assert_same(parts["fixed"](x).detach().numpy(), reduced(A, X, "mean"), slack=1e-6)
    Y = parts["trained"](x)
    assert torch.equal(Y, dense @ x)
    Y.sum().backward()
    assert_same(x.grad.numpy(), reference(A.T, np.ones_like(X)))
    assert_same(parts["trained"].values.grad.numpy(), X.sum(1)[A.col])
    if "layer" in parts:
        assert torch.equal(parts["layer"](x), x @ dense.T + torch.arange(61))


def test_a_state_dict(files, torch):
    state = torch.load(files / "state.pt")
    parts = model(0 * A, has_layer=False)
    if "layer.bias" in state:
        parts["layer"] = sdtvm.torch.SparseLinear(61, 61, k=8)
    parts.load_state_dict(state)
    assert_is_the_saved_model(torch, parts)


def test_a_whole_module(files, torch):
    parts = torch.load(files / "module.pt", weights_only=False)
    assert_is_the_saved_model(torch, parts)
    torch.testing.assert_close(parts.state_dict(), torch.load(files / "state.pt"), rtol=0, atol=0)


@pytest.mark.parametrize("files", [folder.name for folder in FOLDERS[1:]], indirect=True)
def test_an_exported_program(files, torch):
    X, program = operand(A, 61), torch.export.load(files / "program.pt2").module()
    expected = A @ reduced(A, X, "mean") @ A.T + np.arange(61)
    np.testing.assert_allclose(program(torch.tensor(X)).detach(), expected, atol=1e-3)

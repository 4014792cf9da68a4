"""Exports, records and work folders of every format so far open whole. Their files are never rewritten."""

import json
import platform
import shutil
from unittest.mock import patch

import numpy as np
import pytest

import sdtvm
from sdtvm.cost_model.weights import Weights
from sdtvm.export import container, needs
from sdtvm.planning import stored
from tests.stored.samples import FOLDERS, TARGETS, TASKS, matrix, on_one_processor, unpacked, workloads
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reduced, reference, sampled
from tests.support.emulator import ModelGpu
from tests.support.matrices import factors, operand
from tests.support.processes import python
from tests.support.products import assert_product, product_of

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples hold x86-64 code"),
    pytest.mark.filterwarnings("error::UserWarning"),  # as a skipped line gives
]

A = matrix()


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def load(folder, backend, monkeypatch, tmp_path):
    if backend.is_emulated:
        monkeypatch.setattr(needs, "open_gpu", lambda _: ModelGpu())
    return lambda name: sdtvm.load(unpacked(folder, backend, name, tmp_path))


def test_the_current_formats_have_samples():
    assert len(FOLDERS) >= max(container.FORMAT, stored.FORMAT)


def test_the_command_converts_an_export_in_place_with_no_gpu(folder, tmp_path):
    path = unpacked(folder, BACKENDS["emulated"], "spmv", tmp_path)
    with python("-m", "sdtvm", "convert", path, path) as command:
        assert command.wait() == 0
    assert container.read(path).format == container.FORMAT
    with patch.object(needs, "open_gpu", lambda _: ModelGpu()):
        f, x = sdtvm.load(path), operand(A, None, np.float64)
    assert_same(f.T(x), reference(A.T, x), np.float64)


def test_a_product_and_its_transpose(load):
    f, x = load("spmv"), operand(A, None, np.float64)
    assert_same(f(x), reference(A, x), np.float64)
    f.update_values(-A.data.astype(np.float64))
    assert_same(f.T(x), -reference(A.T, x), np.float64)


@pytest.mark.parametrize("k", [8, 3, 16])
def test_a_reduction_with_an_epilogue(load, k):
    X = operand(A, k)
    assert_same(load("mean")(X, bias=X[0]), reduced(A, X, "mean") + X[0], slack=1e-6)


@pytest.mark.parametrize("k", [8, 3])
def test_sddmm(load, k):
    assert_same(load("sddmm")(*factors(A, k)), sampled(A, *factors(A, k)))


def test_spgemm(load):
    assert_product(load("spgemm")(), product_of(A, A))


def test_weights_of_format_1_predict_as_they_did_and_keep_every_bit_in_the_current_format(tmp_path):
    old = Weights.load(FOLDERS[0] / "weights.npz")
    table = np.float32(np.arange(len(old.columns))[None] % 7 - 2)
    assert old.forest.values[old.forest.leaves(table)].sum() == pytest.approx(-0.0955429375)
    old.save(tmp_path / "weights.npz")
    for name, array in vars(Weights.load(tmp_path / "weights.npz").forest).items():
        np.testing.assert_array_equal(array, getattr(old.forest, name), strict=True)


def test_each_task_finds_its_record(folder, cache):
    shutil.copytree(folder / "records", cache / "records")
    kept = {
        json.dumps(json.loads(file.read_text().splitlines()[-1])["trial"]["plan"])
        for file in (cache / "records").iterdir()
    }
    with on_one_processor():
        kernels = [sdtvm.build(op, A, target=TARGETS["cpu"], **options) for op, options in TASKS.values()]
    assert all(kernel._side.recipe.choice.record for kernel in kernels)
    assert {kernel.plan.to_json() for kernel in kernels} == kept


def test_a_work_folder_resumes_with_every_trial(folder, tmp_path):
    work_dir = shutil.copytree(folder / "work", tmp_path / "work")
    before = (work_dir / "trials.jsonl").read_text()
    with on_one_processor():
        sessions = sdtvm.tune_all(workloads(), max_trials=len(TASKS), work_dir=work_dir)
    assert sum(len(session.trials) for session in sessions) == len(before.splitlines()) > len(TASKS)
    assert (work_dir / "trials.jsonl").read_text() == before

"""Exports of every format so far open whole. Their files are never rewritten."""

import platform
from unittest.mock import patch

import numpy as np
import pytest

import sdtvm
from sdtvm.export import container, needs
from sdtvm.planning import stored
from tests.stored.samples import FOLDERS, matrix, unpacked
from tests.support.attention import attended, operands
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


since_format_2 = pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)


@since_format_2
def test_a_semiring_of_the_users(load):
    x = operand(A, None)
    assert_same(load("min_plus")(x), reference(A, x, np.add, np.minimum, np.inf))


@since_format_2
def test_a_complex_product_and_its_conjugate(load):
    f, x = load("complex"), operand(A, None) * np.complex64(2 - 1j)
    np.testing.assert_array_equal(f(x), (1 + 2j) * (A @ x))
    np.testing.assert_array_equal(f.conj()(x), (1 - 2j) * (A @ x))


@since_format_2
def test_attention(load):
    Q, K, V, bias = operands(A, heads=2, width=4)
    np.testing.assert_allclose(load("attention")(Q, K, V, bias=bias), attended(A, Q, K, V, bias), atol=1e-5)

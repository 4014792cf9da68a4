"""The sample exports of every format run in C: the current one's as they are, and the others converted."""

import platform

import numpy as np
import pytest

from sdtvm.cli.kernels import convert
from sdtvm.export import container
from tests.stored.samples import FOLDERS, matrix, unpacked
from tests.support.compare import assert_same, reduced, reference, sampled
from tests.support.matrices import factors, operand
from tests.support.products import product_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples hold x86-64 code"),
]

A = matrix()


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def sample(request, backend, load, tmp_path):
    def sample(name):
        path = unpacked(request.param, backend, name, tmp_path)
        if container.read(path).format < container.FORMAT:
            convert(path, path)
        return load(path)

    return sample


def test_a_product_and_its_transpose(place, sample):
    kernel, X = sample("spmv"), operand(A, None, np.float64)
    x, y, negated = place.put(X), place.put(np.full_like(X, np.nan)), place.put(-A.data.astype(np.float64))
    kernel.multiply(x, y)
    assert_same(place.get(y), reference(A, X), np.float64)
    kernel.update_values(negated)
    kernel.transpose().multiply(x, y)
    assert_same(place.get(y), -reference(A.T, X), np.float64)


def test_a_reduction_with_an_epilogue(place, sample):
    kernel = sample("mean")
    for X in (operand(A, k) for k in (8, 3, 16)):
        x, y, bias = place.put(X), place.put(np.full_like(X, np.nan)), place.put(X[0])
        kernel.multiply(x, y, bias=bias)
        assert_same(place.get(y), reduced(A, X, "mean") + X[0], slack=1e-6)


def test_sddmm(place, sample):
    kernel = sample("sddmm")
    for U, V in (factors(A, k) for k in (8, 3)):
        u, v, out = place.put(U), place.put(V), place.put(np.full(A.nnz, np.nan, np.float32))
        kernel.sddmm(u, v, out)
        assert_same(place.get(out), sampled(A, U, V))


def test_spgemm(place, sample):
    kernel, expected, doubled = sample("spgemm"), product_of(A, A), place.put(2 * A.data)
    C = kernel.spgemm()
    assert_same(place.get(C.indptr), expected.indptr, np.int32)
    assert_same(place.get(C.indices), expected.indices, np.int32)
    assert_same(place.get(C.data), expected.data)
    kernel.update_values(doubled)
    kernel.spgemm_values(C)
    assert_same(place.get(C.data), 4 * expected.data)

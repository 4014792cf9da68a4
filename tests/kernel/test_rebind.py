import numpy as np
import pytest

import sdtvm
from sdtvm.testing import generate
from sdtvm.testing.awkward import even, mixed, shuffled, with_lengths
from sdtvm.testing.awkward_pairs import square, uneven_pair
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.products import assert_product, product_of


def forbid_compiling(monkeypatch):
    for name in ("compile_plan", "compile_module", "compile_elementwise"):
        monkeypatch.setattr(f"sdtvm.compiler.lowering.{name}", None)


def test_a_plan_serves_new_patterns_with_no_compile(backend, monkeypatch):
    f = backend.build("spmm", mixed(), k=8, epilogue="relu", strategy="hybrid")
    first_transpose = f.T.plan
    forbid_compiling(monkeypatch)
    for A in (shuffled(even()), with_lengths([5, 0, 900], 70), with_lengths([], 3)):
        g = f.rebind(A)
        assert (g.plan, g.shape, g.T.plan) == (f.plan, A.shape, first_transpose)
        for kernel, matrix in ((g, A), (g.T, A.T.tocsr()), (f, mixed())):
            X = operand(matrix, 8)
            assert_same(kernel(X), np.maximum(reference(matrix, X), 0))
    assert "rebind" in g.explain()


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
@pytest.mark.parametrize("k", [1, 32])
def test_an_untuned_plan_fits_the_next_batch_of_graphs(target, k):
    f = sdtvm.build("spmm", generate.scattered((9000, 9000), 6, 1), target=target, k=k)
    for size, degree, spread in ((7000, 2, 1), (20_000, 30, 2), (50, 3, 0), (30_000, 1, 1)):
        assert f.rebind(generate.scattered((size, size), degree, spread)).plan == f.plan


def test_a_plan_that_cannot_hold_the_new_matrix_is_refused():
    f = sdtvm.build("spmv", even(), target="llvm", memory_limit=1_000_000)
    with pytest.raises(
        sdtvm.Refusal, match=r"does not fit the new matrix: .*memory_limit.*; call sdtvm\.build"
    ):
        f.rebind(generate.rmat(14))


@pytest.mark.slow
def test_a_sparse_product_is_rebound_too(backend, monkeypatch):
    (A, B), S = uneven_pair(), square()
    g, h = backend.build("spgemm", S), backend.build("spgemm", A, B=B)
    g()
    forbid_compiling(monkeypatch)
    assert_product(g.rebind(A, B)(), product_of(A, B))
    assert_product(g.rebind(S[:9, :9])(), product_of(S[:9, :9], S[:9, :9]))
    with pytest.raises(sdtvm.InputTypeError, match=r"call rebind\(A, B\)"):
        h.rebind(S)

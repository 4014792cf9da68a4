"""Kernels whose matrix has been taken in where they run."""

import numpy as np
import pytest

import sdtvm
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_values_transposes_rebinding_and_export(place, layout, tmp_path):
    A = mixed().asformat(layout)
    X, Y = operand(A, 8), operand(A.T, 8)
    f = place.build("spmm", A, k=8, plan=three_parts())
    assert_same(f(X), reference(A, X))
    assert_same(f.T(Y), reference(A.T, Y))
    f.export(tmp_path / "kernel.sdtvm", transpose=True)
    assert_same(f(X, values=3 * A.data), 3 * reference(A, X))
    f.update_values(2 * A.data)
    assert_same(f(X), 2 * reference(A, X))
    assert_same(f.T(Y), 2 * reference(A.T, Y))
    f.update_values(A)
    assert_same(f(X), reference(A, X))
    assert_same(f.rebind(A.T)(Y), reference(A.T, Y))
    if "sm_90" not in place.target:
        loaded = sdtvm.load(tmp_path / "kernel.sdtvm")
        loaded.update_values(np.negative(A.data))
        assert_same(loaded.T(Y), -reference(A.T, Y))

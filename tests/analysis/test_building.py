"""Kernels whose matrix has been taken in where they run."""

import itertools
from weakref import WeakSet

import numpy as np
import pytest

import sdtvm
from sdtvm.errors import OutOfMemory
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


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_no_step_brings_the_matrix_to_the_host(place, layout):
    A = mixed().asformat(layout)
    with place.downloads() as sizes:
        f = place.build("spmm", A, k=8)
        f.T.rebind(A.T)
        (doubled := A.copy()).data *= 2
        f.update_values(doubled)
    assert max(sizes, default=0) < 4096
    assert_same(f.T(Y := operand(A.T, 8)), 2 * reference(A.T, Y))


def test_the_value_map_waits_for_new_values(place):
    A = mixed()
    f = place.build("spmm", A, k=8, plan=three_parts())
    f(X := operand(A, 8)), f.T
    before = f.nbytes
    assert_same(f(X, values=2 * A.data), 2 * reference(A, X))
    assert f.nbytes >= before + 4 * A.nnz


def test_running_out_of_memory_at_any_point_leaves_nothing_allocated(place, monkeypatch):
    if place.gpu is None:
        pytest.skip("NumPy allocates on the host")
    A, held, allocate = mixed().tocoo(), WeakSet(), place.gpu.allocate_for_setup

    def failing(nbytes):
        if not next(successes, False):
            raise OutOfMemory("it is full")
        held.add(memory := allocate(nbytes))
        return memory

    monkeypatch.setitem(vars(place.gpu), "allocate_for_setup", failing)
    for count in itertools.count(0, 7):
        successes = iter([True] * count)
        try:
            place.build("spmm", A, k=8, plan=three_parts())
            break
        except OutOfMemory:
            assert not held
    assert count > 20

"""Reordering, from the plan's switch to the store that undoes it."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import tvm
from tvm.ir import IRModule

import sdtvm
from sdtvm import passes
from sdtvm.ops import SPMM
from sdtvm.strategy import reordering
from sdtvm.testing.awkward import AWKWARD, even, shuffled, whole_numbers, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import in_blocks, operand, shuffled_rows

HIDDEN = shuffled_rows(in_blocks(4))


def test_the_pass_moves_the_store_and_the_old_contents_that_it_reads():
    A = even()
    X, order = operand(A, 3), np.random.default_rng(0).permutation(A.shape[0]).astype(np.int32)
    old, moved = whole_numbers((A.shape[0], 3)), A[order]
    out, mod = old.copy(), passes.restore_rows()(IRModule({"main": SPMM.prim_func()}))
    arrays = moved.indptr.astype(np.int32), moved.indices.astype(np.int32), moved.data.copy()
    tvm.compile(mod, target="llvm")["main"](*arrays, X, out, 1.0, 2.0, tvm.runtime.tensor(order))
    assert_same(out, reference(A, X) + 2 * old)


def test_it_uncovers_blocks_that_the_callers_order_hides(backend):
    with pytest.raises(sdtvm.Refusal, match="BSR"):
        backend.build("spmm", HIDDEN, k=8, strategy="bsr", reorder=False)
    f = backend.build("spmm", HIDDEN, k=8, strategy="bsr")
    assert f.plan.reorder
    assert f.plan.representation.height in (2, 4)
    assert sdtvm.Plan.from_json(f.plan.to_json()) == f.plan != replace(f.plan, reorder=False)
    assert_same(f(operand(HIDDEN, 8)), reference(HIDDEN, operand(HIDDEN, 8)))


def test_values_and_the_transpose_keep_the_callers_order(backend):
    A = shuffled(HIDDEN)
    f, changed = backend.build("spmv", A, reorder=True), A.copy()
    changed.data = whole_numbers(A.nnz, seed=9)
    assert f.plan.reorder
    assert_same(f(operand(A, None), values=changed.data), reference(changed, operand(A, None)))
    f.update_values(changed.data)
    assert_same(f.T(operand(A.T, None)), reference(changed.T, operand(A.T, None)))


@pytest.mark.slow
def test_awkward_matrices(backend):
    for name, make in AWKWARD.items():
        A = make()
        f = backend.build("spmv", A, strategy="row_split", reorder=True)
        assert_same(f(operand(A, None)), reference(A, operand(A, None)), note=name)


def test_it_is_offered_only_where_it_gains():
    def is_offered(A):
        return any(plan.reorder for plan in sdtvm.plans("spmm", A, target="cuda", strategy="lanes"))

    assert is_offered(HIDDEN)
    assert not is_offered(sp.eye_array(1000, dtype=np.float32))


def test_a_default_tune_tries_it():
    assert any(plan.reorder for plan in sdtvm.plans("spmm", HIDDEN, target="cuda", k=128)[:32])


def test_an_untuned_build_does_not_pay_for_it(monkeypatch):
    monkeypatch.setattr(reordering, "cluster", None)
    assert not sdtvm.build("spmm", HIDDEN, target="llvm").plan.reorder
    skewed = with_lengths([3] * 2000 + [3000], 5000)  # which only the least promising strategy can hold
    assert sdtvm.build("spmm", skewed, target="cuda", memory_limit=90_000).plan.strategy == "row_split"


@pytest.mark.slow
def test_the_tuner_checks_and_times_reordered_plans():
    session = sdtvm.tune("spmm", HIDDEN, target="llvm", k=8, reorder=True, epilogue="row_scale", max_trials=2)
    assert [(trial.plan.reorder, trial.error) for trial in session.trials] == [(True, None)] * 2


def test_spgemm_refuses_it():
    with pytest.raises(sdtvm.InputTypeError, match="spgemm takes no option reorder"):
        sdtvm.plans("spgemm", HIDDEN, target="llvm", reorder=True)
    plan = replace(sdtvm.plans("spgemm", HIDDEN, target="llvm")[0], reorder=True)
    with pytest.raises(sdtvm.Refusal, match="spgemm keeps its rows in order"):
        sdtvm.build("spgemm", HIDDEN, target="llvm", plan=plan)

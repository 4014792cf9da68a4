"""A reordering that moves the columns too: a call first copies X, and callers see their own order."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.kernel.recipe import kernel_for
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.planning.choice import choose
from sdtvm.programs.row_wise import GATHER_ROWS
from sdtvm.strategy import reordering
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import AWKWARD, shuffled, whole_numbers
from tests.support.compare import assert_same, reduced, reference, sampled
from tests.support.matrices import factors, operand
from tests.support.orders import blocks, scattered_blocks, shuffle_both
from tests.support.plans import STRATEGIES

pytestmark = pytest.mark.usefixtures("all_are_large")

A = shuffled(scattered_blocks())
OPTIONS = {"reorder": True, "strategy": "row_split"}


def copies_x(kernel):
    return kernel._program.entries["run"].launches[0].binary == GATHER_ROWS


def test_every_width_and_scaling(backend):
    f = backend.build("spmm", A, k=8, **OPTIONS)
    assert copies_x(f)
    for width in (8, 0, 1, 70, 8):
        X, old = operand(A, width), whole_numbers((A.shape[0], width))
        assert_same(f(X, out=old.copy(), alpha=2.0, beta=-1.0), 2 * reference(A, X) - old)
        for got in backend.results(f, X):
            assert_same(got, reference(A, X))


def test_a_misaligned_x(backend):
    f, X = backend.build("spmm", A, k=8, **OPTIONS), operand(A, 8)
    shifted = np.empty(X.size + 1, np.float32)[1:].reshape(X.shape)
    shifted[...] = X
    assert_same(f(shifted), reference(A, X))


def test_new_values_the_transpose_and_an_export(tmp_path):
    f, x, changed = sdtvm.build("spmv", A, target="llvm", **OPTIONS), operand(A, None), A.copy()
    changed.data = whole_numbers(A.nnz, seed=9)
    assert_same(f(x, values=changed.data), reference(changed, x))
    assert_same(f(x), reference(A, x))
    f.update_values(changed.data)
    f.export(path := tmp_path / "kernel.sdtvm", transpose=True)
    for kernel in (f, sdtvm.load(path)):
        assert copies_x(kernel)
        assert_same(kernel(x), reference(changed, x))
        assert_same(kernel.T(operand(A.T, None)), reference(changed.T, operand(A.T, None)))


def test_one_binary_serves_matrices_whose_columns_move_and_stay():
    f = sdtvm.build("spmv", A, target="llvm", **OPTIONS)
    in_order = sp.csr_array(blocks(12, 16, 24), dtype=np.float32)
    g = f.rebind(in_order)
    back = g.rebind(A)
    assert (copies_x(g), copies_x(back), g.source) == (False, True, f.source)
    assert_same(g(operand(in_order, None)), reference(in_order, operand(in_order, None)))
    assert_same(back(operand(A, None)), reference(A, operand(A, None)))


@pytest.mark.parametrize(
    "dtype", ["float16", *(pytest.param(own, marks=pytest.mark.slow) for own in ("bfloat16", "float64"))]
)
def test_other_dtypes_under_a_reduction_and_an_epilogue(backend, dtype):
    f = backend.build("spmm", A, k=3, dtype=dtype, reduce="max", epilogue="bias", **OPTIONS)
    X, bias = operand(A, 3), whole_numbers(3)
    got = f(X.astype(own := numpy_dtype(dtype)), bias=bias.astype(own))
    assert copies_x(f)
    assert_same(got, reduced(A, X, "max") + bias, own)


def test_a_number_that_fills_a_load(backend):
    f, x = backend.build("spmv", A, dtype="complex128", **OPTIONS), operand(A, None, np.complex128)
    assert copies_x(f)
    assert_same(f(x), reference(A, x), x.dtype)


def test_it_is_packed_where_the_matrix_lies(place):
    with place.downloads() as sizes:
        f = place.build("spmv", A, **OPTIONS)
    assert copies_x(f)
    assert sum(sizes) < 4 * A.nnz
    assert_same(f(operand(A, None)), reference(A, operand(A, None)))


@pytest.mark.slow
def test_a_strategy_in_numpy_and_the_transpose_of_a_matrix_on_a_device(place, any_padding):
    f, changed = place.build("spmm", A, k=4, strategy="adaptive_blocks", reorder=True), A.copy()
    changed.data = whole_numbers(A.nnz, seed=9)
    f.update_values(changed.data)
    assert copies_x(f)
    assert_same(f(operand(A, 4)), reference(changed, operand(A, 4)))
    assert_same(f.T(operand(A.T, 4)), reference(changed.T, operand(A.T, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy(backend, any_padding, name):
    try:
        f = backend.build("spmm", A, k=8, strategy=name, reorder=True)
    except sdtvm.Refusal as refusal:
        pytest.skip(str(refusal))
    assert copies_x(f)
    assert_same(f(operand(A, 8)), reference(A, operand(A, 8)))


@pytest.mark.slow
def test_awkward_matrices(backend):
    for name, make in AWKWARD.items():
        x = operand(B := make(), None)
        assert_same(backend.build("spmv", B, **OPTIONS)(x), reference(B, x), note=name)


def test_sddmm_keeps_its_columns():
    f, (U, V) = sdtvm.build("sddmm", A, k=4, target="llvm", **OPTIONS), factors(A, 4)
    assert not copies_x(f)
    assert_same(f(U, V), sampled(A, U, V))


@pytest.mark.parametrize(
    "least", [{"_LARGE_ENTRIES": A.nnz + 1}, {"_COLUMN_ENTRIES": (16, 16)}], ids=["all", "column"]
)
def test_with_few_entries_a_call_stays_one_launch(set_constants, least):
    set_constants(reordering, **least)
    assert not copies_x(sdtvm.build("spmv", A, target="llvm", **OPTIONS))


def test_widths_whose_columns_differ_in_order_share_no_arrays(set_constants):
    set_constants(reordering, _COLUMN_ENTRIES=(1, 128))
    narrow = sdtvm.build("spmm", A, k=2, target="llvm", **OPTIONS)
    for k, is_shared in ((3, True), (32, False)):
        task, values = make_task("spmm", A, k=k, target="llvm")
        f = kernel_for(task, values, choose(task, narrow.plan), [narrow])
        assert copies_x(f) == (f._executor.memory is narrow._executor.memory) == is_shared
        assert_same(f(operand(A, k)), reference(A, operand(A, k)))


def test_the_value_map_waits_for_new_values_and_is_made_without_clustering(place, monkeypatch):
    f, changed = place.build("spmv", A, reorder=True, strategy="lanes"), A.copy()
    assert "value_map" not in f._executor.memory
    monkeypatch.delattr(reordering, "cluster")
    changed.data = whole_numbers(A.nnz, seed=9)
    f.update_values(changed.data)
    assert_same(f(operand(A, None)), reference(changed, operand(A, None)))


def test_it_is_offered_where_only_the_columns_gain():
    B = blocks(12, 16, 24)[:, np.random.default_rng(0).permutation(288)].astype(np.float32)
    assert any(plan.reorder for plan in sdtvm.plans("spmv", B, target="llvm", strategy="row_split"))
    assert not any(plan.reorder for plan in sdtvm.plans("sddmm", B, target="llvm", strategy="row_split"))


def test_the_copy_counts_towards_the_memory_limit():
    options = {"k": 64, "target": "llvm", **OPTIONS}
    plan, task = sdtvm.plans("spmm", A, **options)[0], make_task("spmm", A, **options)[0]
    needed = find("row_split").nbytes(reordering.as_ordered(task, True), plan)
    needed += 4 * sum(A.shape) + operand(A, 64).nbytes
    assert copies_x(sdtvm.build("spmm", A, plan=plan, memory_limit=needed, **options))
    with pytest.raises(sdtvm.Refusal, match=f"and its scratch memory would take {needed:,} bytes"):
        sdtvm.build("spmm", A, plan=plan, memory_limit=needed - 1, **options)


@pytest.mark.slow
def test_a_large_matrix_is_tuned_in_workers_and_reported(tmp_path):
    """They see no patch, so this one is large indeed."""
    B = sp.csr_array(shuffle_both(blocks(1100, 64, 64)), dtype=np.float32)
    session = sdtvm.tune("spmv", B, target="llvm", max_trials=2, **OPTIONS)
    assert [(trial.plan.reorder, trial.error) for trial in session.trials] == [(True, None)] * 2
    f = session.build()
    assert copies_x(f)
    assert_same(f(operand(B, None)), reference(B, operand(B, None)))
    session.report(page := tmp_path / "report.html", bench=False)
    assert "as the plan reorders it" in page.read_text()

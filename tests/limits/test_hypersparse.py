"""Matrices whose rows far outnumber their entries: right results, in memory that follows the row pointers."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.matrix import as_matrix
from sdtvm.report.division import divisions
from sdtvm.report.page import Figure
from sdtvm.task import make_task
from sdtvm.testing.awkward import shuffled, whole_numbers
from tests.support.memory import traced
from tests.support.plans import SPGEMM_STRATEGIES

ROWS = 1 << 22
POINTER_BYTES = 4 * ROWS
TARGETS = "llvm", "cuda -arch=sm_90"


def scattered(shape, entries=1000, long_row=0):
    """With entries in the first and the last row. Half of the columns name rows that have entries."""
    random = np.random.default_rng(0)
    row, col = (random.integers(0, size, entries + long_row, np.int32) for size in shape)
    row[:2], row[entries:] = (0, shape[0] - 1), shape[0] // 3
    col[::2] = random.choice(row, len(col[::2])) % shape[1]
    return sp.coo_array((random.integers(1, 4, len(row)).astype(np.float32), (row, col)), shape=shape)


def assert_is_product(C, A, B):
    expected = sp.csr_array(A) @ sp.csr_array(B)
    expected.sort_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(C.to_scipy(), name), getattr(expected, name))


@pytest.fixture
def early(monkeypatch):
    """Small matrices count as hypersparse too, which the emulator can run."""
    monkeypatch.setattr("sdtvm.matrix.csr._HYPERSPARSE_ROWS", 1)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("op", "layout", "most"),
    [("spmv", "coo", 3), ("spmm", "csc", 3), ("sddmm", "csr", 3), ("spgemm", "coo", 6)],
)
def test_each_step_takes_a_few_times_the_row_pointers(op, layout, most, target, tmp_path):
    sdtvm.build(op, scattered((50, 50)), target=target)  # which loads the compiler and the models
    A = scattered((ROWS, ROWS)).asformat(layout)
    kernel, peak = traced(lambda: sdtvm.build(op, A, target=target))
    assert peak < most * POINTER_BYTES
    steps = {
        "features": lambda: sdtvm.features(op, A, target=target),
        "plans": lambda: sdtvm.plans(op, A, target=target),
        "explain": kernel.explain,
        "export": lambda: kernel.export(tmp_path / "kernel.sdtvm"),
        "rebind": lambda: kernel.rebind(A),
    } | ({"T": lambda: kernel.T} if op == "spmv" else {})
    for name, step in steps.items():
        assert traced(step)[1] < most * POINTER_BYTES, name


@pytest.mark.parametrize("target", TARGETS)
def test_many_columns_cost_nothing_until_they_are_rows(target):
    A = scattered((300, ROWS))
    sdtvm.build("spgemm", A, B=A.T, target=target)
    kernel, peak = traced(lambda: sdtvm.build("spmv", A, target=target))
    assert peak < POINTER_BYTES / 2
    assert traced(lambda: kernel.T)[1] < 3 * POINTER_BYTES
    assert traced(lambda: sdtvm.build("spgemm", A, B=A.T, target=target))[1] < 4 * POINTER_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("long_row", [0, 20_000])
def test_every_result_is_written(backend, early, long_row):
    rows = 90_001 if backend.is_emulated else ROWS + 1
    A = scattered((rows, 500), long_row=long_row)
    X, U = whole_numbers((500, 3), seed=1), whole_numbers((rows, 3), seed=2)
    kernel = backend.build("spmm", A, k=3)
    assert kernel.plan.strategy == "hypersparse"
    assert bool(kernel.plan.representation.long_rows) == bool(long_row)
    np.testing.assert_array_equal(kernel(X, out=np.full_like(U, np.nan)), A @ X)
    np.testing.assert_array_equal(kernel(X, out=U.copy(), alpha=2, beta=3), 2 * (A @ X) + 3 * U)
    np.testing.assert_array_equal(kernel.T(U), A.T @ U)
    samples = A.data * np.einsum("ek,ek->e", U[A.row], X[A.col])
    np.testing.assert_array_equal(backend.build("sddmm", A, k=3)(U, X), samples)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", SPGEMM_STRATEGIES)
def test_a_sparse_product_counts_its_empty_rows(backend, early, strategy):
    if strategy == "product_map" and backend.target == "llvm":
        pytest.skip("a product map needs a GPU")
    rows = 3001 if backend.is_emulated else ROWS // 4 + 1
    A = scattered((rows, rows), entries=300, long_row=200)
    kernel = backend.build("spgemm", A, strategy=strategy)
    for C in backend.results(kernel):
        assert_is_product(C, A, A)
    assert_is_product(kernel.rebind(none := sp.csr_array((rows, rows), dtype=np.float32))(), none, none)


def test_either_operand_alone_may_be_hypersparse():
    A = scattered((300, ROWS // 4), entries=5000)
    for left, right in ((A, A.T), (A.T, A), (A.T, scattered((300, 40)))):
        assert_is_product(sdtvm.build("spgemm", left, B=right, target="llvm")(), left, right)


@pytest.mark.parametrize("op", ["spmv", "spgemm"])
def test_an_export_gives_the_same(op, tmp_path):
    A = scattered((ROWS // 4, ROWS // 4))
    sdtvm.build(op, A, target="llvm").export(tmp_path / "kernel.sdtvm")
    loaded, x = sdtvm.load(tmp_path / "kernel.sdtvm"), whole_numbers(A.shape[1], seed=1)
    if op == "spgemm":
        assert_is_product(loaded(), A, A)
    else:
        np.testing.assert_array_equal(loaded(x), A @ x)


@pytest.mark.parametrize("op", ["spmm", "spgemm"])
@pytest.mark.parametrize("entries", [0, 900])
def test_skipping_empty_rows_changes_no_feature(op, entries, monkeypatch):
    A = shuffled(scattered((20_000, 20_000), entries, 2000).tocsr()) if entries else sp.csr_array((99, 99))
    plain = sdtvm.features(op, A, target="llvm")
    monkeypatch.setattr("sdtvm.matrix.csr._HYPERSPARSE_ROWS", 1)
    assert as_matrix(A).pattern.is_hypersparse
    assert sdtvm.features(op, A, target="llvm") == plain


def test_a_strategy_that_was_passed_over_says_how_to_try_it():
    A, x = scattered((ROWS // 4, 50)), whole_numbers(50, seed=1)
    assert 'to try it anyway, pass strategy="row_split"' in sdtvm.build("spmv", A, target="llvm").explain()
    kernel = sdtvm.build("spmv", A, target="llvm", strategy="row_split")
    np.testing.assert_array_equal(kernel(x), A @ x)
    assert sdtvm.build("spmv", A, target="llvm", plan=kernel.plan).plan == kernel.plan


def test_a_loaded_strategy_still_takes_part(tmp_path):
    file = tmp_path / "own.py"
    file.write_text(
        "from sdtvm.strategy import refinement_of\nclass Own(refinement_of('row_split')):\n    name = 'own'\n"
    )
    sdtvm.strategy.load(file)
    try:
        plans = sdtvm.plans("spmv", scattered((ROWS // 4, 50)), target="llvm")
    finally:
        sdtvm.strategy.unload("own")
    assert {plan.strategy for plan in plans} == {"hypersparse", "own"}


@pytest.mark.parametrize(("op", "most"), [("spmv", 3), ("spgemm", 6)])
def test_the_report_draws_and_counts_every_row(op, most):
    A = scattered((ROWS, ROWS)).tocsr()
    plan, task = sdtvm.plans(op, A, target="llvm")[0], make_task(op, A, target="llvm")[0]
    figure, peak = traced(lambda: Figure.of(divisions(task, plan)[0]))
    assert peak < most * POINTER_BYTES
    assert figure.classes[0].rows == np.count_nonzero(np.diff(A.indptr) == 0)
    assert sum(own.rows for own in figure.classes) == ROWS
    assert sum(entries for *_, entries in figure.parts) == A.nnz

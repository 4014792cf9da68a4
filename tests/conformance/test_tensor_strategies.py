"""The tensor-core strategies keep the contract too, with the allowances that they ask for."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import tvm_ffi

from sdtvm.compiler import lowering as compiler
from sdtvm.formats.shares import Share
from sdtvm.matrix import as_matrix
from sdtvm.matrix.dtypes import FP8, result_dtype
from sdtvm.strategy.loader import find
from sdtvm.testing.awkward import AWKWARD, shuffled, whole_numbers
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand, shuffled_rows
from tests.support.orders import scattered_blocks
from tests.support.tensor_plans import (
    TENSOR_STRATEGIES,
    allowances,
    fitted,
    needs_two_four,
    offered,
    sample,
    with_settings,
)

each_strategy = pytest.mark.parametrize("name", TENSOR_STRATEGIES)
# Strategies with one format differ only in their settings, and each further binary takes seconds.
each_format = pytest.mark.parametrize(
    "name", [*{find(name).layout: name for name in TENSOR_STRATEGIES}.values()]
)
each_dtype = pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in TENSOR_STRATEGIES for dtype in find(name).dtypes]
)
_binaries = {}


@pytest.fixture(params=["emulated", "real_gpu"])
def backend(request, monkeypatch):
    """With no limits on padding, and each binary lowered once: it does not depend on the matrix."""
    compile_plan = compiler.compile_plan

    def remembering(func, *rest):
        key = tvm_ffi.structural_hash(func), *rest
        if key not in _binaries:
            _binaries[key] = compile_plan(func, *rest)
        return _binaries[key]

    monkeypatch.setattr(compiler, "compile_plan", remembering)
    monkeypatch.setattr("sdtvm.strategy.structured.LEAST_SHARE", 0)
    monkeypatch.setattr("sdtvm.strategy.row_wise.MAX_GROWTH", 1e6)
    return BACKENDS[request.param].activate(monkeypatch)


def first_plan(name, dtype="float16", **changes):
    """With few blocks, so that each takes several windows."""
    plan = offered(name, dtype, 32)[0]
    few = {"blocks": 7, "least_piece": 2} if cuts_windows(plan) else {"blocks": 2, "long_rows": 1000}
    return with_settings(plan, **few | changes)


def cuts_windows(plan):
    return "least_piece" in plan.representation


def build(backend, A, plan, dtype="float16", k=32, **options):
    return backend.build("spmm", A, k=k, plan=plan, **allowances(dtype) | options)


def rounded(product, dtype="float16"):
    return product.astype(result_dtype(dtype)).astype(np.float64)


def assert_conforms(backend, kernel, A, k=32, dtype="float16", note=""):
    X = operand(A, k)
    first, second = backend.results(kernel, X.astype(dtype))
    assert_same(first, rounded(reference(A, X), dtype), result_dtype(dtype), note=note)
    assert first.tobytes() == second.tobytes()


@each_strategy
def test_the_sample_reaches_every_part(name):
    """Or the tests below would miss one."""
    pattern, plan = as_matrix(sample(name)).pattern, first_plan(name)
    assert [pattern.lengths[rows].any() for rows in find(name).divide(pattern, plan)] == [True] * 3
    part = find(name).pack(pattern, plan).parts[1]
    if "shares" not in part.arrays:
        assert part.sizes["windows"] > len(part.work), "no block has two windows"
        return
    shares = Share(*part.arrays["shares"].T)
    assert (shares.pieces > 1).any() == cuts_windows(plan)
    assert (shares.end_window - shares.first_window > 1).any(), "no block has two windows"


@pytest.mark.slow
@each_dtype
def test_reals_are_right_to_rounding_and_repeat_bit_for_bit(backend, name, dtype):
    rng, A = np.random.default_rng(5), sample(name).copy()
    A.data = rng.uniform(0, 1, A.nnz).astype(dtype).astype(np.float32)
    X = rng.uniform(0, 1, (A.shape[1], 32)).astype(dtype)
    kernel = build(backend, A, first_plan(name, dtype), dtype)
    first, second = backend.results(kernel, X)
    expected = reference(A, X)
    slack = expected * {"bfloat16": 2**-7, FP8: 2**-21}.get(dtype, 2**-10)
    assert_same(first, expected, result_dtype(dtype), slack=slack)
    assert first.tobytes() == second.tobytes()
    if dtype == "float32":  # truncated, the terms of these long rows would all fall short, by 2**-10.5
        assert abs((first[:32] / expected[:32]).mean() - 1) < 2**-14

    kernel.update_values(sample(name).data.astype(dtype))
    assert_conforms(backend, kernel, sample(name), dtype=dtype)


@each_strategy
def test_awkward_matrices_however_thin(backend, name):
    plan = first_plan(name, least_fill=0)
    for label, make in AWKWARD.items():
        A = fitted(name, make())
        assert_conforms(backend, build(backend, A, plan), A, note=label)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TENSOR_STRATEGIES if FP8 in find(name).dtypes])
def test_fp8_at_widths_that_allow_no_whole_loads(backend, name):
    kernel = build(backend, sample(name), first_plan(name, FP8), FP8)
    for k in (33, 72):
        assert_conforms(backend, kernel, sample(name), k, FP8, note=f"k={k}")


@pytest.mark.slow
@each_format
def test_widths_other_than_the_tuned_one(backend, name):
    kernel = build(backend, sample(name), first_plan(name))
    for k in (0, 1, 33, 8, 72):
        assert_conforms(backend, kernel, sample(name), k, note=f"k={k}")


@each_strategy
def test_alpha_beta_and_the_callers_order(backend, name):
    A = shuffled(sample(name))
    X, kernel = operand(A, 32, np.float16), build(backend, A, first_plan(name))
    out = np.full((A.shape[0], 32), np.nan, np.float16)
    assert_same(kernel(X, out=out, alpha=2), rounded(2 * reference(A, X)), "float16")

    changed, old = A.copy(), whole_numbers(out.shape, np.float16)
    changed.data = whole_numbers(A.nnz, seed=9)
    expected = rounded(3 * old - reference(changed, X))
    assert_same(
        kernel(X, out=old, alpha=-1, beta=3, values=changed.data.astype(np.float16)), expected, "float16"
    )


@pytest.mark.slow
@each_format
def test_an_epilogue_and_the_order_of_rows(backend, name):
    A, plan = shuffled_rows(sample(name)), replace(first_plan(name, least_fill=0), reorder=True)
    X, scale, bias = (whole_numbers(shape, np.float16) for shape in ((A.shape[1], 32), A.shape[0], 32))
    kernel = build(backend, A, plan, epilogue=["row_scale", "bias", "relu"])
    expected = np.maximum(reference(A, X) * scale[:, None] + bias, 0)
    assert_same(kernel(X, row_scale=scale, bias=bias), rounded(expected), "float16")


@pytest.mark.slow
@each_format
def test_columns_that_reordering_has_moved(backend, name, all_are_large):
    if needs_two_four(name):
        pytest.skip("moving the columns would break the 2:4 pattern")
    A, plan = scattered_blocks(), replace(first_plan(name, least_fill=0), reorder=True)
    kernel, X = build(backend, A, plan), whole_numbers((A.shape[1], 32), np.float16)
    assert "column_order" in kernel._program.buffers
    assert_same(kernel(X), rounded(reference(A, X)), "float16")


@each_strategy
def test_half_precision_is_added_up_in_float32(backend, name):
    A = fitted(name, sp.csr_array(np.ones((32, 12_000), np.float32)))
    sums = build(backend, A, first_plan(name, blocks=1))(np.ones((12_000, 32), np.float16))
    assert set(sums.ravel()) == {A.nnz // 32}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("tensor_tiles", "float16"), ("tensor_tiles", "float32"), ("tensor_groups", "float16")],
)
def test_exact_tiles_let_only_stored_entries_meet_inf_and_nan(backend, name, dtype):
    A, plan = sample(name).copy(), first_plan(name, dtype, exact=True)
    A.data[::5] = 0  # a stored zero times inf is NaN, as in CSR
    kernel = build(backend, A, plan, dtype, assume_finite=False)
    X = operand(A, 32)
    X[np.arange(0, 1200, 40), np.arange(30)] = np.inf  # row 0 too, which padding must not stand for
    X[-1, 30:] = np.nan, -np.inf
    got = kernel(X.astype(dtype))
    assert_same(got, rounded(reference(A, X), dtype), dtype)
    assert 0.1 < np.isfinite(got).mean() < 0.9

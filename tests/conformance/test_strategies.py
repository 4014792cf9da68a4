"""Every strategy in the library, over the same awkward matrices, on every back end."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.matrix import as_matrix
from sdtvm.strategy import Structured
from sdtvm.strategy.loader import find
from sdtvm.testing.awkward import AWKWARD, fractions, shuffled, structured, whole_numbers, with_lengths
from tests.support.compare import assert_same, reduced, reference, rounding
from tests.support.matrices import million_row, operand, shuffled_rows, with_numbers
from tests.support.plans import CPU_STRATEGIES, GPU_STRATEGIES, STRATEGIES, samples, varied_plans

NAMES = STRATEGIES + CPU_STRATEGIES + GPU_STRATEGIES

pytestmark = [
    pytest.mark.parametrize("strategy", NAMES),
    pytest.mark.usefixtures("any_padding"),
]

USER_OPERATORS = {
    "min-plus": (
        sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf),
        (np.add, np.minimum, np.inf),
    ),
    "max-times": (
        sdtvm.Operator("max_times", term=lambda a, x: a * x, combine=T.max, identity=-math.inf),
        (np.multiply, np.maximum, -np.inf),
    ),
    # Padding that took part would add exp(0).
    "non-linear": (
        sdtvm.Operator(
            "kernel", term=lambda a, x: T.exp(-T.abs(a - x)), combine=lambda s, t: s + t, identity=0
        ),
        (lambda a, x: np.exp(-np.abs(a - x)), np.add, 0.0),
    ),
}


def build(backend, strategy, A, k, op=None, dtype="float32", choice=0, reorder=False, **options):
    if strategy in (GPU_STRATEGIES if backend.target == "llvm" else CPU_STRATEGIES):
        pytest.skip("it is for the other kind of device")
    plans = varied_plans(strategy, backend.target, k or 1, dtype)
    plan = replace(plans[choice % len(plans)], reorder=reorder)
    return backend.build(op or ("spmm" if k else "spmv"), A, k=k, dtype=dtype, plan=plan, **options)


@pytest.fixture
def A(strategy):
    return samples(strategy)[0]


def test_the_sample_has_the_structure(strategy, A):
    """Or the tests below would run only the parts that take the other rows."""
    if not isinstance(find(strategy), Structured):
        pytest.skip("it looks for no structure")
    pattern = as_matrix(A).pattern
    for target, k in itertools.product(["llvm", "cuda"], [1, 7, 32]):
        for plan in varied_plans(strategy, target, k):
            assert pattern.lengths[find(strategy).own_rows(pattern, plan)].sum() > 300, plan


def assert_conforms(backend, kernel, X, expected, **comparison):
    first, second = backend.results(kernel, X)
    assert_same(first, expected, X.dtype, **comparison)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(
    ("k", "choice"),
    [
        pytest.param(*case, marks=() if case == (7, 0) else pytest.mark.slow)
        for case in itertools.product([None, 7, 32], range(3))
    ],
)
def test_awkward_matrices(backend, strategy, k, choice):
    for name, make in AWKWARD.items():
        A = make()
        X = operand(A, k)
        kernel = build(backend, strategy, A, k, choice=choice)
        assert_conforms(backend, kernel, X, reference(A, X), note=f"{name}, {kernel.plan}")


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 7])
def test_one_row_of_a_million_entries(backend, strategy, k):
    A = million_row()
    X = operand(A, k)
    assert_same(build(backend, strategy, A, k)(X), reference(A, X))


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 47, 602])
def test_widths_that_fill_no_tile(backend, strategy, k):
    A = structured() if isinstance(find(strategy), Structured) else with_lengths([0, 3, 700, 17, 1, 40], 23)
    X = operand(A, k)
    assert_conforms(backend, build(backend, strategy, A, k), X, reference(A, X))


@pytest.mark.slow
def test_widths_other_than_the_tuned_one(backend, strategy, A):
    kernel = build(backend, strategy, A, 32)
    for k in (0, 1, 3, 44, 33, 32):
        assert_same(kernel(operand(A, k)), reference(A, operand(A, k)), note=f"k={k}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "k"), [("float32", None), ("float32", 32), ("float64", None), ("float64", 6)]
)
def test_reals_keep_their_precision_and_repeat_bit_for_bit(backend, strategy, A, dtype, k):
    rng = np.random.default_rng(5)
    A = A.copy()
    A.data = rng.uniform(-1, 1, A.nnz).astype(dtype)
    X = rng.uniform(-1, 1, operand(A, k).shape).astype(dtype)
    kernel = build(backend, strategy, A, k, dtype=dtype)
    assert_conforms(backend, kernel, X, reference(A, X), slack=rounding(A, X))


@pytest.mark.slow
def test_denormals_are_not_flushed(backend, strategy):
    X = np.float32([1e-42, 3e-42])
    assert_same(
        build(backend, strategy, sp.csr_array(np.float32([[1, 1], [0, 2]])), None)(X), X @ [[1, 0], [1, 2]]
    )


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 32])
def test_only_stored_entries_meet_inf_and_nan(backend, strategy, A, k):
    small = sp.csr_array(np.float32([[1, 1], [0, 2]]))
    X = np.float32([np.inf, 1]) if k is None else np.float32([[np.inf] * k, [1] * k])
    assert_same(build(backend, strategy, small, k)(X), X * [[1], [2]] if k else X * [1, 2])

    for B in (AWKWARD["stored zeros"](), A):  # a stored zero times inf is NaN, as in CSR
        X = operand(B, k)
        X[[0, 50, -1]] = np.float32([np.nan, np.inf, -np.inf]).reshape(3, *[1] * (X.ndim - 1))
        assert_same(build(backend, strategy, B, k)(X), reference(B, X))


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 7, 32])
def test_alpha_and_beta(backend, strategy, A, k):
    X, kernel = operand(A, k), build(backend, strategy, A, k)
    product = reference(A, X)
    out = np.full(product.shape, np.nan, np.float32)
    assert kernel(X, out=out, alpha=2) is out
    assert_same(out, 2 * product)
    assert_same(kernel(X, out=out, alpha=-0.5, beta=3), 5.5 * product)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda A: A, shuffled, lambda A: A.tocsc()], ids=["csr", "coo", "csc"])
def test_values_keep_the_callers_order(backend, strategy, A, make):
    A = make(A)
    X, kernel = operand(A, 32), build(backend, strategy, A, 32)
    changed = A.copy()
    changed.data = whole_numbers(A.nnz, seed=9)
    assert_same(kernel(X, values=changed.data), reference(changed, X))
    assert_same(kernel(X), reference(A, X))
    kernel.update_values(changed.data)
    assert_same(kernel(X), reference(changed, X))


@pytest.mark.slow
@pytest.mark.parametrize("k", [None, 32])
@pytest.mark.parametrize("name", USER_OPERATORS)
def test_a_users_operator(backend, strategy, A, name, k):
    op, algebra = USER_OPERATORS[name]
    X = operand(A, k)
    if name != "non-linear":
        X[3], X[4] = np.nan, np.inf
    expected = reference(A, X, *algebra)
    slack = 1e-4 * expected if name == "non-linear" else None
    assert_conforms(backend, build(backend, strategy, A, k, op), X, expected, slack=slack)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduce", "k", "reorder"), [("mean", 32, True), ("max", 7, False), ("min", None, False)]
)
def test_reductions(backend, strategy, A, reduce, k, reorder):
    for B in (shuffled(A), AWKWARD["empty rows at both ends"]()):
        X = operand(B, k)
        X[3], X[4] = np.nan, -np.inf
        kernel = build(backend, strategy, B, k, reduce=reduce, reorder=reorder)
        assert_conforms(backend, kernel, X, reduced(B, X, reduce).astype(np.float32).astype(np.float64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "k"), [("float16", None), ("float16", 64), ("bfloat16", 7), ("bfloat16", 64)]
)
def test_half_precision_is_added_up_in_float32(backend, strategy, A, dtype, k):
    X = operand(A, k)
    expected = reference(A, X).astype(dtype).astype(np.float64)
    assert_conforms(backend, build(backend, strategy, A, k, dtype=dtype), X.astype(dtype), expected)

    # In its own dtype this sum would stop at 2048, or at 256. bfloat16's nearest to 6000 is 6016.
    ones = sp.csr_array(np.ones((8, 6000), np.float32))
    sums = build(backend, strategy, ones, k, dtype=dtype)(np.ones_like(operand(ones, k), dtype))
    assert set(sums.astype(np.float32).ravel()) == {6000 if dtype == "float16" else 6016}


@pytest.mark.slow
def test_fp8_is_added_up_in_float32(backend, strategy, A):
    k = (None, 64, 6)[NAMES.index(strategy) % 3]
    X, kernel = operand(A, k), build(backend, strategy, A, k, dtype="float8_e4m3fn")
    for Y in backend.results(kernel, X.astype(kernel.dtype)):
        assert_same(Y, reference(A, X))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(backend, strategy, A, dtype):
    """One binary serves it all. The dtypes take turns with the vector, from strategy to strategy."""
    turn = NAMES.index(strategy) + (dtype == "complex64")
    k = (None, 16, None, 6)[turn % 4]
    build_for = partial(build, backend, strategy, k=k, dtype=dtype, reorder=turn % 3 == 0)
    for B in (AWKWARD["empty rows at both ends"](), A):
        B, X = with_numbers(B, dtype), operand(B, k, dtype)
        kernel, product = build_for(B), reference(B, X)
        assert_same(kernel(X, out=np.full(product.shape, np.nan, dtype)), product, dtype)
    out = kernel.conj()(X, out=product.astype(dtype), alpha=2 - 1j, beta=3j)
    assert_same(out, (2 - 1j) * reference(B.conj(), X) + 3j * product, dtype)

    B, X = with_numbers(A, dtype, fractions), fractions(X.shape, dtype)
    kernel.update_values(B.data)
    assert_conforms(backend, kernel, X, reference(B, X), slack=rounding(B, X))
    X[[0, 50]] = np.inf  # which reaches only the rows that have an entry there
    assert_same(np.isfinite(kernel(X)), np.isfinite(reference(B, X)), bool)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "reorder"), [(None, False), (32, False), (7, True)])
def test_an_epilogue_and_the_order_of_rows(backend, strategy, A, k, reorder):
    A = shuffled_rows(A) if reorder else A
    X, scale = operand(A, k), whole_numbers(A.shape[0], seed=2)
    old, bias = whole_numbers(reference(A, X).shape, seed=3), whole_numbers(k or A.shape[0], seed=4)
    kernel = build(backend, strategy, A, k, epilogue=["row_scale", "bias", "relu"], reorder=reorder)
    kernel.update_values(-A.data)
    expected = np.maximum(((old - 2 * reference(A, X)).T * scale).T + bias, 0)
    assert_same(kernel(X, out=old, alpha=2, beta=1, row_scale=scale, bias=bias), expected)

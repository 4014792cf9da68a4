"""SDDMM through every strategy's formats, over the same awkward matrices, on every back end."""

from dataclasses import replace

import numpy as np
import pytest

from sdtvm.cost_model.space import Branch
from sdtvm.planning.space import TaskSpace
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import AWKWARD, shuffled, whole_numbers
from tests.support.compare import assert_same, sampled
from tests.support.matrices import factors, in_blocks, million_row, shuffled_rows, with_numbers
from tests.support.plans import STRATEGIES, samples, varied_plans

pytestmark = [pytest.mark.parametrize("strategy", STRATEGIES), pytest.mark.usefixtures("any_padding")]


def build(backend, strategy, A, k, dtype="float32", choice=0, reorder=False):
    plans = varied_plans(strategy, backend.target, k, dtype, "sddmm")
    plan = replace(plans[choice % len(plans)], reorder=reorder)
    return backend.build("sddmm", A, k=k, dtype=dtype, plan=plan)


@pytest.fixture
def A(strategy):
    return samples(strategy)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("k", "choice"), [(32, 0), (7, 1), (128, 2)])
def test_awkward_matrices(backend, strategy, k, choice):
    for name, make in AWKWARD.items():
        A = make()
        operands, kernel = factors(A, k), build(backend, strategy, A, k, choice=choice)
        for result in backend.results(kernel, *operands):
            assert_same(result, sampled(A, *operands), note=f"{name}, {kernel.plan}")


@pytest.mark.slow
def test_one_row_of_a_million_entries(backend, strategy):
    A = million_row()
    operands = factors(A, 1)
    assert_same(build(backend, strategy, A, 1)(*operands), sampled(A, *operands))


@pytest.mark.slow
def test_widths_other_than_the_tuned_one(backend, strategy, A):
    kernel = build(backend, strategy, A, 32)
    for k in (0, 1, 44, 33, 200):
        assert_same(kernel(*factors(A, k)), sampled(A, *factors(A, k)), note=f"k={k}")


def test_results_and_values_keep_the_callers_order(backend, strategy, A):
    A = shuffled(shuffled_rows(A))
    operands, kernel = factors(A, 32), build(backend, strategy, A, 32, reorder=True)
    changed = A.copy()
    changed.data = whole_numbers(A.nnz, seed=9)
    assert_same(kernel(*operands, values=changed.data), sampled(changed, *operands))
    out = np.full(A.nnz, np.nan, np.float32)
    assert kernel(*operands, out=out, alpha=2) is out
    assert_same(out, 2 * sampled(A, *operands))
    kernel.update_values(changed.data)
    expected = 6 * sampled(A, *operands) - sampled(changed, *operands) / 2
    assert_same(kernel(*operands, out=out, alpha=-0.5, beta=3), expected)


@pytest.mark.slow
def test_filled_in_zeros_are_not_stored(backend, strategy):
    A, options = in_blocks(4, fill=0.9), {"k": 8, "assume_finite": True}
    task = make_task("sddmm", A, target=backend.target, **options)[0]
    plans = TaskSpace(task).offered(Branch(strategy, False))
    if not (plan := next(filter(find(strategy).needs_finite, plans), None)):
        pytest.skip("it fills in none")
    storage, operands = np.full(A.nnz + 1, 7, np.float32), factors(A, 8)
    backend.build("sddmm", A, plan=plan, **options)(*operands, out=storage[1:])
    assert_same(storage, np.hstack([7, sampled(A, *operands)]))


@pytest.mark.slow
def test_inf_and_nan_reach_only_their_own_entries(backend, strategy, A):
    U, V = factors(A, 7)
    U[[0, 9], 6], V[[0, 50, -1], 0] = (np.inf, np.nan), (np.nan, np.inf, -np.inf)
    assert_same(build(backend, strategy, A, 7, choice=1)(U, V), sampled(A, U, V))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "k"), [("float32", 32), ("float64", 6)])
def test_reals_keep_their_precision_and_repeat_bit_for_bit(backend, strategy, A, dtype, k):
    rng = np.random.default_rng(5)
    U, V = (rng.uniform(-1, 1, (rows, k)).astype(dtype) for rows in A.shape)
    first, second = backend.results(build(backend, strategy, A, k, dtype), U, V)
    magnitudes = abs(sampled(A, abs(U), abs(V)))
    assert_same(first, sampled(A, U, V), dtype, 16 * np.finfo(dtype).eps * magnitudes)
    assert first.tobytes() == second.tobytes()


@pytest.mark.slow
def test_half_precision_is_added_up_in_float32(backend, strategy, A):
    """In its own dtype each sum would stop at 2048, or at 256."""
    dtype = ("float16", "bfloat16")[STRATEGIES.index(strategy) % 2]
    U, V = factors(A, 64)
    U, V = abs(U) * 8 + 1, abs(V) * 4 + 1
    expected = sampled(A, U, V).astype(dtype).astype(np.float64)
    assert_same(build(backend, strategy, A, 64, dtype)(U.astype(dtype), V.astype(dtype)), expected, dtype)


@pytest.mark.slow
def test_complex_numbers_are_not_conjugated(backend, strategy, A):
    turn = STRATEGIES.index(strategy)
    dtype, k = ("complex64", "complex128")[turn % 2], (16, 7, 6)[turn % 3]
    A, operands = with_numbers(shuffled(A), dtype), factors(A, k, dtype)
    kernel, expected = build(backend, strategy, A, k, dtype), sampled(A, *operands)
    for result in backend.results(kernel, *operands):
        assert_same(result, expected, dtype)
    assert_same(kernel(*operands, out=result, alpha=2 - 1j, beta=3j), (2 + 2j) * expected, dtype)

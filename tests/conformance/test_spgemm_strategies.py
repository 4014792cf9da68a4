"""Every SpGEMM strategy in the library, over the same awkward pairs, on every back end."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.programs.spgemm_packing import TILE_ROWS
from sdtvm.testing.awkward import with_lengths
from sdtvm.testing.awkward_pairs import (
    AWKWARD_PAIRS,
    MOST_COLUMNS,
    distinct,
    square,
    uneven_pair,
    with_rows,
    with_values,
)
from tests.support.matrices import with_numbers
from tests.support.plans import SPGEMM_STRATEGIES
from tests.support.product_plans import LEAST_BYTES, skip_unless_gpu, small_plan
from tests.support.products import assert_multiplies, assert_product, product_of, rounding_of, with_reals

STYLES = {
    "roomy": {"shared_bytes": 8 * LEAST_BYTES, "atomics": True, "sweep": 0},
    # Too little room is set aside, so rows take several passes; and all but the shortest are shared.
    "cramped": {"compression": 8, "share_products": 128},
}


@pytest.fixture(params=SPGEMM_STRATEGIES)
def strategy(request, backend):
    if request.param == "product_map":
        skip_unless_gpu(backend)
    return request.param


@pytest.fixture(params=STYLES)
def plan(request, strategy):
    return small_plan(strategy, **STYLES[request.param])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_awkward_pairs(backend, plan, dtype):
    for name, make in AWKWARD_PAIRS.items():
        A, B = make()
        kernel = backend.build("spgemm", A, B=B, dtype=dtype, plan=plan)
        assert_multiplies(backend, kernel, product_of(A, B), note=name)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reals_keep_their_precision_and_repeat_bit_for_bit(backend, strategy, dtype):
    # Every entry sums a dozen products, so another order would show in its last bits.
    A, B = with_reals(distinct([40, 3, 24, 12], 40), dtype), with_reals(distinct([12] * 40, 24), dtype)
    plan = small_plan(strategy, products_per_thread=4, share_products=128)
    kernel = backend.build("spgemm", A, B=B, deterministic=True, plan=plan)
    results = assert_multiplies(backend, kernel, product_of(A, B), rounding_of(A, B))
    results += [np.array(kernel().data) for _ in range(0 if backend.is_emulated else 20)]
    assert len({values.tobytes() for values in results}) == 1


@pytest.mark.slow
def test_complex_numbers(backend, strategy):
    dtypes = ("complex128", "complex64")
    for dtype in dtypes if strategy == "mixed_bins" else dtypes[:1]:
        for name, style in itertools.product(("uneven rows", "one place, repeated"), STYLES.values()):
            A, B = (with_numbers(M, dtype) for M in AWKWARD_PAIRS[name]())
            kernel = backend.build("spgemm", A, B=B, plan=small_plan(strategy, **style))
            assert_product(kernel(), product_of(A, B), dtype, note=name)
        A, B = with_reals(distinct([40, 3, 24, 12], 40), dtype), with_reals(distinct([12] * 40, 24), dtype)
        plan = small_plan(strategy, products_per_thread=4, share_products=128)
        kernel = backend.build("spgemm", A, B=B, deterministic=True, plan=plan)
        results = assert_multiplies(backend, kernel, product_of(A, B), rounding_of(A, B))
        assert len({values.tobytes() for values in results}) == 1


def test_only_stored_entries_meet_inf_and_nan(backend, plan):
    A, B = distinct([1, 2, 30, 0, 7, 3, 12], 30), distinct([2, 0, 9, 4, 35, 1] * 5, 120, seed=1)
    A.data[[4, 20, 35]], A.data[::7] = [np.inf, np.nan, -np.inf], 0  # a stored zero times inf is NaN
    B.data[[0, 30, 100, -1]] = [np.inf, -np.inf, np.nan, np.inf]
    expected = product_of(A, B)
    assert all(is_so(expected.data).any() for is_so in (np.isnan, np.isposinf, np.isneginf, np.isfinite))
    assert_multiplies(backend, backend.build("spgemm", A, B=B, plan=plan), expected)


def test_denormals_are_not_flushed(backend, plan):
    A, B = uneven_pair()
    B = with_values(B, B.data * np.finfo(np.float32).smallest_subnormal)
    expected = product_of(A, B)
    assert 0 < np.abs(expected.data).max() < np.finfo(np.float32).tiny
    assert_multiplies(backend, backend.build("spgemm", A, B=B, plan=plan), expected)


def test_a_row_that_reaches_from_the_first_column_to_the_last(backend, strategy):
    if backend.is_emulated and strategy in ("dense_band", "column_masks"):
        pytest.skip("sweeping 2**26 words would take the emulator minutes")
    A = with_rows([[0, 1, 2, 3, 4]], 5)
    last = MOST_COLUMNS - 1
    B = with_rows([[0, last], [last - 1, 2**30], [last], [5, last - 32, 0], [2**30 + 1]], MOST_COLUMNS)
    kernel = backend.build("spgemm", A, B=B, plan=small_plan(strategy, 8 * LEAST_BYTES))
    assert_product(kernel(), product_of(A, B))


def test_more_rows_than_one_tile_of_the_scan(backend, strategy):
    lengths = np.zeros(TILE_ROWS + 3, int)
    lengths[[0, 1000, TILE_ROWS - 1, TILE_ROWS, -1]] = 3
    A = with_lengths(lengths, 12)
    kernel = backend.build("spgemm", A, B=square(), plan=small_plan(strategy))
    assert_product(kernel(), product_of(A, square()))


@pytest.mark.slow
def test_the_plans_that_it_offers(backend, strategy):
    """Each has binaries of its own, so the emulator runs just the library's first."""
    A, B = uneven_pair()
    mode = "values" if strategy == "product_map" else "whole"
    listed = sdtvm.plans("spgemm", A, B=B, target=backend.target, mode=mode)
    own = [plan for plan in listed if plan.strategy == strategy]
    assert own
    assert [sdtvm.Plan.from_json(plan.to_json()) for plan in own] == own
    if backend.is_emulated:
        own = own[:1] if mode == "whole" and own[0] == listed[0] else []
    for plan in own[:12]:
        assert_multiplies(backend, backend.build("spgemm", A, B=B, mode=mode, plan=plan), product_of(A, B))


@pytest.mark.parametrize("name", SPGEMM_STRATEGIES)
def test_a_mesh_with_many_blocks_at_once(gpu, name):
    """Races between blocks and between warps need a real GPU and enough work to fill it."""
    line = sp.diags_array([1, 2, 3, 2, 1], offsets=range(-2, 3), shape=(150, 150), dtype=np.float32)
    hubs = sp.vstack([distinct([6000] * 3, 150**2), sp.csr_array((150**2 - 3, 150**2), dtype=np.float32)])
    A = sp.csr_array(sp.kron(line, line) + abs(hubs))
    expected = sp.csr_array(A.astype(np.float64) @ A)  # all positive, so nothing cancels
    expected.sort_indices()
    mode = "values" if name == "product_map" else "whole"
    for deterministic in (False, True):
        options = {"target": gpu.target, "mode": mode, "deterministic": deterministic}
        offered = [plan for plan in sdtvm.plans("spgemm", A, **options) if plan.strategy == name]
        for plan in [*offered[:1], small_plan(name, atomics=not deterministic, share_products=512)]:
            assert_multiplies(gpu, sdtvm.build("spgemm", A, plan=plan, **options), expected)

"""Values from a map of the products. Only GPUs have one."""

import numpy as np
import pytest

import sdtvm
from sdtvm.formats.spgemm.product_tiles import STEPS
from sdtvm.testing.awkward import whole_numbers, with_lengths
from sdtvm.testing.awkward_pairs import distinct, uneven_pair, with_rows, with_values
from tests.support.product_plans import MAP_THREADS, pack, skip_unless_gpu, small_plan
from tests.support.products import (
    assert_multiplies,
    assert_product,
    poisoned,
    product_of,
    rounding_of,
    turn_round,
    with_reals,
)

TILE = MAP_THREADS * STEPS
PLAN = small_plan("product_map")


@pytest.fixture(autouse=True)
def _on_a_gpu(backend):
    skip_unless_gpu(backend)


def with_runs(lengths):
    """Row 0 of the product has an entry for each length, which sums that many products. Row 1 is short."""
    most = max(lengths)
    B = with_rows([np.flatnonzero(np.array(lengths) > row) for row in range(most)], len(lengths))
    return with_rows([range(most), [0]], most), B


@pytest.fixture
def small_chunks(monkeypatch):
    """A row or two to a chunk, and no rule of proportion to keep long runs out of the map."""
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._CHUNK_PRODUCTS", 256)
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._MOST_GROWTH", 10_000)


def tiles(product_map):
    return len(product_map.arrays["map_pieces"])


def run(backend, A, B, **options):
    """Check the product, and return its map."""
    assert_multiplies(backend, backend.build("spgemm", A, B=B, plan=PLAN, **options), product_of(A, B))
    return pack(backend.target, A, B, PLAN, **options).product_map


@pytest.mark.usefixtures("small_chunks")
def test_runs_that_end_within_a_thread_a_warp_and_a_tile(backend):
    lengths = [1] * 11 + [7, 8, 9, 16, 1, 255, 256, 257, 2, TILE, 1, TILE - 1, 3, 300]
    product_map = run(backend, *with_runs(lengths))
    assert product_map.is_mapped.all()
    assert tiles(product_map) > 4
    assert product_map.workspace_words == 0


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("dtype", ["float32", "float64", pytest.param("complex64", marks=pytest.mark.slow)])
def test_runs_longer_than_a_tile_are_joined_in_a_fixed_order(backend, dtype):
    A, B = with_runs([2, TILE + 1, 2 * TILE, 1, 3 * TILE + 5])
    product_map = run(backend, A, B, dtype=dtype)
    assert product_map.is_mapped.all()
    assert product_map.workspace_words > 0

    A, B = with_reals(A, dtype), with_reals(B, dtype, seed=6)
    kernel = backend.build("spgemm", A, B=B, plan=PLAN, deterministic=True)
    C = kernel()
    assert_product(C, product_of(A, B), dtype, rounding_of(A, B))
    turn_round(backend, kernel)
    assert np.array(C.data).tobytes() == np.array(kernel(out=poisoned(C)).data).tobytes()


@pytest.mark.usefixtures("small_chunks")
def test_a_run_of_more_pieces_than_a_warp_has_lanes(backend):
    A, B = distinct([33 * TILE + 1], 33 * TILE + 1), with_lengths([1] * (33 * TILE + 1), 1)
    assert tiles(pack(backend.target, A, B, PLAN).product_map) == 34
    assert_product(backend.build("spgemm", A, B=B, plan=PLAN)(), product_of(A, B))


@pytest.mark.usefixtures("small_chunks")
def test_accumulators_take_the_rows_that_a_memory_limit_keeps_out_of_the_map(backend):
    A, B = distinct([10, 0, 12, 9, 0, 11, 10, 12], 12), distinct([20] * 12, 90)
    whole, mapped_rows = run(backend, A, B).nbytes, []
    for limit in (whole // 2, 100):
        assert backend.build("spgemm", A, B=B, plan=PLAN, memory_limit=limit).workspace_bytes <= limit
        is_mapped = run(backend, A, B, memory_limit=limit).is_mapped
        placed = pack(backend.target, A, B, PLAN, memory_limit=limit).placing.rows
        assert sorted(np.asarray(placed)) == np.flatnonzero(~is_mapped).tolist()
        mapped_rows.append(int(is_mapped[np.diff(A.indptr) > 0].sum()))
    assert 6 > mapped_rows[0] > mapped_rows[1] == 0


def test_new_values_go_through_the_map(backend):
    A, B = uneven_pair()
    assert pack(backend.target, A, B, PLAN).product_map.is_mapped.all()
    kernel = backend.build("spgemm", A, B=B, plan=PLAN)
    C, a, b = kernel(), whole_numbers(A.nnz, seed=8), whole_numbers(B.nnz, seed=9)
    kernel.update_values(a, b)
    assert_product(kernel(out=poisoned(C)), product_of(with_values(A, a), with_values(B, b)))


def test_a_map_is_the_first_choice_for_values_and_none_for_the_whole_product(backend):
    A, B = uneven_pair()
    values, whole = (
        [plan.strategy for plan in sdtvm.plans("spgemm", A, B=B, target=backend.target, mode=mode)]
        for mode in ("values", "whole")
    )
    assert values[0] == "product_map"
    assert "product_map" not in whole

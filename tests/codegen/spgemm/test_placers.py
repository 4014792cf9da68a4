"""Each way of adding up a row's values. Every test shows, from the packing, that its path is taken."""

import numpy as np
import pytest

from sdtvm.codegen.spgemm import Band, Merge, Rank, Search
from sdtvm.plan import WARP_LOG2
from sdtvm.testing.awkward_pairs import distinct, with_rows
from tests.support.product_plans import LEAST_BYTES, jobs, pack, skip_unless_gpu, small_plan
from tests.support.products import assert_multiplies, product_of, rounding_of, with_reals

STRATEGY_OF = {Band: "dense_band", Rank: "column_masks", Search: "hash_sort"}

each_placer = pytest.mark.parametrize("kind", STRATEGY_OF)
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
both_sums = pytest.mark.parametrize("atomics", [False, True], ids=["copies", "atomics"])


def run(backend, A, B, plan, **options):
    """Check the product, and return the jobs that added up its values."""
    assert_multiplies(backend, backend.build("spgemm", A, B=B, plan=plan, **options), product_of(A, B))
    return jobs(backend.target, A, B, plan, "values", **options)


def test_each_row_of_a_mixed_matrix_gets_its_own_placer(backend):
    spread = [range(8), range(0, 1500, 150), range(0, 2**20, 2**17)]
    B = with_rows([np.add(columns, shift) for columns in spread for shift in range(5)], 2**20)
    A = with_rows([[5], range(5), range(5, 10), range(10, 15)], 15)
    kinds = {job.row: job.kind for job in run(backend, A, B, small_plan(slack=8))}
    assert kinds == {0: Merge, 1: Band, 2: Rank, 3: Search}


@each_placer
@both_dtypes
def test_a_row_longer_than_the_room_takes_several_passes(backend, kind, dtype):
    A, B = with_rows([range(4), [1]], 4), distinct([500, 3, 400, 350], 4000)
    (job,) = (job for job in run(backend, A, B, small_plan(STRATEGY_OF[kind]), dtype=dtype) if job.row == 0)
    assert job.kind is kind
    assert product_of(A, B).indptr[1] > job.room


@pytest.mark.parametrize("kind", [Rank, Search])
@both_sums
def test_rows_that_compress_less_than_expected_take_more_passes_than_their_neighbours(backend, kind, atomics):
    skip_unless_gpu(backend)
    A, B = distinct([1, 30, 2, 19, 0, 25], 30), distinct([4] * 30, 250)
    plan = small_plan(STRATEGY_OF[kind], atomics=atomics, compression=1000, products_per_thread=1000)
    found, lengths = run(backend, A, B, plan), np.diff(product_of(A, B).indptr)
    short, long = (next(job for job in found if job.row == row) for row in (0, 1))
    assert (short.kind, short.first_job) == (kind, long.first_job)
    assert 4 * lengths[0] <= short.room < lengths[1]


def test_rank_takes_a_window_too_wide_for_its_directory_in_stretches(backend, monkeypatch):
    """As it must in a strategy that lists it last."""
    monkeypatch.setattr(Rank, "suits", lambda self, rows, sizing: rows.products >= 0)
    for memo in ("_launches", "_binaries"):  # which hold the rule as it was traced
        monkeypatch.setattr(f"sdtvm.formats.spgemm.demands._ask.{memo}", {})
    A, B = distinct([4], 4), distinct([60] * 4, 50_000)
    (job,) = run(backend, A, B, small_plan("column_masks"))
    assert job.kind is Rank
    assert 32 * job.room < 40_000


@each_placer
@both_sums
def test_teams_within_a_warp_and_across_warps(backend, kind, atomics):
    skip_unless_gpu(backend)
    A, B = distinct([1, 2, 2, 4, 5, 9, 10, 18, 19, 20, 40], 40), distinct([4] * 40, 60)
    found = run(
        backend, A, B, small_plan(STRATEGY_OF[kind], 8 * LEAST_BYTES, atomics=atomics, products_per_thread=2)
    )
    assert {job.kind for job in found} == {kind}
    assert {job.team_log2 for job in found} >= {3, 4, 5, 6, 7}
    assert any(job.team_log2 == 6 and job.jobs == 2 for job in found)  # they share the block's barriers
    assert {job.copies == 0 for job in found if job.team_log2 > job.lanes_log2} == {atomics}


def test_private_copies_replace_atomics_where_a_row_compresses_well(backend):
    skip_unless_gpu(backend)
    A, B = distinct([60], 60), distinct([7] * 60, 10)
    (job,) = run(backend, A, B, small_plan("dense_band", atomics=True))
    assert job.copies == 1 << job.team_log2 - job.lanes_log2 > 1


def test_groups_without_a_copy_stand_idle_in_a_deterministic_plan(backend):
    skip_unless_gpu(backend)
    A, B = distinct([150], 150), distinct([4] * 150, 300)
    (job,) = run(backend, A, B, small_plan("dense_band", products_per_thread=4))
    assert 1 < job.copies < 1 << job.team_log2 - job.lanes_log2


@both_sums
@pytest.mark.parametrize("products_per_thread", [4, 64], ids=["across warps", "within a warp"])
@pytest.mark.parametrize("is_even", [True, False], ids=["even", "dealt"])
def test_walks(backend, is_even, products_per_thread, atomics):
    skip_unless_gpu(backend)
    # More entries than threads, so a walk takes several rounds.
    lengths = [3] * 140 if is_even else [1, 0, 2, 1] * 34 + [0, 150, 1, 170]
    A, B = distinct([140, 139], 140), distinct(lengths, 200)
    plan = small_plan("dense_band", 8 * LEAST_BYTES, atomics=atomics, products_per_thread=products_per_thread)
    found = run(backend, A, B, plan)
    assert {(job.is_even, job.team_log2 > WARP_LOG2) for job in found} == {
        (is_even, products_per_thread == 4)
    }


@each_placer
@both_sums
def test_long_rows_of_b_are_taken_in_wide_steps(backend, kind, atomics):
    skip_unless_gpu(backend)
    B = distinct([63, 64, 65, 33, 129, 0, 1, 900], 900)
    A = with_rows([[0, 1, 2], [3, 4, 5, 6], [2], range(8)], 8)
    plan = small_plan(
        STRATEGY_OF[kind], 8 * LEAST_BYTES, atomics=atomics, wide_from=32, products_per_thread=2
    )
    found = run(backend, A, B, plan)
    assert {job.kind for job in found} == {kind}
    assert all(job.step_log2 > job.lanes_log2 for job in found)
    assert {job.is_even for job in found} == {0, 1}


@pytest.mark.slow
def test_a_batch_longer_than_a_group_has_lanes(backend):
    skip_unless_gpu(backend)
    A, B = distinct([30, 5, 2], 30), distinct([3] * 30, 50)
    assert {job.lanes_log2 for job in run(backend, A, B, small_plan("dense_band", batch=8))} == {2}


@each_placer
@both_sums
def test_several_blocks_share_a_huge_row(backend, kind, atomics):
    skip_unless_gpu(backend)
    A, B = distinct([41, 2, 50], 50), distinct([14] * 50, 150)
    found = run(backend, A, B, small_plan(STRATEGY_OF[kind], atomics=atomics, share_products=150))
    shares = [job for job in found if job.row == 2]
    assert [job.share for job in shares] == list(range(len(shares)))
    assert {(job.kind, job.total_copies) for job in shares} == {(kind, 1 if atomics else len(shares))}
    assert len(shares) > 2


@both_dtypes
def test_shares_that_take_several_passes_repeat_bit_for_bit(backend, dtype):
    skip_unless_gpu(backend)
    A, B = with_reals(distinct([7], 7), dtype), with_reals(distinct([450] * 7, 1300), dtype)
    plan = small_plan("dense_band", share_products=100)
    found = jobs(backend.target, A, B, plan, "values")
    assert len(found) > 2
    assert found[0].room < 1300
    kernel = backend.build("spgemm", A, B=B, deterministic=True, plan=plan)
    results = assert_multiplies(backend, kernel, product_of(A, B), rounding_of(A, B))
    assert len({values.tobytes() for values in results}) == 1


@both_sums
def test_a_memory_limit_is_kept_by_slices_and_then_by_not_sharing(backend, atomics):
    skip_unless_gpu(backend)
    A, B = distinct([24, 1, 22, 23, 21], 24), distinct([12] * 24, 120)
    plan, launches = small_plan(atomics=atomics, share_products=40), []
    unlimited = backend.build("spgemm", A, B=B, plan=plan).workspace_bytes
    for limit in (unlimited, unlimited // 3, 60, 8):
        kernel = backend.build("spgemm", A, B=B, plan=plan, memory_limit=limit)
        assert kernel.workspace_bytes <= limit
        assert_multiplies(backend, kernel, product_of(A, B), note=f"limit {limit}")
        packing = pack(backend.target, A, B, plan, memory_limit=limit)
        launches.append((len(packing.finding.cuts) - 1, len(packing.placing.cuts) - 1))
    finding, placing = zip(*launches, strict=True)
    assert placing[0] == placing[-1] == 1 < placing[1]
    assert finding[0] == finding[-1] == 1 < finding[2]

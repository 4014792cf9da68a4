"""Each way of finding a row's columns. Every test first shows, from the packing, that its path is taken."""

import numpy as np
import pytest

from sdtvm.codegen.spgemm import HashTable, Masks, Merge, SharedMasks, TieredMasks
from sdtvm.testing.awkward_pairs import distinct, with_rows
from tests.support.product_plans import LEAST_BYTES, jobs, skip_unless_gpu, small_plan
from tests.support.products import assert_multiplies, product_of


def run(backend, A, B, plan):
    """Check the product, and return the jobs that found its columns."""
    assert_multiplies(backend, backend.build("spgemm", A, B=B, plan=plan), product_of(A, B))
    return jobs(backend.target, A, B, plan, "columns")


@pytest.mark.slow
def test_merge_takes_the_rows_within_its_ways_and_products(backend):
    B = with_rows([[0, 2], [2], [1, 3], [], [0, 1, 2, 3], range(13), range(3, 15)], 15)
    A = with_rows([[0, 1, 2], [], [3], [0, 1, 2, 4], [0, 1, 2, 3, 4], [4, 6], [4, 5]], 7)
    plan = small_plan(merged_products=16)
    for found in (run(backend, A, B, plan), jobs(backend.target, A, B, plan, "values")):
        assert sorted(job.row for job in found if job.kind is Merge) == [0, 1, 2, 3, 5]


@pytest.mark.parametrize(
    ("kind", "strategy", "cols"),
    [
        (Masks, "dense_band", 200),
        (TieredMasks, "column_masks", 30_000),
        (HashTable, "hash_sort", 2**31 - 1),
    ],
)
def test_teams_of_every_size(backend, kind, strategy, cols):
    A, B = distinct([2, 2, 4, 4, 8, 9, 16, 17, 18, 33, 60], 60), distinct([4] * 60, cols)
    found = run(backend, A, B, small_plan(strategy, 8 * LEAST_BYTES, masks_per_thread=2))
    own = [job for job in found if job.kind is kind]
    assert len(own) >= 9
    if backend.target != "llvm":
        assert {job.team_log2 for job in own} >= {4, 5, 6, 7}
        assert any(job.team_log2 == 6 and job.jobs == 2 for job in own)  # they share the block's barriers


def test_each_row_of_a_mixed_matrix_gets_its_own_finder(backend):
    spread = [range(0, 64), range(0, 20_000, 2500), range(0, 2**30, 2**27)]
    B = with_rows([np.add(columns, shift) for columns in spread for shift in range(5)], 2**30)
    A = with_rows([[5], range(5), range(5, 10), range(10, 15)], 15)
    kinds = {job.row: job.kind for job in run(backend, A, B, small_plan())}
    assert kinds == {0: Merge, 1: Masks, 2: TieredMasks, 3: HashTable}


def test_masks_take_a_wide_window_in_stretches(backend):
    edge = 32 * LEAST_BYTES // 4  # the first column of the second stretch
    rows = [[0, edge - 1, edge], [edge + 1, 2 * edge - 1], [4 * edge + 7], range(edge - 40, edge + 40), [9]]
    A, B = with_rows([range(5), [0], [4], [1, 2]], 5), with_rows(rows, 5 * edge)
    first = next(job for job in run(backend, A, B, small_plan("dense_band")) if job.row == 0)
    assert first.kind is Masks
    assert 32 * first.room == edge  # so there are five stretches, of which the third and fourth are empty


def test_a_hash_table_that_is_nearly_full(backend):
    """Every mask has a word of its own, and at this stride many of them collide."""
    A, B = distinct([5], 5), with_rows(np.arange(100).reshape(5, 20) * 32 * 987, 2**22)
    (job,) = run(backend, A, B, small_plan("hash_sort"))
    assert (job.kind, job.table_log2) == (HashTable, 7)


def test_a_row_too_large_for_a_table_falls_back_on_masks(backend):
    A, B = with_rows([range(10), [0]], 10), distinct([60] * 10, 150_000)
    kinds = {job.row: job.kind for job in run(backend, A, B, small_plan("hash_sort"))}
    assert kinds == {0: Masks, 1: HashTable}


@pytest.mark.parametrize("cols", [500, 40_000], ids=["one stretch", "two stretches"])
def test_several_blocks_find_a_huge_row(backend, cols):
    skip_unless_gpu(backend)
    A, B = distinct([41, 2, 50], 50), distinct([35] * 50, cols)
    found = run(backend, A, B, small_plan(share_products=200))
    for row in (0, 2):
        shares = [job for job in found if job.row == row]
        assert len(shares) > 1
        assert {job.kind for job in shares} == {SharedMasks}
        assert (cols > 32 * shares[0].room) == (cols == 40_000)

"""Ordering rows by the columns they share."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.block_samples import reuse
from sdtvm.matrix import MAX_INDEX, Pattern, as_matrix, similarity
from sdtvm.matrix.similarity import order_by_similarity
from sdtvm.testing.awkward import AWKWARD, with_lengths
from sdtvm.testing.awkward_pairs import with_rows
from sdtvm.testing.generate import community_graph, stencil

HEIGHTS = (4, 8, 64, 1024)


def band(rows, width):
    return sp.diags_array([1.0] * width, offsets=range(width), shape=(rows, rows + width), format="csr")


def blocks(count, rows, cols):
    return sp.kron(sp.eye_array(count), np.ones((rows, cols)), format="csr")


CASES = AWKWARD | {
    "many equal rows": lambda: with_lengths(np.arange(500) % 4, 3),
    "the same columns in other orders": lambda: with_rows([[0, 1], [1, 0], [0, 1, 1], [0], [1, 0], []], 2),
    "the last column": lambda: with_rows([[MAX_INDEX - 1], [5], [MAX_INDEX - 1, 0], [5]], MAX_INDEX),
    "nothing shared": lambda: band(300, 1),
}
PLANTED = {
    "blocks": lambda: blocks(400, 16, 10),
    "tridiagonal": lambda: band(30_000, 3),
    "wide band": lambda: band(8000, 25),
    "stencil": lambda: stencil(20),
    "mesh with three unknowns a node": lambda: sp.kron(stencil(12), np.ones((3, 3)), format="csr"),
}


def pattern_of(A):
    """With read-only arrays, so that any write to them fails."""
    pattern = as_matrix(A).pattern
    indptr, indices = pattern.indptr.copy(), pattern.indices.copy()
    indptr.flags.writeable = indices.flags.writeable = False
    return Pattern(pattern.shape, indptr, indices)


def shuffle_rows(A):
    return A[np.random.default_rng(0).permutation(A.shape[0])]


def exact_reuse(pattern, height, order=None):
    places = np.arange(pattern.rows) if order is None else np.argsort(order)
    groups = np.repeat(places // height, pattern.lengths)
    loads = np.sort(groups * pattern.cols + pattern.indices)
    return pattern.nnz / (1 + np.count_nonzero(np.diff(loads))) if pattern.nnz else 1.0


@pytest.mark.parametrize("name", CASES)
def test_the_order_is_a_repeatable_permutation(name):
    pattern = pattern_of(CASES[name]())
    order = order_by_similarity(pattern)
    np.testing.assert_array_equal(np.sort(order), np.arange(pattern.rows, dtype=np.int32), strict=True)
    np.testing.assert_array_equal(order_by_similarity(pattern), order)


@pytest.mark.parametrize("name", PLANTED)
def test_shuffled_rows_get_back_most_of_their_reuse(name):
    A = PLANTED[name]()
    planted, shuffled = pattern_of(A), pattern_of(shuffle_rows(A))
    order = order_by_similarity(shuffled)
    for height in HEIGHTS:
        assert exact_reuse(shuffled, height, order) > 0.7 * exact_reuse(planted, height), height


@pytest.mark.parametrize("name", PLANTED)
def test_a_good_order_is_not_spoilt(name):
    pattern = pattern_of(PLANTED[name]())
    order = order_by_similarity(pattern)
    for height in HEIGHTS:
        assert exact_reuse(pattern, height, order) > 0.9 * exact_reuse(pattern, height), height


def test_blocks_come_back_whole_among_empty_rows_and_unused_columns():
    A = sp.vstack([blocks(200, 8, 5), sp.csr_array((333, 1000))], format="csr")
    spread = sp.csr_array((A.data, A.indices * 1_000_000, A.indptr), shape=(A.shape[0], MAX_INDEX))
    pattern = pattern_of(shuffle_rows(spread))
    assert exact_reuse(pattern, 8, order_by_similarity(pattern)) == 8


def test_communities_come_together():
    pattern = pattern_of(community_graph(vertices=8000, mean_degree=32, max_degree=400, communities=16))
    order = order_by_similarity(pattern)
    # Stretches of 128 rows hold about a quarter of a community.
    assert exact_reuse(pattern, 128, order) > 1.6 * exact_reuse(pattern, 128)


def test_a_sample_of_the_columns_orders_long_rows_nearly_as_well(monkeypatch):
    A = community_graph(4000, mean_degree=200, max_degree=900, communities=8)
    pattern = as_matrix(A).pattern
    whole = order_by_similarity(pattern)
    monkeypatch.setattr("sdtvm.matrix.similarity._ORDERED_ENTRIES", 0)
    thinned = order_by_similarity(pattern)
    assert not np.array_equal(thinned, whole)
    assert np.array_equal(np.sort(thinned), np.arange(4000))
    given, best, reached = (reuse(as_matrix(B).pattern, 64) for B in (A, A[whole], A[thinned]))
    assert reached - given > 0.5 * (best - given) > 0


def test_a_tall_matrix_with_few_columns_is_ordered(monkeypatch):
    monkeypatch.setattr(similarity, "_JUDGED_ENTRIES", 1)  # As if the matrix were huge.
    pattern = pattern_of(with_lengths(np.full(1600, 1), 20))
    assert exact_reuse(pattern, 8, order_by_similarity(pattern)) > 7


def test_an_order_that_gains_nothing_is_the_given_one():
    np.testing.assert_array_equal(order_by_similarity(pattern_of(band(300, 1))), np.arange(300))

"""Ordering rows by the columns they share, and columns by their rows."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.block_samples import reuse
from sdtvm.analysis.clustering import incidence, ordering, sketches
from sdtvm.analysis.clustering.ordering import cluster
from sdtvm.matrix import MAX_INDEX, as_matrix
from sdtvm.testing.awkward import shuffled, with_lengths
from sdtvm.testing.generate import community_graph, mesh, rmat, scattered, stencil
from tests.support.orders import (
    CASES,
    band,
    blocks,
    exact_reuse,
    exact_visits,
    pattern_of,
    scattered_blocks,
    shuffle_both,
    shuffle_rows,
)

HEIGHTS = (4, 8, 64, 1024)
PLANTED = {
    "blocks": lambda: blocks(400, 16, 10),
    "tridiagonal": lambda: band(30_000, 3),
    "wide band": lambda: band(8000, 25),
    "stencil": lambda: stencil(20),
    "mesh with three unknowns a node": lambda: sp.kron(stencil(12), np.ones((3, 3)), format="csr"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_order_is_a_repeatable_permutation(name):
    pattern = pattern_of(CASES[name]())
    order = cluster(pattern).rows
    np.testing.assert_array_equal(np.sort(order), np.arange(pattern.rows, dtype=np.int32), strict=True)
    np.testing.assert_array_equal(cluster(pattern).rows, order)


@pytest.mark.parametrize("name", PLANTED)
def test_shuffled_rows_get_back_most_of_their_reuse(name):
    A = PLANTED[name]()
    planted, shuffled = pattern_of(A), pattern_of(shuffle_rows(A))
    order = cluster(shuffled).rows
    for height in HEIGHTS:
        assert exact_reuse(shuffled, height, order) > 0.7 * exact_reuse(planted, height), height


@pytest.mark.parametrize("name", PLANTED)
def test_a_good_order_is_not_spoilt(name):
    pattern = pattern_of(PLANTED[name]())
    order = cluster(pattern).rows
    for height in HEIGHTS:
        assert exact_reuse(pattern, height, order) > 0.9 * exact_reuse(pattern, height), height


def test_blocks_come_back_whole_among_empty_rows_and_unused_columns():
    A = sp.vstack([blocks(200, 8, 5), sp.csr_array((333, 1000))], format="csr")
    spread = sp.csr_array((A.data, A.indices * 1_000_000, A.indptr), shape=(A.shape[0], MAX_INDEX))
    pattern = pattern_of(shuffle_rows(spread))
    assert exact_reuse(pattern, 8, cluster(pattern).rows) == 8


def test_rows_of_one_entry_all_find_their_equals():
    pattern = pattern_of(shuffle_both(blocks(3000, 4, 1)))
    assert exact_reuse(pattern, 4, cluster(pattern).rows) == 4


def test_communities_come_together():
    pattern = pattern_of(community_graph(vertices=8000, mean_degree=32, max_degree=400, communities=16))
    order = cluster(pattern).rows
    # Stretches of 128 rows hold about a quarter of a community.
    assert exact_reuse(pattern, 128, order) > 1.6 * exact_reuse(pattern, 128)


def test_a_sample_of_the_entries_orders_long_rows_nearly_as_well(set_constants):
    A = community_graph(4000, mean_degree=200, max_degree=900, communities=8)
    pattern = as_matrix(A).pattern
    whole = cluster(pattern).rows
    set_constants(incidence, _OFFERS=16)
    thinned = cluster(pattern).rows
    assert not np.array_equal(thinned, whole)
    assert np.array_equal(np.sort(thinned), np.arange(4000))
    given, best, reached = (reuse(as_matrix(B).pattern, 64) for B in (A, A[whole], A[thinned]))
    assert reached - given > 0.5 * (best - given) > 0


def test_a_tall_matrix_with_few_columns_is_ordered(set_constants):
    set_constants(ordering, _JUDGED_ENTRIES=1)  # As if the matrix were huge.
    pattern = pattern_of(with_lengths(np.full(1600, 1), 20))
    assert exact_reuse(pattern, 8, cluster(pattern).rows) > 7


def test_an_order_that_gains_nothing_is_the_given_one():
    np.testing.assert_array_equal(cluster(pattern_of(band(300, 1))).rows, np.arange(300))


@pytest.mark.parametrize("bins", [8, 16])
def test_the_smaller_sketches_of_a_huge_matrix_still_find_blocks(set_constants, bins):
    pattern = pattern_of(shuffle_rows(blocks(200, 8, bins // 4)))
    set_constants(sketches, _FREE_WORDS=0)
    assert sketches.sketch_rows(pattern)[1] == bins
    assert exact_reuse(pattern, 8, cluster(pattern).rows) == 8


def test_communities_whose_rows_share_almost_nothing_come_together_with_their_columns():
    size, rng = 10_000, np.random.default_rng(0)
    rows = np.repeat(np.arange(6 * size), 24)
    homes = np.where(rng.random(len(rows)) < 0.75, rows % 6, rng.integers(6, size=len(rows)))
    A = sp.csr_array((np.ones(len(rows)), (rows, rng.integers(size, size=len(rows)) * 6 + homes)))
    for order in cluster(pattern_of(A), moves_columns=True):
        stretches = (order % 6).reshape(-1, 200)
        assert np.mean(stretches == np.median(stretches, axis=1, keepdims=True)) > 0.9


def test_a_shuffled_mesh_gets_back_the_locality_of_its_columns():
    A = mesh(20_000, 14)
    planted, pattern = pattern_of(A), pattern_of(shuffle_both(A))
    columns = cluster(pattern, moves_columns=True).columns
    for width in (8, 1536):
        assert exact_visits(pattern, width, columns) < 1.4 * exact_visits(planted, width), width


@pytest.mark.parametrize("unknowns", [2, 3, 6])
def test_the_unknowns_of_a_shuffled_mesh_come_back_as_whole_blocks(unknowns):
    pattern = pattern_of(shuffle_both(mesh(1500, 16, unknowns)))
    rows, columns = cluster(pattern, moves_columns=True)
    assert exact_reuse(pattern, unknowns, rows) > 0.999 * unknowns  # a sketch may mistake near twins
    assert exact_visits(pattern, unknowns, columns) < 1.02 * pattern.nnz / unknowns


def test_the_hubs_of_a_power_law_come_together():
    pattern = pattern_of(rmat(15))
    lengths, columns = np.bincount(pattern.indices, minlength=pattern.cols), cluster(pattern, True).columns
    assert lengths[columns[:1536]].sum() > 0.9 * np.sort(lengths)[-1536:].sum()


@pytest.mark.parametrize(
    "make", [lambda: stencil(20), lambda: scattered((8000, 8000), 20)], ids=["good", "random"]
)
def test_columns_that_gain_little_stay(make):
    assert cluster(pattern_of(make()), moves_columns=True).columns is None


def test_columns_move_only_if_asked():
    assert cluster(pattern_of(scattered_blocks())).columns is None


def assert_as_on_the_host(place, A, moves_columns):
    pattern = as_matrix(A).pattern
    with place.downloads() as sizes:
        found = cluster(place.pattern(pattern), moves_columns)
    assert sum(sizes) < 12_000
    for own, expected, count in zip(found, cluster(pattern, moves_columns), pattern.shape, strict=True):
        assert (own is None) == (expected is None)
        if own is not None:
            np.testing.assert_array_equal(np.asarray(own), expected, strict=True)
            np.testing.assert_array_equal(np.sort(expected), np.arange(count))
    return found


def test_every_device_finds_the_same_order(place):
    assert assert_as_on_the_host(place, shuffled(scattered_blocks()), True).columns is not None


@pytest.mark.slow
def test_every_device_finds_the_same_order_for_a_graph(place):
    A = community_graph(vertices=4000, mean_degree=16, max_degree=400, communities=8)
    assert not np.array_equal(assert_as_on_the_host(place, A, True).rows, np.arange(4000))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_device_finds_the_same_order_for_awkward_matrices(place, name):
    A = CASES[name]()
    assert_as_on_the_host(place, A, moves_columns=A.shape[1] < 100_000)

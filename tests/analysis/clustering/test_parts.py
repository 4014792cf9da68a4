"""The pieces of clustering, each against a plain reference."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.clustering.forest import Forest, preorder
from sdtvm.analysis.clustering.incidence import NO_ROW, SLOTS, sample_columns
from sdtvm.analysis.clustering.tiles import count_tiles
from sdtvm.testing.generate import scattered, stencil
from tests.support.orders import exact_reuse, exact_visits, pattern_of


def test_a_forest_is_walked_depth_first_with_siblings_by_rank(place):
    parents, sizes, ranks = [3, 7, 3, 7, 0, 1, 3], [2, 2, 1, 5, 1, 1, 1], [5, 0, 9, 0, 0, 0, 1]
    forest = Forest(*(place.vector(np.int32(own)) for own in (parents, sizes, ranks)), 10)
    assert np.asarray(preorder(forest)).tolist() == [1, 5, 3, 6, 0, 4, 2]


def test_a_column_is_sampled_from_its_own_rows(place):
    A = scattered((300, 40), 6).toarray() != 0
    A[:, 7], A[:, 8] = False, np.arange(300) == 299
    slots = np.asarray(sample_columns(place.pattern(pattern_of(sp.csr_array(A))))).reshape(-1, SLOTS)
    columns, _ = np.nonzero(is_taken := slots != NO_ROW)
    assert A[slots[is_taken], columns].all()
    assert is_taken.sum(axis=1)[7:9].tolist() == [0, 1]
    assert is_taken.mean() > 0.8


@pytest.mark.parametrize("share", [1, 0.25])
def test_tiles_are_counted_nearly_exactly(share):
    pattern = pattern_of(stencil(20))
    orders = [np.arange(8000, dtype=np.int32), np.random.default_rng(0).permutation(8000).astype(np.int32)]
    loads = [
        [share * pattern.nnz / exact_reuse(pattern, height, own) for height in (2, 64)] for own in orders
    ]
    np.testing.assert_allclose(count_tiles(pattern, orders, 0, ((2, 1), (64, 1)), share), loads, rtol=0.15)
    visits = [[exact_visits(pattern, 100, own)] for own in orders]
    np.testing.assert_allclose(count_tiles(pattern, orders, 1, ((1, 100),)), visits, rtol=0.15)

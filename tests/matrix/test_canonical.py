"""Sorting a pattern's rows and merging its repeats."""

import numpy as np
import pytest

from sdtvm.matrix import as_matrix
from sdtvm.matrix.canonical import canonical
from sdtvm.testing.awkward import AWKWARD
from sdtvm.testing.awkward_pairs import with_rows, with_values


@pytest.mark.parametrize("name", AWKWARD)
def test_it_agrees_with_scipy(name):
    A = AWKWARD[name]()
    matrix, expected = as_matrix(A), A.tocoo(copy=True).tocsr()
    expected.has_canonical_format = expected.has_sorted_indices = False
    expected.sum_duplicates()
    merged = canonical(matrix.pattern)
    assert (merged.pattern.shape, merged.pattern.order) == (A.shape, None)
    assert merged.pattern.indptr.dtype == merged.pattern.indices.dtype == np.int32
    np.testing.assert_array_equal(merged.pattern.indptr, expected.indptr)
    np.testing.assert_array_equal(merged.pattern.indices, expected.indices)
    np.testing.assert_array_equal(merged.values(matrix.values), expected.data, strict=True)


@pytest.mark.parametrize(
    ("rows", "order", "runs"),
    [
        ([[1, 3], [], [3], [0, 2]], None, None),  # a column may repeat or fall from one row to the next
        ([[3, 1], [2]], [1, 0, 2], None),
        ([[1, 1], [1]], None, [0, 2, 3]),
        ([[2, 0, 2, 0]], [1, 3, 0, 2], [0, 2, 4]),
    ],
)
def test_it_keeps_only_the_maps_that_it_needs(rows, order, runs):
    merged = canonical(as_matrix(with_rows(rows, 4)).pattern)
    assert [None if array is None else array.tolist() for array in (merged.order, merged.runs)] == [
        order,
        runs,
    ]


def test_repeats_are_added_in_float64():
    A = with_values(with_rows([[0, 0, 0], [0, 0]], 1), np.float32([2**24, 1, -(2**24), 3e38, 3e38]))
    assert canonical(as_matrix(A).pattern).values(A.data).tolist() == [1, np.inf]

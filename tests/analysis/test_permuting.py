"""Patterns with their rows and columns in other orders."""

import numpy as np
import scipy.sparse as sp

from sdtvm.analysis.permuting import permute_columns, take_rows
from sdtvm.matrix import as_matrix
from sdtvm.testing.awkward import mixed, shuffled


def test_the_entries_move_and_still_lead_to_the_callers_values(place):
    A, rng = shuffled(mixed()), np.random.default_rng(0)
    rows, columns = (rng.permutation(count).astype(np.int32) for count in A.shape)
    matrix = as_matrix(A)
    moved = take_rows(place.pattern(matrix.pattern), place.vector(rows[:-3]))
    moved = permute_columns(moved, place.vector(columns))
    B = sp.csr_array((matrix.values[moved.order], moved.indices, moved.indptr), moved.shape)
    assert B.has_sorted_indices
    np.testing.assert_array_equal(B.toarray(), A.toarray()[rows[:-3]][:, columns])

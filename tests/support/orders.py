"""Patterns whose rows share columns, and exact counts of what an order makes of that."""

from functools import cache

import numpy as np
import scipy.sparse as sp

from sdtvm.matrix import MAX_INDEX, Pattern, as_matrix
from sdtvm.testing.awkward import AWKWARD, whole_numbers, with_lengths
from sdtvm.testing.awkward_pairs import with_rows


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


def shuffle_both(A):
    return shuffle_rows(A)[:, np.random.default_rng(1).permutation(A.shape[1])]


def exact_visits(pattern, width, order=None):
    """The ranges of so many columns that hold an entry, summed over the rows."""
    places = np.arange(pattern.cols) if order is None else np.argsort(order)
    rows = np.repeat(np.arange(pattern.rows), pattern.lengths)
    return len(np.unique(rows * pattern.cols + places[pattern.indices] // width))


@cache
def scattered_blocks():
    """Small, but its columns gain from moving. It has empty rows, unused columns, and is not square."""
    A = sp.block_diag([blocks(12, 16, 24), sp.csr_array((5, 9))], format="csr")
    A = sp.csr_array(shuffle_both(A), dtype=np.float32)
    A.data = whole_numbers(A.nnz)
    return A

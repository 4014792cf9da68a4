"""Checks of generated matrices."""

import numpy as np
from scipy import sparse


def with_row_lengths(lengths):
    return sparse.csr_array(np.arange(max(lengths)) < np.array(lengths)[:, None], dtype=np.float32)


def assert_canonical(A):
    assert isinstance(A, sparse.csr_array)
    assert (A.dtype, A.indices.dtype, A.indptr.dtype) == (np.float32, np.int32, np.int32)
    A.check_format(full_check=True)
    assert A.has_canonical_format
    assert -1 <= A.data.min() < 0 < A.data.max() < 1


def assert_same_pattern(A, expected):
    np.testing.assert_array_equal(A.toarray() != 0, expected.toarray() != 0)

"""Diagonals, where the pattern lies."""

import numpy as np
import pytest
import scipy.sparse as sp
from ml_dtypes import bfloat16, float8_e4m3fn

from sdtvm.analysis.diagonal import diagonal_of
from sdtvm.matrix import as_matrix


def scattered(shape, entries=300):
    """In no order, and with many repeats."""
    rng = np.random.default_rng(0)
    return sp.coo_array(
        (rng.integers(-2, 3, entries) * 1.0, [rng.integers(0, n, entries) for n in shape]), shape
    )


def diagonal(place, A, values, k=0):
    return np.asarray(diagonal_of(place.pattern(as_matrix(A).pattern), place.vector(values), k))


@pytest.mark.parametrize("shape", [(9, 14), (14, 9)])
def test_every_diagonal_is_scipys(place, shape):
    for A in (scattered(shape), scattered(shape).tocsr(), sp.csr_array(shape)):
        for k in (0, 3, -5, shape[1] - 1, 1 - shape[0], shape[1], -shape[0], 2**40):
            np.testing.assert_array_equal(diagonal(place, A, A.data, k), A.toarray().diagonal(min(k, 99)))


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, bfloat16, float8_e4m3fn, np.complex64, np.complex128]
)
def test_dtypes(place, dtype):
    A, factor = scattered((9, 9)), 1 - 2j if np.dtype(dtype).kind == "c" else 1
    found = diagonal(place, A, (A.data * factor).astype(dtype))
    assert found.dtype == (np.float32 if dtype is float8_e4m3fn else dtype)
    np.testing.assert_array_equal(found.astype(complex), A.diagonal() * factor)


def test_other_entries_of_a_row_take_no_part(place):
    A = sp.coo_array(([np.inf, 2.0, np.nan, 3.0, np.nan], ([0, 0, 0, 0, 1], [1, 0, 2, 0, 0])), (2, 3))
    np.testing.assert_array_equal(diagonal(place, A, A.data), [5, 0])

"""The one comparison that tests of results use."""

import numpy as np
import scipy.sparse as sp

from sdtvm.matrix.dtypes import wide_dtype


def wide(array):
    return array.astype(wide_dtype(array.dtype))


def reference(A, X, term=np.multiply, combine=np.add, identity=0.0):
    """The product in double precision, entry by entry as CSR defines it."""
    coo = A.tocoo()
    values = wide(coo.data).reshape(-1, *[1] * (X.ndim - 1))
    if term is np.multiply and combine is np.add:
        # By hand, since SciPy's tocsr() merges repeats and its COO product skips stored zeros.
        order, indptr = (
            np.argsort(coo.row, kind="stable"),
            np.searchsorted(np.sort(coo.row), range(A.shape[0] + 1)),
        )
        return sp.csr_array((values.ravel()[order], coo.col[order], indptr), A.shape) @ wide(X)
    result = np.full((A.shape[0], *X.shape[1:]), identity, np.float64)
    with np.errstate(invalid="ignore"):
        combine.at(result, coo.row, term(values, X[coo.col].astype(np.float64)))
    return result


def reduced(A, X, reduce):
    """The product under `reduce=`."""
    lengths = np.bincount(A.tocoo().row, minlength=A.shape[0]).reshape(-1, *[1] * (X.ndim - 1))
    if reduce == "mean":
        return reference(A, X) / np.maximum(lengths, 1)
    combine, identity = (np.maximum, -np.inf) if reduce == "max" else (np.minimum, np.inf)
    return np.where(lengths > 0, reference(A, X, np.multiply, combine, identity), 0)


def sampled(A, U, V):
    """SDDMM in double precision, in the caller's entry order."""
    coo = A.tocoo()
    with np.errstate(invalid="ignore"):
        return coo.data * (wide(U[coo.row]) * wide(V[coo.col])).sum(axis=1)


def assert_same(got, expected, dtype=np.float32, slack=None, note=""):
    """Same shape, the right dtype, NaN in the same places, and equal exactly or within `slack`."""
    assert isinstance(got, np.ndarray), note
    assert (got.shape, got.dtype) == (expected.shape, np.dtype(dtype)), note
    if slack is None:
        np.testing.assert_array_equal(wide(got), expected, err_msg=note)
    else:
        assert np.all(np.abs(got - expected) <= slack), f"{note}: off by {np.abs(got - expected).max()}"


def rounding(A, X):
    """How far rounding may take each element of A @ X, for terms of either sign."""
    magnitudes = A.tocoo(copy=True)
    magnitudes.data = np.abs(magnitudes.data)
    return 16 * np.finfo(X.dtype).eps * reference(magnitudes, np.abs(X))

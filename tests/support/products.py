"""The reference for sparse products, and the one comparison of a result with it."""

import numpy as np
import scipy.sparse as sp

import sdtvm
from sdtvm.testing.awkward import fractions
from sdtvm.testing.awkward_pairs import with_values
from tests.support.compare import assert_same, wide


def with_reals(A, dtype=np.float32, seed=5):
    return with_values(A, fractions(A.nnz, dtype, seed))


def product_of(A, B):
    """A @ B in double precision, product by product. Entries that cancel stay, whereas SciPy drops them."""
    a, b = A.tocoo(), B.tocoo()
    by_row = np.argsort(b.row, kind="stable")
    starts, stops = (np.searchsorted(b.row[by_row], a.col, side) for side in ("left", "right"))
    in_a = np.repeat(np.arange(a.nnz), stops - starts)
    in_b = by_row[np.concatenate([[], *map(np.arange, starts, stops)]).astype(np.int64)]
    places, entry = np.unique(a.row[in_a].astype(np.int64) << 32 | b.col[in_b], return_inverse=True)
    values = wide(np.zeros(len(places), np.result_type(a.dtype, b.dtype)))
    with np.errstate(invalid="ignore"):
        np.add.at(values, entry, wide(a.data[in_a]) * b.data[in_b])
    indptr = np.searchsorted(places >> 32, np.arange(A.shape[0] + 1))
    return sp.csr_array((values, places & 0xFFFFFFFF, indptr), shape=(A.shape[0], B.shape[1]))


def rounding_of(A, B):
    """How far rounding may take each entry of A @ B."""
    magnitudes = product_of(*(with_values(M, np.abs(M.data)) for M in (A, B)))
    return 16 * np.finfo(A.dtype).eps * magnitudes.data


def assert_product(C, expected, dtype=np.float32, slack=None, note=""):
    """The same structure, and values that are equal exactly or within `slack`."""
    assert isinstance(C, sdtvm.SparseMatrix), note
    assert (C.shape, C.dtype, C.nnz) == (expected.shape, np.dtype(dtype), expected.nnz), note
    assert_same(np.asarray(C.indptr), expected.indptr, np.int32, note=f"indptr: {note}")
    assert_same(np.asarray(C.indices), expected.indices, np.int32, note=f"indices: {note}")
    assert_same(np.asarray(C.data), expected.data, dtype, slack, note)


def poisoned(C):
    """C, with NaN for its values."""
    device = C._lease.device
    device.synchronize()
    device.fill(C._lease.memory.values, 0xFF)
    return C


def turn_round(backend, kernel):
    """From now on the emulator runs blocks and threads in the other order."""
    if backend.is_emulated:
        kernel._device.backwards = not kernel._device.backwards


def assert_multiplies(backend, kernel, expected, slack=None, note=""):
    """The whole product, its values alone, and the whole in the other order. Returns each one's values."""
    note = f"{note} {kernel.plan}"

    def checked(C):
        assert_product(C, expected, kernel.dtype, slack, note)
        return np.array(C.data)

    C = kernel()
    results = [checked(C), checked(kernel(out=poisoned(C)))]
    turn_round(backend, kernel)
    return [*results, checked(kernel())]  # C is still held, so its memory is not used again

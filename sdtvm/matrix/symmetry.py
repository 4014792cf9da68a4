"""Completing a matrix of which a file lists one triangle."""

from __future__ import annotations

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.checks import check_size
from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.layouts import Entries, Shape, from_coo


def from_triangle(shape: Shape, row: NDArray, col: NDArray, values: NDArray, symmetry: str) -> Entries:
    """`symmetry` is "symmetric", "skew-symmetric", "hermitian", or "general", which mirrors nothing."""
    if symmetry == "general":
        return _entries(shape, row, col, values)
    _check_one_triangle(row, col, shape[0], symmetry)
    off_diagonal = row != col
    images = values[off_diagonal]
    if symmetry == "skew-symmetric":
        images = -images
    elif symmetry == "hermitian":
        images = images.conj()
    row, col = np.append(row, col[off_diagonal]), np.append(col, row[off_diagonal])
    return _entries(shape, row, col, np.append(values, images))


def _entries(shape: Shape, row: NDArray, col: NDArray, values: NDArray) -> Entries:
    if values.dtype.kind in "iu":  # their repeats are summed later, perhaps as floats, which do not wrap
        return from_coo(shape, row, col, values)
    # Quicker than `from_coo`, which keeps the order of the entries and so needs a gather afterwards.
    check_size(len(values), "entries")
    A = scipy.sparse.csr_array((values, (row, col)), shape=shape)
    indptr, indices = (array.astype(np.int32, copy=False) for array in (A.indptr, A.indices))
    return Entries(Pattern(shape, indptr, indices), A.data)


def _check_one_triangle(row: NDArray, col: NDArray, rows: int, symmetry: str) -> None:
    """Refuse an entry that is listed together with its mirror image: mirroring would double it."""
    lower, upper = row > col, row < col
    if not (lower.any() and upper.any()):
        return
    size = np.int64(rows)
    both = np.intersect1d(row[lower] * size + col[lower], col[upper] * size + row[upper])
    if len(both):
        i, j = (int(index) + 1 for index in divmod(both[0], size))
        raise InputError(
            f"it is marked {symmetry} but lists both ({i}, {j}) and ({j}, {i}); "
            "mark it general, or keep one triangle"
        )

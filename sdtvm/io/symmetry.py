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
    if symmetry != "general" and (pair := listed_twice(row, col, shape[0])):  # which mirroring would double
        i, j = (index + 1 for index in pair)
        raise InputError(
            f"it is marked {symmetry} but lists both ({i}, {j}) and ({j}, {i}); "
            "mark it general, or keep one triangle"
        )
    return _entries(shape, *_mirrored(row, col, values, symmetry))


class Triangle:
    """Entries that come in pieces. A pair in two pieces would be doubled, so one side must be empty."""

    def __init__(self, symmetry: str) -> None:
        self._symmetry, self._has_lower, self._has_upper = symmetry, False, False

    def mirrored(self, row: NDArray, col: NDArray, values: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        self._has_lower |= bool((row > col).any())
        self._has_upper |= bool((row < col).any())
        if self._symmetry != "general" and self._has_lower and self._has_upper:
            raise InputError(
                "it is marked symmetric or undirected, but lists entries on both sides of the diagonal; "
                "keep one triangle, or if it lists every entry, remove that mark"
            )
        return _mirrored(row, col, values, self._symmetry)


def _mirrored(row: NDArray, col: NDArray, values: NDArray, symmetry: str) -> tuple[NDArray, NDArray, NDArray]:
    if symmetry == "general":
        return row, col, values
    off_diagonal = row != col
    images = values[off_diagonal]
    if symmetry == "skew-symmetric":
        if images.dtype.kind == "i" and (images == np.iinfo(images.dtype).min).any():
            raise InputError(f"{images.dtype} cannot hold the negative of {images.min()}; mark the file real")
        images = -images
    elif symmetry == "hermitian":
        images = images.conj()
    row, col = np.concatenate([row, col[off_diagonal]]), np.concatenate([col, row[off_diagonal]])
    return row, col, np.concatenate([values, images])


def _entries(shape: Shape, row: NDArray, col: NDArray, values: NDArray) -> Entries:
    if values.dtype.kind in "iu":  # their repeats are summed later, with care that they do not wrap
        return from_coo(shape, row, col, values)
    # Quicker than `from_coo`, which keeps the order of the entries and so needs a gather afterwards.
    check_size(len(values), "entries")
    A = scipy.sparse.csr_array((values, (row, col)), shape=shape)
    indptr, indices = (array.astype(np.int32, copy=False) for array in (A.indptr, A.indices))
    return Entries(Pattern(shape, indptr, indices), A.data)


def listed_twice(row: NDArray, col: NDArray, rows: int) -> tuple[int, int] | None:
    """An entry that is listed together with its mirror image, if there is one."""
    lower, upper = row > col, row < col
    if not (lower.any() and upper.any()):
        return None
    size = np.int64(rows)
    both = np.intersect1d(row[lower] * size + col[lower], col[upper] * size + row[upper])
    return divmod(int(both[0]), rows) if len(both) else None

"""Checks on a caller's shape and index arrays.

SciPy's C routines trust their input, and a caller may edit a matrix's arrays after making it, so
these run first. They use NumPy alone and look at the indices before narrowing them to 32 bits.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdtvm.errors import InputError, InputTypeError
from sdtvm.matrix.csr import MAX_INDEX, Indices

REBUILD = "rebuild the matrix from consistent arrays"


def check_size(size: int, what: str) -> None:
    """Refuse a number of rows, columns or entries that 32-bit indices cannot address."""
    if size > MAX_INDEX:
        raise InputError(
            f"the matrix has {size} {what}, and 32-bit indices hold at most {MAX_INDEX}; "
            "split it into smaller blocks, or among ranks by sdtvm.distributed"
        )


def checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    """A matrix's shape as two Python integers, whose products cannot overflow."""
    sizes = tuple(int(size) for size in shape)
    if len(sizes) != 2:
        raise InputError(
            f"expected a 2-D matrix, got a {len(sizes)}-D one of shape {sizes}; reshape it to (rows, columns)"
        )
    rows, cols = sizes
    if rows < 0 or cols < 0:
        raise InputError(f"the shape {sizes} has a negative size; {REBUILD}")
    check_size(rows, "rows")
    check_size(cols, "columns")
    return rows, cols


def integer_vector(array: ArrayLike, name: str) -> NDArray[np.integer]:
    """The array, not copied, if it is 1-D and holds integers."""
    vector = np.asarray(array)
    if vector.dtype.kind not in "iu":
        raise InputTypeError(f"{name} must hold integers, got {vector.dtype}; convert it to int32 or int64")
    if vector.ndim != 1:
        raise InputError(f"{name} must be 1-D, got shape {vector.shape}; {REBUILD}")
    return vector


def check_values(values: NDArray, indices: NDArray, name: str, ndim: int = 1) -> None:
    """Require one value, or one block of values, for each index."""
    if values.ndim != ndim:
        raise InputError(f"data must be {ndim}-D, got shape {values.shape}; {REBUILD}")
    if len(values) != len(indices):
        raise InputError(f"data has length {len(values)} but {name} has length {len(indices)}; {REBUILD}")


def require_in_range(indices: NDArray[np.integer], name: str, size: int, axis: str) -> None:
    if len(indices) and (int(indices.min()) < 0 or int(indices.max()) >= size):
        position = int(np.argmax((indices < 0) | (indices >= size)))
        raise InputError(
            f"{name}[{position}] is {indices[position]}, out of range for {size} {axis}s; "
            "correct the index (they count from 0) or the shape"
        )


def checked_indices(indices: NDArray[np.integer], name: str, size: int, axis: str) -> Indices:
    """A private int32 copy of indices that all lie in [0, size)."""
    require_in_range(indices, name, size, axis)
    return indices.astype(np.int32, order="C")


def checked_indptr(array: ArrayLike, size: int, axis: str, stored: int) -> Indices:
    """A private int32 copy of offsets that divide at most `stored` entries among `size` groups."""
    indptr = integer_vector(array, "indptr")
    if len(indptr) != size + 1:
        raise InputError(f"indptr has length {len(indptr)}, but {size} {axis}s need {size + 1}; {REBUILD}")
    if indptr[0] != 0:
        raise InputError(f"indptr[0] is {indptr[0]}, but indptr must start at 0; {REBUILD}")
    decreases = indptr[1:] < indptr[:-1]
    if decreases.any():
        position = int(np.argmax(decreases)) + 1
        raise InputError(
            f"indptr decreases: indptr[{position}] is {indptr[position]}, "
            f"after {indptr[position - 1]}; {REBUILD}"
        )
    end = int(indptr[-1])
    if end > stored:
        raise InputError(f"indptr[{size}] is {end}, past the {stored} stored indices; {REBUILD}")
    check_size(end, "entries")
    return indptr.astype(np.int32, order="C")

"""From the unchecked host arrays of each sparse layout to a checked pattern and its values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.checks import (
    REBUILD,
    check_size,
    check_values,
    checked_indices,
    checked_indptr,
    integer_vector,
)
from sdtvm.matrix.csr import Indices, Pattern
from sdtvm.matrix.grouping import expand, group_columns, group_coordinates

Shape = tuple[int, int]


class Entries(NamedTuple):
    """A private pattern and values in the caller's order, of any dtype and perhaps still the caller's."""

    pattern: Pattern
    values: NDArray


def from_csr(shape: Shape, indptr: ArrayLike, indices: ArrayLike, data: ArrayLike) -> Entries:
    starts, col, values = _compressed(shape, ("row", "column"), indptr, indices, data)
    return Entries(Pattern(shape, starts, col), values)


def from_csc(shape: Shape, indptr: ArrayLike, indices: ArrayLike, data: ArrayLike) -> Entries:
    starts, row, values = _compressed(shape[::-1], ("column", "row"), indptr, indices, data)
    return Entries(group_columns(shape, starts, row), values)


def from_coo(shape: Shape, row: ArrayLike, col: ArrayLike, data: ArrayLike) -> Entries:
    row, col, values = integer_vector(row, "row"), integer_vector(col, "col"), np.asarray(data)
    check_values(values, row, "row")
    check_values(values, col, "col")
    check_size(len(values), "entries")
    pattern = group_coordinates(
        shape, checked_indices(row, "row", shape[0], "row"), checked_indices(col, "col", shape[1], "column")
    )
    return Entries(pattern, values)


def from_bsr(shape: Shape, indptr: ArrayLike, indices: ArrayLike, data: ArrayLike) -> Entries:
    grid = _block_grid(shape, np.shape(data))
    starts, col, blocks = _compressed(grid, ("block row", "block column"), indptr, indices, data, ndim=3)
    return _from_blocks(shape, expand(starts), col, blocks)


def from_bsc(shape: Shape, indptr: ArrayLike, indices: ArrayLike, data: ArrayLike) -> Entries:
    grid = _block_grid(shape, np.shape(data))[::-1]
    starts, row, blocks = _compressed(grid, ("block column", "block row"), indptr, indices, data, ndim=3)
    return _from_blocks(shape, row, expand(starts), blocks)


def from_dia(shape: Shape, offsets: ArrayLike, data: ArrayLike) -> Entries:
    """The entries of `tocoo()`, which leaves out zeros: DIA cannot tell them from its padding."""
    offsets, diagonals = integer_vector(offsets, "offsets"), np.asarray(data)
    check_values(diagonals, offsets, "offsets", ndim=2)
    distinct, counts = np.unique(offsets, return_counts=True)
    if len(distinct) < len(offsets):
        raise InputError(f"offsets holds {distinct[np.argmax(counts)]} more than once; {REBUILD}")
    # SciPy narrows offsets to 32 bits, which could wrap a distant diagonal into the matrix.
    inside = (offsets > -shape[0]) & (offsets < shape[1])
    offsets, diagonals = offsets[inside].astype(np.int64), diagonals[:, : shape[1]]
    lengths = np.minimum(shape[0] + offsets, diagonals.shape[1]) - np.maximum(offsets, 0)
    check_size(int(lengths.clip(min=0).sum()), "entries")
    diagonals = diagonals[inside]
    # SciPy's routines have no half precision, and only this machine's byte order.
    native = diagonals.dtype.newbyteorder("=")
    diagonals = diagonals.astype(np.float32 if native == np.float16 else native, copy=False)
    coo = scipy.sparse.dia_array((diagonals, offsets), shape=shape).tocoo()
    return from_coo(shape, coo.row, coo.col, coo.data)


def _compressed(
    sizes: Shape, axes: tuple[str, str], indptr: ArrayLike, indices: ArrayLike, data: ArrayLike, ndim: int = 1
) -> tuple[Indices, Indices, NDArray]:
    """Check the arrays of a compressed layout. `sizes` and `axes` give the compressed axis first."""
    indices, values = integer_vector(indices, "indices"), np.asarray(data)
    check_values(values, indices, "indices", ndim)
    starts = checked_indptr(indptr, sizes[0], axes[0], len(indices))
    used = int(starts[-1])  # SciPy allows spare room after the last entry
    return starts, checked_indices(indices[:used], "indices", sizes[1], axes[1]), values[:used]


def _block_grid(shape: Shape, data_shape: tuple[int, ...]) -> Shape:
    """The matrix's shape, counted in blocks."""
    if len(data_shape) != 3:
        raise InputError(f"data must have shape (blocks, height, width), got {data_shape}; {REBUILD}")
    count, height, width = data_shape
    if height == 0 or width == 0 or shape[0] % height or shape[1] % width:
        raise InputError(f"blocks of {height}x{width} do not tile the shape {shape}; {REBUILD}")
    check_size(count * height * width, "entries")
    return shape[0] // height, shape[1] // width


def _from_blocks(shape: Shape, block_row: Indices, block_col: Indices, blocks: NDArray) -> Entries:
    """Entries block after block, each block row by row."""
    _, height, width = blocks.shape
    row, col = np.empty(blocks.shape, np.int32), np.empty(blocks.shape, np.int32)
    row[...] = block_row[:, None, None] * height + np.arange(height, dtype=np.int32)[:, None]
    col[...] = block_col[:, None, None] * width + np.arange(width, dtype=np.int32)
    return Entries(group_coordinates(shape, row.ravel(), col.ravel()), blocks.reshape(-1))

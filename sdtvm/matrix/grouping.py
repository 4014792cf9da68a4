"""Grouping checked entries by row, in linear time.

SciPy's CSC to CSR conversion is a stable counting sort that neither merges repeats nor drops zeros.
(Its COO conversion does merge.) It carries 32-bit payloads here, in place of values.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix.csr import Indices, Pattern

_GROUPS_PER_SEARCH = (
    4  # passing over this many groups costs about as much as finding one entry's by bisection
)


def group_columns(shape: tuple[int, int], indptr: Indices, row: Indices) -> Pattern:
    """The pattern of entries given column by column, as in CSC."""
    places = np.arange(len(row), dtype=np.int32)
    row_starts, col, order = _sort_by_row(shape, indptr, row, places)
    return Pattern(shape, row_starts, col, None if _ascends(row) else order)


def group_coordinates(shape: tuple[int, int], row: Indices, col: Indices) -> Pattern:
    """The pattern of entries given in any order, as in COO."""
    # With each entry in a column of its own, the sorted column numbers are the permutation and
    # the payload is free for the true columns, which saves a gather.
    one_each = np.arange(len(row) + 1, dtype=np.int32)
    row_starts, order, indices = _sort_by_row((shape[0], len(row)), one_each, row, col)
    return Pattern(shape, row_starts, indices, None if _ascends(row) else order)


def transpose(pattern: Pattern) -> Pattern:
    """The transposed pattern. Its `order` refers to the same values as `pattern`'s does."""
    shape = (pattern.cols, pattern.rows)
    if pattern.order is None:
        return group_columns(shape, pattern.indptr, pattern.indices)
    # Starting again from the caller's order keeps that order within each of the new rows.
    row, col = coordinates(pattern)
    return group_coordinates(shape, col, row)


def coordinates(pattern: Pattern) -> tuple[Indices, Indices]:
    """Each entry's row and column, in the caller's order. The columns may be the pattern's own."""
    if pattern.order is None:
        return expand(pattern.indptr), pattern.indices
    row, col = np.empty_like(pattern.indices), np.empty_like(pattern.indices)
    row[pattern.order] = expand(pattern.indptr)
    col[pattern.order] = pattern.indices
    return row, col


def expand(indptr: Indices) -> Indices:
    """The group of each entry: [0, 2, 2, 3] gives [0, 0, 2]."""
    if len(indptr) > _GROUPS_PER_SEARCH * (entries := int(indptr[-1])):
        return np.searchsorted(indptr[1:], np.arange(indptr[0], entries, dtype=indptr.dtype), "right").astype(
            np.int32
        )
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def changes(keys: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Whether each key begins a run of equal keys."""
    is_first = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return is_first


def ranks(is_first: NDArray[np.bool_]) -> Indices:
    """Each element's place in its run, given where the runs begin."""
    counter = np.arange(len(is_first), dtype=np.int32)
    return counter - np.maximum.accumulate(counter * is_first)


def _sort_by_row(
    shape: tuple[int, int], indptr: Indices, row: Indices, payload: Indices
) -> tuple[Indices, Indices, Indices]:
    from scipy.sparse import csc_array  # here, since a loaded export imports this module and never sorts

    result = csc_array((payload, row, indptr), shape=shape).tocsr()
    return (
        result.indptr.astype(np.int32, copy=False),
        result.indices.astype(np.int32, copy=False),
        result.data,
    )


def _ascends(row: Indices) -> bool:
    return bool(np.all(row[:-1] <= row[1:]))

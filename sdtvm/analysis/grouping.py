"""Grouping entries by row on a GPU: for COO, for CSC and for the transpose. On the host SciPy does it."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.analysis.device_pattern import Derived, DevicePattern
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import Pattern, grouping
from sdtvm.parallel import Step, Vector, empty, gather, kernel, sort_by, zeros


def transpose(pattern: Pattern) -> Pattern:
    """The transposed pattern. Its `order` refers to the same values as `pattern`'s does."""
    if not isinstance(pattern, DevicePattern):
        return grouping.transpose(pattern)
    bare = pattern.bare()
    return Derived.by(lambda: transposed_anew(bare.bare()))


def transposed_anew(pattern: Pattern) -> Pattern:
    """One that does not refer to `pattern`."""
    row, col = coordinates(pattern)
    return group_coordinates(pattern.shape[::-1], col, row)[0]


def coordinates(pattern: Pattern) -> tuple[Vector, Vector]:
    """Each entry's row and column, in the caller's order. The columns may be the pattern's own."""
    indptr, indices, order = pattern.vectors
    row, col = empty(indices, pattern.nnz), None if order is None else empty(indices, pattern.nnz)
    _list_coordinates(pattern.nnz, indptr, pattern.rows, indices, order, row, col)
    return row, indices if col is None else col


def group_coordinates(shape: tuple[int, int], row: Vector, col: Vector) -> tuple[Pattern, bool]:
    """The pattern of checked entries in any order, which may keep `col`; and whether they were sorted."""
    _find_descents(len(row) - 1, row, col, descents := zeros(row, 2))
    between_rows, within_rows = np.asarray(descents)
    order = None
    if between_rows:
        row, order = sort_by(row, shape[0])
        col = gather(col, order)
    return DevicePattern(shape, row_starts(row, shape[0]), col, order), not (between_rows or within_rows)


def row_starts(row: Vector, rows: int) -> Any:
    """The row pointer of entries that are sorted by their `row`."""
    _find_starts(rows + 1, row, len(row), indptr := empty(row, rows + 1))
    return indptr


def are_same(first: Pattern, second: Pattern) -> bool:
    """Whether two patterns on one GPU have the same entries in the same order."""
    if (first.shape, first.nnz, first.is_in_order) != (second.shape, second.nnz, second.is_in_order):
        return False
    differs = zeros(first.vectors.indptr, 1)
    for own, theirs in zip(first.vectors, second.vectors, strict=True):
        _compare(0 if own is None else len(own), own, theirs, differs)
    return not np.asarray(differs)[0]


@kernel
def _compare(step: Step, first: Array, second: Array, differs: Array) -> None:
    with when(first[step.index] != second[step.index]):
        step.maximum(differs, 0, 1)


@kernel
def _list_coordinates(
    step: Step, indptr: Array, rows: Int, indices: Array, order: Array | None, row: Array, col: Array | None
) -> None:
    place = step.index if order is None else let("place", order[step.index])
    row[place] = step.owner(indptr, rows)
    if col is not None:
        col[place] = indices[step.index]


@kernel
def _find_descents(step: Step, row: Array, col: Array, descents: Array) -> None:
    this, following = step.index, step.index + 1
    with when(row[following] < row[this]):
        step.maximum(descents, 0, 1)
    with when(tirx.all(row[following] == row[this], col[following] < col[this])):
        step.maximum(descents, 1, 1)


@kernel
def _find_starts(step: Step, row: Array, entries: Int, indptr: Array) -> None:
    """A row starts after the last entry of any earlier row."""
    indptr[step.index] = 0
    with when(entries > 0), when(row[0] < step.index):
        indptr[step.index] = step.owner(row, entries, step.index - 1) + 1

"""The order and the range of the columns within each row."""

from __future__ import annotations

from typing import Any

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, kernel, zeros


@per_pattern
def column_bounds(pattern: Pattern) -> tuple[Any, Any]:
    """For each row, how far its lowest column is below MAX_INDEX, and its highest. An empty row has zeros."""
    (indptr, indices, _), rows = pattern.vectors, pattern.rows
    both = zeros(indptr, 2 * rows)
    _offer_bounds(pattern.nnz, indptr, rows, indices, both[:rows], both[rows:])
    return both[:rows], both[rows:]


@kernel
def _offer_bounds(
    step: Step, indptr: Array, rows: Int, indices: Array, depths: Array, highest: Array
) -> None:
    """Only an entry at the end of an ascending stretch can be a bound, so a sorted row takes two atomics."""
    entry, row = step.index, step.owner(indptr, rows)
    column = let("column", indices[entry])
    with when(tirx.if_then_else(entry == indptr[row], True, column < indices[entry - 1])):
        step.maximum(depths, row, MAX_INDEX - column)
    with when(tirx.if_then_else(entry + 1 == indptr[row + 1], True, indices[entry + 1] < column)):
        step.maximum(highest, row, column)

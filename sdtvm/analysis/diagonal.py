"""A diagonal of a matrix, found where its pattern lies."""

from __future__ import annotations

from sdtvm.analysis.intake import widened
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.complex_numbers import wide_type
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import Pattern
from sdtvm.matrix.dtypes import result_dtype
from sdtvm.parallel import Step, Vector, beside, empty, kernel, scan


def diagonal_of(pattern: Pattern, values: Vector, k: int = 0) -> Vector:
    """The elements `A[i, i + k]`, from values in the caller's order. On a GPU it is on the set-up stream.

    Duplicates add up in their row's order, in double precision. A step looks at one entry, and not at
    one row, so that a long row takes no longer than many short ones.
    """
    (indptr, indices, order), first_row = pattern.vectors, max(-k, 0)
    length, values = max(min(pattern.rows - first_row, pattern.cols - max(k, 0)), 0), beside(indptr, values)
    diagonal = empty(indptr, length, result_dtype(values.dtype))
    if length:
        bounds, is_hit = indptr[first_row:], empty(indptr, pattern.nnz)
        _mark_hits(pattern.nnz, bounds, indices, max(k, 0), length, is_hit)
        numbers = scan(is_hit)
        _list_hits(pattern.nnz, numbers.starts, order, hits := empty(indptr, numbers.total))
        _add_hits(length, bounds, numbers.starts, hits, values, diagonal)
    return diagonal


@kernel
def _mark_hits(step: Step, bounds: Array, indices: Array, first_col: Int, size: Int, is_hit: Array) -> None:
    """An entry's column tells in which row it must lie, so its own row need not be searched for."""
    place = let("place", indices[step.index] - first_col)
    is_hit[step.index] = 0
    with when(tirx.all(place >= 0, place < size)):
        is_in_row = tirx.all(bounds[place] <= step.index, step.index < bounds[place + 1])
        is_hit[step.index] = is_in_row.astype("int32")


@kernel
def _list_hits(step: Step, numbers: Array, order: Array | None, hits: Array) -> None:
    with when(numbers[step.index + 1] > numbers[step.index]):
        hits[numbers[step.index]] = step.index if order is None else order[step.index]


@kernel
def _add_hits(step: Step, bounds: Array, numbers: Array, hits: Array, values: Array, diagonal: Array) -> None:
    total = Variable("total", 0, wide := wide_type(diagonal.dtype))
    for hit in loop("hit", numbers[bounds[step.index]], numbers[bounds[step.index + 1]]):
        total.value += widened(values, hits[hit]).astype(wide)
    diagonal[step.index] = total.value.astype(diagonal.dtype)

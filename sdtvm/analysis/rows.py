"""Lists of rows, which lie where their pattern does."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Offsets, Step, Vector, beside, empty, group_by, kernel, scan, sequence, zeros
from sdtvm.runtime.vector import DeviceVector

if TYPE_CHECKING:
    from tvm.ir import Expr

PADDING = -1
"""Marks a position without an entry, and a place in a block without a row."""


def all_rows(pattern: Pattern) -> Any:
    return sequence(pattern.vectors.indptr, pattern.rows)


def checked_rows(pattern: Pattern, rows: Any) -> Any:
    """Rows in any array, as a kernel takes them. Those on a GPU were made by a kernel, and are not read."""
    if isinstance(rows, DeviceVector):
        return beside(pattern.vectors.indptr, rows)
    require_in_range(pattern, rows := np.asarray(rows))
    return beside(pattern.vectors.indptr, rows.astype(np.int32, copy=False))


def require_in_range(pattern: Pattern, rows: np.ndarray) -> None:
    if len(rows) and not 0 <= rows.min() <= rows.max() < pattern.rows:
        raise Refusal(f"a part's rows are {rows.min()} to {rows.max()}, and the matrix has {pattern.rows}")


def by_length(pattern: Pattern, short: float, middle: float = MAX_INDEX) -> list[Any]:
    """The rows of at most `short` entries, the others of at most `middle`, and the rest. Each ascends."""
    return split(_length_labels(pattern, short, middle), 3)


def other_rows(pattern: Pattern, taken: Vector, short: int) -> list[Any]:
    """Of the rows that are not taken, those of at most `short` entries, and the rest. Each ascends."""
    if len(taken) == pattern.rows:
        return [taken[:0], taken[:0]]
    _label_rows(len(taken), taken, 2, labels := _length_labels(pattern, short, MAX_INDEX))
    return split(labels, 3)[:2]


def _length_labels(pattern: Pattern, short: float, middle: float) -> Any:
    indptr = pattern.vectors.indptr
    limits = (int(min(max(limit, -1), MAX_INDEX)) for limit in (min(short, middle), middle))
    _label_by_length(pattern.rows, indptr, *limits, labels := empty(indptr, pattern.rows))
    return labels


def split(labels: Vector, lists: int, rows: Vector | None = None) -> list[Any]:
    """A list of the rows for each label. By default a label's row is its place."""
    ordered, bounds = group_by(labels, lists, rows)
    return [ordered[first:end] for first, end in pairwise(bounds.tolist())]


def entry_starts(indptr: Vector, rows: Vector, most: int = MAX_INDEX) -> Offsets:
    """Where each row starts when up to `most` entries of each are laid end to end."""
    _list_lengths(len(rows), indptr, rows, most, lengths := empty(indptr, len(rows)))
    return scan(lengths)


def entry_total(pattern: Pattern, rows: Vector) -> int:
    """Of rows that do not repeat."""
    if len(rows) == pattern.rows:
        return pattern.nnz
    _sum_lengths(len(rows), pattern.vectors.indptr, rows, total := zeros(rows, 1))
    return int(np.asarray(total)[0])


def row_at(rows: Array, count: Int, place: Int) -> Expr:
    """PADDING beyond the end of the list."""
    return let("row", tirx.if_then_else(place < count, rows[place], PADDING))


def listed_entry(step: Step, indptr: Array, rows: Array, count: Int, starts: Array) -> tuple[Expr, Expr]:
    """With a step for each entry of the listed rows: its row's place in the list, and the entry."""
    place = step.owner(starts, count)
    return place, let("entry", indptr[rows[place]] + (step.index - starts[place]))


def bounds_of(indptr: Array, row: Expr) -> tuple[Expr, Expr]:
    """A row's first entry and its length. PADDING has no entries."""
    first = let("first", indptr[tirx.max(row, 0)])
    return first, let("length", indptr[row + 1] - first)


@kernel
def _label_by_length(step: Step, indptr: Array, short: Int, middle: Int, labels: Array) -> None:
    _, length = bounds_of(indptr, step.index)
    labels[step.index] = (length > short).astype("int32") + (length > middle).astype("int32")


@kernel
def _label_rows(step: Step, rows: Array, label: Int, labels: Array) -> None:
    labels[rows[step.index]] = label


@kernel
def _list_lengths(step: Step, indptr: Array, rows: Array, most: Int, lengths: Array) -> None:
    lengths[step.index] = tirx.min(bounds_of(indptr, let("row", rows[step.index]))[1], most)


@kernel(tallies=("total",))
def _sum_lengths(step: Step, indptr: Array, rows: Array, total: Array) -> None:
    step.add(total, 0, bounds_of(indptr, let("row", rows[step.index]))[1])

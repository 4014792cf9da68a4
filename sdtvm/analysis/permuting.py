"""A pattern with its rows or its columns in another order. Its `order` still leads to the caller's values."""

from __future__ import annotations

from typing import Any

from sdtvm.analysis.columns import ascending
from sdtvm.analysis.device_pattern import pattern_of
from sdtvm.analysis.rows import entry_starts, listed_entry
from sdtvm.ir.emit import Array, Int
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, empty, gather, kernel, scatter, sequence


def inverse(order: Vector) -> Any:
    """Of a permutation."""
    return scatter(sequence(order, len(order)), order, len(order))


def take_rows(pattern: Pattern, rows: Vector) -> Pattern:
    """Row i is the pattern's `rows[i]`. None may repeat."""
    (indptr, indices, order), listed = pattern.vectors, entry_starts(pattern.vectors.indptr, rows)
    columns, places = empty(indptr, listed.total), empty(indptr, listed.total)
    _copy_entries(listed.total, indptr, indices, order, rows, len(rows), listed.starts, columns, places)
    return pattern_of((len(rows), pattern.cols), listed.starts, columns, places)


def permute_columns(pattern: Pattern, columns: Vector) -> Pattern:
    """Column j is the pattern's `columns[j]`. Each row ascends, so that neighbours read neighbours in X."""
    indptr, indices, order = pattern.vectors
    indices, entries = ascending(pattern_of(pattern.shape, indptr, gather(inverse(columns), indices)))
    if entries is not None:
        order = entries if order is None else gather(order, entries)
    return pattern_of(pattern.shape, indptr, indices, order)


@kernel
def _copy_entries(
    step: Step,
    indptr: Array,
    indices: Array,
    order: Array | None,
    rows: Array,
    count: Int,
    starts: Array,
    columns: Array,
    places: Array,
) -> None:
    _, entry = listed_entry(step, indptr, rows, count, starts)
    columns[step.index], places[step.index] = indices[entry], entry if order is None else order[entry]

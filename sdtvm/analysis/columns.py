"""The columns of a pattern: their order and range within each row, and their lengths."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sdtvm.analysis.device_pattern import pattern_of
from sdtvm.analysis.grouping import coordinates
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.matrix.hashing import scramble
from sdtvm.matrix.memo import last_per_pattern, per_pattern
from sdtvm.parallel import Step, beside, gather, kernel, sort_by, zeros, zeros_for

_DRAWN_ENTRIES = 256


class Ascending(NamedTuple):
    columns: Any
    entries: Any
    """The pattern's entry for each, or None if its rows were sorted."""


def column_lengths(pattern: Pattern) -> Any:
    indices = pattern.vectors.indices
    _count_entries(pattern.nnz, indices, lengths := zeros(indices, pattern.cols))
    return lengths


@last_per_pattern
def ascending(pattern: Pattern) -> Ascending:
    """The columns, sorted within each row. Repeats keep their order."""
    (indptr, indices, _), rows = pattern.vectors, pattern.rows
    _find_descent(pattern.nnz - 1, indptr, rows, indices, descends := zeros(indptr, 1))
    if not np.asarray(descends)[0]:
        return Ascending(indices, None)
    entries = sort_by(indices, pattern.cols).items
    owners = gather(coordinates(pattern_of(pattern.shape, indptr, indices))[0], entries)
    entries = sort_by(owners, rows, entries).items
    return Ascending(gather(indices, entries), entries)


@per_pattern
def column_bounds(pattern: Pattern) -> list[Any]:
    """For each row, how far its lowest column is below MAX_INDEX, and its highest. An empty row has zeros."""
    (indptr, indices, _), rows = pattern.vectors, pattern.rows
    bounds = zeros_for(indptr, rows, rows)
    _offer_bounds(pattern.nnz, indptr, rows, indices, *bounds)
    return bounds


@per_pattern
def adjacent_share(pattern: Pattern, width: int) -> float:
    """Of the entries, which lie in the same aligned `width` columns as the next one, from a sample."""
    if pattern.nnz < 2:
        return 0.0
    indices, drawn = pattern.vectors.indices, scramble(np.arange(_DRAWN_ENTRIES)) % (pattern.nnz - 1)
    pairs = gather(indices, beside(indices, np.concatenate([drawn, drawn + 1]).astype(np.int32)))
    own, following = np.asarray(pairs).reshape(2, -1) // width
    return float(np.mean(own == following))


@kernel
def _find_descent(step: Step, indptr: Array, rows: Int, indices: Array, descends: Array) -> None:
    following = step.index + 1
    with (
        when(indices[following] < indices[step.index]),
        when(indptr[step.owner(indptr, rows) + 1] > following),
    ):
        descends[0] = 1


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


@kernel
def _count_entries(step: Step, indices: Array, lengths: Array) -> None:
    step.add(lengths, indices[step.index])

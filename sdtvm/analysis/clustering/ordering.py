"""The order of a pattern's rows and columns: a few are proposed, and a sample decides among them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sdtvm.analysis.clustering.communities import MOST_COMMUNITIES, communities_of, signatures_of
from sdtvm.analysis.clustering.forest import preorder
from sdtvm.analysis.clustering.hashing import hash_of
from sdtvm.analysis.clustering.incidence import SLOTS, sample_columns
from sdtvm.analysis.clustering.merging import merge_rows
from sdtvm.analysis.clustering.placing import beside_rows
from sdtvm.analysis.clustering.sketches import MOST_ROWS
from sdtvm.analysis.clustering.tiles import count_tiles
from sdtvm.analysis.columns import column_lengths
from sdtvm.analysis.device_pattern import pattern_of
from sdtvm.analysis.lengths import each_length
from sdtvm.analysis.permuting import inverse, take_rows
from sdtvm.analysis.rows import all_rows, by_length, entry_starts
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, Wide, concatenate, empty, gather, kernel, sequence, sort_by

_HEIGHTS = 4, 8, 64, 1024, 16384  # rows are judged as much by what they share in registers as in caches
_WIDTHS = 8, 1536, 49152  # a sector of a vector, and what shared memory holds of 32 columns and of one
_JUDGED_ENTRIES, _JUDGED_COLUMNS = 1 << 18, 256  # fewer are quicker, but let a few long columns decide
_LEAST_ROW_GAIN = 1.02  # in the mean over the heights; less may be the sample's error
_TOLERANCE = 1.05  # the growth in loads at the least height that a gain at the others may cost
_LEAST_COLUMN_GAIN = 1.15  # in the mean over the widths; less would not repay the copy of X
_VOTING_LENGTH = 8  # of the mean row and column: shorter ones seldom gain from a search for communities
_CLASS_BITS, _CLASSES = 2, 8  # the lengths in a class are within a factor of 4


class Ordering(NamedTuple):
    """For each new place, the row or the column that goes there."""

    rows: Any
    columns: Any = None
    """None where they stay as they are."""


def cluster(pattern: Pattern, moves_columns: bool = False) -> Ordering:
    """Rows that share columns come together, and empty ones last, unless the given order is as good."""
    if not 0 < min(pattern.rows, pattern.nnz) <= MOST_ROWS:
        return Ordering(all_rows(pattern))
    (indptr, indices, _), (unused, filled, _) = pattern.vectors, by_length(pattern, 0)
    compact = pattern_of((len(filled), pattern.cols), entry_starts(indptr, filled).starts, indices)
    votes = _VOTING_LENGTH * max(compact.shape) <= pattern.nnz
    is_sampled = (votes or moves_columns) and pattern.cols * SLOTS <= MAX_INDEX
    column_rows = sample_columns(compact) if is_sampled else None
    proposed = _row_orders(compact, column_rows if votes else None)
    rows = _best_rows(pattern, [concatenate([gather(filled, own), unused]) for own in proposed])
    if not moves_columns or column_rows is None:
        return Ordering(rows)
    near = beside_rows(pattern, column_rows, gather(inverse(rows), filled))
    hubs_first = _longest_first(near, column_lengths(pattern), pattern.nnz)
    return Ordering(rows, _best_columns(pattern, [near, hubs_first]))


def _row_orders(pattern: Pattern, column_rows: Vector | None) -> list[Any]:
    """As merging leaves them, for meshes; by length, for power laws; and each of those by community."""
    signatures = None if column_rows is None else signatures_of(pattern, column_rows)
    merged = preorder(merge_rows(pattern, signatures))
    orders = [merged, _longest_first(merged, each_length(pattern), pattern.nnz)]
    if signatures is not None:
        labels = communities_of(signatures)
        orders += [sort_by(gather(labels, own), MOST_COMMUNITIES, own).items for own in orders]
    return orders


def _longest_first(order: Vector, lengths: Vector, total: int) -> Any:
    """By classes of length, within each of which the order stays."""
    mean, classes = -(-total // len(order)), empty(order, len(order))
    _classify(len(order), order, lengths, Wide(mean), classes)
    return sort_by(classes, _CLASSES, order).items


def _best_rows(pattern: Pattern, proposed: list[Any]) -> Any:
    orders = [all_rows(pattern), *proposed]
    share = max(_JUDGED_ENTRIES / pattern.nnz, _JUDGED_COLUMNS / pattern.cols)
    shapes = tuple((height, 1) for height in _HEIGHTS)
    loads = 1 + count_tiles(pattern, orders, 0, shapes, share)
    costs = np.where(loads[:, 0] <= _TOLERANCE * loads[0, 0], loads.prod(axis=1), np.inf)
    costs[0] /= _LEAST_ROW_GAIN ** len(_HEIGHTS)
    return orders[costs.argmin()]


def _best_columns(pattern: Pattern, proposed: list[Any]) -> Any:
    stride = -(-pattern.nnz // _JUDGED_ENTRIES)
    _spread(count := -(-pattern.rows // stride), stride, pattern.rows, rows := empty(proposed[0], count))
    orders, shapes = [sequence(rows, pattern.cols), *proposed], tuple((1, width) for width in _WIDTHS)
    visits = 1 + count_tiles(take_rows(pattern, rows), orders, 1, shapes)
    costs = visits.prod(axis=1)
    costs[0] /= _LEAST_COLUMN_GAIN ** len(_WIDTHS)
    return [None, *proposed][costs.argmin()]


@kernel
def _classify(step: Step, order: Array, lengths: Array, mean: Any, classes: Array) -> None:
    """The last class is under a quarter of the mean."""
    length = let("length", lengths[order[step.index]].astype("int64") << _CLASS_BITS)
    shorter = (length < mean << _CLASS_BITS * power for power in range(_CLASSES - 1))
    classes[step.index] = sum(own.astype("int32") for own in shorter)


@kernel
def _spread(step: Step, stride: Int, rows: Int, drawn: Array) -> None:
    """One row at random from each stretch."""
    first = let("first", step.index * stride)
    drawn[step.index] = first + hash_of(step.index) % tirx.min(stride, rows - first)

"""Rows that store the same sequence of columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.rows import bounds_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, empty, insert, kernel, mix, scan, slot_bits, sort_by, zeros, zeros_for

_HASH_BITS = 62  # of a row's hash, which is a sum over its entries
_HEIGHTS_AT_ONCE = 8
_NO_SLOT = -1


class Classes(NamedTuple):
    labels: Any
    """For each row, the lowest row that equals it."""
    sizes: Any
    """For each row, how many have it as their label."""


@per_pattern
def equal_rows(pattern: Pattern) -> Classes:
    """Each row is compared with the lowest of its hash. Those that only collided with it go round again."""
    (indptr, indices, _), rows, left = pattern.vectors, pattern.rows, pattern.rows
    hashes, is_settled = zeros_for(indptr, 2 * rows, rows)
    hashes, bits_each = hashes.view(np.int64), max(_HASH_BITS - pattern.max_length.bit_length(), 0)
    _hash_entries(pattern.nnz, indptr, rows, indices, bits_each, hashes)
    classes, slots = Classes(empty(indptr, rows), zeros(indptr, rows)), empty(indptr, rows)
    while left:
        bits = slot_bits(left)
        table, depths, unsettled = zeros_for(indptr, 2 << bits, 1 << bits, 1)
        _elect(rows, hashes, is_settled, table.view(np.int64), bits, depths, slots)
        _compare(pattern.nnz, indptr, rows, indices, depths, slots)
        _settle(rows, indptr, depths, slots, is_settled, *classes, unsettled)
        left = int(np.asarray(unsettled)[0])
    return classes


def equal_share(pattern: Pattern, height: int) -> float:
    """Of the entries, which lie in the groups of `equal_groups`. It needs no sort."""
    batch, place = divmod(height - 1, _HEIGHTS_AT_ONCE)
    return int(_grouped_entries(pattern, batch * _HEIGHTS_AT_ONCE + 1)[place]) / max(pattern.nnz, 1)


@per_pattern
def equal_groups(pattern: Pattern, height: int) -> Any:
    """As many groups of `height` equal rows as there are, in the order of their first rows."""
    (labels, sizes), rows = equal_rows(pattern), pattern.rows
    by_label, opens, places = sort_by(labels, rows), empty(labels, rows), empty(labels, rows)
    _open_groups(rows, *by_label, scan(sizes).starts, height, opens, places)
    numbers = scan(opens)
    groups = empty(labels, numbers.total * height)
    _list_groups(rows, numbers.starts, places, by_label.items, height, groups)
    return groups


@per_pattern
def _grouped_entries(pattern: Pattern, least_height: int) -> NDArray[np.int32]:
    indptr, sizes = pattern.vectors.indptr, equal_rows(pattern).sizes
    _tally_entries(pattern.rows, indptr, sizes, least_height, entries := zeros(indptr, _HEIGHTS_AT_ONCE))
    return np.asarray(entries)


@kernel
def _hash_entries(step: Step, indptr: Array, rows: Int, indices: Array, bits: Int, hashes: Array) -> None:
    row = step.owner(indptr, rows)
    place, column = (own.astype("int64") for own in (step.index - indptr[row] + 1, indices[step.index]))
    step.add(hashes, row, mix((place << 32) | column) >> 1 >> tirx.Cast("uint64", 63 - bits))


@kernel
def _elect(
    step: Step, hashes: Array, is_settled: Array, table: Array, bits: Int, depths: Array, slots: Array
) -> None:
    """The depth of a hash is how far its lowest row is below MAX_INDEX."""
    slots[step.index] = _NO_SLOT
    with when(is_settled[step.index] == 0):
        slots[step.index] = slot = insert(step, table, bits, hashes[step.index])[0]
        step.maximum(depths, slot, MAX_INDEX - step.index)


@kernel
def _compare(step: Step, indptr: Array, rows: Int, indices: Array, depths: Array, slots: Array) -> None:
    """A row that differs from the lowest of its hash loses its slot."""
    row = step.owner(indptr, rows)
    with when((slot := let("slot", slots[row])) >= 0):
        (first, length), place = (
            bounds_of(indptr, let("lowest", MAX_INDEX - depths[slot])),
            step.index - indptr[row],
        )
        with when(place < length), when(tirx.NE(indices[step.index], indices[first + place])):
            slots[row] = _NO_SLOT


@kernel(tallies=("unsettled",))
def _settle(
    step: Step,
    indptr: Array,
    depths: Array,
    slots: Array,
    is_settled: Array,
    labels: Array,
    sizes: Array,
    unsettled: Array,
) -> None:
    row = step.index
    with when(slots[row] >= 0):
        lowest = let("lowest", MAX_INDEX - depths[slots[row]])
        with when(bounds_of(indptr, row)[1] == bounds_of(indptr, lowest)[1]):
            labels[row], is_settled[row] = lowest, 1
            step.add(sizes, lowest)
    with when(is_settled[row] == 0):
        step.add(unsettled, 0)


@kernel(tallies=("entries",))
def _tally_entries(step: Step, indptr: Array, sizes: Array, least_height: Int, entries: Array) -> None:
    size, (_, length) = let("size", sizes[step.index]), bounds_of(indptr, step.index)
    for height in loop("height", least_height, tirx.min(least_height + _HEIGHTS_AT_ONCE, size + 1)):
        step.add(entries, height - least_height, (size - tirx.truncmod(size, height)) * length)


@kernel
def _open_groups(
    step: Step, labels: Array, rows: Array, starts: Array, height: Int, opens: Array, places: Array
) -> None:
    """A step is a place in the order by labels."""
    label, row = let("label", labels[step.index]), let("row", rows[step.index])
    is_first = tirx.truncmod(step.index - starts[label], height) == 0
    opens[row] = tirx.all(is_first, starts[label + 1] - step.index >= height).astype("int32")
    places[row] = step.index


@kernel
def _list_groups(step: Step, numbers: Array, places: Array, rows: Array, height: Int, groups: Array) -> None:
    with when(numbers[step.index + 1] > numbers[step.index]):
        for fellow in loop("fellow", 0, height):
            groups[numbers[step.index] * height + fellow] = rows[places[step.index] + fellow]

"""Condensing low groups of rows into blocks, where the pattern lies.

With each row's columns in order, an entry finds out by searching the rows above it whether it is the first
of its block. A scan of those flags then ranks the blocks, so nothing is sorted unless a row is out of order.
A cell holds one entry, so the n-th repeat of an entry goes to an n-th block with the same columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm.analysis.columns import ascending
from sdtvm.analysis.device_pattern import pattern_of
from sdtvm.analysis.rows import all_rows, bounds_of, entry_starts, row_at
from sdtvm.errors import Refusal
from sdtvm.formats.format import PADDING
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, when
from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import key_of, last_per_pattern
from sdtvm.parallel import Step, Vector, empty, group_by, kernel, scan

if TYPE_CHECKING:
    from tvm.ir import Expr

_FULL, _FULL_AND_SHORT, _THIN = range(3)  # the labels of groups
_NEAR_PROBES = 4  # before a search bisects: rows that make good blocks have their columns at like places


class Condensed(NamedTuple):
    rows: Any
    height: int
    width: int
    entry_starts: Any
    """Of those rows, laid end to end."""
    blocks: Pattern
    """A row for each group, and an entry for each block: its first column. They ascend within a group."""

    def rows_of(self, groups: Vector, count: int) -> Any:
        """The first `count` rows of these groups. PADDING stands for a group or a row that is missing."""
        _list_rows(count, groups, self.rows, len(self.rows), self.height, rows := empty(groups, count))
        return rows

    def cells(self, pattern: Pattern, stored: Vector, masked: bool) -> tuple[Any, Any]:
        """For these blocks, or PADDING: the entries on the axes column, block and row; and the masks."""
        count, (indptr, firsts, _) = len(stored), self.blocks.vectors
        cells = empty(stored, count * self.height * self.width)
        masks = empty(stored, count) if masked else None
        matrix = pattern.vectors.indptr, *ascending(pattern), self.rows, len(self.rows)
        blocks = indptr, self.blocks.rows, firsts, self.height, self.width
        _fill_cells(count, *matrix, *blocks, stored, count, cells, masks)
        return cells, masks


def full_groups(
    pattern: Pattern, rows: Vector, height: int, width: int, least_percent: int, most_blocks: int
) -> Any:
    """The rows of the groups whose blocks are so full, and so few."""
    (known := _chosen(pattern)).clear()
    condensed = condense(pattern, rows, height, width)
    counts = len(rows), condensed.entry_starts, condensed.blocks.vectors.indptr
    labels = empty(rows, condensed.blocks.rows)
    _label_groups(len(labels), *counts, height, width, least_percent, most_blocks, labels)
    by_label, bounds = group_by(labels, 3)
    groups, has_short = by_label[: bounds[_THIN]], bounds[_THIN] > bounds[_FULL_AND_SHORT]
    chosen = condensed.rows_of(groups, len(groups) * height - (-len(rows) % height if has_short else 0))
    known[key_of(chosen, height, width)] = condensed, groups
    return chosen


def find_groups(pattern: Pattern, rows: Vector, height: int, width: int) -> tuple[Condensed, Any]:
    """Blocks, and which of their groups these rows make. What `full_groups` chose is not condensed again."""
    if found := _chosen(pattern).get(key_of(rows, height, width)):
        return found
    condensed = condense(pattern, rows, height, width)
    return condensed, all_rows(condensed.blocks)


@last_per_pattern
def _chosen(pattern: Pattern) -> dict[Any, tuple[Condensed, Any]]:
    return {}


@last_per_pattern
def condense(pattern: Pattern, rows: Vector, height: int, width: int) -> Condensed:
    """Take `rows` in groups of `height`; the last may be short.

    Blocks start at multiples of `width`, but one that would pass the last column is moved back.
    """
    indptr, groups = pattern.vectors.indptr, -(-len(rows) // height)
    columns, listed = ascending(pattern).columns, entry_starts(indptr, rows)
    if pattern.cols < width and listed.total:
        raise Refusal(f"blocks are {width} columns wide, and the matrix has {pattern.cols}")
    walk = indptr, columns, pattern.cols, rows, len(rows), listed.starts, height, width
    _flag_firsts(listed.total, *walk, is_first := empty(indptr, listed.total, np.int8))
    earlier = scan(is_first)
    del is_first
    block_starts, firsts = empty(indptr, groups + 1), empty(indptr, earlier.total)
    _list_block_starts(groups + 1, len(rows), listed.starts, height, earlier.starts, block_starts)
    _rank_blocks(listed.total, *walk, earlier.starts, firsts)
    blocks = pattern_of((groups, pattern.cols), block_starts, firsts)
    return Condensed(rows, height, width, listed.starts, blocks)


def _search(columns: Array, first: Expr, end: Expr, column: Expr, guess: Expr) -> Expr:
    """The first entry from `first` to `end` with at least this column. It tries those near a guess first."""
    low, high, column = Variable("low", first), Variable("high", end), let("column", column)

    def probe(entry: Expr) -> None:
        entry = let("entry", entry)
        is_below = let("is_below", columns[entry] < column)
        low.value, high.value = (
            tirx.Select(is_below, entry + 1, low.value),
            tirx.Select(is_below, high.value, entry),
        )

    for _ in range(_NEAR_PROBES):
        with when(low.value < high.value):
            probe(tirx.max(low.value, tirx.min(guess, high.value - 1)))
    with as_long_as(low.value < high.value):
        probe(low.value + ((high.value - low.value) >> 1))
    return let("found", low.value)


def _repeat(columns: Array, first: Expr, entry: Expr) -> Expr:
    """How many entries before this one, from `first` on, have its column."""
    repeat = Variable("repeat", 0)
    with when(entry > first), when(columns[entry - 1] == columns[entry]):
        repeat.value = entry - _search(columns, first, entry, columns[entry], entry)
    return let("repeat", repeat.value)


def _repeats_in(
    columns: Array, row: tuple[Expr, Expr], low: Expr, high: Expr, repeat: Expr, near: Expr
) -> Iterator[tuple[Expr, Expr]]:
    """Each column from `low` to `high`, with the row's entry that is this repeat of it, or PADDING.

    The row is its first entry and its length, and `near` a guess at how far into it those columns lie.
    """
    first, length = row
    at, end, guess = (
        Variable("at", first),
        let("end", first + length),
        let("guess", first + tirx.min(near, length)),
    )
    for column in loop("column", low, high):
        at.value = _search(columns, at.value, end, column, guess)
        is_held = tirx.if_then_else(repeat < end - at.value, columns[at.value + repeat] == column, False)
        yield column, let("entry", tirx.if_then_else(is_held, at.value + repeat, PADDING))


class _Entry(NamedTuple):
    place: Expr
    """Of its row, in the list."""
    top: Expr
    """The place of its group's first row."""
    offset: Expr
    """In its row."""
    column: Expr
    low: Expr
    """The lowest column that its block holds."""
    repeat: Expr
    follows: Expr
    """Whether the entry before it in its row lies in the same columns."""


def _entry_of(
    step: Step, indptr: Array, columns: Array, rows: Array, count: Int, starts: Array, height: Int, width: Int
) -> _Entry:
    place = step.owner(starts, count)
    first = let("first", indptr[rows[place]])
    entry = let("entry", first + (step.index - starts[place]))
    column = let("column", columns[entry])
    top, low = (
        let("top", place - tirx.truncmod(place, height)),
        let("low", column - tirx.truncmod(column, width)),
    )
    follows = let("follows", tirx.if_then_else(entry > first, columns[entry - 1] >= low, False))
    return _Entry(place, top, entry - first, column, low, _repeat(columns, first, entry), follows)


@kernel
def _flag_firsts(
    step: Step,
    indptr: Array,
    columns: Array,
    cols: Int,
    rows: Array,
    count: Int,
    starts: Array,
    height: Int,
    width: Int,
    flags: Array,
) -> None:
    own = _entry_of(step, indptr, columns, rows, count, starts, height, width)
    is_first = Variable("is_first", tirx.any(own.repeat > 0, tirx.Not(own.follows)).astype("int32"))
    place = Variable("place", own.place - (own.repeat == 0).astype("int32"))
    with as_long_as(tirx.all(is_first.value > 0, place.value >= own.top)):
        high = tirx.Select(place.value == own.place, own.column, own.low + tirx.min(width, cols - own.low))
        row = bounds_of(indptr, let("row", rows[place.value]))
        for _, entry in _repeats_in(columns, row, own.low, high, own.repeat, own.offset):
            is_first.value &= (entry < 0).astype("int32")
        place.value -= 1
    flags[step.index] = is_first.value.astype(flags.dtype)


@kernel
def _list_block_starts(
    step: Step, count: Int, starts: Array, height: Int, earlier: Array, block_starts: Array
) -> None:
    block_starts[step.index] = earlier[starts[tirx.min(step.index * height, count)]]


@kernel
def _rank_blocks(
    step: Step,
    indptr: Array,
    columns: Array,
    cols: Int,
    rows: Array,
    count: Int,
    starts: Array,
    height: Int,
    width: Int,
    earlier: Array,
    firsts: Array,
) -> None:
    """A block follows those of its group whose first entries lie to its left, and those of fewer repeats."""
    with when(earlier[step.index + 1] > earlier[step.index]):
        own = _entry_of(step, indptr, columns, rows, count, starts, height, width)
        rank = Variable("rank", earlier[starts[own.top]] + own.repeat)
        for place in loop("place", own.top, tirx.min(own.top + height, count)):
            (first, length), start = bounds_of(indptr, let("row", rows[place])), let("start", starts[place])
            with when(earlier[start + length] > earlier[start]):
                guess = let("guess", first + tirx.min(own.offset, length))
                to_the_left = _search(columns, first, first + length, own.low, guess) - first
                rank.value += earlier[start + to_the_left] - earlier[start]
        firsts[rank.value] = tirx.min(own.low, cols - width)


@kernel
def _label_groups(
    step: Step,
    count: Int,
    starts: Array,
    block_starts: Array,
    height: Int,
    width: Int,
    least_percent: Int,
    most_blocks: Int,
    labels: Array,
) -> None:
    top, (_, blocks) = let("top", step.index * height), bounds_of(block_starts, step.index)
    entries = (starts[tirx.min(top + height, count)] - starts[top]).astype("int64")
    is_thin = entries * 100 < blocks.astype("int64") * height * width * least_percent
    full = tirx.Select(top + height > count, _FULL_AND_SHORT, _FULL)
    labels[step.index] = tirx.Select(tirx.any(is_thin, blocks > most_blocks), _THIN, full)


@kernel
def _list_rows(step: Step, groups: Array, rows: Array, count: Int, height: Int, table: Array) -> None:
    group, table[step.index] = let("group", groups[tirx.truncdiv(step.index, height)]), PADDING
    with when(group >= 0):
        table[step.index] = row_at(rows, count, group * height + tirx.truncmod(step.index, height))


@kernel
def _fill_cells(
    step: Step,
    indptr: Array,
    columns: Array,
    entries: Array | None,
    rows: Array,
    count: Int,
    block_starts: Array,
    groups: Int,
    firsts: Array,
    height: Int,
    width: Int,
    stored: Array,
    plane: Int,
    cells: Array,
    masks: Array | None,
) -> None:
    block, mask = let("block", stored[step.index]), Variable("mask", 0)

    def cell(item: Expr, fellow: Expr) -> Expr:
        return (item * plane + step.index) * height + fellow

    for item in loop("item", 0, width):
        for fellow in loop("fellow", 0, height):
            cells[cell(item, fellow)] = PADDING
    with when(block >= 0):
        group, first = step.owner(block_starts, groups, block), let("first", firsts[block])
        start, blocks = bounds_of(block_starts, group)
        repeat, low = _repeat(firsts, start, block), let("low", first + (-first) % width)
        along = let("along", ((block - start).astype("float32") + 0.01) / blocks.astype("float32"))
        for fellow in loop("fellow", 0, height):
            row = bounds_of(indptr, row_at(rows, count, group * height + fellow))
            near = (along * row[1].astype("float32")).astype("int32")
            for column, entry in _repeats_in(columns, row, low, first + width, repeat, near):
                with when(entry >= 0):
                    cells[cell(column - first, fellow)] = entry if entries is None else entries[entry]
                    if masks is not None:
                        mask.value |= 1 << ((column - first) * height + fellow)
    if masks is not None:
        masks[step.index] = mask.value

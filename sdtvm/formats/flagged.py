"""Entries in equal shares, with a flag where a row begins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm.analysis.columns import column_lengths
from sdtvm.analysis.rows import bounds_of
from sdtvm.formats.counted import Counted
from sdtvm.formats.format import PADDING, Part
from sdtvm.formats.segments import entry_at
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, scan, sort_by
from sdtvm.plan import floor_log2, require_count, require_power_of_two

if TYPE_CHECKING:
    from tvm.ir import Expr

QUAD = 4
"""The positions of a batch, which a slot reads in one load."""
NO_COLUMN = MAX_INDEX
"""The column of padding. It leaves the sign bit free, which is set where a slot goes on to its next row."""
CONTINUES, ENDS_LATER, HAS_CUT = 1, 2, 4
"""A slot's flags: its first row began before it; its last ends in a later block; its block has a cut row.

An idle slot continues a row that nobody asks for.
"""

_SLACK = 16  # a block's border moves by up to its share over this: a cut row costs more than the imbalance


class _Shares(NamedTuple):
    starts: Any
    """Each row's first run."""
    runs: int
    blocks: int
    slack: int
    """The runs by which a block's border may move, to lie between two rows."""
    depth: int
    """The most batches that a slot may have."""


@dataclass(frozen=True)
class Flagged(Counted):
    """All rows lie end to end, and every slot of every block takes an equal share, wherever rows end.

    A row is padded to whole runs, and an empty row has one. A block is stored batch by batch, at a fixed
    stride, so a slot knows its addresses without a load. With one block of 2 slots, and * for the flag:

        a . b .      columns   0  2  1* 0* |  1  2  3  -*
        . c . .      values    a  b  c  d  |  e  f  g  -
        d e f g      slots     0 1 1 0     |  2 1 0 1       first row, batches, pieces, flags
        . . . .

    `pieces` counts the later slots of the block in which the slot's last row goes on. For the rows that
    cross its two borders, `cuts` gives a block the row, its first block, its blocks, and its slots here.
    """

    name = "flagged"
    entries_per_lane: int
    """The most, in the mean."""
    wave: int = 1
    """The number of blocks is a multiple of this, unless some would then be idle."""
    run: int = 1
    by_column: bool = False
    """Whether blocks run in the `order` of their rarest columns, so that X is read in one sweep."""

    def __post_init__(self) -> None:
        self.require_slots()
        require_count("entries_per_lane", self.entries_per_lane, least=QUAD)
        require_count("wave", self.wave)
        require_power_of_two("run", self.run, QUAD)

    def _count(self, pattern: Pattern, rows: Vector) -> _Shares:
        self.require_whole(pattern, rows)
        indptr = pattern.vectors.indptr
        _count_runs(pattern.rows, indptr, self.run, counts := empty(indptr, pattern.rows))
        offsets = scan(counts)
        runs, line = offsets.total, self.slots * QUAD // self.run
        waves = -(-runs * self.run // (self.wave * self.slots * self.entries_per_lane))
        blocks = min(waves * self.wave, -(-runs // line))
        share = -(-runs // max(blocks, 1))
        slack = share // _SLACK
        depth = -(-(share + 2 * slack) // line)
        self.require_addressable("positions", blocks * depth * self.slots * QUAD)
        return _Shares(offsets.starts, runs, blocks, slack, depth)

    def _nbytes(self, counts: _Shares, itemsize: int) -> int:
        tables = 16 * self.slots + 32 + 4 * self.by_column
        return counts.blocks * (self.slots * counts.depth * QUAD * (8 + itemsize) + tables)

    def _fill(self, pattern: Pattern, counts: _Shares) -> Part:
        (indptr, indices, _), (starts, runs, blocks, slack, depth) = pattern.vectors, counts
        borders = empty(indptr, blocks + 1)
        _place_borders(blocks + 1, starts, pattern.rows, runs, max(blocks, 1), slack, borders)
        layout = starts, pattern.rows, borders, blocks, self.slots, QUAD // self.run
        slots, cuts = empty(indptr, 4 * blocks * self.slots), empty(indptr, 8 * blocks)
        _list_slots(blocks * self.slots, *layout, slots, cuts)
        columns, entries = (empty(indptr, blocks * depth * self.slots * QUAD) for _ in range(2))
        shape = depth, floor_log2(self.run)
        _fill_quads(len(columns) // QUAD, *layout, indptr, indices, *shape, columns, entries)
        arrays = {"slots": slots, "cuts": cuts, "columns": columns}
        if self.by_column:
            keys, lengths = empty(indptr, blocks), column_lengths(pattern)
            _find_rarest(blocks, columns, lengths, depth * self.slots * QUAD, self.slots, keys)
            arrays["order"] = sort_by(keys, pattern.cols).items
        return Part(arrays, entries, np.ones(blocks, np.int8), {"depth": depth}, carry_rows=2 * blocks)


class _SlotRanges:
    """In a step, how a block deals its batches to its slots. The first slots take one more."""

    def __init__(self, borders: Array, block: Expr, slots: Int, batch_runs: Int) -> None:
        self.first, self.end = let("first", borders[block]), let("end", borders[block + 1])
        batches, _ = _divide(self.end - self.first + batch_runs - 1, batch_runs)
        self._each, self._extra = _divide(batches, slots)
        self._batch_runs = batch_runs

    def start(self, slot: Expr) -> Expr:
        """The slot's first run."""
        batches = slot * self._each + tirx.min(slot, self._extra)
        return let("start", tirx.min(self.first + batches * self._batch_runs, self.end))

    def batches(self, slot: Expr) -> Expr:
        return self._each + (slot < self._extra).astype("int32")

    def last_slot(self, end: Expr) -> Expr:
        """Of a row that ends before this run, or with the block."""
        batch, _ = _divide(tirx.min(end, self.end) - 1 - self.first, self._batch_runs)
        return tirx.max(
            _divide(batch, self._each + 1)[0], _divide(batch - self._extra, tirx.max(self._each, 1))[0]
        )


def _divide(number: Expr, divisor: Int) -> tuple[Expr, Expr]:
    """In variables: TVM sees through a `let`, and its analysis of nested quotients does not end."""
    quotient = Variable("quotient", tirx.truncdiv(number, divisor)).value
    return quotient, Variable("remainder", number - quotient * divisor).value


@kernel
def _count_runs(step: Step, indptr: Array, run: Int, counts: Array) -> None:
    counts[step.index] = tirx.max(bounds_of(indptr, step.index)[1] - 1, 0) // run + 1


@kernel
def _place_borders(
    step: Step, starts: Array, rows: Int, runs: Int, blocks: Int, slack: Int, borders: Array
) -> None:
    borders[step.index] = even = let("even", (step.index.astype("int64") * runs // blocks).astype("int32"))
    with when(even < runs):
        row = step.owner(starts, rows, even)
        before, after = let("before", even - starts[row]), let("after", starts[row + 1] - even)
        with when(tirx.min(before, after) <= slack):
            borders[step.index] = even + tirx.Select(before <= after, -before, after)


@kernel
def _list_slots(
    step: Step,
    starts: Array,
    rows: Int,
    borders: Array,
    blocks: Int,
    slots: Int,
    batch_runs: Int,
    table: Array,
    cuts: Array,
) -> None:
    block, slot = _divide(step.index, slots)
    ranges, own = _SlotRanges(borders, block, slots, batch_runs), table.from_(4 * step.index)
    own[0], own[1], own[2], own[3] = 0, ranges.batches(slot), 0, CONTINUES
    for side, border in enumerate((ranges.first, ranges.end)):
        row = step.owner(starts, rows, border - side)
        is_cut = let("is_cut", starts[row + side] != border)
        own[3] = own[3] | tirx.Select(is_cut, HAS_CUT, 0)
        with when(slot == 0):
            first, last = (step.owner(borders, blocks, run) for run in (starts[row], starts[row + 1] - 1))
            cut = cuts.from_(8 * block + 4 * side)
            is_own = tirx.all(is_cut, first == block) if side else is_cut  # so that a block arrives once
            cut[0], cut[1], cut[2] = row, first, tirx.Select(is_own, last - first + 1, 0)
            cut[3] = 0 if side else ranges.last_slot(starts[row + 1]) + 1
    start, end = ranges.start(slot), ranges.start(slot + 1)
    with when(start < end):
        own[0] = first_row = step.owner(starts, rows, start)
        own[3] = own[3] ^ tirx.Select(starts[first_row] == start, CONTINUES, 0)
        last_row = step.owner(starts, rows, end - 1)
        with when(starts[last_row] >= start):
            own[2] = ranges.last_slot(starts[last_row + 1]) - slot
            own[3] = own[3] | tirx.Select(starts[last_row + 1] > ranges.end, ENDS_LATER, 0)


@kernel
def _fill_quads(
    step: Step,
    starts: Array,
    rows: Int,
    borders: Array,
    blocks: Int,
    slots: Int,
    batch_runs: Int,
    indptr: Array,
    indices: Array,
    lines: Int,
    run_log2: Int,
    columns: Array,
    entries: Array,
) -> None:
    line, slot = _divide(step.index, slots)
    block, line = _divide(line, lines)
    ranges = _SlotRanges(borders, block, slots, batch_runs)
    first, end = let("first", ranges.start(slot) + (line * QUAD >> run_log2)), ranges.start(slot + 1)
    row, last_item = Variable("row", 0), (1 << run_log2) - 1
    with when(first < end):
        row.value = step.owner(starts, rows, first)
    for item in loop("item", 0, QUAD):
        position, own = let("position", step.index * QUAD + item), let("own", first + (item >> run_log2))
        columns[position], entries[position] = NO_COLUMN, PADDING
        with when(own < end):
            row.value += (own == starts[row.value + 1]).astype("int32")
            offset = let("offset", ((own - starts[row.value]) << run_log2) + (item & last_item))
            column, entries[position] = entry_at(indices, *bounds_of(indptr, row.value), offset)
            is_next = tirx.all(offset == 0, line + item > 0)
            columns[position] = column & NO_COLUMN | tirx.Select(is_next, ~NO_COLUMN, 0)


@kernel
def _find_rarest(step: Step, columns: Array, lengths: Array, stride: Int, slots: Int, rarest: Array) -> None:
    """Of each slot's first batch. Common columns stay in the cache whenever a block runs."""
    least, rarest[step.index] = Variable("least", MAX_INDEX), 0
    for position in loop("position", first := let("first", step.index * stride), first + slots * QUAD):
        column = let("column", columns[position] & NO_COLUMN)
        with when(column != NO_COLUMN), when(lengths[column] < least.value):
            least.value, rarest[step.index] = lengths[column], column

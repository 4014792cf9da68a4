"""Sliced ELL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.analysis.columns import column_bounds
from sdtvm.analysis.rows import all_rows, bounds_of, row_at
from sdtvm.errors import Refusal
from sdtvm.formats.bin_counts import in_runs
from sdtvm.formats.counted import Counted, block_work
from sdtvm.formats.format import ROW_COST, Part
from sdtvm.formats.segments import entry_at
from sdtvm.formats.walk import Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, scan, sort_tiles, zeros
from sdtvm.plan import floor_log2, require_power_of_two

SHORT_PADDING = 0xFFFF
"""PADDING among 16-bit column offsets."""


class _Slices(NamedTuple):
    row_count: int
    table: Any
    """The rows in their stored order, padded to whole blocks."""
    starts: Any
    lines: int
    bases: Any
    """The column from which each slice's stored columns count. None if they are stored whole."""


@dataclass(frozen=True)
class SlicedEll(Counted):
    """Slices of `height` rows, each padded to its longest row and stored line by line.

    A line holds one step of every lane of the slice, so adjacent lanes read adjacent positions.
    With a height of 2, and rows sorted by length within a window of 4:

        a . b .      rows     2 0                   | 1 3
        . c . .      slices   0                       4     5     (first line, base column)
        d e f g      columns  0 0   1 2   2 -   3 - | 1 -
        . . . .      values   d a   e b   f -   g - | c -
    """

    name = "ell"
    height: int
    lanes: int = 1
    window: int = 1
    """Rows are sorted by length within windows of this many. With 1 there is no `rows` table."""
    run: int = 1
    """The entries that a lane reads in one load."""
    index_bits: int = 32
    """With 16, a column is stored as its offset from the lowest column of the slice."""

    def __post_init__(self) -> None:
        self.require_slots()
        require_power_of_two("lanes", self.lanes, self.slots)
        require_power_of_two("height", self.height, self.slots // self.lanes)
        require_power_of_two("window", self.window, 1 << 30)
        require_power_of_two("run", self.run, 4)
        if self.index_bits not in (16, 32):
            raise Refusal(f"index_bits must be 16 or 32, got {self.index_bits!r}")

    @property
    def line(self) -> int:
        """The positions in a line."""
        return self.height * self.lanes * self.run

    def _count(self, pattern: Pattern, rows: Vector) -> _Slices:
        indptr, count, ordered = pattern.vectors.indptr, len(rows), self._ordered(pattern, rows)
        places = count + -count % (self.slots // self.lanes)
        self.require_addressable("rows", places)
        table, steps = empty(indptr, places), empty(indptr, places // self.height)
        step_log2 = floor_log2(self.lanes * self.run)
        _count_lines(len(steps), indptr, ordered, count, self.height, step_log2, table, steps)
        lines = scan(steps)
        self.require_addressable("positions", lines.total * self.line)
        bases = self._bases(pattern, table) if self.index_bits == 16 else None
        return _Slices(count, table, lines.starts, lines.total, bases)

    def _ordered(self, pattern: Pattern, rows: Vector) -> Vector:
        if self.window == 1:
            if len(rows) != pattern.rows:
                raise Refusal(f"ell needs a window above 1 to hold {len(rows):,} of {pattern.rows:,} rows")
            return all_rows(pattern)  # in their own order, since no table is kept
        longest, keys = pattern.max_length, empty(rows, len(rows))
        _list_shortfalls(len(rows), pattern.vectors.indptr, rows, longest, keys)
        return sort_tiles(keys, longest + 1, rows, self.window).items

    def _bases(self, pattern: Pattern, table: Vector) -> Vector:
        bases, reach = empty(table, len(table) // self.height), zeros(table, 1)
        _find_bases(len(bases), *column_bounds(pattern), table, self.height, bases, reach)
        if pattern.cols > SHORT_PADDING and (span := int(np.asarray(reach)[0]) + 1) > SHORT_PADDING:
            raise Refusal(f"a slice spans {span:,} columns, and 16-bit offsets reach {SHORT_PADDING:,}")
        return bases

    def _nbytes(self, counts: _Slices, itemsize: int) -> int:
        tables = 8 * len(counts.table) // self.height + (counts.table.nbytes if self.window > 1 else 0)
        return counts.lines * self.line * (self.index_bits // 8 + 4 + itemsize) + tables

    def _fill(self, pattern: Pattern, counts: _Slices) -> Part:
        (indptr, indices, _), (row_count, table, starts, lines, bases) = pattern.vectors, counts
        count, positions = len(table) // self.height, lines * self.line
        slices = empty(table, 2 * (count + 1)).reshape(count + 1, 2)
        _list_slices(count + 1, starts, bases, count, slices)
        columns = empty(table, positions, np.int32 if bases is None else np.uint16)
        entries, shape = empty(table, positions), map(floor_log2, (self.height, self.lanes, self.run))
        _fill_lines(
            positions // self.run, indptr, indices, table, starts, bases, count, *shape, columns, entries
        )

        arrays = {"slices": slices, "columns": columns} | ({"rows": table} if self.window > 1 else {})
        rows_per_block = self.slots // self.lanes

        def work() -> NDArray[np.integer]:
            lines_in_block = np.diff(starts[:: rows_per_block // self.height]).astype(np.int64)
            return lines_in_block * self.line + ROW_COST * rows_per_block

        blocks = len(table) // rows_per_block
        return Part(arrays, entries, block_work(pattern, blocks, work), {"row_count": row_count})


@kernel
def _list_shortfalls(step: Step, indptr: Array, rows: Array, longest: Int, keys: Array) -> None:
    keys[step.index] = longest - bounds_of(indptr, let("row", rows[step.index]))[1]


@kernel
def _count_lines(
    step: Step,
    indptr: Array,
    rows: Array,
    count: Int,
    height: Int,
    step_log2: Int,
    table: Array,
    lines: Array,
) -> None:
    longest = Variable("longest", 0)
    for place in loop("place", step.index * height, (step.index + 1) * height):
        table[place] = row = row_at(rows, count, place)
        longest.value = tirx.max(longest.value, bounds_of(indptr, row)[1])
    lines[step.index] = in_runs(longest.value, step_log2)


@kernel
def _find_bases(
    step: Step, depths: Array, highest: Array, table: Array, height: Int, bases: Array, reach: Array
) -> None:
    low, high = Variable("low", MAX_INDEX), Variable("high", 0)
    for place in loop("place", step.index * height, (step.index + 1) * height):
        with when((row := let("row", table[place])) >= 0):
            low.value = tirx.min(low.value, MAX_INDEX - depths[row])
            high.value = tirx.max(high.value, highest[row])
    bases[step.index] = tirx.min(low.value, high.value)
    step.maximum(reach, 0, high.value - low.value)


@kernel
def _list_slices(step: Step, starts: Array, bases: Array | None, count: Int, slices: Array) -> None:
    base = 0 if bases is None else tirx.if_then_else(step.index < count, bases[step.index], 0)
    slices[2 * step.index], slices[2 * step.index + 1] = starts[step.index], base


@kernel
def _fill_lines(
    step: Step,
    indptr: Array,
    indices: Array,
    table: Array,
    starts: Array,
    bases: Array | None,
    count: Int,
    height_log2: Int,
    lanes_log2: Int,
    run_log2: Int,
    columns: Array,
    entries: Array,
) -> None:
    """A step takes a run. Adjacent lanes take adjacent entries, whose columns may share a cache line of X."""
    line, lane = let("line", step.index >> (height_log2 + lanes_log2)), step.index & ((1 << lanes_log2) - 1)
    which, member = step.owner(starts, count, line), (step.index >> lanes_log2) & ((1 << height_log2) - 1)
    first, length = bounds_of(indptr, let("row", table[(which << height_log2) + member]))
    earlier_turns = let("earlier_turns", (line - starts[which]) << run_log2)
    for item in loop("item", 0, 1 << run_log2):
        position = let("position", (step.index << run_log2) + item)
        column, entry = entry_at(indices, first, length, ((earlier_turns + item) << lanes_log2) + lane)
        if bases is not None:
            column = tirx.Select(entry >= 0, column - bases[which], SHORT_PADDING).astype(columns.dtype)
        columns[position], entries[position] = column, entry


@walk_of.register
def _walk(layout: SlicedEll, scope: Scope) -> Walk:
    slices = scope.array("slices", "int32", 2)
    place = scope.let("place", scope.block * (layout.slots // layout.lanes) + scope.member)
    which = place >> floor_log2(layout.height)
    first, end = scope.let("first", slices[which, 0]), scope.let("end", slices[which + 1, 0])
    in_line = (place & (layout.height - 1)) * layout.lanes + scope.lane
    short = layout.index_bits == 16
    base = scope.let("base", slices[which, 1]) if short else 0
    row = scope.let("row", scope.array("rows")[place]) if layout.window > 1 else place
    position = ((first + scope.step) * (layout.height * layout.lanes) + in_line) * layout.run + scope.item
    stored = scope.array("columns", "uint16" if short else "int32")[position].astype("int32")
    is_entry = tirx.NE(stored, ir.const(SHORT_PADDING)) if short else stored >= 0
    leg = Leg(end - first, base + stored, position, layout.run, is_entry)
    return Walk(floor_log2(layout.lanes), row, place < scope.size("row_count"), [leg])

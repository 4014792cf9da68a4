"""Sliced ELL."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm import ir
from sdtvm.errors import Refusal
from sdtvm.formats.format import PADDING, ROW_COST, Format, Part, group_bounds, grouped, look_up, offsets
from sdtvm.formats.walk import Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import floor_log2, require_power_of_two

SHORT_PADDING = 0xFFFF
"""PADDING among 16-bit column offsets."""


@dataclass(frozen=True)
class SlicedEll(Format):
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

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        table = self._row_table(pattern, rows)
        positions = int(self._steps(look_up(pattern.lengths, table, 0)).sum(dtype=np.int64)) * self.line
        self.require_addressable("positions", positions)
        self.require_addressable("rows", len(table))
        self._bases(pattern, table)
        row_table = table.nbytes if self.window > 1 else 0
        return positions * (self.index_bits // 8 + 4 + itemsize) + row_table + 8 * len(table) // self.height

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        table = self._row_table(pattern, rows)
        firsts, lengths = look_up(pattern.indptr, table, 0), look_up(pattern.lengths, table, 0)
        steps, bases = self._steps(lengths), self._bases(pattern, table)
        entries = self._entries(firsts, lengths, steps)
        columns = look_up(pattern.indices, entries, PADDING)
        if self.index_bits == 16:
            lines = columns.reshape(-1, self.line)
            lines -= np.repeat(bases, steps)[:, None]
            columns = columns.astype(np.uint16)
            np.putmask(columns, entries < 0, SHORT_PADDING)

        arrays = {"slices": np.stack([offsets(steps), np.pad(bases, (0, 1))], axis=1), "columns": columns}
        if self.window > 1:
            arrays["rows"] = table
        rows_per_block = self.slots // self.lanes
        lines_in_block = steps.reshape(-1, rows_per_block // self.height).sum(axis=1)
        work = lines_in_block * self.line + ROW_COST * rows_per_block
        return Part(arrays, entries, work, {"row_count": len(rows)})

    def _row_table(self, pattern: Pattern, rows: Indices) -> Indices:
        """The rows in their stored order, padded to whole blocks."""
        if self.window > 1:
            by_window = np.arange(len(rows)) // self.window << 32
            rows = rows[np.argsort(by_window - pattern.lengths[rows], kind="stable")]
        elif len(rows) != pattern.rows:
            raise Refusal(f"ell needs a window above 1 to hold {len(rows):,} of {pattern.rows:,} rows")
        return grouped(rows, self.slots // self.lanes).ravel()

    def _steps(self, lengths: Indices) -> Indices:
        """The lines of each slice."""
        return -(-lengths.reshape(-1, self.height).max(axis=1) // (self.lanes * self.run))

    def _bases(self, pattern: Pattern, table: Indices) -> Indices:
        """The column from which each slice's stored columns count."""
        if self.index_bits == 32:
            return np.zeros(len(table) // self.height, np.int32)
        low, high = group_bounds(pattern, table, self.height)
        span = int((high - low).max(initial=0)) + 1
        if span > SHORT_PADDING:
            raise Refusal(f"a slice spans {span:,} columns, and 16-bit offsets reach {SHORT_PADDING:,}")
        return np.minimum(low, high)

    def _entries(self, firsts: Indices, lengths: Indices, steps: Indices) -> Indices:
        """The entry at each position, on the axes line, row, lane and run."""
        per_step = self.lanes * self.run
        # Adjacent lanes take adjacent entries, whose columns are likely to share a cache line of X.
        in_step = np.arange(per_step, dtype=np.int32).reshape(self.run, self.lanes).T.ravel()
        first_lines = (firsts[:, None] + in_step).reshape(-1, self.line)
        entries = np.repeat(first_lines, steps, axis=0)
        step = np.arange(len(entries), dtype=np.int32)
        step -= np.repeat(offsets(steps)[:-1], steps)
        step *= per_step
        entries += step[:, None]
        ends = np.repeat((firsts + lengths).reshape(-1, self.height), steps, axis=0)
        np.putmask(entries, entries.reshape(-1, per_step) >= ends.reshape(-1, 1), PADDING)
        return entries.ravel()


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

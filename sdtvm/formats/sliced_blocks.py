"""Small dense blocks as sliced ELL."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sdtvm import ir
from sdtvm.analysis.rows import all_rows
from sdtvm.formats.blocked import over_cells, require_block
from sdtvm.formats.condensing import Condensed, find_groups
from sdtvm.formats.counted import Counted, block_work
from sdtvm.formats.format import Part
from sdtvm.formats.sliced_ell import SlicedEll
from sdtvm.formats.walk import Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Pattern
from sdtvm.parallel import Vector
from sdtvm.plan import require_power_of_two


@dataclass(frozen=True)
class SlicedBlocks(Counted):
    """`Blocked`'s groups of rows, in slices as `SlicedEll` has single rows.

    A warp reads whole lines of blocks, and a group needs no more than one lane. So SpMV moves little but
    the values, and one index a block. With blocks of 2x2, in slices of 2 groups:

        a . b .      rows      0     1           (the groups)
        . c . .      members   0 1 | 2 3
        d e f g      columns   0     0     2     2
        . . . .      values    a -   d -   b -   f -       (each block's first column)
                               - c   e -   - -   g -       (its second)
    """

    name = "sliced_blocks"
    slice_height: int
    lanes: int
    height: int
    width: int
    masked: bool = True

    def __post_init__(self) -> None:
        self.require_slots()
        require_block(self.height, self.width, self.masked)
        require_power_of_two("lanes", self.lanes, self.slots)
        require_power_of_two("slice_height", self.slice_height, self.slots // self.lanes)

    @property
    def of_groups(self) -> SlicedEll:
        """The layout of the pattern that has a row for each group, and an entry for each block."""
        return SlicedEll(self.slots, self.slice_height, self.lanes, window=max(self.slots // self.lanes, 2))

    def _count(self, pattern: Pattern, rows: Vector) -> tuple[Condensed, Any]:
        condensed, groups = find_groups(pattern, rows, self.height, self.width)
        slices = self.of_groups._count(condensed.blocks, groups)
        self.require_addressable("cells", slices.lines * self.of_groups.line * self.height * self.width)
        self.require_addressable("rows", condensed.blocks.rows * self.height)
        return condensed, slices

    def _nbytes(self, counts: tuple[Condensed, Any], itemsize: int) -> int:
        (condensed, slices), cells = counts, self.height * self.width
        positions, slice_count = slices.lines * self.of_groups.line, len(slices.table) // self.slice_height
        tables = 2 * (slice_count + 1) + len(slices.table) + condensed.blocks.rows * self.height
        return positions * (4 + 4 * self.masked + cells * (4 + itemsize)) + 4 * tables

    def _fill(self, pattern: Pattern, counts: tuple[Condensed, Any]) -> Part:
        (condensed, slices), cells_in_block = counts, self.height * self.width
        sliced, groups = self.of_groups._fill(condensed.blocks, slices), all_rows(condensed.blocks)
        cells, masks = condensed.cells(pattern, sliced.entries, self.masked)
        arrays = {**sliced.arrays, "members": condensed.rows_of(groups, len(groups) * self.height)}
        arrays |= {"masks": masks} if self.masked else {}
        work = block_work(pattern, len(sliced.work), lambda: sliced.work * cells_in_block)
        return Part(arrays, cells, work, {**sliced.sizes, "positions": len(sliced.entries)})


@walk_of.register
def _walk(layout: SlicedBlocks, scope: Scope) -> Walk:
    groups = walk_of(layout.of_groups, scope)
    (blocks,), shape, plane = groups.legs, (layout.height, layout.width), scope.size("positions")
    # A step reads one block, so its items are free to be that block's columns.
    whole = {
        key: ir.substitute(getattr(blocks, key), {scope.item: 0})
        for key in ("column", "position", "is_entry")
    }
    leg = over_cells(
        scope, replace(blocks, **whole), shape, plane, scope.array("masks") if layout.masked else None
    )
    row = scope.array("members")[tirx.max(groups.row, 0) * layout.height + scope.fellow]
    return replace(
        groups, row=row, has_row=tirx.all(groups.has_row, row >= 0), legs=[leg], height=layout.height
    )

"""Small dense blocks: panels, rows with one pattern, and BSR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sdtvm.errors import Refusal
from sdtvm.formats.bin_counts import BinCounts
from sdtvm.formats.binned import Binned, find_bin
from sdtvm.formats.condensing import Condensed, find_groups
from sdtvm.formats.counted import block_work
from sdtvm.formats.format import Part
from sdtvm.formats.segments import segment_leg, take_turns
from sdtvm.formats.walk import Leg, Scope, Walk, has_bit, walk_of
from sdtvm.matrix import Pattern
from sdtvm.parallel import Vector
from sdtvm.plan import require_count

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

MASK_BITS = 32


@dataclass(frozen=True)
class Blocked(Binned):
    """Groups of `height` rows that share one list of blocks, each `width` columns wide.

    A lane loads each row of X once for the whole group. Groups are binned as single rows are, with a
    block in place of an entry. With a height of 2 and a width of 1, which makes panels:

        a . b .      rows      0 1             | 2 3
        . c . .      starts    0                 3                     7
        d e f g      columns   0     1     2   | 0     1     2     3
        . . . .      masks     01    10    01  | 01    01    01    01
                     values    a -   - c   b - | d -   e -   f -   g -

    Wider blocks keep each of their columns in a plane of its own, `positions` blocks long, so that
    adjacent lanes read adjacent values.
    """

    name = "blocked"
    height: int = 1
    width: int = 1
    masked: bool = True
    """Without masks an empty cell is multiplied as a zero, so blocks must be full or X finite."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_block(self.height, self.width, self.masked)
        if self.width > 1 and self.run > 1:
            raise Refusal(f"blocks {self.width} wide are read one at a time, not in runs of {self.run}")

    def _count(self, pattern: Pattern, rows: Vector) -> tuple[Condensed, BinCounts]:
        condensed, groups = find_groups(pattern, rows, self.height, self.width)
        counted = super()._count(condensed.blocks, groups)
        self.require_addressable("cells", counted.runs * self.run * self.height * self.width)
        self.require_addressable("slots", self._lanes(counted) * self.height)
        return condensed, counted

    def _nbytes(self, counts: tuple[Condensed, BinCounts], itemsize: int) -> int:
        (_, counted), cells = counts, self.height * self.width
        tables = 4 * (1 + self.height) * (len(counted.rows) + 2 * self.slots)
        return counted.runs * self.run * (4 + 4 * self.masked + cells * (4 + itemsize)) + tables

    def _fill(self, pattern: Pattern, counts: tuple[Condensed, BinCounts]) -> Part:
        (condensed, counted), height = counts, self.height
        binned = super()._fill(condensed.blocks, counted)
        groups = binned.arrays["rows"]
        table = condensed.rows_of(groups, len(groups) * height).reshape(len(groups), height)
        cells, masks = condensed.cells(pattern, binned.entries, self.masked)
        arrays = {**binned.arrays, "rows": table} | ({"masks": masks} if self.masked else {})
        work = block_work(pattern, len(binned.work), lambda: binned.work * (height * self.width))
        return Part(arrays, cells, work, {**binned.sizes, "positions": len(binned.entries)})


def require_block(height: int, width: int, masked: bool) -> None:
    require_count("height", height, most=8)
    require_count("width", width, most=8)
    if masked and height * width > MASK_BITS:
        raise Refusal(f"a mask has {MASK_BITS} bits, too few for blocks of {height}x{width}")


def group_walk(scope: Scope, shift: Expr, place: Expr, height: int, legs: list[Leg]) -> Walk:
    row = scope.array("rows")[place * height + scope.fellow]
    return Walk(shift, row, row >= 0, legs, height)


def block_leg(
    scope: Scope,
    turns: tuple[Expr, Expr],
    shape: tuple[int, int],
    plane: Expr,
    masked: bool,
    prefix: str = "",
) -> Leg:
    """A step takes one block. A plane holds `plane` blocks."""
    steps, block = turns
    blocks = Leg(steps, scope.array(f"{prefix}columns")[block], block)
    return over_cells(scope, blocks, shape, plane, scope.array(f"{prefix}masks") if masked else None)


def over_cells(scope: Scope, blocks: Leg, shape: tuple[int, int], plane: Expr, masks: Var | None) -> Leg:
    """From a leg whose entries are blocks, one whose items are a block's columns."""
    (height, width), block = shape, blocks.position
    return replace(
        blocks,
        column=blocks.column + scope.item,
        position=(scope.item * plane + block) * height + scope.fellow,
        run=width,
        is_own=None if masks is None else has_bit(masks[block], scope.item * height + scope.fellow),
    )


@walk_of.register
def _walk(layout: Blocked, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    if layout.width > 1:
        turns, shape = take_turns(scope, (place, place + 1), shift), (layout.height, layout.width)
        leg = block_leg(scope, turns, shape, scope.size("positions"), layout.masked)
    else:
        leg = segment_leg(scope, (place, place + 1), shift, layout.run)
        is_own = has_bit(scope.array("masks")[leg.position], scope.fellow) if layout.masked else None
        leg = replace(leg, position=leg.position * layout.height + scope.fellow, is_own=is_own)
    return group_walk(scope, shift, place, layout.height, [leg])

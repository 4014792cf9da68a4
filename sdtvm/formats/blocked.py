"""Small dense blocks: panels, rows with one pattern, and BSR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.formats.binned import Binned, find_bin
from sdtvm.formats.blocks import block_counts, blocks_of, masks_of
from sdtvm.formats.format import PADDING, Part, grouped, look_up
from sdtvm.formats.segments import padded_size, segment_leg, take_turns
from sdtvm.formats.walk import Leg, Scope, Walk, has_bit, walk_of
from sdtvm.matrix import Pattern
from sdtvm.plan import require_count

if TYPE_CHECKING:
    from tvm.ir import Expr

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
        require_count("height", self.height, most=8)
        require_count("width", self.width, most=8)
        if self.masked and self.height * self.width > MASK_BITS:
            raise Refusal(f"a mask has {MASK_BITS} bits, too few for blocks of {self.height}x{self.width}")
        if self.width > 1 and self.run > 1:
            raise Refusal(f"blocks {self.width} wide are read one at a time, not in runs of {self.run}")

    def nbytes(self, pattern: Pattern, rows: Any, itemsize: int) -> int:
        counts = block_counts(pattern, rows, self.height, self.width)
        positions, cells = padded_size(counts, self.run), self.height * self.width
        self.require_addressable("cells", positions * cells)
        self.require_addressable("slots", int((1 << self._bin_of(counts)).sum(dtype=np.int64)) * self.height)
        tables = 4 * (1 + self.height) * (len(counts) + 2 * self.slots)
        return positions * (4 + 4 * self.masked + cells * (4 + itemsize)) + tables

    def pack(self, pattern: Pattern, rows: Any) -> Part:
        blocks = blocks_of(pattern, rows, self.height, self.width)
        binned = super().pack(blocks.pattern, np.arange(blocks.pattern.rows, dtype=np.int32))
        assert binned.entries is not None
        cells = look_up(blocks.cells(), binned.entries, PADDING)
        arrays = {
            **binned.arrays,
            "rows": look_up(grouped(rows, self.height), binned.arrays["rows"], PADDING),
        }
        if self.masked:
            arrays["masks"] = masks_of(cells)
        sizes = {**binned.sizes, "positions": len(cells)}
        return Part(arrays, cells.swapaxes(0, 1).ravel(), binned.work * (self.height * self.width), sizes)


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
    """A step takes one block, and an item is one of its columns. A plane holds `plane` blocks."""
    (steps, block), (height, width) = turns, shape
    return Leg(
        steps,
        column=scope.array(f"{prefix}columns")[block] + scope.item,
        position=(scope.item * plane + block) * height + scope.fellow,
        run=width,
        is_own=has_bit(scope.array(f"{prefix}masks")[block], scope.item * height + scope.fellow)
        if masked
        else None,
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

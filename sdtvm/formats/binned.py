"""Rows binned by length."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.analysis.rows import row_at
from sdtvm.formats.bin_counts import CUT, FIRST_BIN, BinCounts, count_bins, in_runs
from sdtvm.formats.counted import block_work
from sdtvm.formats.format import PADDING, ROW_COST, Part, ceil_log2, offsets
from sdtvm.formats.segments import Segmented, pack_rows, segment_leg
from sdtvm.formats.walk import Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, when
from sdtvm.matrix import Indices, Pattern
from sdtvm.parallel import Step, Vector, empty, gather, kernel, sequence
from sdtvm.plan import floor_log2

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Binned(Segmented):
    """Each row gets the fewest lanes, a power of two, that leave a lane `entries_per_lane` entries.

    Rows with 2**s lanes form bin s. The widest bin comes first, rows keep their order within a bin,
    and a bin is padded to whole blocks, so all rows of a block have the same number of lanes.
    With 2 slots and 2 entries a lane:

        a . b .      bin         1    |      0
        . c . .      rows        2    | 0    1  | 3  -
        d e f g      starts      0      4    6    7  7  7
        . . . .      values   d e f g | a b  c  |

    Bin s begins at block `begin<s>`, and has twice as many rows a block as the bin before it. From
    these sizes a block works out its bin and its place in `rows`, with no load.
    """

    name = "binned"

    @property
    def bins(self) -> range:
        """The bins in the order of their blocks."""
        return range(floor_log2(self.slots), -1, -1)

    def arrange(self, rows: Indices, lengths: Indices) -> tuple[Indices, NDArray[np.integer], dict[str, int]]:
        """The rows in their stored order, with padding; how many each block has; and where the bins begin."""
        places = sequence(lengths, len(lengths))
        counted = count_bins(offsets(lengths), places, self.slots, self.entries_per_lane, self.run)
        bins = Bins.of(counted)
        return (
            gather(np.ascontiguousarray(rows), _row_table(counted, bins), PADDING),
            bins.in_block,
            bins.sizes,
        )

    def _count(self, pattern: Pattern, rows: Vector) -> Any:
        counted = count_bins(pattern.vectors.indptr, rows, self.slots, self.entries_per_lane, self.run)
        self.require_addressable("positions", counted.runs * self.run)
        self.require_addressable("slots", self._lanes(counted))
        return counted

    def _nbytes(self, counts: Any, itemsize: int) -> int:
        return counts.runs * self.run * (8 + itemsize) + 8 * (len(counts.rows) + 2 * self.slots)

    def _fill(self, pattern: Pattern, counts: Any) -> Part:
        table = _row_table(counts, bins := Bins.of(counts))
        arrays, entries = pack_rows(pattern, table, self.run, counts.runs)

        def work() -> NDArray[np.integer]:
            return np.diff(arrays["starts"][offsets(bins.in_block)]) * self.run + ROW_COST * bins.in_block

        return Part({**arrays, "rows": table}, entries, block_work(pattern, bins.blocks, work), bins.sizes)

    def _lanes(self, counted: BinCounts) -> int:
        return sum(rows << shift for rows, shift in zip(counted.in_bin, self.bins, strict=True))

    def _bin_of(self, lengths: Indices) -> NDArray[np.int32]:
        return np.minimum(ceil_log2(-(-lengths // self.entries_per_lane)), self.bins[0])


class Bins(NamedTuple):
    """The blocks of each bin, from the widest on. The pieces of cut rows lead that, with a block each."""

    in_bin: list[int]

    @staticmethod
    def of(counted: BinCounts) -> Bins:
        widest, *others = (-(-rows // (1 << depth)) for depth, rows in enumerate(counted.in_bin))
        return Bins([counted.pieces + widest, *others])

    @property
    def top(self) -> int:
        return len(self.in_bin) - 1

    @property
    def blocks(self) -> int:
        return sum(self.in_bin)

    @property
    def places(self) -> int:
        """In the table of rows."""
        return sum(blocks << depth for depth, blocks in enumerate(self.in_bin))

    @property
    def in_block(self) -> NDArray[np.int64]:
        """Those of each block."""
        return np.repeat(1 << np.arange(len(self.in_bin)), self.in_bin)

    @property
    def sizes(self) -> dict[str, int]:
        begins = accumulate(self.in_bin[:-1], initial=0)
        return {f"begin{self.top - depth}": begin for depth, begin in enumerate(begins)}


class SlotRow(NamedTuple):
    """What a slot of a block works on."""

    shift: Expr
    lane: Expr
    place: Expr
    """In the table of rows."""
    row: Expr
    """PADDING if there is none. It means nothing in the block of a piece."""


def find_slot_row(step: Step, tally: Array, ordered: Array, top: Int, pieces: Int) -> SlotRow:
    """Of the step, where each slot of each block has one. The arguments are those of BinCounts."""
    depth, place = Variable("depth", 0), Variable("place", ir.as_expr(pieces))
    block, first = Variable("block", (step.index >> top) - pieces), Variable("first", tally[CUT])
    rows = tally[FIRST_BIN + depth.value]
    with as_long_as(block.value >= (blocks := in_runs(rows, depth.value))):
        block.value -= blocks
        place.value += blocks << depth.value
        first.value += rows
        depth.value += 1
    shift, slot = let("shift", top - depth.value), step.index & ((1 << top) - 1)
    member = let("member", block.value * (1 << depth.value) + (slot >> shift))
    row = row_at(ordered.from_(first.value), rows, tirx.max(member, 0))
    return SlotRow(shift, let("lane", slot & ((1 << shift) - 1)), let("place", place.value + member), row)


def _row_table(counted: BinCounts, bins: Bins) -> Any:
    table = empty(counted.rows, bins.places)
    _list_rows(bins.blocks << bins.top, counted.tally, counted.ordered(), bins.top, table)
    return table


@kernel
def _list_rows(step: Step, tally: Array, ordered: Array, top: Int, table: Array) -> None:
    found = find_slot_row(step, tally, ordered, top, 0)
    with when(found.lane == 0):
        table[found.place] = found.row


def find_bin(layout: Binned, scope: Scope) -> tuple[Expr, Expr]:
    """The block's bin, and the member's place in the table."""
    # Sums, not a chain of selects: every term can be computed at once.
    begins = {shift: scope.size(f"begin{shift}") for shift in layout.bins[1:]}
    shift = scope.let(
        "shift", sum(((scope.block < begin).astype("int32") for begin in begins.values()), ir.const(0))
    )
    gained = (tirx.max(scope.block - begin, 0) * (layout.slots >> (s + 1)) for s, begin in begins.items())
    return shift, scope.let("place", sum(gained, scope.block) + scope.member)


@walk_of.register
def _walk(layout: Binned, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    row = scope.let("row", scope.array("rows")[place])
    return Walk(shift, row, row >= 0, [segment_leg(scope, (place, place + 1), shift, layout.run)])

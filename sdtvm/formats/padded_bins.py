"""Binned rows, padded until every lane has the same number of positions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdtvm import ir
from sdtvm.analysis.lengths import row_lengths
from sdtvm.analysis.rows import bounds_of
from sdtvm.errors import Refusal
from sdtvm.formats.bin_counts import BinCounts, count_bins
from sdtvm.formats.binned import Binned, Bins, find_bin, find_slot_row
from sdtvm.formats.counted import block_work
from sdtvm.formats.format import ROW_COST, Part
from sdtvm.formats.segments import Cuts, cut_rows, entry_at, find_piece
from sdtvm.formats.walk import Cut, Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, empty, kernel
from sdtvm.plan import floor_log2


@dataclass(frozen=True)
class PaddedBins(Binned):
    """Every lane has exactly `entries_per_lane` positions, so it knows where they lie without a load.

    A row longer than a share is cut into pieces, which lead the widest bin. A block is stored step by step,
    so adjacent lanes read adjacent runs. With 2 slots and 1 entry a lane:

        a . b .      rows      2   | 2   | 0   | 1 3
        . c . .      pieces    0 2 | 0 2 | 0 1               first piece, pieces; the last serves the rest
        d e f g      columns   0 1 | 2 3 | 0 2 | 1 -
        . . . .      values    d e | f g | a b | c -
    """

    name = "padded"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.entries_per_lane % self.run:
            raise Refusal(f"{self.entries_per_lane} entries a lane do not make whole runs of {self.run}")

    def fill(self, pattern: Pattern) -> float:
        """The share of the positions that would be entries, if rows had from one entry to a share."""
        return float(self.fills(pattern, [self.slots], [self.entries_per_lane])[0])

    @staticmethod
    def fills(pattern: Pattern, slots: ArrayLike, entries_per_lane: ArrayLike) -> NDArray[np.float64]:
        """The same for many layouts at once."""
        lengths, slots, per_lane = row_lengths(pattern), np.asarray(slots), np.asarray(entries_per_lane)
        rows_before = np.concatenate([[0], lengths.rows.cumsum()])
        entries_before = np.concatenate([[0], np.maximum(lengths.entries, lengths.rows).cumsum()])
        # A row that outgrows its lanes gets as many again.
        lanes = 1 << np.arange(floor_log2(int(slots.max())))
        outgrown = pattern.rows - rows_before[lengths.means.searchsorted(per_lane[:, None] * lanes, "right")]
        positions = per_lane * (pattern.rows + (outgrown * (lanes < slots[:, None])) @ lanes)
        uncut = lengths.means.searchsorted(shares := slots * per_lane, "right")
        return (entries_before[uncut] + shares * (pattern.rows - rows_before[uncut]) + 1) / (positions + 1)

    def _count(self, pattern: Pattern, rows: Vector) -> BinCounts:
        indptr = pattern.vectors.indptr
        counted = count_bins(indptr, rows, self.slots, self.entries_per_lane, self.run, self.share)
        self.require_addressable("positions", Bins.of(counted).blocks * self.share)
        return counted

    def _nbytes(self, counts: BinCounts, itemsize: int) -> int:
        bins = Bins.of(counts)
        return bins.blocks * self.share * (8 + itemsize) + 4 * bins.places + 8 * counts.pieces + 8

    def _fill(self, pattern: Pattern, counts: BinCounts) -> Part:
        (indptr, indices, _), bins, pieces = pattern.vectors, Bins.of(counts), counts.pieces
        ordered, positions = counts.ordered(), bins.blocks * self.share
        cuts = cut_rows(indptr, ordered[: counts.cut_rows], self.share)
        columns, entries, table = (empty(indptr, size) for size in (positions, positions, bins.places))
        counted, layout = (
            (counts.tally, ordered, pieces),
            (bins.top, self.entries_per_lane, floor_log2(self.run)),
        )
        _fill_slots(
            bins.blocks * self.slots, indptr, indices, *counted, *cuts, *layout, table, columns, entries
        )
        _list_pieces(pieces + 1, indptr, *cuts, pieces, pairs := empty(indptr, 2 * (pieces + 1)))

        arrays: dict[str, Any] = {"columns": columns, "rows": table, "pieces": pairs.reshape(pieces + 1, 2)}
        work = block_work(pattern, bins.blocks, lambda: self.share + ROW_COST * bins.in_block)
        return Part(arrays, entries, work, {**bins.sizes, "cut_blocks": pieces}, carry_rows=pieces)


@kernel
def _fill_slots(
    step: Step,
    indptr: Array,
    indices: Array,
    tally: Array,
    ordered: Array,
    pieces: Int,
    cut_rows: Array,
    leaders: Array,
    cut_count: Int,
    top: Int,
    per_lane: Int,
    run_log2: Int,
    table: Array,
    columns: Array,
    entries: Array,
) -> None:
    """Adjacent lanes take adjacent entries, whose columns are likely to share a cache line of X."""
    found, block = find_slot_row(step, tally, ordered, top, pieces), let("block", step.index >> top)
    row, first, length = (Variable("own", own) for own in (found.row, *bounds_of(indptr, found.row)))
    with when(block < pieces):
        row.value, first.value, length.value, *_ = find_piece(
            step, indptr, Cuts(cut_rows, leaders, cut_count), block
        )
    with when(found.lane == 0):
        table[found.place] = row.value
    start = let("start", ((block * per_lane) << top) + ((step.index - (block << top)) << run_log2))
    for turn in loop("turn", 0, per_lane):
        item = turn & ((1 << run_log2) - 1)
        position = let("position", start + ((turn - item) << top) + item)
        offset = (turn << found.shift) + found.lane
        columns[position], entries[position] = entry_at(indices, first.value, length.value, offset)


@kernel
def _list_pieces(
    step: Step, indptr: Array, cut_rows: Array, leaders: Array, cut_count: Int, pieces: Int, pairs: Array
) -> None:
    pair = pairs.from_(2 * step.index)
    pair[0], pair[1] = 0, 1
    with when(step.index < pieces):
        *_, pair[0], pair[1] = find_piece(step, indptr, Cuts(cut_rows, leaders, cut_count), step.index)


@walk_of.register
def _walk(layout: PaddedBins, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    row, steps = scope.let("row", scope.array("rows")[place]), layout.entries_per_lane // layout.run
    cuts, which = scope.array("pieces", "int32", 2), tirx.min(scope.block, scope.size("cut_blocks"))
    cut = Cut(scope.block, scope.let("first_piece", cuts[which, 0]), scope.let("pieces", cuts[which, 1]))
    slot = (scope.member << shift) + scope.lane
    position = ((scope.block * steps + scope.step) * layout.slots + slot) * layout.run + scope.item
    column = scope.array("columns")[position]
    return Walk(
        shift, row, row >= 0, [Leg(ir.const(steps), column, position, layout.run, column >= 0)], cut=cut
    )

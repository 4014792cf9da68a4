"""Binned rows, padded until every lane has the same number of positions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm import ir
from sdtvm.errors import Refusal
from sdtvm.formats.binned import Binned, find_bin
from sdtvm.formats.format import PADDING, ROW_COST, Part, look_up, offsets
from sdtvm.formats.segments import cut_rows
from sdtvm.formats.walk import Cut, Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern

_SAMPLE_ROWS = 2048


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
        """The share of the positions that would be entries, from a sample of the rows."""
        lengths = np.clip(pattern.lengths[:: pattern.rows // _SAMPLE_ROWS + 1], 1, self.share)
        return float((lengths.sum() + 1) / ((self.entries_per_lane << self._bin_of(lengths)).sum() + 1))

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        lengths = pattern.lengths[rows]
        is_long = lengths > self.share
        pieces = int((-(-lengths[is_long] // self.share)).sum())
        in_bin = np.bincount(self._bin_of(lengths[~is_long]))
        rows_per_block = self.slots >> np.arange(len(in_bin))
        blocks = -(-in_bin // rows_per_block)
        positions = (pieces + int(blocks.sum())) * self.share
        self.require_addressable("positions", positions)
        return positions * (8 + itemsize) + 4 * int(blocks @ rows_per_block) + 12 * pieces + 8

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        is_long = pattern.lengths[rows] > self.share
        pieces, whole = cut_rows(pattern, rows[is_long], self.share), rows[~is_long]
        firsts = np.concatenate([pieces.firsts, pattern.indptr[whole]])
        lengths = np.concatenate([pieces.lengths, pattern.lengths[whole]])
        is_piece = np.arange(len(lengths)) < len(pieces.rows)
        segments = np.arange(len(lengths), dtype=np.int32)
        table, in_block, sizes = self.arrange(segments, np.where(is_piece, self.share, lengths))

        lanes = np.repeat(self.slots // in_block, in_block).astype(np.int32)
        entries = self._entries(look_up(firsts, table, 0), look_up(lengths, table, 0), lanes)
        arrays = {
            "columns": look_up(pattern.indices, entries, PADDING),
            "rows": look_up(np.concatenate([pieces.rows, whole]), table, PADDING),
            "pieces": np.stack(
                [np.pad(pieces.leaders, (0, 1)), np.pad(pieces.counts, (0, 1), constant_values=1)],
                1,
                dtype=np.int32,
            ),
        }
        sizes["cut_blocks"] = len(pieces.rows)
        return Part(arrays, entries, self.share + ROW_COST * in_block, sizes, carry_rows=len(pieces.rows))

    def _entries(self, firsts: Indices, lengths: Indices, lanes: Indices) -> Indices:
        """The entry at each position, on the axes block, step, slot and run.

        Adjacent lanes take adjacent entries, whose columns are likely to share a cache line of X.
        """
        own = np.repeat(firsts - offsets(lanes)[:-1], lanes)
        own += np.arange(len(own), dtype=np.int32)
        own, stride, end = (
            by_slot.reshape(-1, 1, self.slots, 1)
            for by_slot in (own, np.repeat(lanes, lanes), np.repeat(firsts + lengths, lanes))
        )
        entries = np.arange(self.entries_per_lane, dtype=np.int32).reshape(-1, 1, self.run) * stride
        entries += own
        np.putmask(entries, entries >= end, PADDING)
        return entries.ravel()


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

"""Equal shares of entries, along the merge path."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm.formats.format import PADDING, ROW_COST, Part, ceil_log2
from sdtvm.formats.segments import Pieces, Segmented, cut_rows, pack_segments, padded_size, segment_leg
from sdtvm.formats.walk import Cut, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import floor_log2


@dataclass(frozen=True)
class MergePath(Segmented):
    """Every block gets about one share, `slots * entries_per_lane`, of the path through rows and entries.

    A row longer than a share is cut into equal pieces, a block each, whose results are combined in
    order. Elsewhere a cut moves to the end of its row, so short rows need no such step. A piece or a
    whole row is a segment, and a block divides its slots evenly among its segments.
    With 2 slots and 1 entry a lane:

        a . b .      rows      2    |  2    |  0    | 1  3
        . c . .      starts    0       2       4      6  7  7
        d e f g      values    d e  |  f g  |  a b  | c
        . . . .      shares    0    |  1    |  2    | 3     5     first segment
                               1    |  1    |  1    | 0           log2 of a segment's lanes
                               0    |  0    |  0    | 0           block of the row's first piece
                               2    |  2    |  1    | 1           pieces of the row
    """

    name = "merge"
    by_column: bool = False
    """Whether pieces run in the order of their first columns, not row by row.

    Blocks that run together then read one range of X, which stays in the cache. `piece_numbers` gives
    each block's place in the order by rows, in which pieces are still combined.
    """

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        lengths = pattern.lengths_of(rows)
        pieces = int((-(-lengths[lengths > self.share] // self.share)).sum())
        positions = padded_size(lengths, self.run) + pieces * (self.run - 1)
        self.require_addressable("positions", positions)
        blocks = pieces + int(np.maximum(lengths, self.entries_per_lane).sum(dtype=np.int64)) // self.share
        tables = 8 * (len(rows) + pieces + 1) + 16 * (blocks + 2) + 4 * pieces * self.by_column
        return positions * (8 + itemsize) + tables

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        is_long = pattern.lengths_of(rows) > self.share
        pieces, short_rows = cut_rows(pattern, rows[is_long], self.share), rows[~is_long]
        numbers = np.arange(len(pieces.rows), dtype=np.int32)
        if self.by_column:
            numbers = numbers[np.argsort(pattern.indices[pieces.firsts], kind="stable")]
            pieces = Pieces(*(field[numbers] for field in pieces))

        segment_rows = np.concatenate([pieces.rows, short_rows])
        firsts = np.concatenate([pieces.firsts, pattern.indptr[short_rows]])
        lengths = np.concatenate([pieces.lengths, pattern.lengths_of(short_rows)])
        arrays, entries = pack_segments(pattern, firsts, lengths, self.run)

        cut_blocks = len(pieces.rows)
        bounds = np.concatenate([np.arange(cut_blocks), cut_blocks + self._cuts(lengths[cut_blocks:])])
        shares = np.zeros((len(bounds), 4), np.int32)
        shares[:, 0] = bounds
        shares[:-1, 1] = floor_log2(self.slots) - ceil_log2(np.diff(bounds))
        shares[:cut_blocks, 2] = pieces.leaders
        shares[:cut_blocks, 3], shares[cut_blocks:, 3] = pieces.counts, 1

        arrays |= {"shares": shares, "rows": np.pad(segment_rows, (0, 1), constant_values=PADDING)}
        arrays |= {"piece_numbers": numbers} if self.by_column else {}
        work = np.diff(arrays["starts"][bounds]) * self.run + ROW_COST * np.diff(bounds)
        return Part(arrays, entries, work, carry_rows=cut_blocks)

    def _cuts(self, lengths: Indices) -> np.ndarray:
        """The first row of each share of whole rows, then the number of rows."""
        # A row counts for at least one lane's entries, so no share has more rows than slots.
        cost = np.maximum(lengths, self.entries_per_lane)
        share_of = (np.cumsum(cost, dtype=np.int64) - cost) // self.share
        return np.concatenate([np.flatnonzero(np.diff(share_of, prepend=-1)), [len(lengths)]])


@walk_of.register
def _walk(layout: MergePath, scope: Scope) -> Walk:
    shares = scope.array("shares", "int32", 4)
    first_segment, shift, first_piece, pieces = (
        scope.let(name, shares[scope.block, field])
        for field, name in enumerate(("first_segment", "shift", "first_piece", "pieces"))
    )
    end_segment = scope.let("end_segment", shares[scope.block + 1, 0])
    segment = scope.let("segment", tirx.min(first_segment + scope.member, end_segment))
    row = scope.let("row", scope.array("rows")[segment])
    leg = segment_leg(scope, (segment, tirx.min(segment + 1, end_segment)), shift, layout.run)
    piece = scope.array("piece_numbers")[scope.block] if layout.by_column else scope.block
    return Walk(shift, row, segment < end_segment, [leg], cut=Cut(piece, first_piece, pieces))

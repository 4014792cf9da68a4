"""Equal shares of entries, along the merge path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.rows import bounds_of
from sdtvm.formats.bin_counts import BinCounts, count_bins
from sdtvm.formats.counted import block_work
from sdtvm.formats.format import PADDING, ROW_COST, Part
from sdtvm.formats.segments import Cuts, Segmented, Segments, cut_rows, find_piece, pack_segments, segment_leg
from sdtvm.formats.walk import Cut, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, otherwise, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, scan, sort_by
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

    def _count(self, pattern: Pattern, rows: Vector) -> BinCounts:
        counted = count_bins(pattern.vectors.indptr, rows, 1, self.entries_per_lane, self.run, self.share)
        self.require_addressable("positions", self._most_positions(counted))
        return counted

    def _most_positions(self, counted: BinCounts) -> int:
        return counted.runs * self.run + counted.pieces * (self.run - 1)

    def _nbytes(self, counts: BinCounts, itemsize: int) -> int:
        pieces, blocks = counts.pieces, counts.pieces + counts.cost // self.share
        tables = 8 * (len(counts.rows) + pieces + 1) + 16 * (blocks + 2) + 4 * pieces * self.by_column
        return self._most_positions(counts) * (8 + itemsize) + tables

    def _fill(self, pattern: Pattern, counts: BinCounts) -> Part:
        indptr, ordered, pieces = pattern.vectors.indptr, counts.ordered(), counts.pieces
        cuts, whole = cut_rows(indptr, ordered[: counts.cut_rows], self.share), ordered[counts.cut_rows :]
        numbers, count = _by_column(pattern, cuts, pieces) if self.by_column else None, pieces + len(whole)
        segments, table = Segments.allocate(indptr, count), empty(indptr, count + 1)
        run_log2 = floor_log2(self.run)
        _list_segments(count + 1, indptr, *cuts, numbers, pieces, whole, count, run_log2, *segments, table)
        arrays, entries = pack_segments(pattern, segments, self.run, counts.runs + counts.spare_runs)

        path, blocks = self._path(segments.lengths[pieces:])
        blocks, sizes = pieces + blocks, (len(whole), self.share, floor_log2(self.slots))
        shares = empty(indptr, 4 * (blocks + 1)).reshape(blocks + 1, 4)
        _list_shares(blocks + 1, indptr, *cuts, numbers, pieces, blocks, path, *sizes, shares)
        arrays |= {"shares": shares, "rows": table} | ({"piece_numbers": numbers} if self.by_column else {})

        def work() -> NDArray[np.integer]:
            bounds = shares[:, 0].astype(np.int64)
            return np.diff(arrays["starts"][bounds]) * self.run + ROW_COST * np.diff(bounds)

        return Part(arrays, entries, block_work(pattern, blocks, work), carry_rows=pieces)

    def _path(self, lengths: Vector) -> tuple[Any, int]:
        """Where each whole row starts on the path, and the shares in which one does."""
        if not len(lengths):
            return lengths.view(np.int64), 0
        _list_costs(len(lengths), lengths, self.entries_per_lane, costs := empty(lengths, len(lengths)))
        path = scan(costs, np.int64).starts
        return path, int(np.asarray(path[-2:])[0]) // self.share + 1


def _by_column(pattern: Pattern, cuts: Cuts, pieces: int) -> Any:
    """The numbers of the pieces, in the order of their first columns."""
    indptr, indices, _ = pattern.vectors
    _list_first_columns(pieces, indptr, indices, *cuts, columns := empty(indptr, pieces))
    return sort_by(columns, pattern.cols).items


@kernel
def _list_first_columns(
    step: Step, indptr: Array, indices: Array, cut_rows: Array, leaders: Array, cut_count: Int, columns: Array
) -> None:
    columns[step.index] = indices[
        find_piece(step, indptr, Cuts(cut_rows, leaders, cut_count), step.index).first
    ]


@kernel
def _list_segments(
    step: Step,
    indptr: Array,
    cut_rows: Array,
    leaders: Array,
    cut_count: Int,
    numbers: Array | None,
    pieces: Int,
    whole_rows: Array,
    count: Int,
    run_log2: Int,
    firsts: Array,
    lengths: Array,
    runs: Array,
    table: Array,
) -> None:
    place, segments = step.index, Segments(firsts, lengths, runs)
    table[place] = PADDING
    with when(place < pieces):
        number = place if numbers is None else let("number", numbers[place])
        piece = find_piece(step, indptr, Cuts(cut_rows, leaders, cut_count), number)
        table[place] = piece.row
        segments.put(place, piece.first, piece.length, run_log2)
    with otherwise(), when(place < count):
        table[place] = row = let("row", whole_rows[place - pieces])
        segments.put(place, *bounds_of(indptr, row), run_log2)


@kernel
def _list_costs(step: Step, lengths: Array, per_lane: Int, costs: Array) -> None:
    """A row counts for at least one lane's entries, so no share has more rows than slots."""
    costs[step.index] = tirx.max(lengths[step.index], per_lane)


@kernel
def _list_shares(
    step: Step,
    indptr: Array,
    cut_rows: Array,
    leaders: Array,
    cut_count: Int,
    numbers: Array | None,
    pieces: Int,
    blocks: Int,
    path: Array,
    whole_rows: Int,
    share: Int,
    top: Int,
    shares: Array,
) -> None:
    block, own = step.index, shares.from_(4 * step.index)

    def first_segment(block: Any) -> Any:
        found = Variable("found", pieces + tirx.Select(block < blocks, 0, whole_rows))
        with when(tirx.all(pieces < block, block < blocks)):
            found.value += step.owner(path, whole_rows, (block - pieces).astype("int64") * share - 1) + 1
        return let("segment", found.value)

    with when(block < pieces):
        number = block if numbers is None else let("number", numbers[block])
        piece = find_piece(step, indptr, Cuts(cut_rows, leaders, cut_count), number)
        own[0], own[1], own[2], own[3] = block, top, piece.leader, piece.count
    with otherwise():
        first, end, shift = first_segment(block), first_segment(block + 1), Variable("shift", top)
        with as_long_as(1 << (top - shift.value) < end - first):
            shift.value -= 1
        own[0], own[1], own[2], own[3] = first, tirx.Select(block < blocks, shift.value, 0), 0, 1


@walk_of.register
def _walk(layout: MergePath, scope: Scope) -> Walk:
    shares = scope.array("shares", "int32", 4)
    first_segment, shift, first_piece, pieces = (
        scope.let(name, shares[scope.block, field])
        for field, name in enumerate(("first_segment", "shift", "first_piece", "pieces"))
    )
    shift = shift if layout.slots > 1 else 0  # so that the passes see a row's entries lie side by side
    end_segment = scope.let("end_segment", shares[scope.block + 1, 0])
    segment = scope.let("segment", tirx.min(first_segment + scope.member, end_segment))
    row = scope.let("row", scope.array("rows")[segment])
    leg = segment_leg(scope, (segment, tirx.min(segment + 1, end_segment)), shift, layout.run)
    piece = scope.array("piece_numbers")[scope.block] if layout.by_column else scope.block
    return Walk(shift, row, segment < end_segment, [leg], cut=Cut(piece, first_piece, pieces))

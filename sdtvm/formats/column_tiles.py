"""Column tiles, for which a GPU keeps X in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm import ir
from sdtvm.analysis.grouping import row_starts
from sdtvm.analysis.permuting import inverse
from sdtvm.analysis.rows import bounds_of
from sdtvm.formats.bin_counts import in_runs
from sdtvm.formats.counted import Counted, block_work, counts_of
from sdtvm.formats.format import PADDING, ROW_COST, Part
from sdtvm.formats.tile_pieces import Grid, Pieces, cut_at_tiles
from sdtvm.formats.walk import Leg, Scope, Split, Tile, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, loop, otherwise, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, empty, find_runs, full, gather, kernel, scan, sort_by
from sdtvm.plan import floor_log2, require_count, require_power_of_two

if TYPE_CHECKING:
    from tvm.ir import Expr

MOST_TILE_COLUMNS = 0xFFFF
"""An offset has 16 bits, and the one after a tile's last column marks padding."""

_BLOCK_FIELDS = ("first_slice", "end_slice", "stride", "tile_number")
_REMAINDER_COST = 2  # of an entry, against one in a tile
# Over the last third of the entries, blocks shrink to a quarter of their size, so that all end together.
_TAPERED_PART, _LEAST_PART = 3, 4


class _Slices(NamedTuple):
    grid: Grid
    entries: Any
    pieces: Pieces
    cells: Any
    """Those that have pieces, numbered as in `Pieces`."""
    cell_starts: Any
    """Each one's first slice."""
    members: Any
    """The pieces of each slice, or PADDING. One more slice is all padding."""
    line_starts: Any
    """Of each slice as if only those in tiles had lines, and then of each as if only the others had."""
    tile_lines: int
    lines: int
    block_starts: Any
    """Each cell's first block."""
    blocks: int
    cell_work: Any


@dataclass(frozen=True)
class ColumnTiles(Counted):
    """Rows cut at the borders of tiles of columns, so that a block reads only one tile of X.

    The pieces that a panel of rows has in a tile are stored as sliced ELL, longest first, with 16-bit
    offsets into the tile. Pieces too short to repay a total of their own, and tiles that a panel seldom
    reads, go to a remainder with whole columns. With tiles of 2 columns, and slices of 1 piece that need
    2 entries to stay in a tile:

                                 tile 0  tile 1  remainder
        a . b .      rows        2     | 2     | 0     1
        . c . .      offsets     0 1   | 0 1
        d e f g      columns                     0 2 | 1
        . . . .      values      d e   | f g   | a b | c
                     totals      3     | 4     | 0     2      (places in scratch memory, row by row)

    Each panel has an empty piece too, here at the place 1, so that some block writes its rows.
    """

    name = "tiles"
    splits_rows = True
    tile_columns: int
    panel_rows: int
    height: int
    piece_entries: int
    """The most. Long pieces save totals, and short ones even out the lanes."""
    entries_per_lane: int
    """In all of a block's rounds. Many repay the copy of a tile, and few make enough blocks."""
    least_entries: int
    least_reuse: int
    run: int = 1

    def __post_init__(self) -> None:
        self.require_slots()
        require_count("tile_columns", self.tile_columns, most=MOST_TILE_COLUMNS)
        require_power_of_two("panel_rows", self.panel_rows, 1 << 20)
        require_power_of_two("height", self.height, self.slots)
        require_count("piece_entries", self.piece_entries, most=1 << 12)
        require_count("entries_per_lane", self.entries_per_lane, most=1 << 16)
        require_count("least_entries", self.least_entries)
        require_count("least_reuse", self.least_reuse, 0, 1 << 10)
        require_power_of_two("run", self.run, 4)

    @property
    def line(self) -> int:
        """The positions of one step of a slice."""
        return self.height * self.run

    @property
    def tile_capacity(self) -> int:
        return self.tile_columns + 1

    def split_places(self, pattern: Pattern, rows: Vector) -> int:
        return len(counts_of(pattern, self, rows).pieces.rows)

    def _count(self, pattern: Pattern, rows: Vector) -> _Slices:
        self.require_whole(pattern, rows)
        grid = Grid(pattern.shape, self.panel_rows, self.tile_columns)
        self.require_addressable("rows", grid.panels * self.panel_rows)
        self.require_addressable("positions", pattern.nnz + grid.panels)
        entries, pieces = cut_at_tiles(
            pattern, grid, self.least_entries, self.least_reuse, self.piece_entries
        )

        sorted_cells, order = self._sorted(pieces, grid)
        runs, height_log2 = find_runs(sorted_cells), floor_log2(self.height)
        cells = runs.firsts(sorted_cells)
        _count_slices(len(cells), runs.starts, height_log2, heights := empty(rows, len(cells)))
        count = (slices := scan(heights)).total
        self.require_addressable("pieces", (count + 1) * max(self.height, 2))

        members, steps = empty(rows, (count + 1) * self.height), empty(rows, 2 * count)
        in_cells = cells, slices.starts, len(cells), grid.tiles
        _list_members(len(members), order, runs.starts, slices.starts, len(cells), height_log2, members)
        _count_lines(count, *in_cells, members, pieces.lengths, height_log2, floor_log2(self.run), steps)
        lines = scan(steps)
        self.require_addressable("positions", lines.total * self.line)
        tile_lines = int(np.asarray(lines.starts[count : count + 1])[0])

        shares, work = empty(rows, len(cells)), empty(rows, len(cells), np.int64)
        sizes = self.height, self.run, self.slots, self.entries_per_lane
        _count_blocks(len(cells), slices.starts, lines.starts, count, *sizes, shares, work)
        blocks = scan(shares)
        layout = members, lines.starts, tile_lines, lines.total, blocks.starts, blocks.total, work
        return _Slices(grid, entries, pieces, cells, slices.starts, *layout)

    def _sorted(self, pieces: Pieces, grid: Grid) -> tuple[Vector, Vector]:
        """By cell, and within it longest first: each piece's cell, and its number."""
        shortfalls = empty(pieces.lengths, len(pieces.lengths))
        _subtract_from(len(shortfalls), self.piece_entries, pieces.lengths, shortfalls)
        by_length = sort_by(shortfalls, self.piece_entries + 1).items
        return sort_by(gather(pieces.cells, by_length), grid.panels * (grid.tiles + 1), by_length)

    def _nbytes(self, counts: _Slices, itemsize: int) -> int:
        grid, members = counts.grid, len(counts.members)
        of_rows = 2 * members + 2 * members // self.height + grid.shape[0] + 1
        of_blocks = (len(_BLOCK_FIELDS) + 1) * counts.blocks + grid.panels + 1
        of_entries = self.line * (counts.lines * (8 + itemsize) - 2 * counts.tile_lines) + 4 + itemsize
        return of_entries + 4 * (of_rows + of_blocks)

    def _fill(self, pattern: Pattern, counts: _Slices) -> Part:
        grid, pieces, members, indices = counts.grid, counts.pieces, counts.members, pattern.vectors.indices
        count, positions = len(members) // self.height - 1, counts.lines * self.line
        slices = empty(members, 2 * (count + 1)).reshape(count + 1, 2)
        _list_slices(count + 1, counts.line_starts, count, slices)

        offsets = empty(members, counts.tile_lines * self.line, np.uint16)
        columns, entries = empty(members, positions - len(offsets)), full(members, positions + 1, PADDING)
        sources = indices, counts.entries, pieces.firsts, pieces.lengths, members, counts.line_starts
        sizes = count, floor_log2(self.height), self.run, self.tile_columns, len(offsets)
        _fill_lines(positions // self.run, *sources, *sizes, offsets, columns, entries)

        table = empty(members, len(_BLOCK_FIELDS) * counts.blocks)
        panels, work = empty(members, counts.blocks), empty(members, counts.blocks, np.int64)
        in_cells = counts.cells, counts.cell_starts, len(counts.cells), grid.tiles
        _list_blocks(counts.blocks, *in_cells, counts.block_starts, counts.cell_work, table, panels, work)

        total = len(pieces.rows)
        sorted_rows, by_row = sort_by(pieces.rows, pattern.rows)
        arrays = {
            "table": table,
            "panels": panels,
            "panel_starts": row_starts(panels, grid.panels),
            "slices": slices,
            "rows": gather(pieces.rows, members, PADDING),
            "totals": gather(inverse(by_row), members, PADDING),
            "starts": row_starts(sorted_rows, pattern.rows),
            "near_columns": offsets,
            "columns": columns,
        }
        numbers = {"row_count": pattern.rows, "column_count": pattern.cols, "slice_count": count}
        numbers |= {"tile_lines": counts.tile_lines, "positions": positions}
        return Part(
            arrays, entries, block_work(pattern, counts.blocks, lambda: work), numbers, total, positions
        )


@kernel
def _subtract_from(step: Step, number: Int, numbers: Array, differences: Array) -> None:
    differences[step.index] = number - numbers[step.index]


@kernel
def _count_slices(step: Step, piece_starts: Array, height_log2: Int, slices: Array) -> None:
    slices[step.index] = in_runs(bounds_of(piece_starts, step.index)[1], height_log2)


@kernel
def _list_members(
    step: Step,
    order: Array,
    piece_starts: Array,
    cell_starts: Array,
    cell_count: Int,
    height_log2: Int,
    members: Array,
) -> None:
    members[step.index] = PADDING
    with when((which := let("which", step.index >> height_log2)) < cell_starts[cell_count]):
        cell = step.owner(cell_starts, cell_count, which)
        first, count = bounds_of(piece_starts, cell)
        with when((rank := let("rank", step.index - (cell_starts[cell] << height_log2))) < count):
            members[step.index] = order[first + rank]


def _panel_and_tile(cell: Expr, tiles: Int) -> tuple[Expr, Expr]:
    """The remainder's tile is PADDING."""
    panel = let("panel", tirx.truncdiv(cell, tiles + 1))
    tile = let("tile", (cell - panel * (tiles + 1)).astype("int32"))
    return panel.astype("int32"), tirx.Select(tile < tiles, tile, PADDING)


@kernel
def _count_lines(
    step: Step,
    cells: Array,
    cell_starts: Array,
    cell_count: Int,
    tiles: Int,
    members: Array,
    lengths: Array,
    height_log2: Int,
    run_log2: Int,
    lines: Array,
) -> None:
    _, tile = _panel_and_tile(let("cell", cells[step.owner(cell_starts, cell_count)]), tiles)
    own = let("own", in_runs(lengths[members[step.index << height_log2]], run_log2))
    lines[step.index] = tirx.Select(tile >= 0, own, 0)
    lines[cell_starts[cell_count] + step.index] = tirx.Select(tile >= 0, 0, own)


@kernel
def _count_blocks(
    step: Step,
    cell_starts: Array,
    line_starts: Array,
    count: Int,
    height: Int,
    run: Int,
    slots: Int,
    per_lane: Int,
    blocks: Array,
    work: Array,
) -> None:
    """A block gets about its share of the work, and at least one round of slices."""
    first, slices = bounds_of(cell_starts, step.index)
    in_tile, others = (
        (line_starts[at + slices] - line_starts[at]).astype("int64") for at in (first, count + first)
    )
    pieces = let("pieces", slices.astype("int64") * height)
    own = let("own", (in_tile + _REMAINDER_COST * others) * height * run + ROW_COST * pieces)
    lines, whole = let("lines", tirx.max(line_starts[2 * count], 1)), slots * per_lane
    left = lines - line_starts[first] - (line_starts[count + first] - line_starts[count])
    share = tirx.truncdiv(left.astype("int64") * _TAPERED_PART * whole, lines)
    share = let("share", tirx.min(tirx.max(share, tirx.ceildiv(whole, _LEAST_PART)), whole))
    wanted = tirx.min(tirx.ceildiv(own, share), tirx.ceildiv(pieces, slots))
    blocks[step.index], work[step.index] = wanted.astype("int32"), own


@kernel
def _list_slices(step: Step, line_starts: Array, count: Int, slices: Array) -> None:
    slices[2 * step.index] = slices[2 * step.index + 1] = 0
    for at in (step.index, count + step.index):
        with when(step.index < count):
            first, lines = bounds_of(line_starts, at)
            with when(lines > 0):
                slices[2 * step.index], slices[2 * step.index + 1] = first, lines


@kernel
def _fill_lines(
    step: Step,
    indices: Array,
    listed: Array,
    firsts: Array,
    lengths: Array,
    members: Array,
    line_starts: Array,
    count: Int,
    height_log2: Int,
    run: Int,
    tile_columns: Int,
    in_tiles: Int,
    offsets: Array,
    columns: Array,
    entries: Array,
) -> None:
    """A step takes a run."""
    line, member = let("line", step.index >> height_log2), step.index & ((1 << height_log2) - 1)
    at = step.owner(line_starts, 2 * count, line)
    piece = let("piece", members[(tirx.truncmod(at, count) << height_log2) + member])
    length = let("length", tirx.if_then_else(piece >= 0, lengths[piece], 0))
    for item in loop("item", 0, run):
        rank, position = let("rank", (line - line_starts[at]) * run + item), step.index * run + item
        entry = let("entry", tirx.if_then_else(rank < length, listed[firsts[piece] + rank], PADDING))
        column = let("column", tirx.if_then_else(entry >= 0, indices[entry], PADDING))
        entries[position] = entry
        with when(position < in_tiles):
            offset = tirx.Select(entry >= 0, tirx.truncmod(column, tile_columns), tile_columns)
            offsets[position] = offset.astype(offsets.dtype)
        with otherwise():
            columns[position - in_tiles] = column


@kernel
def _list_blocks(
    step: Step,
    cells: Array,
    cell_starts: Array,
    cell_count: Int,
    tiles: Int,
    block_starts: Array,
    cell_work: Array,
    table: Array,
    panels: Array,
    work: Array,
) -> None:
    """A cell's blocks take turns over its slices, so that each gets long and short ones."""
    cell = step.owner(block_starts, cell_count)
    (panel, tile), (first, blocks) = _panel_and_tile(cells[cell], tiles), bounds_of(block_starts, cell)
    fields = cell_starts[cell] + step.index - first, cell_starts[cell + 1], blocks, tile
    for offset, value in enumerate(fields):
        table[step.index * len(_BLOCK_FIELDS) + offset] = value
    panels[step.index], work[step.index] = panel, tirx.truncdiv(cell_work[cell], blocks)


@walk_of.register
def _walk(layout: ColumnTiles, scope: Scope) -> Walk:
    table = scope.array("table")
    first_slice, end_slice, stride, tile = (
        scope.let(name, table[scope.block * len(_BLOCK_FIELDS) + offset])
        for offset, name in enumerate(_BLOCK_FIELDS)
    )
    at_once = layout.slots // layout.height
    rounds = scope.let("rounds", tirx.truncdiv(end_slice - first_slice - 1, stride * at_once) + 1)
    # Every other round runs backwards, or the first warp would always get the longest slice.
    turn = (scope.member >> floor_log2(layout.height)) ^ ((scope.round & 1) * (at_once - 1))
    wanted = first_slice + (scope.round * at_once + turn) * stride
    which = scope.let("which", tirx.Select(wanted < end_slice, wanted, scope.size("slice_count")))
    slices, member = scope.array("slices", "int32", 2), scope.member & (layout.height - 1)
    first, lines = scope.let("first", slices[which, 0]), scope.let("lines", slices[which, 1])
    place = scope.let("place", scope.array("totals")[which * layout.height + member])

    def position(line: Expr) -> Expr:
        return ((line + scope.step) * layout.height + member) * layout.run + scope.item

    first_column = scope.let("first_column", tirx.max(tile, 0) * layout.tile_columns)
    width = tirx.min(scope.size("column_count") - first_column, layout.tile_columns)
    width = scope.let("tile_rows", tirx.Select(tile >= 0, width, ir.const(0)))
    offset = scope.array("near_columns", "uint16")[position(first)].astype("int32")
    in_tile = Leg(
        tirx.Select(tile >= 0, lines, ir.const(0)),
        first_column + offset,
        position(first),
        layout.run,
        tirx.NE(offset, ir.const(layout.tile_columns)),
        tile=Tile(first_column, width),
    )
    column = scope.array("columns")[position(first - scope.size("tile_lines"))]
    others = Leg(tirx.Select(tile >= 0, ir.const(0), lines), column, position(first), layout.run, column >= 0)
    row = scope.array("rows")[which * layout.height + member]
    split, uniform = _split(layout, scope, place), scope.size("positions")
    return Walk(0, row, place >= 0, [in_tile, others], split=split, rounds=rounds, uniform=uniform)


def _split(layout: ColumnTiles, scope: Scope, place: Expr) -> Split:
    panel, starts = scope.let("panel", scope.array("panels")[scope.block]), scope.array("panel_starts")
    first_block = scope.let("first_block", starts[panel])
    end_row = tirx.min((panel + 1) * layout.panel_rows, scope.size("row_count"))
    blocks = starts[panel + 1] - first_block
    return Split(place, panel, first_block, blocks, panel * layout.panel_rows, end_row, scope.array("starts"))

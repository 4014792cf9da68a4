"""Cutting rows at the borders of column tiles: the first phase of packing `ColumnTiles`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm.analysis.rows import bounds_of
from sdtvm.formats.segments import Cuts, cut_rows, find_piece
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, otherwise, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import (
    Runs,
    Step,
    Vector,
    empty,
    find_runs,
    gather,
    kernel,
    scan,
    scatter,
    sequence,
    sort_by,
)
from sdtvm.plan import floor_log2

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Grid:
    """The matrix in panels of rows and tiles of columns. A cell is where one of each meet."""

    shape: tuple[int, int]
    panel_rows: int
    tile_columns: int

    @property
    def panels(self) -> int:
        return -(-self.shape[0] // self.panel_rows)

    @property
    def tiles(self) -> int:
        """Also the number by which the remainder counts as one more tile."""
        return -(-self.shape[1] // self.tile_columns)


class Pieces(NamedTuple):
    """Stretches of a list of entries, each within one row and one cell."""

    firsts: Any
    lengths: Any
    rows: Any
    cells: Any
    """`panel * (tiles + 1) + tile`, in int64."""


class _Segments(NamedTuple):
    """The entries that a row has in a tile, by tile and then by row."""

    entries: Any
    runs: Runs
    rows: Any
    tiles: Any


def cut_at_tiles(
    pattern: Pattern, grid: Grid, least_entries: int, least_reuse: int, longest: int
) -> tuple[Vector, Pieces]:
    """The list of entries, and its pieces of at most `longest`.

    A row's entries stay in a tile if they are `least_entries`, and if those of its whole cell then read a
    column `least_reuse` times on average. All others go to the remainder. Each panel also gets an empty
    piece there, so that it has a block even without entries.
    """
    (indptr, indices, _), nnz = pattern.vectors, pattern.nnz
    rows, tiles = empty(indptr, nnz), empty(indptr, nnz)
    _locate_entries(nnz, indptr, pattern.rows, indices, grid.tile_columns, rows, tiles)
    tiles = _chosen_tiles(_segments(rows, tiles, grid), grid, least_entries, least_reuse)
    segments = _segments(rows, tiles, grid)

    cuts = cut_rows(segments.runs.starts, sequence(indptr, segments.runs.total), longest)
    filled = int(np.asarray(cuts.leaders[cuts.count :])[0]) if cuts.count else 0
    count = filled + grid.panels
    pieces = Pieces(*(empty(indptr, count, dtype) for dtype in (np.int32, np.int32, np.int32, np.int64)))
    sizes = filled, floor_log2(grid.panel_rows), grid.tiles
    _list_pieces(count, segments.runs.starts, segments.rows, segments.tiles, *cuts, *sizes, *pieces)
    return segments.entries, pieces


def _segments(rows: Vector, tiles: Vector, grid: Grid) -> _Segments:
    tiles, entries = sort_by(tiles, grid.tiles + 1)
    runs = find_runs(tiles, rows := gather(rows, entries))
    return _Segments(entries, runs, runs.firsts(rows), runs.firsts(tiles))


def _chosen_tiles(segments: _Segments, grid: Grid, least_entries: int, least_reuse: int) -> Vector:
    """For each entry of the pattern, its own tile or the remainder."""
    entries, (starts, numbers, count), rows, tiles = segments
    panels, offered, chosen = (empty(rows, count) for _ in range(3))
    _offer_segments(count, starts, rows, floor_log2(grid.panel_rows), least_entries, panels, offered)
    cells = find_runs(tiles, panels)
    sizes = grid.shape[1], grid.tile_columns, grid.tiles, least_reuse
    _choose_segments(count, tiles, cells.starts, cells.numbers, scan(offered).starts, *sizes, chosen)
    return scatter(gather(chosen, numbers), entries, len(entries))


@kernel
def _locate_entries(
    step: Step, indptr: Array, row_count: Int, indices: Array, tile_columns: Int, rows: Array, tiles: Array
) -> None:
    rows[step.index] = step.owner(indptr, row_count)
    tiles[step.index] = tirx.truncdiv(indices[step.index], tile_columns)


@kernel
def _offer_segments(
    step: Step, starts: Array, rows: Array, panel_log2: Int, least: Int, panels: Array, offered: Array
) -> None:
    _, length = bounds_of(starts, step.index)
    panels[step.index], offered[step.index] = (
        rows[step.index] >> panel_log2,
        tirx.Select(length >= least, length, 0),
    )


@kernel
def _choose_segments(
    step: Step,
    tiles: Array,
    cell_starts: Array,
    cells: Array,
    offered_before: Array,
    cols: Int,
    tile_columns: Int,
    remainder: Int,
    least_reuse: Int,
    chosen: Array,
) -> None:
    tile, cell = let("tile", tiles[step.index]), let("cell", cells[step.index])
    in_cell = offered_before[cell_starts[cell + 1]] - offered_before[cell_starts[cell]]
    is_reused = in_cell >= least_reuse * tirx.min(tile_columns, cols - tile * tile_columns)
    is_offered = offered_before[step.index + 1] > offered_before[step.index]
    chosen[step.index] = tirx.Select(tirx.all(is_offered, is_reused), tile, remainder)


@kernel
def _list_pieces(
    step: Step,
    starts: Array,
    segment_rows: Array,
    segment_tiles: Array,
    segments: Array,
    leaders: Array,
    segment_count: Int,
    filled: Int,
    panel_log2: Int,
    remainder: Int,
    *columns: Array,
) -> None:
    def put(first: Int, length: Int, row: Expr, tile: Int) -> None:
        cell = (row >> panel_log2).astype("int64") * (remainder + 1) + tile
        for column, value in zip(columns, (first, length, row, cell), strict=True):
            column[step.index] = value

    with when(step.index < filled):
        piece = find_piece(step, starts, Cuts(segments, leaders, segment_count), step.index)
        put(piece.first, piece.length, segment_rows[piece.row], segment_tiles[piece.row])
    with otherwise():
        put(0, 0, (step.index - filled) << panel_log2, remainder)

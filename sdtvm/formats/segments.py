"""Stretches of CSR entries laid end to end: the storage under binned rows and merge path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm.analysis.rows import bounds_of
from sdtvm.formats.bin_counts import in_runs, piece_count
from sdtvm.formats.counted import Counted
from sdtvm.formats.format import PADDING
from sdtvm.formats.walk import Leg, Scope
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import Indices, Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, scan
from sdtvm.plan import floor_log2, require_count, require_power_of_two

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Segmented(Counted):
    """A format whose lanes take turns over a segment, with about `entries_per_lane` entries each."""

    entries_per_lane: int
    run: int = 1
    """The adjacent entries that a lane reads in one load. Segments are padded to whole runs."""

    def __post_init__(self) -> None:
        self.require_slots()
        require_count("entries_per_lane", self.entries_per_lane)
        require_power_of_two("run", self.run, 4)

    @property
    def share(self) -> int:
        """The entries of a block in which every lane has its number."""
        return self.slots * self.entries_per_lane


class Cuts(NamedTuple):
    """Rows that are cut into equal pieces, and the number of each one's first piece."""

    rows: Any
    leaders: Any
    count: Any
    """Of the rows."""


class Piece(NamedTuple):
    row: Expr
    first: Expr
    length: Expr
    leader: Expr
    """The number of the row's first piece."""
    count: Expr
    """How many pieces the row has."""


def cut_rows(indptr: Vector, rows: Vector, share: int) -> Cuts:
    """Each of these rows in the fewest pieces of at most `share` entries."""
    if not len(rows):
        return Cuts(rows, rows, 0)
    _count_pieces(len(rows), indptr, rows, share, counts := empty(indptr, len(rows)))
    return Cuts(rows, scan(counts).starts, len(rows))


def find_piece(step: Step, indptr: Array, cuts: Cuts, number: Expr) -> Piece:
    which = step.owner(cuts.leaders, cuts.count, number)
    row, leader = let("row", cuts.rows[which]), let("leader", cuts.leaders[which])
    (first, length), count = bounds_of(indptr, row), let("count", cuts.leaders[which + 1] - leader)
    begin, end = (
        let("cut", tirx.truncdiv(length.astype("int64") * rank, count).astype("int32"))
        for rank in (number - leader, number - leader + 1)
    )
    return Piece(row, first + begin, end - begin, leader, count)


class Segments(NamedTuple):
    """Stretches of entries."""

    firsts: Any
    lengths: Any
    runs: Any

    @staticmethod
    def allocate(like: Vector, count: int) -> Segments:
        whole = empty(like, 3 * count)
        return Segments(whole[:count], whole[count : 2 * count], whole[2 * count :])

    def put(self, place: Int, first: Expr, length: Expr, run_log2: Int) -> None:
        self.firsts[place], self.lengths[place], self.runs[place] = first, length, in_runs(length, run_log2)


def padded_size(lengths: Indices, run: int) -> int:
    """The positions that segments take when each is padded to whole runs."""
    return int((-(-lengths // run)).sum(dtype=np.int64)) * run


def pack_rows(
    pattern: Pattern, table: Vector, run: int, runs: int | None = None
) -> tuple[dict[str, Any], Any]:
    """`pack_segments` of whole rows. PADDING in the table gives an empty segment."""
    segments = Segments.allocate(table, len(table))
    _list_segments(len(table), pattern.vectors.indptr, table, floor_log2(run), *segments)
    return pack_segments(pattern, segments, run, runs)


def pack_segments(
    pattern: Pattern, segments: Segments, run: int, runs: int | None = None
) -> tuple[dict[str, Any], Any]:
    """Copy the segments' entries, each padded to whole runs of `run`. `runs` is their sum, if it is known.

    Returns the arrays `starts` (counted in runs) and `columns`, and the entry at each position.
    """
    indices, offsets, (firsts, lengths, _) = pattern.vectors.indices, scan(segments.runs), segments
    starts, positions = offsets.starts, (offsets.total if runs is None else runs) * run
    columns, entries = empty(starts, positions), empty(starts, positions)
    _copy_segments(
        positions, indices, starts, len(firsts), firsts, lengths, floor_log2(run), columns, entries
    )
    return {"starts": starts, "columns": columns}, entries


def entry_at(indices: Array, first: Expr, length: Expr, offset: Expr) -> tuple[Expr, Expr]:
    """The column and the entry so far into a segment, or PADDING for both."""
    offset = let("offset", offset)
    entry = let("entry", tirx.if_then_else(offset < length, first + offset, PADDING))
    return let("column", tirx.if_then_else(entry >= 0, indices[entry], PADDING)), entry


@kernel
def _count_pieces(step: Step, indptr: Array, rows: Array, share: Int, counts: Array) -> None:
    counts[step.index] = piece_count(bounds_of(indptr, let("row", rows[step.index]))[1], share)


@kernel
def _list_segments(
    step: Step, indptr: Array, table: Array, run_log2: Int, firsts: Array, lengths: Array, runs: Array
) -> None:
    first, length = bounds_of(indptr, let("row", table[step.index]))
    Segments(firsts, lengths, runs).put(step.index, first, length, run_log2)


@kernel
def _copy_segments(
    step: Step,
    indices: Array,
    starts: Array,
    count: Int,
    firsts: Array,
    lengths: Array,
    run_log2: Int,
    columns: Array,
    entries: Array,
) -> None:
    segment = step.owner(starts, count, step.index >> run_log2)
    offset = step.index - (starts[segment] << run_log2)
    columns[step.index], entries[step.index] = entry_at(indices, firsts[segment], lengths[segment], offset)


def take_turns(
    scope: Scope, bounds: tuple[Expr, Expr], shift: Expr | int, starts_name: str = "starts"
) -> tuple[Expr, Expr]:
    """A lane's steps and its turn, as the lanes share `starts[bounds[0]]` to `starts[bounds[1]]`."""
    starts = scope.array(starts_name)
    first, end = scope.let("first", starts[bounds[0]]), scope.let("end", starts[bounds[1]])
    return (end - first - scope.lane + ((1 << shift) - 1)) >> shift, first + scope.lane + (
        scope.step << shift
    )


def segment_leg(scope: Scope, bounds: tuple[Expr, Expr], shift: Expr | int, run: int = 1) -> Leg:
    """A segment's entries, which are padded to whole runs."""
    steps, turn = take_turns(scope, bounds, shift)
    position = turn * run + scope.item if run > 1 else turn
    column = scope.array("columns")[position]
    return Leg(steps, column, position, run, is_entry=column >= 0 if run > 1 else None)

"""Stretches of CSR entries laid end to end: the storage under binned rows and merge path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdtvm.formats.format import CHUNK, PADDING, Format, look_up, offsets
from sdtvm.formats.walk import Leg, Scope
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import require_count, require_power_of_two

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Segmented(Format):
    """A format whose lanes take turns over a segment, with about `entries_per_lane` entries each."""

    entries_per_lane: int
    run: int = 1
    """The adjacent entries that a lane reads in one load. Segments are padded to whole runs."""

    def __post_init__(self) -> None:
        require_count("entries_per_lane", self.entries_per_lane)
        require_power_of_two("run", self.run, 4)

    @property
    def share(self) -> int:
        """The entries of a block in which every lane has its number."""
        return self.slots * self.entries_per_lane


class Pieces(NamedTuple):
    """Rows cut into equal pieces. Each field has an element for each piece."""

    rows: Indices
    firsts: Indices
    lengths: Indices
    leaders: Indices
    """The number of the row's first piece."""
    counts: Indices
    """How many pieces the row has."""


def cut_rows(pattern: Pattern, rows: Indices, share: int) -> Pieces:
    """Each of these rows in the fewest pieces of at most `share` entries."""
    counts = -(-pattern.lengths_of(rows) // share)
    rows, leaders, counts = (np.repeat(field, counts) for field in (rows, offsets(counts)[:-1], counts))
    rank = np.arange(len(rows)) - leaders
    begin, end = ((pattern.lengths_of(rows) * cut // counts).astype(np.int32) for cut in (rank, rank + 1))
    return Pieces(rows, pattern.indptr[rows] + begin, end - begin, leaders, counts)


def padded_size(lengths: Indices, run: int) -> int:
    """The positions that segments take when each is padded to whole runs."""
    return int((-(-lengths // run)).sum(dtype=np.int64)) * run


def pack_rows(pattern: Pattern, table: Indices, run: int) -> tuple[dict[str, Indices], Indices]:
    """`pack_segments` of whole rows. PADDING in the table gives an empty segment."""
    firsts = look_up(pattern.indptr, table, 0)
    return pack_segments(pattern, firsts, look_up(pattern.indptr[1:], table, 0) - firsts, run)


def pack_segments(
    pattern: Pattern, firsts: Indices, lengths: Indices, run: int
) -> tuple[dict[str, Indices], Indices]:
    """Copy `lengths[s]` entries from `firsts[s]` on, each segment padded to whole runs of `run`.

    Returns the arrays `starts` (counted in runs) and `columns`, and the entry at each position.
    """
    runs = -(-lengths // run)
    starts = offsets(runs)
    entries = np.repeat(firsts - starts[:-1] * run, runs * run)
    for start in range(0, len(entries), CHUNK):
        chunk = entries[start : start + CHUNK]
        chunk += np.arange(start, start + len(chunk), dtype=np.int32)
    spare = runs * run - lengths
    for from_end in range(1, run):
        entries[starts[1:][spare >= from_end] * run - from_end] = PADDING
    return {"starts": starts, "columns": look_up(pattern.indices, entries, PADDING)}, entries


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

"""Plain CSR, in equal shares of the merge path."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm import ir
from sdtvm.formats.format import Format, Part
from sdtvm.formats.walk import Cut, Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, across_lanes, empty, kernel
from sdtvm.plan import floor_log2, require_count

if TYPE_CHECKING:
    from tvm.ir import Expr

SHARE_FIELDS = ("first_row", "first_piece", "pieces", "piece_length")

_LARGEST_SHARE = 512  # a larger one saves blocks, but lets a longer row fall to one lane


@dataclass(frozen=True)
class BalancedCsr(Format):
    """The pattern's own arrays, and a table that one binary search a block fills.

    On the merge path a row takes its entries and `per_lane` more, and a block's share is `slots * per_lane`.
    So the number of blocks follows from the sizes alone. A block takes the rows whose middles lie in its
    share, which are at most `slots`, and divides its slots evenly among them. A row that covers several
    shares is cut into as many equal pieces. With 2 slots and 1 entry a lane:

        a . b .      starts        0 2 3 7 7
        . c . .      columns       0 2 | 1 | 0 1 2 3
        d e f g      path          a b . c . d e f g . .
        . . . .      shares       |0  |1  |2  |3  |4  |5  |
                     first_row     0   1   1   2   2   3   4
                     pieces        1   1   1   2   2   1
    """

    name = "balanced"
    least_per_lane: int
    grain: int
    """A lane takes up to the root of `nnz / grain` entries. Few keep a small product's wait short."""
    is_serial: bool = False
    """Whether a row's first lane takes all its entries, as suits a CPU, which runs the lanes in turn."""

    def __post_init__(self) -> None:
        self.require_slots()
        require_count("least_per_lane", self.least_per_lane, most=_LARGEST_SHARE)
        require_count("grain", self.grain)

    def division(self, rows: int, nnz: int) -> tuple[int, int]:
        """The entries of a lane, and the number of blocks."""
        per_lane = max(min(math.isqrt(nnz // self.grain), _LARGEST_SHARE // self.slots), self.least_per_lane)
        return per_lane, -(-(nnz + rows * per_lane) // (self.slots * per_lane))

    def nbytes(self, pattern: Pattern, rows: Any, itemsize: int) -> int:
        self.require_whole(pattern, rows)
        self.require_sizes(pattern.rows, pattern.nnz)
        table = 4 * len(SHARE_FIELDS) * (self.division(pattern.rows, pattern.nnz)[1] + 1)
        return table + 4 * (pattern.rows + 1) + pattern.nnz * (4 + itemsize + 4 * (not pattern.is_in_order))

    def require_sizes(self, rows: int, nnz: int) -> None:
        self.require_addressable("rows", rows)
        self.require_addressable("positions", nnz + len(SHARE_FIELDS) * self.division(rows, nnz)[1])

    def pack(self, pattern: Pattern, rows: Any) -> Part:
        """It holds the whole matrix, whatever the `rows`."""
        (indptr, indices, _), (per_lane, blocks) = pattern.vectors, self.division(pattern.rows, pattern.nnz)
        shares = empty(indptr, len(SHARE_FIELDS) * (blocks + 1))
        _find_shares(blocks + 1, indptr, pattern.rows, per_lane, self.slots, shares)
        arrays = {"shares": shares, "starts": indptr, "columns": indices}
        return Part(arrays, None, np.broadcast_to(np.int32(1), blocks), carry_rows=blocks)


def find_share(step: Step, starts: Array, rows: Int, per_lane: Int, slots: Int, shares: Array) -> None:
    """Fill the table for the block `step.index`. It reads within `starts`, whatever they hold."""

    def on_path(row: Expr) -> Expr:
        return starts[row].astype("int32").astype("int64") + row.astype("int64") * per_lane

    share = let("share", ir.as_expr(slots * per_lane).astype("int64"))
    place = let("place", step.index.astype("int64") * share)
    row = _last_row_where(step, rows, lambda row: on_path(row) <= place)
    begin, end = let("begin", on_path(row)), let("end", on_path(tirx.min(row + 1, rows)))
    first = let("first", tirx.truncdiv(begin + share - 1, share))
    pieces = let("pieces", tirx.truncdiv(end, share) - first)
    is_piece = let("is_piece", tirx.all(pieces > 1, place + share <= end))
    is_past = tirx.all(~is_piece, row < rows, begin + end < 2 * place)
    length = tirx.truncdiv(end - begin - per_lane + pieces - 1, tirx.max(pieces, 1))
    whole = {"first_piece": step.index, "pieces": 1, "piece_length": MAX_INDEX}
    cut = {"first_piece": first, "pieces": pieces, "piece_length": length}
    fields = {name: tirx.Select(is_piece, cut[name].astype("int32"), ir.as_expr(whole[name])) for name in cut}
    fields["first_row"] = row + is_past.astype("int32")
    with when(step.lane == 0):
        for offset, name in enumerate(SHARE_FIELDS):
            shares[step.index * len(SHARE_FIELDS) + offset] = fields[name]


def _last_row_where(step: Step, rows: Int, holds: Any) -> Expr:
    """From 0 to `rows`. Each lane tries another, so a warp's search waits for memory a fifth as often."""
    low, count = Variable("low", 0), Variable("count", ir.as_expr(rows))
    with as_long_as(count.value > 0):
        stride = let("stride", tirx.truncdiv(count.value, step.lanes + 1) + 1)
        is_reached = Variable("is_reached", 0)
        with when(stride * (step.lane + 1) <= count.value):
            is_reached.value = holds(low.value + stride * (step.lane + 1)).astype("int32")
        passed = let("passed", across_lanes(step, let("reached", is_reached.value))[1] * stride)
        low.value, count.value = low.value + passed, tirx.min(count.value - passed, stride - 1)
    return let("row", low.value)


@kernel(in_warps=True)
def _find_shares(step: Step, starts: Array, rows: Int, per_lane: Int, slots: Int, shares: Array) -> None:
    find_share(step, starts, rows, per_lane, slots, shares)


@walk_of.register
def _walk(layout: BalancedCsr, scope: Scope) -> Walk:
    shares, starts, record = scope.array("shares"), scope.array("starts"), scope.block * len(SHARE_FIELDS)
    first_row, first_piece, pieces, piece_length = (
        scope.let(name, shares[record + offset]) for offset, name in enumerate(SHARE_FIELDS)
    )
    following = scope.let("following", shares[record + len(SHARE_FIELDS)])
    rows = scope.let("rows", tirx.Select(pieces > 1, ir.const(1), following - first_row))
    levels = range(floor_log2(layout.slots))
    shift = scope.let("shift", sum(((rows <= 1 << level).astype("int32") for level in levels), ir.const(0)))

    row = scope.let("row", first_row + tirx.min(scope.member, rows))
    first = scope.let("first", starts[row] + (scope.block - first_piece) * piece_length)
    end = starts[first_row + tirx.min(scope.member + 1, rows)]
    length = scope.let("length", tirx.min(end - first, piece_length))
    if layout.is_serial:
        steps, position = tirx.Select(tirx.EQ(scope.lane, 0), length, ir.const(0)), first + scope.step
    else:
        steps = (length - scope.lane + ((1 << shift) - 1)) >> shift
        position = first + scope.lane + (scope.step << shift)
    leg = Leg(steps, scope.array("columns")[position], position)
    return Walk(shift, row, scope.member < rows, [leg], cut=Cut(scope.block, first_piece, pieces))

"""The walks over the formats that give each entry an index of its own."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.formats import Binned, Csr, EmptyRows, MergePath, PaddedBins, SlicedEll
from sdtvm.formats.empty_rows import WORD_ROWS
from sdtvm.formats.sliced_ell import SHORT_PADDING
from sdtvm.passes.walk import Cut, Leg, Scope, Walk, walk_of
from sdtvm.plan import floor_log2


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
def _csr(layout: Csr, scope: Scope) -> Walk:
    row_count, shift = scope.size("row_count"), floor_log2(layout.lanes)
    row = scope.let("row", scope.block * (layout.slots // layout.lanes) + scope.member)
    bounds = tirx.min(row, row_count), tirx.min(row + 1, row_count)
    return Walk(shift, row, row < row_count, [segment_leg(scope, bounds, shift)])


@walk_of.register
def _empty_rows(layout: EmptyRows, scope: Scope) -> Walk:
    row = scope.let("row", scope.block * layout.slots + scope.member)
    word = scope.let("word", scope.array("bits")[row >> floor_log2(WORD_ROWS)])
    return Walk(0, row, tirx.NE((word >> (row & (WORD_ROWS - 1))) & 1, 0), legs=[])


@walk_of.register
def _binned(layout: Binned, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    row = scope.let("row", scope.array("rows")[place])
    return Walk(shift, row, row >= 0, [segment_leg(scope, (place, place + 1), shift, layout.run)])


@walk_of.register
def _padded_bins(layout: PaddedBins, scope: Scope) -> Walk:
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


@walk_of.register
def _merge_path(layout: MergePath, scope: Scope) -> Walk:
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


@walk_of.register
def _sliced_ell(layout: SlicedEll, scope: Scope) -> Walk:
    slices = scope.array("slices", "int32", 2)
    place = scope.let("place", scope.block * (layout.slots // layout.lanes) + scope.member)
    which = place >> floor_log2(layout.height)
    first, end = scope.let("first", slices[which, 0]), scope.let("end", slices[which + 1, 0])
    in_line = (place & (layout.height - 1)) * layout.lanes + scope.lane
    short = layout.index_bits == 16
    base = scope.let("base", slices[which, 1]) if short else 0
    row = scope.let("row", scope.array("rows")[place]) if layout.window > 1 else place
    position = ((first + scope.step) * (layout.height * layout.lanes) + in_line) * layout.run + scope.item
    stored = scope.array("columns", "uint16" if short else "int32")[position].astype("int32")
    is_entry = tirx.NE(stored, ir.const(SHORT_PADDING)) if short else stored >= 0
    leg = Leg(end - first, base + stored, position, layout.run, is_entry)
    return Walk(floor_log2(layout.lanes), row, place < scope.size("row_count"), [leg])

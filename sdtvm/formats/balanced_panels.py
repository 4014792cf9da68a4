"""Panels of rows, in blocks of equal work."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm.analysis.rows import all_rows, bounds_of
from sdtvm.errors import Refusal
from sdtvm.formats.bin_counts import in_runs
from sdtvm.formats.blocked import require_block
from sdtvm.formats.condensing import Condensed, condense
from sdtvm.formats.counted import Counted, block_work
from sdtvm.formats.format import PADDING, ROW_COST, Part
from sdtvm.formats.walk import Leg, Scope, Team, Walk, has_bit, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, across_lanes, empty, kernel, scan, sequence
from sdtvm.plan import floor_log2, require_count, require_power_of_two

if TYPE_CHECKING:
    from tvm.ir import Expr

_RANK_BITS = 16
_MOST_LINES = (1 << 30) - 1
_MASK_BIT = 1  # the first in a word: ptxas moves bits to predicates in one instruction, except bit 0
_LARGE_TEAM = 3.5  # in the mean: larger teams even the slots out, and have more to combine
_STEPS = 48  # columns of a slot. Waves are added until it has about so many, or teams are too large
_CLASSES = 16  # of length, by which a block sorts its slots, so that a slice has little padding
_REFINEMENTS = 4
_FEW_PANELS, _EVEN = 8, 2  # a block with so few is dealt them by count, if no row passes twice the mean
_LEAST_FILL = 0.5  # of the heads, or there are fewer blocks than a wave


class _Counts(NamedTuple):
    condensed: Condensed
    teams: Any
    """For each slot: its panel, and its team's size and its rank in that."""
    starts: Any
    """The first line of each slice."""
    lines: int


@dataclass(frozen=True)
class BalancedPanels(Counted):
    """Panels of `height` consecutive rows, each dealt out to a team of as many slots as its length needs.

    A panel lists the columns in which it has an entry. A word holds the column, and below it a bit for each
    row that has an entry there. Blocks take consecutive panels of equal work, so a GPU runs them in whole
    waves and neighbours share X in L1. Slots are stored as sliced ELL stores rows.
    With a height of 2, and runs of 1, and one block of 4 slots in slices of 2:

        a . b .      teams     panel 0, ranks 0 and 1 | panel 1, ranks 0 and 1
        . c . .      starts    0                        2                      4
        d e f g                the head of each slice        the rest of each
        . . . .      columns   0    1    | 0    1          2    -    | 2    3
                     masks     01   10   | 01   01         01   00   | 01   01
                     values    a -  - c  | d -  e -        b -  - -  | f -  g -

    It holds all rows of a matrix, and never cuts one: a panel of more than a block's work holds up the call.
    """

    name = "panels"
    LEAST_TEAM = 1.3
    """Slots for a panel, in the mean."""
    height: int
    slice_slots: int
    wave: int
    """The blocks that run at once."""
    run: int = 4
    head: int = 1
    """The lines that every slice has at least. They lie first, so a slot finds them without a load."""

    def __post_init__(self) -> None:
        self.require_slots()
        require_block(self.height, 1, masked=True)
        require_power_of_two("slice_slots", self.slice_slots, self.slots)
        require_power_of_two("run", self.run, 16)
        require_count("wave", self.wave)
        require_count("head", self.head)

    @property
    def line(self) -> int:
        """The words in a line."""
        return self.slice_slots * self.run

    def _count(self, pattern: Pattern, rows: Vector) -> _Counts:
        self.require_whole(pattern, rows)
        if pattern.cols > (most := 1 << 31 - _MASK_BIT - self.height):
            raise Refusal(f"panels of {self.height} rows hold {most:,} columns, not {pattern.cols:,}")
        condensed = condense(pattern, all_rows(pattern), self.height, 1)
        bounds, panels = condensed.blocks.vectors.indptr, condensed.blocks.rows
        blocks, run_log2 = self._blocks(panels, condensed.blocks.nnz), floor_log2(self.run)
        self.require_addressable("slots", slots := blocks * self.slots)
        before = self._work_before(
            condensed.blocks, blocks, pattern.max_length <= _EVEN * pattern.mean_length
        )

        teams, lines = empty(rows, 2 * slots).reshape(slots, 2), empty(rows, slots // self.slice_slots)
        _assign_slots(blocks, bounds, before, panels, blocks, self.slots, run_log2, teams)
        _count_lines(len(lines), bounds, teams, self.slice_slots, run_log2, self.head, lines)
        listed = scan(lines)
        self.require_addressable("cells", listed.total * max(self.line * self.height, 2))
        return _Counts(condensed, teams, listed.starts, listed.total)

    def _blocks(self, panels: int, words: int) -> int:
        slots = min(max(words / _STEPS, self.LEAST_TEAM * panels), _LARGE_TEAM * panels)
        blocks = math.ceil(slots / (self.slots * self.wave)) * self.wave
        filled = max(words / (_LEAST_FILL * self.run * self.head), self.LEAST_TEAM * panels)
        blocks = min(blocks, math.ceil(filled / self.slots))
        each = -(-panels // blocks) if panels else 1
        return -(-panels // each) if each < _FEW_PANELS else blocks

    def _work_before(self, panels: Pattern, blocks: int, is_even: bool) -> Vector:
        """Of each panel. A short one counts as a slot's share, so no block takes more panels than slots."""
        bounds, slots = panels.vectors.indptr, blocks * self.slots
        if (is_even and panels.rows <= blocks * _FEW_PANELS) or panels.rows == slots:
            return sequence(bounds, panels.rows + 1)
        share = -(-(panels.nnz + panels.rows * self.height) // (slots - panels.rows))
        for _ in range(_REFINEMENTS):  # each share suffices, and is no larger than the last
            _weigh_panels(panels.rows, bounds, self.height, share, work := empty(bounds, panels.rows))
            listed = scan(work)
            self.require_addressable("steps", listed.total)
            share = -(-listed.total // slots)
        return listed.starts

    @property
    def team_totals(self) -> int:
        return self.height * (self.slots + 1)

    def _nbytes(self, counts: _Counts, itemsize: int) -> int:
        tables = counts.teams.nbytes + counts.starts.nbytes
        return counts.lines * self.line * (4 + self.height * (4 + itemsize)) + tables

    def _fill(self, pattern: Pattern, counts: _Counts) -> Part:
        condensed, teams, starts, lines = counts
        (bounds, columns, _), positions = condensed.blocks.vectors, lines * self.line
        stored, places, words = (empty(starts, positions) for _ in range(3))
        slices = starts, len(starts) - 1, floor_log2(self.slice_slots), floor_log2(self.run)
        _fill_lines(positions, bounds, teams, *slices, self.head, self.height, stored, places)
        cells, masks = condensed.cells(pattern, stored, masked=True)
        _list_words(positions, stored, places, columns, masks, self.height, words)

        def work() -> Any:
            lines_in_block = np.diff(starts[:: self.slots // self.slice_slots]).astype(np.int64)
            return lines_in_block * self.line * self.height + ROW_COST * self.slots

        arrays = {"teams": teams, "starts": starts, "masked_columns": words}
        blocks = len(teams) // self.slots
        sizes = {"row_count": pattern.rows, "slices": len(starts) - 1}
        return Part(arrays, cells, block_work(pattern, blocks, work), sizes)


def _least(low: Int, high: Int, suffices: Callable[[Expr], Expr]) -> Expr:
    """The least number from `low` on that suffices. `high` does, and so does any above one that does."""
    lower, upper = Variable("low", low), Variable("high", high)
    with as_long_as(lower.value < upper.value):
        middle = let("middle", lower.value + ((upper.value - lower.value) >> 1))
        with when(suffices(middle)):
            upper.value = middle
        with otherwise():
            lower.value = middle + 1
    return let("least", lower.value)


@kernel
def _weigh_panels(step: Step, bounds: Array, height: Int, share: Int, work: Array) -> None:
    work[step.index] = tirx.max(bounds_of(bounds, step.index)[1] + height, share)


@kernel(in_warps=True)
def _assign_slots(
    step: Step,
    bounds: Array,
    before: Array,
    panels: Int,
    blocks: Int,
    slots: Int,
    run_log2: Int,
    teams: Array,
) -> None:
    """A step takes a block, and finds the fewest runs a slot with which its panels' teams fit."""
    total = let("total", before[panels].astype("int64"))

    def first_panel(block: Expr) -> Expr:
        """The first whose middle lies in this block's share of the work, or in a later one."""

        def is_reached(panel: Expr) -> Expr:
            twice_middle = before[panel].astype("int64") + before[panel + 1].astype("int64")
            return twice_middle * blocks >= total * block * 2

        return _least(0, panels, is_reached)

    first, end = first_panel(step.index), first_panel(step.index + 1)

    def team_size(panel: Expr, runs: Expr) -> Expr:
        return let("size", tirx.truncdiv(in_runs(bounds_of(bounds, panel)[1], run_log2) - 1, runs) + 1)

    def fits(runs: Expr) -> Expr:
        needed = Variable("needed", 0)
        for panel in loop("panel", first + step.lane, end, step.lanes):
            needed.value += tirx.max(team_size(panel, runs), 1)
        return across_lanes(step, needed.value)[1] <= slots

    runs = _least(1, tirx.max(in_runs(bounds[end] - bounds[first], run_log2), 1), fits)
    own, taken = teams.from_(2 * step.index * slots), Variable("taken", 0)
    for kind in loop("kind", 0, tirx.min(runs, _CLASSES)):
        for turn in loop("turn", first, end, step.lanes):
            size = Variable("size", 0)
            with when((panel := let("panel", turn + step.lane)) < end):
                wanted = let("wanted", tirx.max(team_size(panel, runs), 1))
                own_runs = tirx.truncdiv(in_runs(bounds_of(bounds, panel)[1], run_log2) - 1, wanted)
                slack = runs - 1 - tirx.max(own_runs, 0)
                with when(tirx.EQ(tirx.truncdiv(slack, tirx.truncdiv(runs - 1, _CLASSES) + 1), kind)):
                    size.value = wanted
            earlier, in_turn = across_lanes(step, size.value)
            for rank in loop("rank", 0, size.value):
                slot = let("slot", taken.value + earlier + rank)
                own[2 * slot], own[2 * slot + 1] = panel, size.value << _RANK_BITS | rank
            taken.value += in_turn
    for slot in loop("slot", taken.value + step.lane, slots, step.lanes):
        own[2 * slot], own[2 * slot + 1] = PADDING, 0


def _line(which: Expr, start: Expr, line: Expr, slices: Int, head: Int) -> Expr:
    """Where a line of a slice lies. The heads of all slices come first, so no load is needed to find one."""
    return tirx.Select(line < head, which * head, start + (slices - 1 - which) * head) + line


def _team(word: Expr) -> Team:
    return Team(rank=word & ((1 << _RANK_BITS) - 1), size=word >> _RANK_BITS)


@kernel
def _count_lines(
    step: Step, bounds: Array, teams: Array, slice_slots: Int, run_log2: Int, head: Int, lines: Array
) -> None:
    longest = Variable("longest", 0)
    for slot in loop("slot", step.index * slice_slots, (step.index + 1) * slice_slots):
        length, team = bounds_of(bounds, let("panel", teams[2 * slot]))[1], _team(teams[2 * slot + 1])
        with when(length > team.rank):
            longest.value = tirx.max(longest.value, tirx.truncdiv(length - team.rank - 1, team.size) + 1)
    lines[step.index] = tirx.max(in_runs(longest.value, run_log2), head)


@kernel
def _fill_lines(
    step: Step,
    bounds: Array,
    teams: Array,
    starts: Array,
    slices: Int,
    slice_log2: Int,
    run_log2: Int,
    head: Int,
    height: Int,
    stored: Array,
    places: Array,
) -> None:
    """A step takes a word. Adjacent slots take adjacent columns, which may share a cache line of X."""
    line, item = let("line", step.index >> (slice_log2 + run_log2)), step.index & ((1 << run_log2) - 1)
    which, in_slice = step.owner(starts, slices, line), (step.index >> run_log2) & ((1 << slice_log2) - 1)
    own_line = let("own_line", line - starts[which])
    line = let("moved", _line(which, starts[which], own_line, slices, head))
    own = teams.from_(2 * let("slot", (which << slice_log2) + in_slice))
    (first, length), team = bounds_of(bounds, let("panel", own[0])), _team(own[1])
    turn = let("turn", (own_line << run_log2) + item)
    offset = let("offset", turn.astype("int64") * team.size + team.rank)
    by_item = (((line << run_log2) + item) << slice_log2) + in_slice
    word = let("word", (((line << slice_log2) + in_slice) << run_log2) + item)
    place = let("place", tirx.Select(height > 1, by_item, word))
    stored[place] = tirx.Select(offset < length, first + offset.astype("int32"), PADDING)
    places[word] = place


@kernel
def _list_words(
    step: Step, stored: Array, places: Array, columns: Array, masks: Array, height: Int, words: Array
) -> None:
    block = let("block", stored[place := let("place", places[step.index])])
    words[step.index] = tirx.if_then_else(
        block >= 0, (columns[block] << height | masks[place]) << _MASK_BIT, 0
    )


@walk_of.register
def _walk(layout: BalancedPanels, scope: Scope) -> Walk:
    height, width, run = layout.height, layout.slice_slots, layout.run
    teams, starts = scope.array("teams", "int32", 2), scope.array("starts")
    slot = scope.let("slot", scope.block * layout.slots + scope.member)
    which, in_slice = slot >> floor_log2(width), scope.member & (width - 1)
    first, end = scope.let("first", starts[which]), scope.let("end", starts[which + 1])
    panel, team = scope.let("panel", teams[slot, 0]), _team(scope.let("team", teams[slot, 1]))
    line = _line(which, first, scope.step, scope.size("slices"), layout.head)
    position = (line * width + in_slice) * run + scope.item
    word = scope.array("masked_columns")[position]
    if height > 1:  # a load then takes one column's values, and not a run's
        position = ((line * run + scope.item) * width + in_slice) * height + scope.fellow
    fellow = scope.fellow if height > 1 else 0
    # Unlike a maximum, the idle mask shows the CUDA compiler that the head needs no test.
    steps = ((end - first - layout.head) & _MOST_LINES) + layout.head
    column, is_own = word >> (height + _MASK_BIT), has_bit(word, fellow + _MASK_BIT)
    leg = Leg(steps, column, position, run, tirx.NE(word, 0), is_own)
    row = panel * height + fellow
    return Walk(0, row, tirx.all(panel >= 0, row < scope.size("row_count")), [leg], height, team=team)

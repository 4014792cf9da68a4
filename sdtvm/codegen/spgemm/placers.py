"""Adding a row's products to an array of sums. The placers differ in how a column finds its slot there."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sdtvm.analysis.column_masks import WORD_LOG2
from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.base import Chosen, Placer
from sdtvm.codegen.spgemm.job import Clip, Job
from sdtvm.codegen.spgemm.shares import SharedSums
from sdtvm.codegen.spgemm.team import SlotFinder, Team
from sdtvm.formats.spgemm.sizing import Demand, Sizing
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.matrix import MAX_INDEX

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Stretch:
    """The entries of C's row that one pass computes: all of them, unless the room is too small."""

    columns: Array
    count: Expr
    low: Expr
    """The first of the columns."""


@dataclass(frozen=True)
class Layout:
    """How a placer divides its room: a directory of `directory_words`, then the copies of the sums."""

    directory_words: Int
    slots: Expr
    """In each copy."""
    reach: Int = MAX_INDEX
    """A stretch spans fewer columns than this."""


@dataclass(frozen=True)
class SlotPlacer(Placer):
    takes_any_row = True

    @abstractmethod
    def directory_words(self, rows: RowAnalysis, sizing: Sizing) -> Counts: ...

    def slots(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return sizing.expected_columns(rows)

    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return self.directory_words(rows, sizing) + self.slots(rows, sizing) * sizing.value_words

    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand:
        return sizing.for_values(rows, self.directory_words(rows, sizing), self.slots(rows, sizing))

    @abstractmethod
    def lay_out(self, team: Team, job: Job, value_words: int) -> Layout: ...

    @abstractmethod
    def prepare(
        self, team: Team, layout: Layout, stretch: Stretch, clear: Callable[[Expr], None]
    ) -> SlotFinder:
        """Build the directory and `clear` each entry's slot. Returns the way from columns to their slots."""

    def entries(self, team: Team, stretch: Stretch) -> Iterator[tuple[Expr, Expr]]:
        """A loop over each entry's place in the stretch and its slot."""
        for place in team.each("place", stretch.count):
            yield place, place

    def write_values(self, team: Team, job: Job) -> None:
        dtype = job.C.payloads.dtype
        layout = self.lay_out(team, job, value_words := job.C.payloads.itemsize // 4)
        # A directory is an even number of words. The room is whole values, so rounding up costs no slot.
        first = layout.directory_words if value_words <= 2 else (layout.directory_words + 3) & -4
        sums = team.room.from_(first).view("sums", dtype)
        own_sums = sums.from_(let("own", team.copy * layout.slots))
        row_start, row_stop = job.extent_in_c()
        shared = job.share and SharedSums(job.share, row_stop - row_start, dtype)

        def clear(slot: Expr) -> None:
            sums[slot] = 0
            for copy in loop("copy", 1, team.copies):
                sums[copy * layout.slots + slot] = 0

        for start, stretch, clip in _stretches(team, job, layout, row_start, row_stop):
            slots_of = self.prepare(team, layout, stretch, clear)
            team.sync()
            team.add_products(job, clip, own_sums, slots_of)
            for place, slot in self.entries(team, stretch):
                total = Variable("total", sums[slot])
                for copy in loop("copy", 1, team.copies):
                    total.value += sums[copy * layout.slots + slot]
                with when(job.share.count == 1 if job.share else True):
                    job.C.payloads[start + place] = total.value
                if shared:
                    with otherwise():
                        shared.add(start - row_start + place, total.value)
        if job.share and shared:
            with when(job.share.count > 1):
                shared.finish(team, job.C.payloads.from_(row_start))


def _stretches(
    team: Team, job: Job, layout: Layout, row_start: Expr, row_stop: Expr
) -> Iterator[tuple[Expr, Stretch, Clip]]:
    """Cut C's row into stretches that fit the layout. Yields where each starts, and the columns it covers."""
    columns = job.C.keys
    start, low = Variable("start", row_start), Variable("low", job.low)
    has_more = Variable("has_more", False, "bool")
    for _ in team.rounds(has_more):
        count = Variable("count", tirx.min(row_stop - start.value, layout.slots))
        with when(job.high - low.value >= layout.reach):
            last = low.value + (layout.reach - 1)
            count.value = (
                bits.first_above(columns, start.value, start.value + count.value, last) - start.value
            )
        is_partial, high = let("is_partial", count.value < row_stop - row_start), Variable("high", -1)
        with when(tirx.all(is_partial, count.value > 0)):
            high.value = columns[start.value + count.value - 1]
        stretch = Stretch(columns.from_(start.value), count.value, low.value)
        yield start.value, stretch, Clip(low.value, high.value, is_partial)
        start.value += count.value
        has_more.value = start.value < row_stop
        with when(has_more.value):
            low.value = columns[start.value]


@dataclass(frozen=True)
class Band(SlotPlacer):
    """A slot for every column of the row's window, so a column's slot is its distance from the first."""

    def directory_words(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return np.zeros_like(rows.window)

    def slots(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return rows.window

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        return sizing.can_afford(self.room(rows, sizing), rows)

    def lay_out(self, team: Team, job: Job, value_words: int) -> Layout:
        most = tirx.truncdiv(team.room_words, team.copies * value_words)
        slots = let("slots", tirx.min(job.high - job.low + 1, most))
        return Layout(0, slots, reach=slots)

    def prepare(
        self, team: Team, layout: Layout, stretch: Stretch, clear: Callable[[Expr], None]
    ) -> SlotFinder:
        for _, slot in self.entries(team, stretch):
            clear(slot)
        return lambda columns: [column - stretch.low for column in columns]

    def entries(self, team: Team, stretch: Stretch) -> Iterator[tuple[Expr, Expr]]:
        for place, column in team.each_element(stretch.columns, stretch.count):
            yield place, column - stretch.low


@dataclass(frozen=True)
class Rank(SlotPlacer):
    """A mask and a rank for every word of the window, after HSMU-SpGEMM. Only occupied words are touched.

    columns  1 3 | . . | 8 9 10      masks  .x.x | ? | xxx.
    slots    0 1 | . . | 2 3 4       ranks  0    | ? | 2
    """

    def directory_words(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return -(-rows.window_words * 16 // 7)  # `lay_out` keeps an eighth of the room for the sums

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        directory = self.directory_words(rows, sizing)
        is_less_than_columns = (directory <= self.slots(rows, sizing)) & (2 * directory <= sizing.room)
        return sizing.can_afford(self.room(rows, sizing), rows) | is_less_than_columns

    def lay_out(self, team: Team, job: Job, value_words: int) -> Layout:
        _, window_words = job.window_in_words()
        fits = let("fits", window_words * 16 <= team.room_words * 7)
        words = let("words", tirx.Select(fits, window_words, team.room_words >> 2))
        slots = let("slots", tirx.truncdiv(team.room_words - 2 * words, team.copies * value_words))
        return Layout(2 * words, slots, let("reach", tirx.Select(fits, MAX_INDEX, (words - 1) << WORD_LOG2)))

    def prepare(
        self, team: Team, layout: Layout, stretch: Stretch, clear: Callable[[Expr], None]
    ) -> SlotFinder:
        directory = team.room.view("directory", "uint32")  # each word's mask, then its rank
        first = let("first", bits.word_of(stretch.low))
        for place, column in team.each_element(stretch.columns, stretch.count):
            clear(place)
            word = let("word", bits.word_of(column))
            with when(tirx.any(place == 0, word != bits.word_of(stretch.columns[tirx.max(place - 1, 0)]))):
                directory[2 * (word - first)] = 0
                directory[2 * (word - first) + 1] = place.astype("uint32")
        team.sync()
        for _, column in team.each_element(stretch.columns, stretch.count):
            team.set_bits(directory, 2 * (bits.word_of(column) - first), bits.bit_of(column))

        def slot_of(column: Expr) -> Expr:
            at = let("at", 2 * tirx.max(bits.word_of(column) - first, 0))
            return let("slot", directory[at + 1].astype("int32") + bits.bits_below(directory[at], column))

        return lambda columns: list(map(slot_of, columns))


@dataclass(frozen=True)
class Search(SlotPlacer):
    """A binary search of the row's columns. Its room follows their number, whatever the window."""

    def directory_words(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return self.slots(rows, sizing) + 2

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        return self.room(rows, sizing) <= sizing.room

    def lay_out(self, team: Team, job: Job, value_words: int) -> Layout:
        slots = let("slots", tirx.truncdiv(team.room_words - 1, team.copies * value_words + 1))
        return Layout((slots + 1) & ~1, slots)  # an even number of words keeps float64 aligned

    def prepare(
        self, team: Team, layout: Layout, stretch: Stretch, clear: Callable[[Expr], None]
    ) -> SlotFinder:
        for place, column in team.each_element(stretch.columns, stretch.count):
            clear(place)
            team.room[place] = column

        def slots_of(columns: list[Expr]) -> list[Expr]:
            """The searches go in step, so that their loads overlap."""
            slots, left = [Variable("slot", 0) for _ in columns], Variable("left", stretch.count)
            with as_long_as(left.value > 1):
                half = let("half", left.value >> 1)
                for slot, column in zip(slots, columns, strict=True):
                    middle = let("middle", slot.value + half)
                    slot.value = tirx.Select(team.room[middle] <= column, middle, slot.value)
                left.value -= half
            return [slot.value for slot in slots]

        return slots_of

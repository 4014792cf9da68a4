"""The Team: the threads that work on one row, and the fast memory that they share.

An accumulator is written once against this interface. Its form here is a team of one, for the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.analysis.column_masks import WORD_LOG2
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.job import Clip, Job, Rows
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, when

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Batch:
    """Entries of B that one thread has loaded together, each with the value of A that scales it."""

    keys: list[Expr]
    payloads: list[Expr]
    scales: list[Expr]
    are_real: list[Expr | bool]
    is_one_row: bool = True
    """Whether all come from one row of B, and so have different keys."""


SlotFinder = Callable[[list["Expr"]], list["Expr"]]
"""From a batch's columns to their slots. A product that is not real has column 0, and its slot is unused."""


@dataclass(frozen=True)
class Words:
    """A row's columns, or a stretch of them, as `count` masks in ascending order. A mask may be empty."""

    masks: Array
    count: Expr
    first: Int
    numbers: Array | None = None
    """The word of each mask, counted from `first`. Without it the masks are those of consecutive words."""

    def first_column(self, place: Expr) -> Expr:
        return (self.first + (place if self.numbers is None else self.numbers[place])) << WORD_LOG2


class Team:
    """`room` is `room_words` 32-bit words with unknown contents."""

    member: Int = 0
    size: Int = 1
    size_log2: Int = 0
    copies: Int = 1
    """The number of private copies of the row's sums."""
    copy: Int = 0
    """The one that this thread adds to."""

    def __init__(self, room: Array, room_words: Expr) -> None:
        self.room, self.room_words = room, room_words

    def each(self, name: str, count: Int) -> Iterator[Expr]:
        """A loop over `range(count)`, divided among the members."""
        return loop(name, self.member, count, self.size)

    def each_element(self, array: Array, count: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Like `each`, with the element of an array in main memory."""
        for place in self.each("place", count):
            yield place, let("element", array[place])

    def fill(self, array: Array, count: Int, value: float) -> None:
        for place in self.each("place", count):
            array[place] = value

    def sync(self) -> None:
        """Wait for the team, and see what it wrote. A whole block must take any branch round this."""

    def any(self, condition: Expr) -> Expr:
        """Whether the condition holds for any thread that `sync` waits for. It syncs too."""
        return let("any", condition)

    def rounds(self, has_more: Variable) -> Iterator[None]:
        """A loop that may hold a `sync`. It runs until no team that it waits for `has_more`."""
        goes_on = Variable("goes_on", True, "bool")
        with as_long_as(goes_on.value):
            yield
            goes_on.value = self.any(has_more.value)

    def scan(self, number: Expr) -> tuple[Int, Expr]:
        """The sum of the number over the members before this one, and over all."""
        return 0, let("sum", number)

    def set_bits(self, masks: Array, place: Expr, mask: Expr) -> Expr:
        """Add the bits to a mask that others may be adding to. Returns what it held before."""
        held = let("held", masks[place])
        masks[place] = held | mask
        return held

    def claim(self, keys: Array, place: Expr, free: int, key: Expr) -> Expr:
        """Put the key in this place if that is `free`. Returns what it held before."""
        held = let("held", keys[place])
        with when(held == free):
            keys[place] = key
        return held

    def add_products(self, job: Job, clip: Clip, sums: Array, slots_of: SlotFinder) -> None:
        """Add each product within the clip to its column's slot, and sync."""
        for batch in self.batches(job, job.B, clip):
            (slot,) = slots_of(batch.keys)
            sums[slot] += batch.scales[0] * batch.payloads[0]

    def batches(self, job: Job, rows: Rows, clip: Clip | None = None) -> Iterator[Batch]:
        """Walk the `rows` of B that the job's entries name, and sync at the end. Each entry comes once."""
        for entry in loop("entry", job.first, job.stop):
            start, stop = span_of(job.A.keys[entry], rows, clip)
            scale = let("scale", job.A.payloads[entry])
            for place in loop("place", start, stop):
                yield Batch([let("key", rows.keys[place])], [rows.payloads[place]], [scale], [True])

    def masks_of_b(self, job: Job, clip: Clip | None = None) -> Iterator[tuple[Expr, Expr]]:
        """The same walk over B's words and masks, one at a time."""
        for batch in self.batches(job, job.B_masks, clip):
            for word, mask, is_real in zip(batch.keys, batch.payloads, batch.are_real, strict=True):
                with when(is_real):
                    yield word, mask

    def list_columns(self, words: Words, columns: Array) -> Expr:
        """Write the columns of `words` in ascending order, and return their number."""
        written = Variable("written", 0)
        for place in loop("place", 0, words.count):
            mask = Variable("mask", words.masks[place])
            with as_long_as(mask.value != bits.no_bits()):
                columns[written.value] = words.first_column(place) + bits.lowest_bit(mask.value)
                mask.value = bits.without_lowest_bit(mask.value)
                written.value += 1
        return written.value

    def rank(self, masks: Array, count: Expr, ranks: Array) -> Expr:
        """Give each mask the number of bits in those before it, sync, and return the number in all."""
        # Members take runs of an odd length, so that they read different banks of shared memory.
        run = let("run", ((count + self.size - 1) >> self.size_log2) | 1)
        start = let("start", self.member * run)
        stop = let("stop", tirx.min(start + run, count))
        own = Variable("own", 0)
        for place in loop("place", start, stop):
            ranks[place] = own.value
            own.value += bits.count_bits(masks[place])
        before, total = self.scan(own.value)
        if ir.constant_of(before) != 0:
            for place in loop("place", start, stop):
                ranks[place] += before
        self.sync()
        return total


def span_of(row: Expr, rows: Rows, clip: Clip | None) -> tuple[Expr, Expr]:
    """Where a row's entries within the clip start and stop."""
    row = let("b_row", row)
    start, stop = Variable("start", rows.indptr[row]), Variable("stop", rows.indptr[row + 1])
    if clip is not None:
        with when(clip.is_needed):
            start.value = bits.first_above(rows.keys, start.value, stop.value, clip.low - 1)
            stop.value = bits.first_above(rows.keys, start.value, stop.value, clip.high)
    return start.value, stop.value

"""A GPU block's rows of a product with CSR, as a segmented sum.

Its warps take equal shares of the rows and entries, as in merge-path SpMV, whatever the rows' lengths.
In a step each lane has a few adjacent entries, and the rows that end among them are marked in shared memory:

    terms    a  b  c  d | e  f  g  h | i  j  k  l          y[7] = carry + a + b
    marks    .  7  .  . | .  .  .  . | 8  .  9  .          y[8] = c + ... + i,  y[9] = j + k,  carry = l

A warp's first row may have begun in earlier warps, so those are joined last, by the same sum.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.fusion.arithmetic import Number
from sdtvm.fusion.blocks import THREADS, WARPS
from sdtvm.fusion.csr import Csr, Numbers, only_if, plus
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.matrix import MAX_INDEX
from sdtvm.plan import LOAD_BYTES, WARP, WARP_LOG2

if TYPE_CHECKING:
    from tvm.ir import Expr

_LANE_WORDS = 4  # of terms in a step. More would leave too few registers for loading the next
_UNMARKED = -1


class Shares:
    """The rows and entries at which a block's warps begin, found once in a launch."""

    def __init__(self, A: Csr, first: Expr, end: Expr, thread: Expr) -> None:
        self.rows, self.entries = (
            Array.allocate(name, WARPS + 1, scope="shared") for name in ("rows", "entries")
        )
        warp, before = thread // WARP, let("before", A.work_before(first))
        work = let("work", before + (A.work_before(end) - before) * warp // WARPS)
        row = A.row_at(work, first, end, thread % WARP, WARP)
        entry = A.starts[row] + (work - A.work_before(row)).astype("int32")
        with when(thread % WARP == 0):
            self.rows[warp], self.entries[warp] = row, tirx.min(entry, A.starts[tirx.min(row + 1, end)])
        with when(thread == 0):
            self.rows[WARPS], self.entries[WARPS] = end, A.starts[end]


def allocate_marks(thread: Expr) -> Array:
    """For all of a kernel's products, each of which leaves them unmarked."""
    marks = Array.allocate("marks", THREADS * _LANE_WORDS, scope="shared")
    for place in loop("place", thread, THREADS * _LANE_WORDS, THREADS):
        marks[place] = _UNMARKED
    return marks


class GpuProduct:
    """Making it starts the loads of A, which need not wait for other blocks."""

    def __init__(self, A: Csr, shares: Shares, marks: Array, y: Numbers, thread: Expr) -> None:
        self._A, self._shares, self._marks, self._y, self._thread = A, shares, marks, y, thread
        self._warp, self._lane, self._per_lane = thread // WARP, thread % WARP, _LANE_WORDS // y.parts
        self._first, self._end = (let("row", shares.rows[self._warp + side]) for side in (0, 1))
        self._begin, self._finish = (let("entry", shares.entries[self._warp + side]) for side in (0, 1))
        self._columns = Array.allocate("columns", self._per_lane)
        self._values, self._heads = A.values.like("values", self._per_lane), y.like("heads", WARPS, "shared")
        self._row, self._bounds = Variable("row", self._first), Array.allocate("bounds", 2)
        self._fetch_entries(self._begin & -self._per_lane)
        self._fetch_bounds()

    def multiply(self, x: Numbers | None) -> None:
        y, per_lane, carries = self._y, self._per_lane, self._y.like("carries", WARPS, "shared")
        (carry := y.like("carry", 1))[0] = y.zero
        end = tirx.max(self._finish, self._begin + 1)  # empty rows need a step too
        for base in loop("base", let("base", self._begin & -per_lane), end, WARP * per_lane):
            terms = self._terms(x, base)
            self._fetch_entries(base + WARP * per_lane)
            self._mark_rows(base, let("limit", tirx.min(base + WARP * per_lane, self._finish)))
            marks = self._take_marks()
            tail = only_if(self._lane == 0, carry[0])
            for term, mark in zip(terms, marks, strict=True):
                tail = only_if(mark < 0, plus(tail, term))
            before, after = self._scan(tail, tirx.any(*(mark >= 0 for mark in marks)))
            total = tuple(tirx.Select(self._lane == 0, *pair) for pair in zip(carry[0], before, strict=True))
            for term, mark in zip(terms, marks, strict=True):
                total = plus(total, term)
                with when(mark >= 0):
                    self._store(mark, total)
                total = only_if(mark < 0, total)
            carry[0] = tuple(intrinsics.from_lane(part, WARP - 1) for part in after)
        with when(self._lane == 0):
            carries[self._warp] = carry[0]
        intrinsics.sync_block()
        with when(self._thread < WARP):
            warp, rows = self._thread % WARPS, self._shares.rows
            ends_a_row = let("ends_a_row", rows[warp] < rows[warp + 1])
            before, _ = self._scan(carries[warp], ends_a_row)
            with when(tirx.all(ends_a_row, self._thread < WARPS)):
                y[rows[warp]] = plus(only_if(warp > 0, before), self._heads[warp])
        intrinsics.sync_block()

    def _fetch_entries(self, base: Expr) -> None:
        """In aligned vectors, which may begin before the share and end after it."""
        first = let("first", base + self._lane * self._per_lane)
        for source, target in (
            (Numbers(self._A.columns, 1), self._columns),
            (self._A.values, self._values.array),
        ):
            words = self._per_lane * source.parts
            width = min(words, LOAD_BYTES // source.array.itemsize)
            for word in range(words):
                target[word] = 0  # or the register would be held through all other phases
            for word in range(0, words, width):
                with when(first + word // source.parts < self._finish):
                    loaded = source.array.load_vector("loaded", (first * source.parts + word) // width, width)
                    for place, value in enumerate(loaded, word):
                        target[place] = value

    def _terms(self, x: Numbers | None, base: Expr) -> list[Number]:
        entries = [base + self._lane * self._per_lane + slot for slot in range(self._per_lane)]
        terms, dtype = self._y.like("terms", self._per_lane), self._y.array.dtype
        are_own = [let("is_own", tirx.all(self._begin <= own, own < self._finish)) for own in entries]
        for slot in range(self._per_lane):
            terms[slot] = self._y.zero
        with when(entries[0] < self._finish):
            columns = (
                let("column", tirx.Select(own, self._columns[slot], 0)) for slot, own in enumerate(are_own)
            )
            gathered = [self._A.gather(x, *own, dtype) for own in zip(entries, columns, strict=True)]
            for slot, term_of in enumerate(gathered):
                terms[slot] = only_if(are_own[slot], term_of(self._values.load(slot, dtype)))
        return [terms[slot] for slot in range(self._per_lane)]

    def _fetch_bounds(self) -> None:
        row = let("row", self._row.value + self._lane)
        for side in (0, 1):
            self._bounds[side] = tirx.if_then_else(row < self._end, self._A.starts[row + side], MAX_INDEX)

    def _mark_rows(self, base: Expr, limit: Expr) -> None:
        """Those that end by `limit`. One without an entry in the share is done at once."""
        ended = Variable("ended", WARP)
        with as_long_as(ended.value >= WARP):
            row, stop = let("row", self._row.value + self._lane), let("stop", self._bounds[1])
            with when(stop <= limit):
                with when(tirx.max(self._bounds[0], self._begin) < stop):
                    self._marks[self._warp * WARP * self._per_lane + stop - 1 - base] = row
                with otherwise():
                    self._store(row, self._y.zero)
            ended.value = tirx.popcount(intrinsics.ballot(stop <= limit)).astype("int32")
            with when(ended.value > 0):
                self._row.value += ended.value
                self._fetch_bounds()

    def _take_marks(self) -> list[Expr]:
        intrinsics.sync_warp()
        marks = self._marks.load_vector("own_marks", self._thread, self._per_lane)
        self._marks.store_vector(self._thread, [ir.const(_UNMARKED)] * self._per_lane)
        intrinsics.sync_warp()
        return marks

    def _store(self, row: Expr, total: Number) -> None:
        with when(row == self._first):
            self._heads[self._warp] = total
        with otherwise():
            self._y[row] = total

    def _scan(self, tail: Number, restarts: Expr) -> tuple[Number, Number]:
        """The sums of the lanes' tails, from the last that `restarts` up to the lane before, and to this."""
        below = let("below", (intrinsics.ballot(restarts) | 1) << (WARP - 1 - self._lane).astype("uint32"))
        for distance in (1 << step for step in range(WARP_LOG2)):
            earlier = tuple(intrinsics.from_below(part, distance) for part in tail)
            tail = plus(only_if(below >> (WARP - distance) == 0, earlier), tail)
        return tuple(intrinsics.from_below(part, 1) for part in tail), tail

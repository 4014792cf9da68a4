"""A team on the GPU: a power of two of a block's threads.

Its size is read at run time, so one binary serves every bin of every matrix. Teams within a warp
keep step by warp barriers, and larger ones by the block's, so a loop that holds a barrier runs as
often for one team as for its neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.job import Clip, Job, Rows
from sdtvm.codegen.spgemm.team import Batch, SlotFinder, Team, Words
from sdtvm.codegen.spgemm.walk import Stage, Walk
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.ir.scans import scan_warp, scan_warps
from sdtvm.plan import WARP, WARP_LOG2

_KEPT_SUMS = {"float32": 3}  # and 1 of any wider dtype; more would spill registers
_FEW_BITS = 4  # a thread lists a mask this sparse alone; for a fuller one the warp's one store is cheaper


class GpuTeam(Team):
    """`block` is its block's entry in the table of bins.

    With `copies` = 0 there, all its groups add to one array of sums by atomics. Otherwise the first
    `copies` groups have an array each. A group's step stays within one row of B, whose columns differ,
    so such sums need no atomics, and repeat bit for bit.
    """

    def __init__(
        self, thread: Expr, block: Mapping[str, Expr], room: Array, room_words: Expr, stage: Stage, batch: int
    ) -> None:
        super().__init__(room, room_words)
        self.thread, self.batch = thread, batch
        self.size_log2 = size_log2 = block["team_log2"]
        self.size = let("team_size", 1 << size_log2)
        self.member = let("member", thread & (self.size - 1))
        self.is_lock_free = let("is_lock_free", block["copies"] > 0)
        self.copies = let("copies", tirx.max(block["copies"], 1))
        self.copy = let("copy", (self.member >> block["lanes_log2"]) & (self.copies - 1))
        self.spans_warps = let("spans_warps", size_log2 > WARP_LOG2)
        self.warp_size = let("warp_size", tirx.min(self.size, WARP))
        """The team's threads in one warp."""
        self._warp_sums = Array.allocate("warp_sums", WARP, scope="shared")
        groups = let("groups", tirx.Select(self.is_lock_free, self.copies, self.size >> block["lanes_log2"]))
        self._walk = Walk(self, thread, block, groups, stage, batch)

    def each_element(self, array: Array, count: Expr) -> Iterator[tuple[Expr, Expr]]:
        for first in loop("first", self.member, count, self.size * self.batch):
            places = [let("place", first + step * self.size) for step in range(self.batch)]
            elements = [
                let("element", tirx.if_then_else(place < count, array[place], ir.const(0, array.dtype)))
                for place in places
            ]
            for place, element in zip(places, elements, strict=True):
                with when(place < count):
                    yield place, element

    def sync(self) -> None:
        with when(self.spans_warps):
            intrinsics.sync_block()
        with otherwise():
            intrinsics.sync_warp()

    def any(self, condition: Expr) -> Expr:
        holds = Variable("holds", condition)
        with when(self.spans_warps):
            holds.value = intrinsics.any_in_block(holds.value)
        with otherwise():
            intrinsics.sync_warp()
            holds.value = intrinsics.any_in_warp(holds.value)
        return holds.value

    def scan(self, number: Expr) -> tuple[Int, Expr]:
        before, total = (Variable("sum", part) for part in scan_warp(number, self.thread, self.warp_size))
        with when(self.spans_warps):
            earlier, total.value = self._scan_warps(total.value)
            before.value += earlier
        return before.value, total.value

    def _scan_warps(self, warp_sum: Expr) -> tuple[Expr, Expr]:
        """For a team of several warps: the sum of a warp's number over the earlier warps, and over all."""
        warps = let("warps", self.size >> WARP_LOG2)
        return scan_warps(warp_sum, self.thread, warps, self._warp_sums)

    def set_bits(self, masks: Array, place: Expr, mask: Expr) -> Expr:
        return intrinsics.atomic("Or", masks[place], mask)

    def claim(self, keys: Array, place: Expr, free: int, key: Expr) -> Expr:
        return intrinsics.atomic("CAS", keys[place], free, key)

    def add_products(self, job: Job, clip: Clip, sums: Array, slots_of: SlotFinder) -> None:
        kept = _KeptSums(sums)
        for batch in self.batches(job, job.B, clip):
            products = list(
                zip(slots_of(batch.keys), batch.scales, batch.payloads, batch.are_real, strict=True)
            )
            with when(self.is_lock_free):
                for together in [products] if batch.is_one_row else ([product] for product in products):
                    _add_apart(sums, together)
            with otherwise():
                for slot, scale, value, is_real in products:
                    with when(is_real):
                        if batch.is_one_row:
                            intrinsics.atomic("Add", sums[slot], scale * value)
                        else:
                            kept.add(slot, scale * value)
        kept.flush()
        self.sync()

    def batches(self, job: Job, rows: Rows, clip: Clip | None = None) -> Iterator[Batch]:
        return self._walk.batches(job, rows, clip)

    def list_columns(self, words: Words, columns: Array) -> Expr:
        """Each warp lists a stretch of the masks, one for each of its threads at a time."""
        lane = let("lane", self.member & (WARP - 1))
        warps_log2 = let("warps_log2", tirx.max(self.size_log2 - WARP_LOG2, 0))
        stretch = let("stretch", ((words.count - 1) >> warps_log2) + 1)
        start = Variable("start", (self.member >> WARP_LOG2) * stretch)
        stop = let("stop", tirx.min(start.value + stretch, words.count))
        written, total = Variable("written", 0), Variable("total", 0)
        with when(self.spans_warps):
            for place in loop("place", start.value + lane, stop, WARP):
                total.value += bits.count_bits(words.masks[place])
            written.value, total.value = self._scan_warps(scan_warp(total.value, self.thread, WARP)[1])

        goes_on = Variable("goes_on", True, "bool")
        with as_long_as(goes_on.value):
            mask, first_column = Variable("mask", bits.no_bits()), Variable("first_column", 0)
            with when(start.value + lane < stop):
                mask.value = words.masks[start.value + lane]
                with when(mask.value != bits.no_bits()):
                    first_column.value = words.first_column(start.value + lane)
            before, found = scan_warp(bits.count_bits(mask.value), self.thread, self.warp_size)
            self._list_bits(mask, first_column.value, columns.from_(written.value + before))
            written.value += found
            start.value += self.warp_size
            goes_on.value = intrinsics.any_in_warp(start.value < stop)
        return tirx.max(total.value, written.value)

    def _list_bits(self, mask: Variable, first_column: Expr, columns: Array) -> None:
        """Each thread's mask goes to its own `columns`. The whole warp helps, whatever its teams."""
        lane, place = let("lane", self.thread & (WARP - 1)), Variable("place", columns.offset)
        is_full = let("is_full", bits.count_bits(mask.value) > _FEW_BITS)
        waiting, out = Variable("waiting", intrinsics.ballot(is_full)), Array(columns.buffer)
        with as_long_as(waiting.value != bits.no_bits()):
            owner = let("owner", bits.lowest_bit(waiting.value))
            theirs, column, start = (
                intrinsics.from_lane(own, owner) for own in (mask.value, first_column, place.value)
            )
            with when((theirs & bits.bit_of(lane)) != bits.no_bits()):
                out[start + bits.bits_below(theirs, lane)] = column + lane
            waiting.value = bits.without_lowest_bit(waiting.value)
        with when(tirx.Not(is_full)), as_long_as(mask.value != bits.no_bits()):
            out[place.value] = first_column + bits.lowest_bit(mask.value)
            mask.value = bits.without_lowest_bit(mask.value)
            place.value += 1


def _add_apart(sums: Array, products: list[tuple[Expr, Expr, Expr, Expr | bool]]) -> None:
    """Add products whose slots all differ, across the group too. So the loads can all come first."""
    zero = ir.const(0, sums.dtype)
    held = [let("held", tirx.if_then_else(is_real, sums[slot], zero)) for slot, _, _, is_real in products]
    for before, (slot, scale, value, is_real) in zip(held, products, strict=True):
        with when(is_real):
            sums[slot] = before + scale * value
    intrinsics.sync_warp()


class _KeptSums:
    """A thread's sums for its last few slots, in registers.

    A hub's row adds to the same few columns over and over, and its atomics would queue there.
    """

    def __init__(self, sums: Array) -> None:
        self._sums = sums
        self._ways = [
            (Variable("kept_slot", -1), Variable("kept", 0, sums.dtype))
            for _ in range(_KEPT_SUMS.get(sums.dtype, 1))
        ]

    def add(self, slot: Expr, term: Expr) -> None:
        with when(tirx.all(*(held.value != slot for held, _ in self._ways))):
            self._write(*self._ways[-1])
            for older, newer in pairwise(reversed(self._ways)):
                older[0].value, older[1].value = newer[0].value, newer[1].value
            self._ways[0][0].value, self._ways[0][1].value = slot, 0
        for held, total in self._ways:
            total.value = tirx.Select(held.value == slot, total.value + term, total.value)

    def flush(self) -> None:
        for way in self._ways:
            self._write(*way)

    def _write(self, slot: Variable, total: Variable) -> None:
        with when(slot.value >= 0):
            intrinsics.atomic("Add", self._sums[slot.value], total.value)

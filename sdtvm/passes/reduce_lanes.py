"""Lane reduction: the lanes of a row become threads, whose totals are then combined."""

from __future__ import annotations

from abc import ABC, abstractmethod

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ir import intrinsics
from sdtvm.ir.device_functions import shuffle_xor
from sdtvm.passes import nest
from sdtvm.passes.spread_slots import on_slot
from sdtvm.plan import WARP, floor_log2


def reduce_lanes() -> tvm.transform.Pass:
    """Spread a block's rows and lanes over threadIdx.y. threadIdx.x must already hold dense columns.

    Before:
        for member in range(slots >> shift):
            total = identity
            for lane in range(1 << shift):
                accumulate into total
            store

    After:
        for slot in thread_binding(slots, "threadIdx.y"):
            member, lane = slot >> shift, slot & ((1 << shift) - 1)
            total = identity
            accumulate into total
            combine the totals of a row's lanes: by shuffles in a warp, then through shared memory
            if lane == 0:
                store

    There are no atomics and the order is fixed, so results repeat bit for bit.
    """
    return nest.part_pass("reduce_lanes", lambda func: _TotalsReducer(func).build())


class LaneReducer(ABC):
    """Rewrites one part. A subclass knows what its lanes hold."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self.func = func
        self.slots, self.slot = int(func.attrs[nest.SLOTS]), Var("slot", "int32")
        loops = ir.find(func.body, tirx.For)
        (self.lanes,) = (loop for loop in loops if nest.has_role(loop, nest.Role.LANES))
        columns = nest.bound_to(func, "threadIdx.x")
        self.column_lane, self.column_lanes = columns.loop_var, int(columns.extent)
        self.warp_slots = WARP // self.column_lanes

    @abstractmethod
    def exchange_in_warp(self, distance: int) -> tirx.Stmt:
        """Combine with the thread whose number differs by the bit `distance`."""

    @abstractmethod
    def exchange_in_block(self, warp: Expr, warps: Expr) -> tirx.Stmt:
        """The first of a row's `warps` combines with the others."""

    def build(self) -> tirx.Stmt:
        body = nest.rewrite_role(self.func, nest.Role.ROWS, self._spread)

        def add_slot_axis(loop: tirx.For) -> tirx.For:
            if ir.axis_of(loop) != "threadIdx.x":
                return loop
            return ir.bound_loop(self.slot, self.slots, "threadIdx.y", loop)

        return ir.rewrite(body, tirx.For, add_slot_axis)

    def _spread(self, rows: tirx.For) -> tirx.Stmt:
        statements = ir.statements_of(rows.body)
        place = next(place for place, node in enumerate(statements) if nest.has_role(node, nest.Role.LANES))
        before, store = statements[:place], statements[place + 1 :]
        entries = on_slot(self.slot, rows, before, self.lanes)
        if ir.constant_of(self.lanes.extent) == 1:
            return ir.seq(entries, *store)
        stores = ir.when(tirx.EQ(self.lanes.loop_var, 0), ir.seq(*store))
        return ir.seq(entries, self._within_warps(), self._across_warps(), stores)

    def _within_warps(self) -> tirx.Stmt:
        """A butterfly. Its conditions hold for a whole block, so every thread meets every shuffle."""
        rest = ir.seq()
        for level in reversed(range(floor_log2(self.warp_slots))):
            exchange = self.exchange_in_warp(self.column_lanes << level)
            rest = ir.when(self.lanes.extent > (1 << level), ir.seq(exchange, rest))
        return rest

    def _across_warps(self) -> tirx.Stmt | None:
        if self.slots <= self.warp_slots:
            return None
        warp, warps = (tirx.truncdiv(slots, self.warp_slots) for slots in (self.slot, self.lanes.extent))
        return ir.when(self.lanes.extent > self.warp_slots, self.exchange_in_block(warp, warps))

    def through_shared(self, publish: tirx.Stmt, collect: tirx.Stmt) -> tirx.Stmt:
        return ir.seq(
            ir.when(tirx.EQ(self.slot & (self.warp_slots - 1), 0), publish),
            intrinsics.barrier(),
            ir.when(tirx.EQ(self.lanes.loop_var, 0), collect),
        )


class _TotalsReducer(LaneReducer):
    def __init__(self, func: tirx.PrimFunc) -> None:
        super().__init__(func)
        (rows,) = (loop for loop in ir.find(func.body, tirx.For) if nest.has_role(loop, nest.Role.ROWS))
        self.totals = ir.find(rows, tirx.BufferStore)[0].buffer  # a row begins by setting them
        self.height = int(self.totals.shape[0])
        # A combiner may name its argument twice, and a shuffle must run exactly once.
        self.other = ir.buffer("neighbour", (1,), self.totals.dtype, "local")

    def _absorb(self, fellow: Expr, other: Expr) -> tirx.Stmt:
        return tirx.BufferStore(self.totals, nest.combine(self.func, self.totals[fellow], other), [fellow])

    def _within_warps(self) -> tirx.Stmt:
        butterfly = super()._within_warps()
        return ir.seq(tirx.AllocBuffer(self.other), butterfly) if ir.statements_of(butterfly) else butterfly

    def exchange_in_warp(self, distance: int) -> tirx.Stmt:
        def exchange(fellow: Expr) -> tirx.Stmt:
            fetch = tirx.BufferStore(self.other, shuffle_xor(self.totals[fellow], distance), [0])
            return ir.seq(fetch, self._absorb(fellow, self.other[0]))

        return ir.unrolled("fellow", self.height, exchange)

    def exchange_in_block(self, warp: Expr, warps: Expr) -> tirx.Stmt:
        """The rows of a group take turns with one buffer: more shared memory would be taken from L1."""
        partials = ir.buffer(
            "partials", (self.slots // self.warp_slots, self.column_lanes), self.totals.dtype, "shared"
        )

        def exchange(fellow: Expr) -> tirx.Stmt:
            publish = tirx.BufferStore(partials, self.totals[fellow], [warp, self.column_lane])
            collect = ir.loop(
                "later",
                warps - 1,
                lambda later: self._absorb(fellow, partials[warp + later + 1, self.column_lane]),
            )
            if self.height > 1 and isinstance(collect, tirx.For):  # or it would be most of the code
                collect = ir.rolled(collect)
            return ir.seq(ir.when(fellow > 0, intrinsics.barrier()), self.through_shared(publish, collect))

        return ir.seq(tirx.AllocBuffer(partials), ir.unrolled("fellow", self.height, exchange))

"""Lane reduction for a head-wise operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ir.device_functions import shuffle_xor
from sdtvm.ops.head_wise import components, merge_in
from sdtvm.passes import nest
from sdtvm.passes.reduce_lanes import LaneReducer


def merge_lanes() -> tvm.transform.Pass:
    """As `reduce_lanes`, for a state that is a tuple.

    Before:
        state = identity
        for lane, step in grid(lanes, steps):
            state = merge(state, term)

    After, in each thread:
        state = identity
        for step in range(steps):
            state = merge(state, term)
        for each other lane, by shuffles in a warp and then through shared memory:
            term = that lane's state
            state = merge(state, term)
    """
    return nest.part_pass("merge_lanes", lambda func: _StateMerger(func).build())


class _StateMerger(LaneReducer):
    @cached_property
    def merge(self) -> tirx.Stmt:
        """A part without entries has none, and no lanes."""
        return merge_in(self.func.body)

    def exchange_in_warp(self, distance: int) -> tirx.Stmt:
        return self._merge_with(lambda state, at: shuffle_xor(state[at], distance))

    def exchange_in_block(self, warp: Expr, warps: Expr) -> tirx.Stmt:
        shape = self.slots // self.warp_slots, self.column_lanes
        shared = {
            state: ir.buffer(f"partial_{state.name}", (*state.shape, *shape), state.dtype, "shared")
            for state, _ in components(self.merge)
        }

        def publish(state: Var, _: Var, at: Expr) -> tirx.Stmt:
            return tirx.BufferStore(shared[state], state[at], [at, warp, self.column_lane])

        def collect(later: Expr) -> tirx.Stmt:
            return self._merge_with(lambda state, at: shared[state][at, warp + later + 1, self.column_lane])

        collects = ir.loop("later", warps - 1, collect)
        collects = ir.rolled(collects) if isinstance(collects, tirx.For) else collects
        return ir.seq(
            *map(tirx.AllocBuffer, shared.values()), self.through_shared(self._each(publish), collects)
        )

    def _merge_with(self, other: Callable[[Var, Expr], Expr]) -> tirx.Stmt:
        return ir.seq(
            self._each(lambda state, term, at: tirx.BufferStore(term, other(state, at), [at])), self.merge
        )

    def _each(self, statement: Callable[[Var, Var, Expr], tirx.Stmt]) -> tirx.Stmt:
        def over_registers(state: Var, term: Var) -> tirx.Stmt:
            return ir.unrolled("v", int(state.shape[0]), lambda at: statement(state, term, at))

        return ir.seq(*(over_registers(*pair) for pair in components(self.merge)))

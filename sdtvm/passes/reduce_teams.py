"""Segmented reduction: the members of a team run at once, and then combine their totals."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.ir import emit, intrinsics
from sdtvm.passes import nest

_FAN_IN = 8  # a team of over twice as many first folds its totals into so many
_IN_FLIGHT = 4  # loads from shared memory


def reduce_teams() -> tvm.transform.Pass:
    """Free the members of a team from passing their totals on, so that each can be a thread.

    Before:
        for member in range(slots):
            if rank == 0: total[:] = identity
            accumulate into total
            if rank == size - 1:
                for fellow in range(height): store total[fellow]

    After:
        for member in range(slots):
            total[:] = identity
            accumulate into total
            shared[:, member] = total[:]
            barrier()
            for fellow in range(rank, height, size):
                store the combination of shared[fellow, member - rank :][:size]

    A team of one stores from its registers, and a large team combines in two stages. The order is fixed, so
    results repeat bit for bit. `reduce_lanes` must follow, and makes the members threads.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        def free(rows: tirx.For) -> tirx.Stmt:
            *before, mark = ir.statements_of(rows.body)
            if not isinstance(mark, tirx.AttrStmt) or mark.attr_key != nest.TEAM:
                return rows
            *bindings, start, lanes = before
            ending = emit.record(_Team(func, rows.loop_var, mark, start).finish)
            return ir.with_body(rows, ir.seq(*bindings, start.then_case, lanes, ending))

        return nest.rewrite_role(func, nest.Role.ROWS, free)

    return nest.part_pass("reduce_teams", transform)


class _Team:
    """Emits what follows a member's entries."""

    def __init__(self, func: tirx.PrimFunc, member: Var, mark: tirx.AttrStmt, start: tirx.Stmt) -> None:
        self.func, self.member, self.rank, self.size = func, member, mark.node, mark.value
        self.store, self.totals = mark.body.then_case, ir.find(start, tirx.BufferStore)[0].buffer
        self.height = int(self.totals.shape[0])
        columns = nest.bound_to(func, "threadIdx.x")
        self.column_lane = columns.loop_var
        # One slot more puts the rows of a panel in different banks.
        shape = self.height, int(func.attrs[nest.SLOTS]) + 1, int(columns.extent)
        self.shared = ir.buffer("team_totals", shape, self.totals.dtype, "shared.dyn")

    def finish(self) -> None:
        emit.do(tirx.AllocBuffer(self.shared))
        with emit.when(tirx.EQ(self.size, 1)):
            emit.do(self.store)
        with emit.otherwise():
            emit.do(ir.unrolled("fellow", self.height, lambda at: self._save(at, self.rank, self.totals[at])))

        is_large = emit.let("is_large", self.size > 2 * _FAN_IN)
        with emit.when(intrinsics.any_in_block(is_large)):
            with emit.when(is_large):
                for task in emit.loop("task", self.rank, self.height * _FAN_IN, self.size):
                    fellow, first = tirx.truncdiv(task, _FAN_IN), tirx.truncmod(task, _FAN_IN)
                    emit.do(self._save(fellow, first, self._combined(fellow, first, self.size, _FAN_IN)))
            intrinsics.sync_block()

        with emit.when(self.size > 1):
            for fellow in emit.loop("fellow", self.rank, self.height, self.size):
                total = self._combined(fellow, ir.const(0), tirx.Select(is_large, _FAN_IN, self.size), 1)
                emit.do(self._store_one(fellow, total))

    def _saved(self, fellow: Expr, rank: Expr) -> TensorLoad:
        return self.shared[fellow, self.member - self.rank + rank, self.column_lane]

    def _save(self, fellow: Expr, rank: Expr, total: Expr) -> tirx.Stmt:
        return tirx.BufferStore(self.shared, total, self._saved(fellow, rank).indices)

    def _combined(self, fellow: Expr, first: Expr, end: Expr, stride: int) -> Expr:
        """Of the totals that the ranks `range(first, end, stride)` have saved."""
        total = emit.Variable("combined", self._saved(fellow, first))
        for start in emit.loop("start", first + stride, end, _IN_FLIGHT * stride):
            for rank in (start + turn * stride for turn in range(_IN_FLIGHT)):
                with emit.when(rank < end):
                    other = emit.Variable("other", self._saved(fellow, rank))
                    total.value = nest.combine(self.func, total.value, other.value)
        return total.value

    def _store_one(self, fellow: Expr, total: Expr) -> tirx.Stmt:
        store = self.store
        if nest.has_role(store, nest.Role.FELLOWS):
            store = ir.substitute(store.body, {store.loop_var: fellow})
        return ir.replace_loads(store, {self.totals: total})

"""Tiles of X in shared memory."""

from __future__ import annotations

import tvm
from tvm import s_tir, tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.ir import emit, intrinsics
from sdtvm.passes import nest

TILE = "x_tile"
"""The name of the buffer in shared memory."""


def stage_tiles(batch: int) -> tvm.transform.Pass:
    """Copy the tile that a leg reads to shared memory, `batch` rows a thread at a time, and gather there.

    Before:
        for round in range(rounds):
            with in_tile(first, count):
                if is_entry: x = X[first + offsets[position], column]

    After:
        for row in range(slot, count, slots):
            tile[row, column_lane] = X[first + row, column]
        barrier()
        for round in range(rounds):
            x = tile[offsets[position], column_lane]

    A gather from L2 moves a sector of 32 bytes for even one number. Padding is gathered from the tile too,
    which saves instructions, and is masked when the entries are combined.
    The loads must be batched, and the rows be threads. `jam_columns` then widens the tile to all columns.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        return _Stager(func, batch).build() if nest.TILE_CAPACITY in func.attrs else func.body

    return nest.part_pass("stage_tiles", transform)


class _Stager:
    """Rewrites one part."""

    def __init__(self, func: tirx.PrimFunc, batch: int) -> None:
        self.func, self.batch, self.X = func, batch, func.params[0]
        slots, column_lanes = nest.bound_to(func, "threadIdx.y"), nest.bound_to(func, "threadIdx.x")
        self.slot, self.slots, self.column_lane = slots.loop_var, int(slots.extent), column_lanes.loop_var
        self.mark = next(own for own in ir.find(func.body, tirx.AttrStmt) if own.attr_key == nest.IN_TILE)
        shape = int(func.attrs[nest.TILE_CAPACITY]), int(column_lanes.extent)
        self.tile = ir.buffer(TILE, shape, self.X.dtype, "shared.dyn")

    def build(self) -> tirx.Stmt:
        (block,) = (own for own in ir.find(self.func.body, s_tir.SBlock) if own.iter_vars)
        *bindings, rows = ir.statements_of(block.body)
        copy = emit.record(lambda: self._copy(block.iter_vars[1].var))
        body = ir.seq(*bindings, copy, ir.rewrite(rows, tirx.AttrStmt, self._gather_from_tile))
        return ir.rewrite(self.func.body, tirx.SeqStmt, lambda old: body if old.same_as(block.body) else old)

    def _gather_from_tile(self, mark: tirx.AttrStmt) -> tirx.Stmt:
        def move(load: TensorLoad) -> Expr:
            if not load.source.same_as(self.X):
                return load
            return self.tile[Analyzer().simplify(load.indices[0] - mark.node), self.column_lane]

        def unmask(branch: tirx.IfThenElse) -> tirx.Stmt:
            return branch.then_case if ir.uses(branch.then_case, [self.tile]) else branch

        if mark.attr_key != nest.IN_TILE:
            return mark
        return ir.rewrite(ir.rewrite(mark.body, TensorLoad, move), tirx.IfThenElse, unmask)

    def _copy(self, column: Var) -> None:
        first, count = self.mark.node, self.mark.value
        emit.do(tirx.AllocBuffer(self.tile))
        for start in emit.loop("start", self.slot, count, self.batch * self.slots):
            rows = [start + turn * self.slots for turn in range(self.batch)]
            held = emit.Array.allocate("held", self.batch, self.X.dtype)
            for turn, row in enumerate(rows):
                held[turn] = self.X[first + tirx.min(row, count - 1), column]
            for turn, row in enumerate(rows):
                with emit.when(row < count):
                    emit.do(tirx.BufferStore(self.tile, held[turn], [row, self.column_lane]))
        intrinsics.sync_block()

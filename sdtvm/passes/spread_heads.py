"""A head-wise operator's heads and columns on a GPU's threads."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, Var
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.ir.device_functions import shuffle_xor
from sdtvm.ops.head_wise import SUM, WIDTH, footprint_of
from sdtvm.passes import nest
from sdtvm.plan import LOAD_BYTES, Tiling, floor_log2
from sdtvm.programs.heads import HeadLayout


def spread_heads(tiling: Tiling, *, in_vectors: bool) -> tvm.transform.Pass:
    """Give each head some of a slot's column lanes, and each of those its own columns, as `HeadLayout` says.

    Before:
        for block, head in grid(blocks, heads):
            for column in range(width):
                total += q[column] * K[j, head, column]

    After:
        for block, tile, column_lane in thread_binding(blocks, tiles, column_lanes):
            head, lane = tile * heads a tile + column_lane // lanes, column_lane % lanes
            for repeat, v in unroll(repeats, vector):
                total += q[repeat * vector + v] * K[j, head, (repeat * lanes + lane) * vector + v]
            add up the totals of the head's lanes, by shuffles

    Past the last head a thread works on that one again, and stores nothing. Without `in_vectors` the
    operands' loads and stores are scalar, and the sums stay the same.
    """
    return nest.part_pass("spread_heads", lambda func: _Spreader(func, tiling, in_vectors).build())


class _Spreader:
    def __init__(self, func: tirx.PrimFunc, tiling: Tiling, in_vectors: bool) -> None:
        self.blocks = func.body
        self.heads = func.body.body
        self.layout = HeadLayout(tiling, footprint_of(func))
        self.in_vectors = set(func.params[: int(func.attrs[nest.OPERANDS])] if in_vectors else ())
        self.tile, self.column_lane = Var("tile", "int32"), Var("column_lane", "int32")
        self.lane = self.column_lane & (self.layout.lanes - 1)
        self.head = self.tile * self.layout.heads + (self.column_lane >> floor_log2(self.layout.lanes))
        is_whole = Analyzer().can_prove_equal(self.heads.extent % self.layout.heads, 0)
        self.has_head = ir.const(True, "bool") if is_whole else self.head < self.heads.extent
        allocated = (node.buffer for node in ir.find(func.body, tirx.AllocBuffer))
        self.shrunk = {
            old: ir.buffer(old.name, (self.layout.own(int(old.shape[0])),), old.dtype, "local")
            for old in allocated
            if int(old.shape[0]) > 1
        }

    def build(self) -> tirx.Stmt:
        heads, layout = self.heads, self.layout
        head = tirx.Bind(heads.loop_var, tirx.min(self.head, heads.extent - 1))
        body = ir.seq(
            head, ir.rewrite(heads.body, (tirx.For, tirx.BufferStore, tirx.AllocBuffer), self._spread)
        )
        body = ir.bound_loop(self.column_lane, layout.tiling.column_lanes, "threadIdx.x", body)
        tiles = Analyzer().simplify(tirx.ceildiv(heads.extent, layout.heads))
        body = ir.bound_loop(self.tile, tiles, "blockIdx.y", body)
        return ir.bound_loop(self.blocks.loop_var, self.blocks.extent, "blockIdx.x", body)

    def _spread(self, node: tirx.Stmt) -> tirx.Stmt:
        if isinstance(node, tirx.AllocBuffer):
            return tirx.AllocBuffer(self.shrunk.get(node.buffer, node.buffer))
        if isinstance(node, tirx.For):
            return self._own_columns(node) if WIDTH in node.annotations else node
        is_single = node.buffer.scope() == "global" and not ir.uses(node, self.shrunk)
        return ir.when(tirx.And(self.has_head, tirx.EQ(self.lane, 0)), node) if is_single else node

    def _own_columns(self, loop: tirx.For) -> tirx.Stmt:
        layout, width = self.layout, int(loop.annotations[WIDTH])
        vector, is_sum = layout.vector(width), SUM in loop.annotations
        memory = [array for array in map(ir.accessed, ir.accesses(loop.body)) if array.scope() == "global"]
        is_store = isinstance(loop.body, tirx.BufferStore) and loop.body.buffer.scope() == "global"
        is_whole = ir.constant_of(loop.extent) == layout.own(width) * layout.lanes

        def one_vector(repeat: Expr) -> tirx.Stmt:
            first = (repeat * layout.lanes + self.lane) * vector

            def at(element: Expr) -> tirx.Stmt:
                own = ir.replace_buffers(loop.body, self.shrunk, lambda _: [repeat * vector + element])
                return ir.substitute(own, {loop.loop_var: first + element})

            if vector == 1 or not memory or not self.in_vectors.issuperset(memory):
                whole = ir.unrolled("v", vector, at)
            elif is_store:
                whole = ir.stored_together(vector, at)
            else:
                whole = ir.in_loads("v", vector, LOAD_BYTES // ir.itemsize(memory[0]), at)
            whole = ir.when(self.has_head, whole) if is_store else whole
            if is_whole or not (memory or is_sum):  # what lies past the width is then never seen
                return whole
            clear = None if is_store or is_sum else ir.unrolled("v", vector, lambda v: _cleared(at(v)))
            return ir.seq(clear, ir.when(first < loop.extent, whole))

        own = ir.unrolled("repeat", layout.repeats(width), one_vector)
        return ir.seq(own, self._add_lanes(loop.body.buffer)) if is_sum else own

    def _add_lanes(self, total: Var) -> tirx.Stmt:
        distances = (1 << level for level in range(floor_log2(self.layout.lanes)))
        sums = (total[0] + shuffle_xor(total[0], distance) for distance in distances)
        return ir.seq(*(tirx.BufferStore(total, own, [0]) for own in sums))


def _cleared(load: tirx.BufferStore) -> tirx.Stmt:
    return tirx.BufferStore(load.buffer, ir.const(0, load.buffer.dtype), load.indices)

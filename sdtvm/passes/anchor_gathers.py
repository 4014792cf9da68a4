"""Address hoisting for the gather from X."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, PointerType, PrimType, TensorLoad
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.ir.device_functions import pin, pin_shared
from sdtvm.passes import nest
from sdtvm.passes.stage_tiles import TILE


def anchor_gathers() -> tvm.transform.Pass:
    """Give each thread of the fused kernel a pointer to its own first column of X.

    Before:
        x = X[row, tile * 128 + column_lane * 4 + v]

    After:
        own_X = pin(&X[0, tile * 128 + column_lane * 4])
        x = own_X[row, v]

    A gather's address is then one multiply-add. Left alone, the CUDA compiler saves two registers by
    rebuilding the pointer at every load, and the inner loop grows by half. A tile of X in shared memory
    gets such a pointer too.
    """
    return nest.main_pass("anchor_gathers", lambda func: _anchor_tile(_anchor(func)))


def _anchor(func: tirx.PrimFunc) -> tirx.PrimFunc:
    X = func.params[0]
    loads = (load for load in ir.find(func.body, TensorLoad) if load.source.same_as(X))
    gathers = [load for load in loads if ir.constant_of(load.indices[0]) is None]  # not a part's own anchor
    if not gathers:
        return func
    simplify = Analyzer().simplify
    inner_loops = {loop.loop_var: 0 for loop in ir.find(func.body, tirx.For) if ir.axis_of(loop) is None}
    first_column = simplify(ir.substitute(gathers[0].indices[1], inner_loops))
    own = ir.buffer("own_X", X.shape, X.dtype)

    def rebase(load: TensorLoad) -> Expr:
        return (
            own[load.indices[0], simplify(load.indices[1] - first_column)] if load.source.same_as(X) else load
        )

    def declare(loop: tirx.For) -> tirx.For:
        if ir.axis_of(loop) != "threadIdx.x":
            return loop
        # A lone column lane is 0, but ptxas cannot know. It would load X's address anew for every gather.
        column = first_column + loop.loop_var if ir.constant_of(loop.extent) == 1 else first_column
        declaration = tirx.DeclBuffer(own, data=pin(X[0, column]))
        return ir.with_body(loop, ir.seq(declaration, ir.rewrite(loop.body, TensorLoad, rebase)))

    return func.with_body(ir.rewrite(func.body, tirx.For, declare))


def _anchor_tile(func: tirx.PrimFunc) -> tirx.PrimFunc:
    accesses = [access for access in ir.accesses(func.body) if ir.accessed(access).name == TILE]
    if not accesses:
        return func
    tile, (_, _, column_lane, _) = ir.accessed(accesses[0]), accesses[0].indices
    own = ir.buffer("own_tile", tile.shape, tile.dtype, tile.scope())
    address = pin_shared(tile[0, 0, column_lane, 0])
    pointer = tirx.reinterpret(PointerType(PrimType(tile.dtype), tile.scope()), address)

    def declare(node: tirx.AllocBuffer) -> tirx.Stmt:
        return ir.seq(node, tirx.DeclBuffer(own, data=pointer)) if node.buffer.same_as(tile) else node

    body = ir.replace_buffers(func.body, {tile: own}, lambda repeat, row, _, v: [repeat, row, ir.const(0), v])
    return func.with_body(ir.rewrite(body, tirx.AllocBuffer, declare))

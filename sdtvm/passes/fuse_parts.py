"""Horizontal fusion: all parts of a decomposition in one launch."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, IRModule, Var

from sdtvm import ir
from sdtvm.errors import CompileError
from sdtvm.ir.device_functions import last_to_arrive
from sdtvm.passes import nest
from sdtvm.runtime.binary import MAX_GRID_Y


def fuse_parts() -> tvm.transform.Pass:
    """Lay the parts' blocks end to end in one grid. The parts must agree on the other three axes.

    Before:
        def merge():        for block in thread_binding(merge_blocks): A(block)
        def merge_finish(): for block in thread_binding(merge_blocks): if block == first: F()
        def binned():       for block in thread_binding(binned_blocks): B(block)

    After:
        def main():
            for block in thread_binding(merge_blocks + binned_blocks):
                if block < merge_blocks:
                    A(block)
                    if last_to_arrive(arrivals[first], pieces): F()
                else:
                    B(block - merge_blocks)

    A finisher needs no second launch: whichever of a row's blocks ends last runs it. It reads the pieces
    in their own order, so the result does not depend on which block that is.
    """
    return nest.module_pass("fuse_parts", _fuse)


def _fuse(mod: IRModule) -> IRModule:
    functions = nest.in_order(mod)
    leader = next(iter(functions.values()))
    block, tile, slot, column_lane = (Var(name, "int32") for name in ("block", "tile", "slot", "column_lane"))
    _, tiles, slots, column_lanes = (loop.extent for loop in _axis_loops(leader))

    parts: dict[str, tuple[Expr, Expr, list[tirx.Stmt]]] = {}
    blocks = ir.const(0)
    for name, func in functions.items():
        loops, owner = _axis_loops(func), str(func.attrs.get(nest.FINISHES, name))
        if int(loops[2].extent) != int(slots):
            raise CompileError(
                f"{name} has {int(loops[2].extent)} slots, and {next(iter(functions))} has {int(slots)}; "
                "on a GPU, give every format plan.schedule.slots"
            )
        if owner == name:
            parts[name] = blocks, blocks + loops[0].extent, []
            blocks = parts[name][1]
        begin, _, stages = parts[owner]
        places = block - begin, _unless_single(tile, tiles), slot, _unless_single(column_lane, column_lanes)
        stage = ir.substitute(
            loops[-1].body, dict(zip((loop.loop_var for loop in loops), places, strict=True))
        )
        stages.append(stage if owner == name else _on_arrival(stage, owner, tile, tiles))

    *earlier, body = (ir.seq(*stages) for _, _, stages in parts.values())
    for (_, end, _), branch in reversed(list(zip(parts.values(), earlier, strict=False))):
        body = ir.when(block < end, branch, body)
    body = ir.bound_loop(column_lane, column_lanes, "threadIdx.x", _pool_shared(body))
    body = _over_tiles(tile, tiles, ir.bound_loop(slot, slots, "threadIdx.y", body))
    return nest.entry_module(ir.bound_loop(block, blocks, "blockIdx.x", body), leader)


def _unless_single(axis: Var, extent: Expr) -> Expr:
    return ir.const(0) if ir.constant_of(extent) == 1 else axis


def _axis_loops(func: tirx.PrimFunc) -> list[tirx.For]:
    return [nest.bound_to(func, axis) for axis in nest.GRID_AXES]


def _on_arrival(finisher: tirx.Stmt, part: str, tile: Var, tiles: Expr) -> tirx.Stmt:
    arrivals = ir.buffer(f"{part}_arrivals", (Var("cut_blocks", "int32"), tiles), "int32")

    def elect(awaits: tirx.AttrStmt) -> tirx.Stmt:
        if awaits.attr_key != nest.AWAITS:
            return awaits
        last = last_to_arrive(arrivals[awaits.node, tile], awaits.value)
        return ir.when(last, awaits.body.then_case)

    return ir.rewrite(finisher, tirx.AttrStmt, elect)


def _pool_shared(body: tirx.Stmt) -> tirx.Stmt:
    """Like-named shared buffers become one: a block runs one part, and a barrier precedes its finisher."""
    pool: dict[tuple[str, ...], Var] = {}
    pooled: dict[Var, Var] = {}

    def hoist(allocation: tirx.AllocBuffer) -> tirx.Stmt:
        old = allocation.buffer
        if old.scope() != "shared":
            return allocation
        pooled[old] = pool.setdefault((old.name, *map(str, map(int, old.shape))), old)
        return ir.seq()

    body = ir.rewrite(body, tirx.AllocBuffer, hoist)
    return ir.seq(*map(tirx.AllocBuffer, pool.values()), ir.substitute(body, pooled))


def _over_tiles(tile: Var, tiles: Expr, body: tirx.Stmt) -> tirx.Stmt:
    """Tiles of dense columns run along blockIdx.y, and on along blockIdx.z if they may pass its limit."""
    count = ir.constant_of(tiles)
    if count == 1:
        return ir.substitute(body, {tile: 0})
    if count is not None and count <= MAX_GRID_Y:
        return ir.bound_loop(tile, tiles, "blockIdx.y", body)
    high, low = Var("tile_high", "int32"), Var("tile_low", "int32")
    body = ir.seq(tirx.Bind(tile, high * MAX_GRID_Y + low), ir.when(tile < tiles, body))
    body = ir.bound_loop(low, tirx.min(tiles, MAX_GRID_Y), "blockIdx.y", body)
    return ir.bound_loop(high, tirx.ceildiv(tiles, MAX_GRID_Y), "blockIdx.z", body)

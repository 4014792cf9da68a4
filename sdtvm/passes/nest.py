"""The loop nest of a part: the form that format decomposition makes and the other passes rewrite.

    for block, column in grid(blocks, k):
        with sblock(part):
            for member in range(slots >> shift):      # ROWS of the block
                total = identity
                for lane in range(1 << shift):        # LANES of the row
                    for step in range(steps):         # ENTRIES of the lane, one such loop for each leg
                        for item in unroll(run):      # the RUN of entries that a step reads
                            total = combine(total, ...)
                store

A member may be a group of rows. It then has a total for each, and every statement that names the total
lies in an unrolled loop over the FELLOWS of the group. A RUN or FELLOWS loop of one turn is left out.

`shift` may differ between blocks, never within one. A block that takes new rows several times has a
loop over ROUNDS outside that over its rows. A module has one such function for each part.
A part that cuts rows into pieces has a second one, its finisher, which combines the pieces.

On a CPU, passes add unrolled SIMD loops, whose turns are independent and can share a vector.

SDDMM's nest has the same roles, but its loop over dense COLUMNS is the innermost; see `decompose_samples`.
A head-wise operator's has a loop over HEADS in place of that over columns; see `decompose_heads`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

import tvm
from tvm import tirx
from tvm.ir import Expr, IRModule, Var

from sdtvm import ir
from sdtvm.formats.walk import Cut, Leg, Scope
from sdtvm.ops.algebra import REDUCER
from sdtvm.plan import floor_log2

ORDER = "sdtvm.order"
"""Function attribute: its place in the sequence in which the module's functions run."""
OPERANDS = "sdtvm.operands"
"""Function attribute: how many leading parameters are the operator's own, from X and Y on."""
SLOTS = "sdtvm.slots"
"""Function attribute: the slots of a block."""
FINISHES = "sdtvm.finishes"
"""Function attribute of a finisher: the part whose pieces it combines."""
IS_SPLIT = "sdtvm.is_split"
"""Function attribute of a finisher: whether it writes all its part's rows, and not only a few long ones."""
AWAITS = "sdtvm.awaits"
"""Statement attribute round `if block == first`: what follows needs so many blocks, which share a number."""
TEAM = "sdtvm.team"
"""Statement attribute round `if rank == size - 1`: the members from rank 0 on have passed their totals on."""
IN_TILE = "sdtvm.in_tile"
"""Statement attribute round a loop over entries: it reads so many rows of X, from a first one on."""
TILE_CAPACITY = "sdtvm.tile_capacity"
"""Function attribute: the most rows that those can be."""

GRID_AXES = "blockIdx.x", "blockIdx.y", "threadIdx.y", "threadIdx.x"
"""On a GPU, those of a part's blocks, tiles of columns, slots and column lanes."""

_ROLE = "sdtvm.role"


class Role(StrEnum):
    ROUNDS = "rounds"
    ROWS = "rows"
    LANES = "lanes"
    ENTRIES = "entries"
    RUN = "run"
    FELLOWS = "fellows"
    COLUMNS = "columns"
    SIMD = "simd"
    HEADS = "heads"


def role_loop(role: Role, var: Var, extent: Expr | int, body: tirx.Stmt) -> tirx.For:
    annotations = {_ROLE: role.value}
    return tirx.For(var, ir.const(0), ir.as_expr(extent), tirx.ForKind.SERIAL, body, None, annotations)


def unrolled_role(role: Role, var: Var, extent: int, body: tirx.Stmt) -> tirx.Stmt:
    """`body` for each value of `var`, which the loop renames so that it can serve again."""
    loop = ir.unrolled(var.name, extent, lambda turn: ir.substitute(body, {var: turn}))
    if extent == 1:
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, None, {_ROLE: role.value})


def rounds_loop(scope: Scope, rounds: Expr | int, rows: tirx.For) -> tirx.Stmt:
    if ir.constant_of(rounds) == 1:
        return ir.substitute(rows, {scope.round: 0})
    return role_loop(Role.ROUNDS, scope.round, rounds, rows)


def entries_loop(leg: Leg, scope: Scope, height: int, body: tirx.Stmt) -> tirx.For:
    """`body` for each entry that a lane has in this leg, in a group of `height` rows."""
    body = body if leg.is_own is None else ir.when(leg.is_own, body)
    body = unrolled_role(Role.FELLOWS, scope.fellow, height, body)
    body = body if leg.is_entry is None else ir.when(leg.is_entry, body)
    run, step = unrolled_role(Role.RUN, scope.item, leg.run, body), Var("step", "int32")
    return role_loop(Role.ENTRIES, step, leg.steps, ir.substitute(run, {scope.step: step}))


def cut_finisher(
    scope: Scope, cut: Cut, slots: int, rows: Callable[[int, Expr, Expr], tirx.Stmt]
) -> tirx.Stmt:
    """One block of a cut row combines the pieces, in an order that depends on nothing but the plan.

    `rows` gives that block's loop, from the shift of its lanes, a lane's steps and a step's piece.
    """
    shift = floor_log2(slots)
    steps, piece = (
        (cut.pieces - scope.lane + (slots - 1)) >> shift,
        cut.first + scope.lane + scope.step * slots,
    )
    elected = ir.when(tirx.EQ(cut.piece, cut.first), rows(shift, steps, piece))
    return ir.when(cut.pieces > 1, tirx.AttrStmt(cut.first, AWAITS, cut.pieces, elected))


def on_grid(variables: Sequence[Var], extents: Sequence[Expr | int], body: tirx.Stmt) -> tirx.For:
    """`body` in a loop for each of GRID_AXES, which is the form that `fuse_parts` takes."""
    for var, extent, axis in reversed(list(zip(variables, extents, GRID_AXES, strict=True))):
        body = ir.bound_loop(var, extent, axis, body)
    return body


def bound_to(func: tirx.PrimFunc, axis: str) -> tirx.For:
    (loop,) = (loop for loop in ir.find(func.body, tirx.For) if ir.axis_of(loop) == axis)
    return loop


def has_role(node: tirx.Stmt, role: Role) -> bool:
    return isinstance(node, tirx.For) and node.annotations.get(_ROLE) == role.value


def rewrite_role(func: tirx.PrimFunc, role: Role, replace: Callable[[tirx.For], tirx.Stmt]) -> tirx.Stmt:
    """The body of `func`, with each loop of this role replaced."""
    return ir.rewrite(func.body, tirx.For, lambda loop: replace(loop) if has_role(loop, role) else loop)


def combine(func: tirx.PrimFunc, left: Expr, right: Expr) -> Expr:
    """The operator's combiner, applied."""
    return fold(func.attrs[REDUCER], left, right)


def fold(reducer: tirx.CommReducer, left: Expr, right: Expr) -> Expr:
    return ir.substitute(reducer.result[0], {reducer.lhs[0]: left, reducer.rhs[0]: right})


def ordered_module(functions: Iterable[tuple[str, tirx.PrimFunc]]) -> IRModule:
    """A module of these named functions, which run in this order."""
    return IRModule({name: func.with_attr(ORDER, order) for order, (name, func) in enumerate(functions)})


def in_order(mod: IRModule) -> dict[str, tirx.PrimFunc]:
    """The module's functions by name, in the order in which they run."""
    named = ((name.name_hint, func) for name, func in mod.functions.items())
    return dict(sorted(named, key=lambda item: int(item[1].attrs[ORDER])))


def part_pass(name: str, transform: Callable[[tirx.PrimFunc], tirx.Stmt]) -> tvm.transform.Pass:
    """A pass that gives each function of a module the body that `transform` returns."""
    return module_pass(
        name,
        lambda mod: IRModule({key: func.with_body(transform(func)) for key, func in in_order(mod).items()}),
    )


def main_pass(name: str, transform: Callable[[tirx.PrimFunc], tirx.PrimFunc]) -> tvm.transform.Pass:
    """A pass over a module whose one function is `main`."""
    return module_pass(name, lambda mod: IRModule({"main": transform(mod["main"])}))


def module_pass(name: str, transform: Callable[[IRModule], IRModule]) -> tvm.transform.Pass:
    return tvm.transform.module_pass(lambda mod, _context: transform(mod), opt_level=0, name=f"sdtvm.{name}")


def entry_module(body: tirx.Stmt, like: tirx.PrimFunc) -> IRModule:
    """A module whose one function runs `body`. Like `like`, it takes the operator's own parameters first."""
    operands = list(like.params[: int(like.attrs[OPERANDS])])
    others = [var for var in ir.free_variables(body) if var not in set(operands)]
    return IRModule({"main": tirx.PrimFunc(operands + others, body)})

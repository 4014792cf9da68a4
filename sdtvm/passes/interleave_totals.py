"""The CPU's counterpart of load batching: several running totals, so that no step waits for the last."""

from __future__ import annotations

from collections.abc import Callable

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ops.algebra import REDUCER
from sdtvm.passes import nest


def interleave_totals(count: int) -> tvm.transform.Pass:
    """Deal a lane's steps out to `count` totals. An addition takes about four cycles, and two start a cycle.

    Before:
        for step in range(steps):
            total = combine(total, term(step))

    After:
        part[:] = identity
        for round in range(steps // count):
            for u in unroll(count):
                part[u] = combine(part[u], term(round * count + u))
        total = combine(total, *part)
        for step in range(steps // count * count, steps):
            total = combine(total, term(step))
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        if count == 1:
            return func.body
        return nest.rewrite_role(func, nest.Role.ENTRIES, lambda entries: _interleave(func, entries, count))

    return nest.part_pass("interleave_totals", transform)


def _interleave(func: tirx.PrimFunc, entries: tirx.For, count: int) -> tirx.Stmt:
    (update,) = ir.find(entries.body, tirx.BufferStore)
    total, identity = update.buffer, func.attrs[REDUCER].identity_element[0]
    if int(total.shape[0]) > 1:  # a group of rows has several totals already
        return entries
    parts = ir.buffer("parts", (count,), total.dtype, "local")
    rounds = tirx.truncdiv(entries.extent, count)

    def step_into(part: Expr, step: Expr) -> tirx.Stmt:
        moved = ir.replace_buffers(entries.body, {total: parts}, lambda _: [part])
        renewed = {loop.loop_var: Var(loop.loop_var.name, "int32") for loop in ir.find(moved, tirx.For)}
        return ir.substitute(moved, {entries.loop_var: step, **renewed})

    def gather(part: Expr) -> tirx.Stmt:
        return tirx.BufferStore(total, nest.combine(func, total[0], parts[part]), [0])

    def each_part(statement: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
        part = Var("part", "int32")
        return nest.unrolled_role(nest.Role.SIMD, part, count, statement(part))

    whole_rounds = ir.seq(
        tirx.AllocBuffer(parts),
        each_part(lambda part: tirx.BufferStore(parts, identity, [part])),
        ir.loop("round", rounds, lambda at: each_part(lambda part: step_into(part, at * count + part))),
        ir.unrolled("part", count, gather),
    )
    done = rounds * count
    rest = tirx.For(entries.loop_var, done, entries.extent - done, tirx.ForKind.SERIAL, entries.body)
    return ir.seq(ir.when(rounds > 0, whole_rounds), rest)

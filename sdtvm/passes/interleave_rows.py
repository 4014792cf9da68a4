"""Unroll-and-jam over rows: adjacent rows take each step together."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ir.strides import stride_along
from sdtvm.passes import nest
from sdtvm.passes.nest import Role

_MOST_ROWS = 32  # whose totals still leave AVX2 some registers


def interleave_rows() -> tvm.transform.Pass:
    """Jam as many of a block's rows as are sure to take equally many steps: a slice of ELL, say.

    Before:
        for member in range(slots):
            total = identity
            for step in range(steps(member)):
                total = combine(total, term(member, step))
            store(member)

    After:
        for group in range(slots // count):
            for v in simd(count): totals[v] = identity
            for step in range(steps(group * count)):
                for v in simd(count): totals[v] = combine(totals[v], term(group * count + v, step))
            for v in simd(count): store(group * count + v)

    Each row adds in the order that it did. Rows with several lanes, and groups of rows, stay as they are.
    """
    return nest.part_pass("interleave_rows", lambda func: nest.rewrite_role(func, Role.ROWS, _interleave))


def _interleave(rows: tirx.For) -> tirx.Stmt:
    init, lanes, *store = _without_bindings(rows.body)
    slots = ir.constant_of(rows.extent)
    if slots is None or not isinstance(init, tirx.BufferStore) or ir.constant_of(lanes.extent) != 1:
        return rows
    legs = ir.statements_of(ir.substitute(lanes.body, {lanes.loop_var: 0}))
    if not all(nest.has_role(leg, Role.ENTRIES) for leg in legs):
        return rows

    group, turn, count = Var("group", "int32"), Var("v", "int32"), min(slots, _MOST_ROWS)

    def in_group(node: tirx.Stmt | Expr) -> tirx.Stmt | Expr:
        return ir.substitute(node, {rows.loop_var: group * count + turn})

    while count > 1 and any(stride_along(in_group(leg.extent), turn, count) != 0 for leg in legs):
        count //= 2
    if count == 1:
        return rows
    totals = ir.buffer("totals", (count,), init.buffer.dtype, "local")

    def together(statement: tirx.Stmt) -> tirx.Stmt:
        own = ir.replace_buffers(in_group(statement), {init.buffer: totals}, lambda _: [turn])
        return nest.unrolled_role(Role.SIMD, turn, count, own)

    def jam(leg: tirx.For) -> tirx.For:
        steps = ir.substitute(leg.extent, {rows.loop_var: group * count})
        return nest.role_loop(Role.ENTRIES, leg.loop_var, steps, together(leg.body))

    body = ir.seq(tirx.AllocBuffer(totals), together(init), *map(jam, legs), together(ir.seq(*store)))
    return nest.role_loop(Role.ROWS, group, slots // count, body)


def _without_bindings(body: tirx.Stmt) -> list[tirx.Stmt]:
    """A row's statements, with each name replaced by its value. LLVM still computes that once."""
    values: dict[Var, Expr] = {}
    statements = []
    for statement in ir.statements_of(body):
        if isinstance(statement, tirx.Bind):
            values[statement.var] = ir.substitute(statement.value, values)
        else:
            statements.append(ir.substitute(statement, values))
    return statements

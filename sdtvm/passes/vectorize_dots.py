"""SDDMM's dot products in a CPU's vector registers."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.ops.algebra import REDUCER
from sdtvm.passes import nest
from sdtvm.plan import floor_log2


def vectorize_dots(vector: int) -> tvm.transform.Pass:
    """Keep a total for each element of a vector, and fold them in halves at the end.

    Before:
        for column in range(k):
            total += U[row, column] * V[col, column]

    After:
        for first in range(0, k - k % vector, vector):
            parts[:] += U[row, first : first + vector] * V[col, first : first + vector]
        for half in vector // 2, ..., 2, 1:
            parts[:half] += parts[half : 2 * half]
        total += parts[0]
        for column in range(k - k % vector, k):
            total += U[row, column] * V[col, column]
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        return nest.rewrite_role(func, nest.Role.COLUMNS, lambda columns: _vectorize(func, columns, vector))

    return nest.part_pass("vectorize_dots", transform)


def _vectorize(func: tirx.PrimFunc, columns: tirx.For, vector: int) -> tirx.Stmt:
    update, vectors = columns.body, tirx.truncdiv(columns.extent, vector)
    total, identity = update.buffer, func.attrs[REDUCER].identity_element[0]
    parts = ir.buffer("parts", (vector,), total.dtype, "local")

    def add_into(part: Expr, column: Expr) -> tirx.Stmt:
        value = ir.replace_loads(update.value, {total: parts[part]})
        return tirx.BufferStore(parts, ir.substitute(value, {columns.loop_var: column}), [part])

    def fold(half: int) -> tirx.Stmt:
        return ir.vectorized(
            "v", half, lambda v: tirx.BufferStore(parts, nest.combine(func, parts[v], parts[half + v]), [v])
        )

    done = vectors * vector
    return ir.seq(
        tirx.AllocBuffer(parts),
        ir.vectorized("v", vector, lambda v: tirx.BufferStore(parts, identity, [v])),
        ir.loop("at", vectors, lambda at: ir.vectorized("v", vector, lambda v: add_into(v, at * vector + v))),
        *(fold(1 << level) for level in reversed(range(floor_log2(vector)))),
        tirx.BufferStore(total, nest.combine(func, total[0], parts[0]), [0]),
        tirx.For(columns.loop_var, done, columns.extent - done, tirx.ForKind.SERIAL, update),
    )

"""Lowering shared by the back ends: flat buffers with 64-bit offsets, passed as bare addresses.

Before:
    for v in vectorized(4): Y[row, column + v] = total[repeat, v]

After:
    first = int64(row) * int64(k) + int64(column)
    Y[first : first + 4] = total[repeat * 4 : repeat * 4 + 4]
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr, IRModule, PointerType, PrimType, TensorLoad, Var

from sdtvm import ir

_STRUCT_CODES = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}


def parameters_of(func: tirx.PrimFunc) -> tuple[tuple[str, str], ...]:
    """The signature, as `Binary.parameters` gives it."""
    return tuple((p.name, "Q" if tirx.is_buffer_var(p) else _STRUCT_CODES[p.ty.dtype]) for p in func.params)


def pointer_to(array: Var) -> Var:
    return Var(array.name, PointerType(PrimType(array.dtype), "global"))


def vectorized(func: tirx.PrimFunc) -> tirx.Stmt:
    """The body, with vectors in place of its vectorised loops."""
    return tirx.transform.VectorizeLoop()(tirx.transform.ConvertSSA()(IRModule({"main": func})))["main"].body


def flatten(func: tirx.PrimFunc, pointer: Callable[[Var], Expr]) -> tirx.PrimFunc:
    """Vectorise, then give every buffer one axis. `pointer` gives the address of a parameter's buffer."""
    body = vectorized(func)
    flat: dict[Var, Var] = {}

    def flat_buffer(old: Var) -> Var:
        if old not in flat:
            size = ir.const(1)
            for extent in old.shape if old.scope() != "global" else ():
                size *= extent
            flat[old] = ir.buffer(old.name, (size,), old.dtype, old.scope())
        return flat[old]

    def lower(node: TensorLoad | tirx.Stmt) -> TensorLoad | tirx.Stmt:
        if isinstance(node, tirx.DeclBuffer):
            return tirx.DeclBuffer(flat_buffer(node.buffer), data=node.data)
        if isinstance(node, tirx.AllocBuffer):
            # Without the annotation, the CPU would take these few registers from the heap.
            return tirx.AllocBuffer(flat_buffer(node.buffer), {"disable_lower_builtin": ir.const(1)})
        return ir.redirect(node, flat_buffer(ir.accessed(node)), [_offset(ir.accessed(node), node.indices)])

    body = ir.rewrite(body, (TensorLoad, tirx.BufferStore, tirx.AllocBuffer, tirx.DeclBuffer), lower)
    declarations = (
        tirx.DeclBuffer(flat[param], data=pointer(param)) for param in func.params if param in flat
    )
    return func.with_body(ir.seq(*declarations, body))


def _offset(array: Var, indices: list[Expr]) -> Expr:
    """The row-major offset. `row * k` passes 2**31 in real operands, so in memory it has 64 bits."""
    *outer, last = indices
    if not outer:
        return last
    dtype = "int64" if array.scope() == "global" else "int32"
    is_vector = isinstance(last, tirx.Ramp)
    offset = ir.const(0, dtype)
    for index, extent in zip([*outer, last.base if is_vector else last], array.shape, strict=True):
        offset = offset * extent.astype(dtype) + index.astype(dtype)
    return tirx.Ramp(offset, ir.const(int(last.stride), dtype), last.lanes) if is_vector else offset

"""A small vocabulary for building, searching and rewriting TensorIR from Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from sdtvm.imports.lazy_tvm import tirx, tvm, tvm_ffi
from sdtvm.ir.complex_numbers import element_type
from sdtvm.ir.interrupts import deferred_interrupt
from sdtvm.plan import LOAD_BYTES

if TYPE_CHECKING:
    from tvm.ir import Expr, TensorLoad, Var


Kinds = type | tuple[type, ...]
Access: TypeAlias = "TensorLoad | tirx.BufferStore"


def const(value: float, dtype: str = "int32") -> Expr:
    dtype = element_type(dtype)
    return tirx.FloatImm(dtype, float(value)) if "float" in dtype else tirx.IntImm(dtype, int(value))


def as_expr(value: Expr | int) -> Expr:
    if isinstance(value, tvm_ffi.ObjectConvertible):  # what == and != give
        return value.asobject()
    return value if isinstance(value, tvm.ir.Expr) else const(value)


def constant_of(expr: Expr | int) -> int | None:
    """The value of an integer constant, else None."""
    expr = as_expr(expr)
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def is_true(condition: Expr | bool) -> bool:
    return bool(constant_of(condition))


def buffer(name: str, shape: Sequence[Expr | int], dtype: str, scope: str = "global") -> Var:
    return tirx.decl_buffer(tuple(shape), element_type(dtype), name, scope=scope, layout=None)


def seq(*statements: tirx.Stmt | None) -> tirx.Stmt:
    """The statements in order, flattened, without the None among them."""
    flat = [inner for outer in statements if outer is not None for inner in statements_of(outer)]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(const(0))


def statements_of(body: tirx.Stmt) -> list[tirx.Stmt]:
    if isinstance(body, tirx.Evaluate) and isinstance(body.value, tirx.IntImm):
        return []
    return list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]


def when(condition: Expr | bool, then: tirx.Stmt, otherwise: tirx.Stmt | None = None) -> tirx.Stmt:
    """An if statement, or the branch taken if the condition is a constant."""
    if constant_of(condition) is None:
        return tirx.IfThenElse(condition, then, otherwise)
    return then if is_true(condition) else seq(otherwise)


def loop(
    name: str,
    extent: Expr | int,
    body: Callable[[Expr], tirx.Stmt],
    kind: tirx.ForKind | None = None,
) -> tirx.Stmt:
    """`for name in range(extent): body(name)`, serial by default, or just `body(0)` if the extent is 1."""
    if constant_of(extent) == 1:
        return body(const(0))
    extent = as_expr(extent)
    var = tvm.ir.Var(name, extent.ty)
    return tirx.For(var, const(0, extent.ty.dtype), extent, kind or tirx.ForKind.SERIAL, body(var))


def rolled(old: tirx.For) -> tirx.For:
    """The loop, which the CUDA compiler is told not to unroll."""
    return tirx.For(
        old.loop_var, old.min, old.extent, old.kind, old.body, None, {"disable_unroll": True}, old.step
    )


def unrolled(name: str, extent: int, body: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
    return loop(name, extent, body, tirx.ForKind.UNROLLED)


def vectorized(name: str, extent: int, body: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
    return loop(name, extent, body, tirx.ForKind.VECTORIZED)


def in_loads(name: str, extent: int, most: int, body: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
    """A vectorised loop, cut into equal vectors whose length divides `most`."""
    length = math.gcd(extent, most)
    return unrolled(
        name, extent // length, lambda at: vectorized(name, length, lambda i: body(at * length + i))
    )


def stored_together(extent: int, write: Callable[[Expr], tirx.BufferStore]) -> tirx.Stmt:
    """Work out the values of `extent` stores to adjacent elements one by one, and store them as vectors."""
    array = write(const(0)).buffer
    results, most = buffer("results", (extent,), array.dtype, "local"), LOAD_BYTES // itemsize(array)
    return seq(
        tirx.AllocBuffer(results),
        unrolled("v", extent, lambda v: tirx.BufferStore(results, write(v).value, [v])),
        in_loads("v", extent, most, lambda v: tirx.BufferStore(array, results[v], write(v).indices)),
    )


def bound_loop(var: Var, extent: Expr | int, axis: str, body: tirx.Stmt) -> tirx.For:
    """A loop that the GPU runs along `axis`, such as "threadIdx.x"."""
    extent = as_expr(extent)
    thread = tirx.IterVar(tvm.ir.Range(0, extent), axis, tirx.IterVar.ThreadIndex, axis)
    return tirx.For(var, const(0), extent, tirx.ForKind.THREAD_BINDING, body, thread)


def axis_of(node: tirx.Stmt) -> str | None:
    """The GPU axis to which a loop is bound, if it is one."""
    is_bound = isinstance(node, tirx.For) and node.thread_binding is not None
    return node.thread_binding.thread_tag if is_bound else None


def with_body(old: tirx.For, body: tirx.Stmt) -> tirx.For:
    return tirx.For(
        old.loop_var, old.min, old.extent, old.kind, body, old.thread_binding, old.annotations, old.step
    )


def itemsize(array: Var) -> int:
    return tvm_ffi.dtype(str(array.dtype)).itemsize


def accesses(node: Any) -> list[Access]:
    """Every load and store, inner ones first."""
    return find(node, (tvm.ir.TensorLoad, tirx.BufferStore))


def accessed(access: Access) -> Var:
    """The buffer that a load reads or a store writes."""
    return access.source if isinstance(access, tvm.ir.TensorLoad) else access.buffer


def redirect(access: Access, target: Var, indices: Sequence[Expr]) -> Access:
    """The same load or store, on another buffer or element."""
    if isinstance(access, tvm.ir.TensorLoad):
        return tirx.BufferLoad(target, list(indices))
    return tirx.BufferStore(target, access.value, list(indices))


def find(node: Any, kinds: Kinds) -> list[Any]:
    """Every node of these kinds, inner ones first."""
    found: list[Any] = []
    tvm_ffi.structural_walk(node, (kinds, found.append))
    return found


def uses(node: Any, variables: Iterable[Var]) -> bool:
    """Whether any of these variables or buffers occurs in `node`."""
    return not set(variables).isdisjoint(find(node, tvm.ir.Var))


def rewrite(node: Any, kinds: Kinds, replace: Callable[[Any], Any]) -> Any:
    """Replace every node of these kinds, inner ones first."""
    errors: list[BaseException] = []

    def guarded(old: Any) -> Any:  # an exception that passes through TVM's traversal corrupts its heap
        try:
            return old if errors else replace(old)
        except BaseException as error:
            errors.append(error)
            return old

    with deferred_interrupt():
        rewritten = tvm_ffi.structural_map(node, (kinds, guarded))
    if errors:
        raise errors[0]
    return rewritten


def substitute(node: Any, values: Mapping[Var, Expr | int]) -> Any:
    return rewrite(node, tvm.ir.Var, lambda var: as_expr(values.get(var, var)))


def replace_loads(node: Any, values: Mapping[Var, Expr]) -> Any:
    """Put each buffer's value in place of all loads from it, whatever their indices."""
    return rewrite(node, tvm.ir.TensorLoad, lambda load: values.get(load.source, load))


def replace_buffers(node: Any, buffers: Mapping[Var, Var], indices: Callable[..., Sequence[Expr]]) -> Any:
    """Move the loads and stores of each buffer to its new one. `indices` gives the new from the old."""

    def move(access: Access) -> Access:
        new = buffers.get(accessed(access))
        return access if new is None else redirect(access, new, indices(*access.indices))

    return rewrite(node, (tvm.ir.TensorLoad, tirx.BufferStore), move)


def free_variables(body: tirx.Stmt) -> list[Var]:
    """The buffers and scalars that `body` reads or writes and does not define, in order of appearance."""
    seen: dict[Var, None] = {}

    def note(var: Var, _visitor: object) -> None:  # a buffer's shape is not visited: it is no argument
        seen.setdefault(var)

    tvm_ffi.structural_visit(body, (tvm.ir.Var, note))
    defined = {node.loop_var for node in find(body, tirx.For)}
    defined |= {node.var for node in find(body, (tirx.Bind, tirx.Let))}
    defined |= {node.buffer for node in find(body, (tirx.AllocBuffer, tirx.DeclBuffer))}
    defined |= {node.var for node in find(body, tirx.IterVar)}
    return [var for var in seen if var not in defined]


def script(func: tirx.PrimFunc) -> str:
    """TVMScript. TVM itself prints an array of unknown length, of the shape (1,), without its indices."""
    indexed = {accessed(access) for access in accesses(func) if constant_of(access.indices[0]) != 0}
    length = tvm.ir.Var("length", "int32")
    unknown = (old for old in indexed if list(map(constant_of, old.shape)) == [1])
    arrays = {old: buffer(old.name, (length,), old.dtype, old.scope()) for old in unknown}
    return tirx.PrimFunc([arrays.get(p, p) for p in func.params], substitute(func.body, arrays)).script()

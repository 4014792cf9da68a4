"""The two products and their derivatives.

    product:  Y[row] += values[n] * X[col]        sample:  dots[n] = dot(U[row], V[col])

Both are bilinear, and the derivatives of each are made of the two, so they exist to any order.
Operands are checked by now, and have no batch dimensions. `values=None` means the matrix's own.
The handle never comes first, since torch.compile places an operator on the device of its first tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sdtvm.errors import InputError
from sdtvm.integrations.torch.batches import batch_first, batched_product, batched_sample
from sdtvm.integrations.torch.graphs import Graph
from sdtvm.integrations.torch.handles import handle_for, kernels_of
from sdtvm.integrations.torch.kernels import SAMPLE
from sdtvm.integrations.torch.messages import extremum, extremum_gradients
from sdtvm.integrations.torch.operands import conjugated, working_dtype
from sdtvm.integrations.torch.primitive import Terminal, primitive
from sdtvm.ops import reductions

Dims = tuple[int | None, ...]

EXTREMA = ("max", "min")
REDUCTIONS = ("sum", *reductions.REDUCTIONS)


class Product:
    """A @ X, or A.T @ X. `rows` are the result's. Those and `nnz` a tracer cannot read from the handle."""

    schema = (
        "(Tensor? values, Tensor X, Tensor handle, SymInt rows, SymInt nnz, bool transposed, str reduce)"
        " -> Tensor"
    )

    @staticmethod
    def run(
        values: Tensor | None, X: Tensor, handle: Tensor, rows: int, nnz: int, transposed: bool, reduce: str
    ) -> Tensor:
        kernel = kernels_of(handle).serving(reduce, transposed, X)
        return kernel(_bare(X)) if values is None else kernel(_bare(X), values=_bare(values))

    @staticmethod
    def fake(values: Tensor | None, X: Tensor, handle: Tensor, rows: int, *_: Any) -> Tensor:
        return X.new_empty(rows, X.shape[1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        values, X, handle, ctx.rows, ctx.nnz, ctx.transposed, ctx.reduce = inputs
        ctx.cols = X.shape[0]
        ctx.set_materialize_grads(False)
        ctx.handle = handle  # a hook may save a copy, which would not keep the kernels alive
        ctx.save_for_forward(values, X, handle)
        if ctx.reduce in EXTREMA:
            ctx.save_for_backward(values, X, handle)
        else:
            for_values, for_x = ctx.needs_input_grad[:2]
            ctx.save_for_backward(values if for_x else None, X if for_values else None, handle)

    @staticmethod
    def backward(ctx: Any, G: Tensor | None) -> tuple[Tensor | None, ...]:
        if G is None:
            return (None,) * 7
        values, X, handle = ctx.saved_tensors
        _keeper, ctx.handle = ctx.handle, None  # until this pass ends
        for_values, for_x = ctx.needs_input_grad[:2]
        grad_values = grad_x = None
        if ctx.reduce in EXTREMA:
            # Under vmap, `reduced` cannot see that a gradient is needed, and so keeps no marks.
            values, graph = _extremum_operands(values, X, handle, ctx.rows, ctx.nnz, ctx.transposed)
            _, marks = extremum(values, X, *graph, ctx.transposed, ctx.reduce == "max", False)
            grad_values, grad_x = extremum_gradients(
                G, values, X, None, marks, *graph, ctx.transposed, for_values
            )
            return grad_values if for_values else None, grad_x if for_x else None, *[None] * 5
        if ctx.reduce == "mean":
            name = "column_lengths" if ctx.transposed else "lengths"
            lengths = stored(handle, name, ctx.rows, working_dtype(G.dtype).to_real(), G.device)
            G = (G / lengths.clamp(min=1)[:, None]).to(G.dtype)
        G = conjugated(G)
        if for_values:
            U, V = (X, G) if ctx.transposed else (G, X)
            grad_values = sample(U, V, handle, ctx.nnz)
        if for_x:
            grad_x = product(values, G, handle, ctx.cols, ctx.nnz, not ctx.transposed, "sum")
        return conjugated(grad_values), conjugated(grad_x), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, values_tangent: Tensor | None, x_tangent: Tensor | None, *_: None) -> Tensor:
        if ctx.reduce in EXTREMA:
            raise InputError(f'reduce="{ctx.reduce}" has no forward-mode derivative; use backward')
        values, X, handle = ctx.saved_tensors
        rest = handle, ctx.rows, ctx.nnz, ctx.transposed, ctx.reduce
        return _total(
            None if values_tangent is None else product(values_tangent, X, *rest),
            None if x_tangent is None else product(values, x_tangent, *rest),
        )

    @staticmethod
    def batch(
        apply: Callable[..., Tensor], dims: Dims, values: Tensor | None, X: Tensor, *rest: Any
    ) -> Tensor:
        return batched_product(apply, batch_first(values, dims[0]), batch_first(X, dims[1]), *rest)


class Sample:
    """U @ V.T at A's `nnz` entries. A's values take no part."""

    schema = "(Tensor U, Tensor V, Tensor handle, SymInt nnz) -> Tensor"

    @staticmethod
    def run(U: Tensor, V: Tensor, handle: Tensor, nnz: int) -> Tensor:
        return kernels_of(handle).serving(SAMPLE, False, U)(_bare(U), _bare(V))

    @staticmethod
    def fake(U: Tensor, V: Tensor, handle: Tensor, nnz: int) -> Tensor:
        return U.new_empty(nnz)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        U, V, handle, ctx.nnz = inputs
        ctx.rows, ctx.cols = U.shape[0], V.shape[0]
        for_u, for_v = ctx.needs_input_grad[:2]
        ctx.set_materialize_grads(False)
        ctx.handle = handle
        ctx.save_for_forward(U, V, handle)
        ctx.save_for_backward(U if for_v else None, V if for_u else None, handle)

    @staticmethod
    def backward(ctx: Any, g: Tensor | None) -> tuple[Tensor | None, ...]:
        if g is None:
            return (None,) * 4
        U, V, handle = ctx.saved_tensors
        _keeper, ctx.handle = ctx.handle, None
        (for_u, for_v), g = ctx.needs_input_grad[:2], conjugated(g)
        grad_u = product(g, V, handle, ctx.rows, ctx.nnz, False, "sum") if for_u else None
        grad_v = product(g, U, handle, ctx.cols, ctx.nnz, True, "sum") if for_v else None
        return conjugated(grad_u), conjugated(grad_v), None, None

    @staticmethod
    def jvp(ctx: Any, u_tangent: Tensor | None, v_tangent: Tensor | None, *_: None) -> Tensor:
        U, V, handle = ctx.saved_tensors
        return _total(
            None if u_tangent is None else sample(u_tangent, V, handle, ctx.nnz),
            None if v_tangent is None else sample(U, v_tangent, handle, ctx.nnz),
        )

    @staticmethod
    def batch(apply: Callable[..., Tensor], dims: Dims, U: Tensor, V: Tensor, *rest: Any) -> Tensor:
        return batched_sample(apply, batch_first(U, dims[0]), batch_first(V, dims[1]), *rest)


class CopyStored(Terminal):
    """One of the matrix's arrays, with the dtype and device of `like`."""

    schema = "(Tensor like, Tensor handle, str name, SymInt size) -> Tensor"

    @staticmethod
    def run(like: Tensor, handle: Tensor, name: str, size: int) -> Tensor:
        return kernels_of(handle).array(name, like.dtype, like.device).clone()

    @staticmethod
    def fake(like: Tensor, handle: Tensor, name: str, size: int) -> Tensor:
        return like.new_empty(size)


class InOrder(Terminal):
    """The handle, unless the caller's matrix was sorted in place. It puts that check in a compiled graph."""

    schema = "(Tensor handle, str role) -> Tensor"

    @staticmethod
    def run(handle: Tensor, role: str) -> Tensor:
        if origin := (kernels := kernels_of(handle)).origin:
            origin.require_order(role)
        return handle_for(kernels, int(handle))

    @staticmethod
    def fake(handle: Tensor, role: str) -> Tensor:
        return torch.empty_like(handle)


product = primitive("product", Product)
sample = primitive("sample", Sample)
copy_stored = primitive("copy_stored", CopyStored)
in_order = primitive("in_order", InOrder)


def reduced(
    values: Tensor | None, X: Tensor, handle: Tensor, rows: int, nnz: int, transposed: bool, reduce: str
) -> Tensor:
    """As `product`. A maximum or minimum that needs a gradient keeps the entry that won."""
    if (
        reduce in EXTREMA
        and torch.is_grad_enabled()
        and (X.requires_grad or (values is not None and values.requires_grad))
    ):
        values, graph = _extremum_operands(values, X, handle, rows, nnz, transposed)
        return extremum(values, X, *graph, transposed, reduce == "max", False)[0]
    return product(values, X, handle, rows, nnz, transposed, reduce)


def _extremum_operands(
    values: Tensor | None, X: Tensor, handle: Tensor, rows: int, nnz: int, transposed: bool
) -> tuple[Tensor, Graph]:
    graph = Graph(handle, X.shape[0], rows, nnz) if transposed else Graph(handle, rows, X.shape[0], nnz)
    return stored(handle, "values", nnz, X.dtype, X.device) if values is None else values, graph


def stored(handle: Tensor, name: str, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy of the matrix's "values", "lengths" or "column_lengths"."""
    return copy_stored(torch.empty(0, dtype=dtype, device=device), handle, name, size)


def _bare(tensor: Tensor) -> Tensor:
    """As a kernel's shortest path wants it. Some of torch's derivatives are zeros that have no memory."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous()


def _total(first: Tensor | None, second: Tensor | None) -> Any:
    if first is None or second is None:
        return second if first is None else first
    with forward_ad._set_fwd_grad_enabled(True):  # a rule runs without, which would lose an outer tangent
        return first + second

"""The product of two sparse tensors, with gradients for the values of both."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sdtvm.api import build
from sdtvm.eager.edges import layout_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.integrations.torch.kernels import Kernels, coordinates
from sdtvm.integrations.torch.operands import conjugated
from sdtvm.integrations.torch.places import place_of
from sdtvm.integrations.torch.sparse_tensors import module_and_values
from sdtvm.integrations.torch.vectors import as_tensor, target_options
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix.dtypes import dtype_name
from sdtvm.parallel import Step, kernel

_PRODUCTS = 16  # of an entry, as a guess by which a CPU picks its threads


def sparse_product(A: Tensor, B: Tensor | None, options: dict[str, Any]) -> Tensor:
    """Without a B, the square of A."""
    if not (torch.is_grad_enabled() and any(own is not None and own.requires_grad for own in (A, B))):
        return _multiply(A, B, options)
    (left, a), (right, b) = (module_and_values(own, {}) for own in (A, A if B is None else B))
    return _SparseProduct.apply(a, b, left._kernels, right._kernels, (A, B, options))


def _multiply(A: Tensor, B: Tensor | None, options: dict[str, Any]) -> Tensor:
    return build("spgemm", A, B=B, **target_options(A.device) | options)().to_torch()


class _SparseProduct(torch.autograd.Function):
    """Each gradient is a product at one operand's entries: `G @ B.T` at A's, and `A.T @ G` at B's."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, left: Kernels, right: Kernels, given: tuple[Any, ...]
    ) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.matrices = left, right
        C = _multiply(*given)
        ctx.pattern = C.crow_indices(), C.col_indices()
        return C

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, G: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), (left, right), (for_a, for_b) = ctx.saved_tensors, ctx.matrices, ctx.needs_input_grad[:2]
        arrays = _sorted_csr(G, *ctx.pattern)
        grad_a = _at_entries(left, right, b, arrays, False).to(a.dtype) if for_a else None
        grad_b = _at_entries(right, left, a, arrays, True).to(b.dtype) if for_b else None
        return conjugated(grad_a), conjugated(grad_b), None, None, None


def _sorted_csr(G: Tensor, indptr: Tensor, indices: Tensor) -> list[Tensor]:
    """A gradient has any layout and pattern, by what was done with the product."""
    if G.layout == torch.strided:
        rows = torch.repeat_interleave(indptr.diff().long(), output_size=len(indices))
        values = G[rows, indices.long()]
    else:
        G = G if G.layout == torch.sparse_csr else G.to_sparse_coo().coalesce().to_sparse_csr()
        indptr, indices, values = G.crow_indices(), G.col_indices(), G.values()
    return [
        indptr.int().contiguous(),
        indices.int().contiguous(),
        conjugated(values).contiguous(),
    ]


def _at_entries(own: Kernels, other: Kernels, values: Tensor, G: list[Tensor], is_right: bool) -> Tensor:
    """For each of one operand's entries, a walk over the other's row, or for the right operand its column."""
    place, pattern, device = place_of(values), other.matrix.pattern, values.device
    row, col = as_tensor(coordinates(own.matrix.pattern)).to(device, copy=True)
    layout = layout_of(*pattern.shape, pattern.nnz, values.is_cuda)
    side, gradient = other.grouped(device)[is_right * layout.side :], G[2].new_empty(len(row))
    firsts = layout.starts, layout.columns, layout.places
    arrays = *((col, row) if is_right else (row, col)), *(side[first:] for first in firsts)
    arrays += values.to(gradient.dtype), *G, gradient
    if len(gradient):
        launch = _sum_products.on(
            place.device, [*(np.dtype(dtype_name(array.dtype)) for array in arrays), "int32"]
        )
        launch(place.stream(), len(gradient), _PRODUCTS, *map(Tensor.data_ptr, arrays), is_right)
    return gradient


@kernel
def _sum_products(
    step: Step,
    outer: Array,
    inner: Array,
    starts: Array,
    columns: Array,
    places: Array,
    values: Array,
    g_indptr: Array,
    g_indices: Array,
    g_values: Array,
    gradient: Array,
    is_right: Int,
) -> None:
    own, shared = let("own", outer[step.index]), let("shared", inner[step.index])
    total = Variable("total", 0, gradient.dtype)
    for entry in loop("entry", let("start", starts[shared]), starts[shared + 1]):
        other = let("other", columns[entry])
        row, col = (let("index", tirx.Select(is_right != 0, *pair)) for pair in ((other, own), (own, other)))
        first = let("first", g_indptr[row])
        with when((length := let("length", g_indptr[row + 1] - first)) > 0):
            found = let("found", first + step.owner(g_indices.from_(first), length, col))
            with when(g_indices[found] == col):
                total.value += values[places[entry]] * g_values[found]
    gradient[step.index] = total.value

"""The products as functions. A is a SparseMM or a torch sparse tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError, InputTypeError
from sdtvm.integrations.torch.module import BUILD_OPTIONS, SparseMM
from sdtvm.integrations.torch.operands import SUMMED_DTYPES, exactly_as
from sdtvm.integrations.torch.products import Products
from sdtvm.integrations.torch.sparse_product import sparse_product
from sdtvm.integrations.torch.sparse_tensors import module_and_values, require_sparse


def spmm(
    A: SparseMM | Tensor,
    X: Tensor,
    values: Tensor | None = None,
    *,
    reduce: str | None = None,
    **options: Any,
) -> Tensor:
    """`A @ X`, with gradients for X and for the values. X is (..., cols, k), or a vector.

    `values` (..., nnz) replace A's for this call. `reduce` is by default a module's own, else "sum".
    A sparse tensor is multiplied as by `sdtvm.matmul`. With any of SparseMM's options, such as `k` or `calls`
    but not `trainable` or `dtype`, kernels are built for its pattern instead.
    """
    module, values = _resolve(A, values, X, options)
    return module(X, values, reduce=reduce)


def sddmm(A: SparseMM | Tensor, U: Tensor, V: Tensor, values: Tensor | None = None, **options: Any) -> Tensor:
    """`values[n] * dot(U[row], V[col])` for each entry, in entry order, with gradients for all three.

    U is (..., rows, k) and V is (..., cols, k). The values are A's by default.
    """
    module, values = _resolve(A, values, U, options)
    return module.sddmm(U, V, values)


def softmax(A: SparseMM | Tensor, scores: Tensor) -> Tensor:
    """The softmax of scores (..., nnz) over the entries of each of A's rows. A's values take no part."""
    return _resolve(A, scores, scores, {})[0].softmax(scores)


@torch.compiler.disable
def spgemm(A: Tensor, B: Tensor | None = None, **options: Any) -> Tensor:
    """The product of two sparse tensors, as CSR, with gradients for both. The options are `build`'s."""
    for role, matrix in {"A": A, "B": A if B is None else B}.items():
        require_sparse(role, matrix, "a torch sparse tensor")
    if B is not None and B.device != A.device:
        raise InputError(f"expected B on {A.device}, where A is, got it on {B.device}; move one with .to")
    if B is not None and B.dtype != A.dtype:
        raise InputTypeError(f"expected B of dtype {A.dtype}, that of A, got {B.dtype}; convert one with .to")
    return sparse_product(A, B, options)


def _resolve(
    A: Any, values: Tensor | None, operand: Any, options: dict[str, Any]
) -> tuple[SparseMM, Tensor | None]:
    """The module to call, and its values. A's integers and booleans take the operand's dtype."""
    is_module = isinstance(A, Products)
    for name in options:
        if is_module:
            raise InputTypeError(f"a SparseMM has its options already; pass {name} when you make it")
        if name not in BUILD_OPTIONS:
            raise InputTypeError(f"unknown option {name!r}; the options are {', '.join(BUILD_OPTIONS)}")
    if is_module:
        return A, values
    module, own = module_and_values(A, options, needs_values=values is None)
    if own is not None and not (own.is_floating_point() or own.is_complex()):
        is_known = getattr(operand, "dtype", None) in SUMMED_DTYPES
        own = exactly_as(own, operand.dtype if is_known else torch.float32)
    return module, own if values is None else values

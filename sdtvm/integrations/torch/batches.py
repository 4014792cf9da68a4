"""Leading dimensions, for products that take none. They broadcast as in torch.matmul."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError


def batched_product(product: Callable[..., Tensor], values: Tensor | None, X: Tensor, *rest: Any) -> Tensor:
    """Values (..., nnz) and X (..., cols, k). Each set of values is one call, with its X side by side."""
    if values is None or values.dim() == 1:
        if X.dim() == 2:
            return product(values, X, *rest)
        columns = X.movedim(-2, 0)
        Y = product(values, columns.flatten(1), *rest)
        return Y.view(Y.shape[0], *columns.shape[1:]).movedim(0, -2)
    axis = -values.dim() - 1
    if X.dim() < -axis:
        X = X[(None,) * (-axis - X.dim())]
    pairs = _pairs(values.unbind(0), X.unbind(axis))
    return torch.stack([batched_product(product, *pair, *rest) for pair in pairs], axis)


def batched_sample(sample: Callable[..., Tensor], U: Tensor, V: Tensor, *rest: Any) -> Tensor:
    """U (..., rows, k) and V (..., cols, k). Each pair is one call."""
    if U.dim() == V.dim() == 2:
        return sample(U, V, *rest)
    pairs = _pairs(U.unbind(0) if U.dim() >= V.dim() else (U,), V.unbind(0) if V.dim() >= U.dim() else (V,))
    return torch.stack([batched_sample(sample, *pair, *rest) for pair in pairs])


def batch_first(tensor: Tensor | None, dim: int | None) -> Any:
    return tensor if tensor is None or dim is None else tensor.movedim(dim, 0)


def _pairs(first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> list[tuple[Tensor, Tensor]]:
    """A single slice is paired with each of the other's."""
    if not first or not second:
        raise InputError("expected at least one head, got a leading dimension of size 0; skip the call")
    count = max(len(first), len(second))
    return [(first[n % len(first)], second[n % len(second)]) for n in range(count)]

"""The gradients of a maximum or minimum over each row's terms, in torch's own operations."""

from __future__ import annotations

import torch
from torch import Tensor

from sdtvm.integrations.torch.operands import working_dtype

_CHUNK_TERMS = 1 << 22  # more would save launches, and take more memory


def gradients(
    row: Tensor, col: Tensor, values: Tensor, X: Tensor, Y: Tensor, G: Tensor, for_values: bool
) -> tuple[Tensor, Tensor]:
    """Of the values, empty unless asked for, and of X. Each element of G goes to the entry that won it."""
    (cols, width), nnz, dtype = X.shape, len(values), working_dtype(X.dtype)
    grad_values = X.new_zeros(nnz if for_values else 0, dtype=dtype)
    grad_x = X.new_zeros(cols * width, dtype=dtype)
    if nnz and width:
        winners = _winners(row, col, values, X, Y)
        is_empty, winners, G = winners == nnz, winners.clamp(max=nnz - 1).long(), G.to(dtype)
        places = col[winners].long() * width + torch.arange(width, device=X.device)
        _add_at(grad_x, places, (G * values[winners]).masked_fill(is_empty, 0))
        if for_values:
            _add_at(grad_values, winners, (G * X.take(places)).masked_fill(is_empty, 0))
    return grad_values.to(X.dtype), grad_x.view(cols, width).to(X.dtype)


def _winners(row: Tensor, col: Tensor, values: Tensor, X: Tensor, Y: Tensor) -> Tensor:
    """For each element of Y, the first entry whose term it is. An empty row has the number of entries."""
    nnz, step = len(values), max(_CHUNK_TERMS // X.shape[1], 1)
    winners = Y.new_full(Y.shape, nnz, dtype=torch.int32)
    for start in range(0, nnz, step):
        chunk = slice(start, start + step)
        rows, terms = row[chunk].long(), values[chunk, None] * X[col[chunk].long()]
        entries = torch.arange(start, start + len(rows), dtype=torch.int32, device=X.device)
        candidates = torch.where((terms == Y[rows]) | terms.isnan(), entries[:, None], nnz)
        winners.scatter_reduce_(0, rows[:, None].expand_as(candidates), candidates, "amin")
    return winners


def _add_at(totals: Tensor, places: Tensor, terms: Tensor) -> None:
    """Each of these adds in a fixed order on its device, and with atomics on the other."""
    if totals.is_cuda:
        totals.index_put_((places.flatten(),), terms.flatten(), accumulate=True)
    else:
        totals.index_add_(0, places.flatten(), terms.flatten())

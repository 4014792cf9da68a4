"""PyG's edge_index as a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count


def adjacency(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: Any) -> Tensor:
    """A COO tensor on the edges' device, with a row for each target and a column for each source."""
    if not isinstance(edge_index, Tensor) or edge_index.dtype not in (torch.int32, torch.int64):
        found = edge_index.dtype if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise InputTypeError(f"expected edge_index to be a tensor of int32 or int64, got {found}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise InputError(f"expected edge_index of shape (2, edges), got {tuple(edge_index.shape)}")
    edges = edge_index.shape[1]
    if edge_weight is None:
        edge_weight = torch.ones(edges, device=edge_index.device)
    if not isinstance(edge_weight, Tensor) or edge_weight.shape != (edges,):
        found = tuple(edge_weight.shape) if isinstance(edge_weight, Tensor) else type(edge_weight).__name__
        raise InputError(f"expected edge_weight to be a tensor of shape ({edges},), got {found}")

    # A plain tensor, even for PyG's EdgeIndex, and the one copy that is made here.
    indices = torch.empty(2, edges, dtype=torch.int64, device=(device := edge_index.device))
    indices[0], indices[1] = edge_index[1], edge_index[0]
    shape = _shape(edge_index, indices, num_nodes)
    # SparseMM checks the indices, and names one that is out of range.
    return torch.sparse_coo_tensor(
        indices, edge_weight.to(device), shape, device=device, check_invariants=False
    )


def _shape(edge_index: Any, indices: Tensor, num_nodes: Any) -> tuple[int, int]:
    if num_nodes is None:
        known = edge_index.sparse_size() if hasattr(edge_index, "sparse_size") else (None, None)
        highest = int(indices.max()) if indices.numel() else -1
        num_nodes = [highest + 1 if size is None else size for size in known]
    sizes = num_nodes if isinstance(num_nodes, Sequence) else (num_nodes, num_nodes)
    if len(sizes) != 2:
        raise InputError(f"expected num_nodes to be a number or (sources, targets), got {num_nodes!r}")
    sources, targets = (as_count("num_nodes", size, least=0) for size in sizes)
    return targets, sources

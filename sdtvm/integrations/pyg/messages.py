"""Self-loops, GCN's normalisation and aggregation, as PyG defines them. Nothing here waits for the GPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from sdtvm.integrations.torch.batches import batched_product
from sdtvm.integrations.torch.graphs import Graph, graph_of
from sdtvm.integrations.torch.messages import aggregate, edge_dots, extremum
from sdtvm.integrations.torch.operands import working_dtype


class Messages(NamedTuple):
    graph: Graph
    weights: Tensor | None = None
    is_normalised: bool = False
    """Whether each is also divided by the roots of the numbers of entries that end at its two nodes."""

    def reduced(self, x: Tensor, reduction: str) -> Tensor:
        """Of x (..., sources, k). The dtypes of x and the weights promote."""
        weights = self.weights
        if weights is not None and weights.dtype != x.dtype:
            dtype = torch.promote_types(weights.dtype, x.dtype)
            x, weights = x.to(dtype), weights.to(dtype)
        if x.dim() == 2:
            return self._reduced(weights, x, reduction)
        return batched_product(self._reduced, weights, x, reduction).contiguous()

    def _reduced(self, weights: Tensor | None, x: Tensor, reduction: str) -> Tensor:
        if reduction in ("max", "min"):
            # A copy, since the gradient needs it and the caller may change it.
            return extremum(weights, x, *self.graph, False, reduction == "max", True)[0].clone()
        root = 0.5 if self.is_normalised else 0.0
        return aggregate(x, weights, *self.graph, False, 1.0 if reduction == "mean" else root, root)


def normalised(
    layer: Any, x: Tensor, edge_index: Tensor, weights: Tensor | None, adds_loops: bool, fill: float = 1
) -> Messages:
    """As `gcn_norm`, which gives a loop that it adds the weight `fill` only if the edges have weights."""
    nodes = x.shape[-2]
    graph = graph_of(edge_index, nodes, nodes, nodes if adds_loops else 0, adds_loops, layer.is_flipped)
    if weights is None and layer.reduction == "sum":
        return Messages(graph, None, True)
    if weights is None:
        weights = x.new_ones(graph.entries)
    elif adds_loops:
        weights = torch.cat([weights, _loop_weights(edge_index, weights, nodes, fill)])
    wide = weights.to(working_dtype(weights.dtype))
    degrees = aggregate(wide.new_ones(nodes, 1), wide, *graph, False, 0.0, 0.0)
    scales = degrees.masked_fill(degrees == 0, torch.inf).rsqrt()
    wide = wide * edge_dots(scales, scales, *graph, 0.0, 0.0)
    return Messages(graph, wide.to(weights.dtype if weights.is_floating_point() else x.dtype))


def _loop_weights(edge_index: Tensor, weights: Tensor, nodes: int, fill: float) -> Tensor:
    """That of a node's last self-loop, if it has any. As in PyG, all its loops get the gradient."""
    source, target = edge_index.long()
    places = torch.arange(weights.shape[0], device=weights.device)
    is_loop = source == target
    owners = source.clamp(0, nodes)  # an index out of range is the graph's to report
    of_loops = torch.where(is_loop, places, -1)
    last = places.new_full((nodes + 1,), -1).scatter_reduce(0, owners, of_loops, "amax")
    chosen = torch.cat([weights.detach(), weights.new_full((1,), fill)])[last]
    if weights.requires_grad:
        chosen = chosen.index_add(0, owners, torch.where(is_loop, weights - weights.detach(), 0))
    return chosen[:nodes]

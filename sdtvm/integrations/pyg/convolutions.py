"""The layers whose message is a source's features, perhaps weighted."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from sdtvm.integrations.pyg.layer import Accelerated, Ends
from sdtvm.integrations.pyg.messages import Messages, normalised


class GCNConv(Accelerated, nn.GCNConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        # Bag-of-words features are often sparse, and only what `lin` makes of them is passed.
        is_sparse = isinstance(x, Tensor) and x.layout != torch.strided
        shown = torch.empty(x.shape[0], 0, dtype=x.dtype, device=x.device) if is_sparse else x
        if self.declines(edge_index, Ends(shown, shown, None), edge_weight):
            return super().forward(x, edge_index, edge_weight)
        messages = _gcn_messages(self, shown, edge_index, edge_weight, self.improved)
        out = messages.reduced(self.lin(x), self.reduction)
        return out if self.bias is None else out + self.bias


class APPNP(Accelerated, nn.APPNP):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if self.declines(edge_index, Ends(x, x, None), edge_weight):
            return super().forward(x, edge_index, edge_weight)
        messages, out, restart = _gcn_messages(self, x, edge_index, edge_weight, False), x, self.alpha * x
        for _ in range(self.K):
            if self.training and self.dropout > 0:  # of what the step before has left, as in PyG
                weights = x.new_ones(messages.graph.entries) if messages.weights is None else messages.weights
                messages = messages._replace(weights=functional.dropout(weights, self.dropout))
            out = torch.add(restart, messages.reduced(out, self.reduction), alpha=1 - self.alpha)
        return out


class SGConv(Accelerated, nn.SGConv):
    _cached_x: Tensor | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if self._cached_x is not None or self.declines(edge_index, Ends(x, x, None), edge_weight):
            return super().forward(x, edge_index, edge_weight)
        messages = normalised(self, x, edge_index, edge_weight, self.add_self_loops)
        for _ in range(self.K):
            x = messages.reduced(x, self.reduction)
        if self.cached and self.K:
            self._cached_x = x
        return self.lin(x)


class LGConv(Accelerated, nn.LGConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if self.declines(edge_index, ends := Ends(x, x, None), edge_weight):
            return super().forward(x, edge_index, edge_weight)
        if self.normalize:
            return normalised(self, x, edge_index, edge_weight, False).reduced(x, self.reduction)
        return Messages(self.graph(edge_index, ends), edge_weight).reduced(x, self.reduction)


class SAGEConv(Accelerated, nn.SAGEConv):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if self.declines(edge_index, ends := Ends.of(x, size)):
            return super().forward(x, edge_index, size)
        sent = self.lin(ends.source).relu() if self.project else ends.source
        out = self.lin_l(Messages(self.graph(edge_index, ends)).reduced(sent, self.reduction))
        if self.root_weight and ends.target is not None:
            out = out + self.lin_r(ends.target)
        return functional.normalize(out, dim=-1) if self.normalize else out


class GINConv(Accelerated, nn.GINConv):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if self.declines(edge_index, ends := Ends.of(x, size)):
            return super().forward(x, edge_index, size)
        out = Messages(self.graph(edge_index, ends)).reduced(ends.source, self.reduction)
        return self.nn(out if ends.target is None else out + (self.eps + 1) * ends.target)


class GraphConv(Accelerated, nn.GraphConv):
    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None, size: Any = None) -> Tensor:
        if self.declines(edge_index, ends := Ends.of(x, size), edge_weight):
            return super().forward(x, edge_index, edge_weight, size)
        messages = Messages(self.graph(edge_index, ends), edge_weight)
        out = self.lin_rel(messages.reduced(ends.source, self.reduction))
        return out if ends.target is None else out + self.lin_root(ends.target)


class SimpleConv(Accelerated, nn.SimpleConv):
    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None, size: Any = None) -> Tensor:
        ends, has_loops = Ends.of(x, size), self.combine_root == "self_loop"
        is_amiss = has_loops and not (isinstance(x, Tensor) and x.dim() == 2)
        obstacle = "self-loops need x to be one matrix" if is_amiss else None
        if self.declines(edge_index, ends, edge_weight, obstacle):
            return super().forward(x, edge_index, edge_weight, size)
        loops = x.shape[0] if has_loops else 0
        if has_loops and edge_weight is not None:
            edge_weight = functional.pad(edge_weight, (0, loops), value=1)
        out = Messages(self.graph(edge_index, ends, loops), edge_weight).reduced(ends.source, self.reduction)
        if ends.target is None or self.combine_root not in ("sum", "cat"):
            return out
        return out + ends.target if self.combine_root == "sum" else torch.cat([ends.target, out], -1)


def _gcn_messages(
    layer: Any, x: Tensor, edge_index: Tensor, weights: Tensor | None, is_improved: bool
) -> Messages:
    """A layer that is `cached` keeps its first graph, whatever later calls pass. It lies where PyG has it."""
    if layer.normalize and not layer.cached and layer._cached_edge_index is None:
        return normalised(layer, x, edge_index, weights, layer.add_self_loops, 2 if is_improved else 1)
    if layer.normalize:
        if layer._cached_edge_index is None:
            options = x.shape[-2], is_improved, layer.add_self_loops, layer.flow, x.dtype
            layer._cached_edge_index = gcn_norm(edge_index, weights, *options)
        edge_index, weights = layer._cached_edge_index
    return Messages(layer.graph(edge_index, Ends(x, x, None)), weights)

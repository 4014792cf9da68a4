"""The layers that weigh their messages by a softmax."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from sdtvm.errors import InputError
from sdtvm.integrations.pyg.layer import Accelerated, Ends
from sdtvm.integrations.pyg.messages import Messages
from sdtvm.integrations.torch.attention import attend, seed_for
from sdtvm.integrations.torch.gat import gat
from sdtvm.integrations.torch.graphs import Graph, graph_of
from sdtvm.ops.attention import MOST_HEADS, most_width
from sdtvm.ops.scores import DOT

_LOOP_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max", "min": "min"}


class GATConv(Accelerated, nn.GATConv):
    def obstacle(self) -> str | None:
        fill = self.fill_value
        fills_loops = self.lin_edge is not None and self.add_self_loops
        if fills_loops and isinstance(fill, str) and fill not in _LOOP_REDUCTIONS:
            return f"sdtvm does not serve fill_value={fill!r}"
        return super().obstacle() or _layer_obstacle(self)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        ends = Ends.of(x, size)
        if self.declines(edge_index, ends, also=_call_obstacle(self, ends, return_attention_weights)):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        source, target, _ = ends
        X = _promoted((self.lin_src if self.lin is None else self.lin)(source), self.att_src)
        dropout = _dropout(self)
        graph, bias, score = _with_loops(self, edge_index, ends), None, f"gat {float(self.negative_slope)}"
        if edge_attr is not None and self.lin_edge is not None:
            features = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
            bias = self._edge_scores(features, edge_index, graph).to(X.dtype)
        if target is source and self.lin is not None and X.dtype == self.att_src.dtype == self.att_dst.dtype:
            out = gat(X, self.att_dst, self.att_src, bias, seed_for(dropout, X), *graph, score, dropout)[0]
            return _finished(self, out, target)

        V = _in_heads(self, X)
        K = (V * self.att_src).sum(-1, keepdim=True).to(X.dtype)
        if target is None:
            Q = K.new_zeros(graph.rows, self.heads, 1)
        else:
            own = _in_heads(self, (self.lin_dst if self.lin is None else self.lin)(target))
            Q = (own * self.att_dst).sum(-1, keepdim=True).to(X.dtype)
        out = attend(graph, False, Q, K, V, score, 1, bias, dropout=dropout)
        return _finished(self, out.flatten(1), target)

    def _edge_scores(self, features: Tensor, edge_index: Tensor, graph: Graph) -> Tensor:
        """`lin_edge` is linear, so it meets `att_edge` first, and no edge needs a head's width."""
        if features.dim() != 2 or features.shape[0] != edge_index.shape[1]:
            raise InputError(
                f"expected edge_attr of shape ({edge_index.shape[1]}, features), got {tuple(features.shape)}"
            )
        if self.add_self_loops:
            loops = graph.entries - features.shape[0]
            features = torch.cat([features, self._loop_features(features, edge_index, loops)])
        basis = self.lin_edge(torch.eye(features.shape[1], dtype=features.dtype, device=features.device))
        return features @ (basis.view(-1, self.heads, self.out_channels) * self.att_edge).sum(-1)

    def _loop_features(self, features: Tensor, edge_index: Tensor, loops: int) -> Tensor:
        fill = self.fill_value
        if not isinstance(fill, str):
            fill = 1 if fill is None else fill
            row = fill.to(features) if isinstance(fill, Tensor) else features.new_full((), fill)
            return row.expand(loops, features.shape[1])
        # A graph from the edges to their targets, in which a further node takes those that do not count.
        source, target = edge_index
        owners = torch.where(source == target, loops, target.clamp(0, loops))
        edges = torch.arange(features.shape[0], dtype=owners.dtype, device=owners.device)
        incidence = graph_of(torch.stack([edges, owners]), loops + 1, features.shape[0])
        return Messages(incidence).reduced(features, _LOOP_REDUCTIONS[fill])[:loops]


class GATv2Conv(Accelerated, nn.GATv2Conv):
    def obstacle(self) -> str | None:
        return super().obstacle() or _layer_obstacle(self) or _edge_obstacle(self)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target, _ = ends = Ends.of(x)
        obstacle = _call_obstacle(self, ends, return_attention_weights) or _needs_obstacle(target, edge_attr)
        if self.declines(edge_index, ends, also=obstacle):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        V = _in_heads(self, _promoted(self.lin_l(source), self.att))
        Q = V if self.share_weights and target is source else _in_heads(self, self.lin_r(target).to(V.dtype))
        score, weight = f"gatv2 {float(self.negative_slope)}", self.att[0].to(V.dtype)
        graph = _with_loops(self, edge_index, ends)
        out = attend(graph, False, Q, V, V, score, 1, weight=weight, dropout=_dropout(self))
        return _finished(self, out.flatten(1), target)


class TransformerConv(Accelerated, nn.TransformerConv):
    def obstacle(self) -> str | None:
        return super().obstacle() or _layer_obstacle(self) or _edge_obstacle(self)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target, _ = ends = Ends.of(x)
        returns_weights = return_attention_weights is not None
        obstacle = _call_obstacle(self, ends, returns_weights) or _needs_obstacle(target, edge_attr)
        if self.declines(edge_index, ends, also=obstacle):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        Q = _in_heads(self, self.lin_query(target))
        K, V = _in_heads(self, self.lin_key(source)), _in_heads(self, self.lin_value(source))
        graph, scale = self.graph(edge_index, ends), 1 / math.sqrt(self.out_channels)
        out = _joined(self, attend(graph, False, Q, K, V, DOT, scale, dropout=_dropout(self)).flatten(1))
        if not self.root_weight:
            return out.clone()  # as in `_finished`
        skip = self.lin_skip(target)
        if self.lin_beta is None:
            return out + skip
        return torch.lerp(out, skip, self.lin_beta(torch.cat([out, skip, out - skip], -1)).sigmoid())


def _layer_obstacle(layer: Any) -> str | None:
    if layer.reduction != "sum":
        return f"sdtvm does not serve attention with the aggregation {layer.aggr_module}"
    return f"it has over {MOST_HEADS:,} heads" if layer.heads > MOST_HEADS else None


def _edge_obstacle(layer: Any) -> str | None:
    return None if layer.lin_edge is None else "its edge features have a head's width"


def _call_obstacle(layer: Any, ends: Ends, returns_weights: bool | None) -> str | None:
    if returns_weights:
        return "the call asks for the attention weights"
    if not isinstance(ends.source, Tensor) or ends.source.dim() != 2:
        return "x is no matrix"
    most = most_width(ends.source.element_size())
    return f"a head has over {most} columns" if layer.out_channels > most else None


def _needs_obstacle(target: Tensor | None, edge_attr: Tensor | None) -> str | None:
    if target is None:
        return "the targets have no features"
    return None if edge_attr is None else "the edges have features"


def _promoted(features: Tensor, parameter: Tensor) -> Tensor:
    """Under autocast they are narrower than the parameter that scores them, and PyG's products promote."""
    if features.dtype == parameter.dtype:
        return features
    return features.to(torch.promote_types(features.dtype, parameter.dtype))


def _in_heads(layer: Any, features: Tensor) -> Tensor:
    return features.view(features.shape[0], layer.heads, layer.out_channels)


def _with_loops(layer: Any, edge_index: Tensor, ends: Ends) -> Graph:
    loops = torch.sym_min(*ends.counts) if layer.add_self_loops else 0
    return layer.graph(edge_index, ends, loops, layer.add_self_loops)


def _dropout(layer: Any) -> float:
    return float(layer.dropout) if layer.training else 0.0


def _joined(layer: Any, heads: Tensor) -> Tensor:
    return heads if layer.concat else _in_heads(layer, heads).mean(1)


def _finished(layer: Any, heads: Tensor, target: Tensor | None) -> Tensor:
    """Never the attention's own result, which its gradient needs and the caller may change."""
    out = _joined(layer, heads)
    if layer.res is not None and target is not None:
        out = out + layer.res(target)
    return out.clone() if layer.bias is None else out + layer.bias

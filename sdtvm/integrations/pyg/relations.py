"""RGCNConv, as one aggregation into a row for each target and relation."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from sdtvm.eager.edges import MOST_ENTRIES
from sdtvm.integrations.pyg.layer import Accelerated, Ends
from sdtvm.integrations.pyg.messages import Messages
from sdtvm.integrations.torch.graphs import Derived, Graph, kept

_MOST_ELEMENTS = MOST_ENTRIES  # of all relations' messages. Without gradients, PyG holds one relation's.


class RGCNConv(Accelerated, nn.RGCNConv):
    def forward(self, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Tensor:
        source, target = x if isinstance(x, tuple) else (x, x)
        if source is None:
            source = torch.arange(self.in_channels_l, device=self.weight.device)
            target = target if isinstance(x, tuple) else source
        ends = Ends(self._shown(source), self._shown(target), None)
        checked = ends._replace(target=ends.source) if target is source else ends
        if self.declines(edge_index, checked, edge_type, self._obstacle(source, target, edge_type)):
            return super().forward(x, edge_index, edge_type)

        relations, weight, are_numbers = self.num_relations, self.weight, not target.is_floating_point()
        if self.num_bases is not None:
            weight = torch.tensordot(self.comp, weight, 1)
        sent = weight.transpose(0, 1)[source].flatten(0, 1) if are_numbers else source
        graph = self._graph(edge_index, edge_type, *ends.counts, relations if are_numbers else 1)
        received = Messages(graph).reduced(sent, self.reduction)
        received = received.unflatten(0, (-1, relations + 1))[:, :relations]
        if are_numbers:
            out = received.sum(1)
        elif self.num_blocks is None:
            out = received.flatten(1) @ weight.flatten(0, 1)
        else:
            out = torch.einsum("nrbi,rbio->nbo", received.unflatten(2, weight.shape[1:3]), weight).flatten(1)
        out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))  # as PyG's sum is
        if self.root is not None:
            out = out + (self.root[target] if are_numbers else target @ self.root)
        return out if self.bias is None else out + self.bias

    def _shown(self, x: Any) -> Any:
        """A matrix with a row for each node, where they have numbers in place of features."""
        are_numbers = isinstance(x, Tensor) and x.dim() == 1 and not x.is_floating_point()
        return self.weight.new_empty(x.shape[0], 0) if are_numbers else x

    def _obstacle(self, source: Any, target: Any, edge_type: Any) -> str | None:
        are_given = all(isinstance(own, Tensor) for own in (source, target, edge_type))
        if not are_given or edge_type.is_floating_point():
            return "x or edge_type is missing, or edge_type is not of integers"
        ranks = {(own.dim(), own.is_floating_point()) for own in (source, target)}
        if ranks != {(2, True)} and (ranks != {(1, False)} or self.num_blocks is not None):
            return "x is neither features nor the numbers of nodes"
        width = source.shape[1] if source.dim() == 2 else self.out_channels
        rows = torch.sym_max(source.shape[0], target.shape[0]) * (self.num_relations + 1)
        if not torch.compiler.is_compiling() and rows * width > _MOST_ELEMENTS:
            return f"all its relations' messages would have over {_MOST_ELEMENTS:,} elements"
        return None

    def _graph(self, edge_index: Tensor, edge_type: Tensor, rows: int, cols: int, copies: int) -> Graph:
        """A target has one more row, for types that name no relation. A source has so many `copies`."""
        relations, is_flipped = self.num_relations, self.is_flipped
        sizes = rows * (relations + 1), cols * copies

        def typed() -> Tensor:
            source, target = edge_index.long().flip(0) if is_flipped else edge_index.long()
            types = edge_type.long().clamp(-1, relations) % (relations + 1)
            return torch.stack([source * copies + types % copies, target * (relations + 1) + types])

        derived = Derived((relations, is_flipped), edge_type, typed)
        tensor = kept(edge_index, (*sizes, 0, False, False), derived)
        return Graph(tensor, *sizes, edge_index.shape[1])

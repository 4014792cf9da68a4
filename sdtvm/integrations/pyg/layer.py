"""What all accelerated layers share: telling the calls that sdtvm serves from those that it leaves to PyG."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import aggr

from sdtvm.eager.edges import MOST_ENTRIES
from sdtvm.integrations.torch.graphs import Graph, graph_of
from sdtvm.integrations.torch.operands import DTYPES
from sdtvm.integrations.torch.primitive import is_transformed, refuse_jit

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_HOOKS = tuple(
    f"_{stage}_forward{when}_hooks"
    for stage in ("propagate", "message", "aggregate", "edge_update")
    for when in ("", "_pre")
)


class NotAccelerated(UserWarning):
    """A layer or a call runs on PyG's own code."""


class Ends(NamedTuple):
    """The features of the sources and of the targets, and the `size` that the call gave."""

    source: Any
    target: Any
    size: Any

    @staticmethod
    def of(x: Any, size: Any = None) -> Ends:
        return Ends(x[0], x[1], size) if isinstance(x, tuple | list) and len(x) == 2 else Ends(x, x, size)

    @property
    def counts(self) -> tuple[int, int]:
        """Of the targets and of the sources."""
        sources = self.source.shape[-2]
        if self.target is not None:
            return self.target.shape[-2], sources
        return sources if self.size is None or self.size[1] is None else self.size[1], sources


class Accelerated:
    """It comes before a PyG layer among a class's bases."""

    aggr_module: Any
    flow: str
    node_dim: int
    _explain: bool | None

    def obstacle(self) -> str | None:
        """What about the layer itself keeps its calls from sdtvm."""
        if type(aggregation := self.aggr_module) not in REDUCTIONS:
            return f"sdtvm does not serve the aggregation {aggregation}"
        if self._explain:
            return "it is being explained"
        for hooks in _HOOKS:
            if getattr(self, hooks):
                return "its hooks need each edge's message"
        if aggregation._forward_hooks or aggregation._forward_pre_hooks:
            return "its aggregation's hooks need each edge's message"
        return None

    def declines(self, edge_index: Any, ends: Ends, weights: Any = None, also: str | None = None) -> bool:
        """Whether PyG is to make this call. A fault in it is then PyG's to name."""
        why = self.obstacle() or also or self._call_obstacle(edge_index, ends, weights)
        if why is None:
            return False
        if not torch.compiler.is_compiling():
            warnings.warn(f"{type(self).__name__} runs as before: {why}", NotAccelerated, stacklevel=2)
        return True

    @property
    def reduction(self) -> str:
        return REDUCTIONS[type(self.aggr_module)]

    @property
    def is_flipped(self) -> bool:
        return self.flow != "source_to_target"

    def graph(self, edge_index: Tensor, ends: Ends, loops: int = 0, drops_loops: bool = False) -> Graph:
        return graph_of(edge_index, *ends.counts, loops, drops_loops, self.is_flipped)

    def _call_obstacle(self, edge_index: Any, ends: Ends, weights: Any) -> str | None:
        source, target, size = ends
        if isinstance(edge_index, EdgeIndex):
            return "edge_index is an EdgeIndex; pass edge_index.as_tensor()"
        if not _is_dense(edge_index) or edge_index.dtype not in (torch.int64, torch.int32):
            return "edge_index is no dense tensor of int64 or int32"
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            return "edge_index is not of shape (2, edges)"
        for x in (source,) if target is None or target is source else (source, target):
            if not _is_dense(x) or x.dim() < 2 or self.node_dim not in (-2, x.dim() - 2):
                return "x is no dense tensor whose last two dimensions are nodes and features"
            if x.dtype not in DTYPES or x.device != edge_index.device or not (x.is_cuda or x.is_cpu):
                return "x is not of a real dtype, or not on the CPU or GPU that has edge_index"
        if self.is_flipped and (target is not source or size is not None):
            return 'the graph is bipartite, and its flow is "target_to_source"'
        rows, cols = ends.counts
        if size is not None and (size[0] not in (None, cols) or size[1] not in (None, rows)):
            return "size disagrees with x"
        if not torch.compiler.is_compiling():
            if edge_index.shape[1] + rows + cols > MOST_ENTRIES:
                return f"the graph has over {MOST_ENTRIES:,} nodes and edges"
            if is_transformed():
                return "it is called under torch.func or in forward mode"
        if weights is not None and not (
            _is_dense(weights)
            and weights.shape == edge_index.shape[1:]
            and weights.device == source.device
            and not weights.is_complex()
        ):
            return "edge_weight is not one real number for each edge, on the device of x"
        return None

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG's would take the base's generated `propagate` for the original, which explaining needs."""

    def __prepare_scriptable__(self) -> NoReturn:
        refuse_jit()


def _is_dense(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.layout == torch.strided

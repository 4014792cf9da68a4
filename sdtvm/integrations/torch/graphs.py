"""A list of edges as one tensor, grouped both ways on its own device, and kept until the list changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sdtvm.eager.edges import CHANGED, OUT_OF_RANGE, Edges, grouper, require_sizes, words_for
from sdtvm.eager.recheck import rechecker
from sdtvm.eager.status import StatusWord
from sdtvm.errors import InputError
from sdtvm.integrations.torch.places import Scratch, place_of
from sdtvm.integrations.torch.primitive import Terminal, is_traced, primitive

_KEPT = 4  # graphs of one list; its layers may differ in their self-loops, sizes and streams
_LATE_FAULTS = {
    OUT_OF_RANGE: "an edge_index of an earlier call on this GPU has an index below 0, or past the rows of x, "
    "so that call's results are NaN; run it on the CPU to have the edge named",
    CHANGED: "an edge_index or edge_type of an earlier call on this GPU had been written through .data, by "
    "another library or by a CUDA graph, so that call's results are NaN; after such a write pass "
    "edge_index.detach()",
}


class Graph(NamedTuple):
    """With a row for each target, and a column for each source."""

    tensor: Tensor
    """The grouped edges, or the handle of a SparseMM."""
    rows: int
    cols: int
    entries: int
    """The edges, and then any self-loops that were added."""


class Group(Terminal):
    """`edge_index[0]` are the sources, unless it `is_flipped`. With one side, nothing may need a gradient."""

    schema = (
        "(Tensor edge_index, SymInt rows, SymInt cols, SymInt loops, bool drops_loops, bool is_flipped, "
        "int sides) -> Tensor"
    )

    @staticmethod
    def run(
        edge_index: Tensor, rows: int, cols: int, loops: int, drops_loops: bool, is_flipped: bool, sides: int
    ) -> Tensor:
        place, edge_index, count = place_of(edge_index), edge_index.contiguous(), edge_index.shape[1]
        require_sizes(rows, cols, count + loops)
        graph = edge_index.new_empty(words_for(rows, cols, count + loops, sides), dtype=torch.int32)
        verdict, scratch = (
            (_gpu_verdict if place.device.is_gpu else _HostVerdict)(place.device),
            Scratch(place),
        )
        verdict.require_sound()
        edges = Edges(edge_index.data_ptr(), count, rows, cols, loops, drops_loops, is_flipped)
        own = grouper(place.device, edge_index.element_size())
        own.run(scratch.stream, edges, sides, graph.data_ptr(), verdict.address, scratch)
        if not place.device.is_gpu:
            verdict.require_sound(lambda: _fault(edge_index, (rows, cols) if is_flipped else (cols, rows)))
        return graph

    @staticmethod
    def fake(
        edge_index: Tensor, rows: int, cols: int, loops: int, _drops: bool, _flipped: bool, sides: int
    ) -> Tensor:
        words = words_for(rows, cols, edge_index.shape[1] + loops, sides)
        return edge_index.new_empty(words, dtype=torch.int32)


group = primitive("group", Group)


def graph_of(
    edge_index: Tensor,
    rows: int,
    cols: int,
    loops: int = 0,
    drops_loops: bool = False,
    is_flipped: bool = False,
) -> Graph:
    """`edge_index` is (2, edges), of int32 or int64. The first `loops` nodes get a self-loop."""
    tensor = kept(edge_index, (rows, cols, loops, drops_loops, is_flipped))
    return Graph(tensor, rows, cols, edge_index.shape[1] + loops)


class Derived(NamedTuple):
    """A list that `make` works out from the caller's edges and their labels."""

    key: Hashable
    labels: Tensor
    make: Callable[[], Tensor]


def kept(edge_index: Tensor, sizes: tuple[Any, ...], derived: Derived | None = None) -> Tensor:
    """The grouping with these of Group's arguments. It is made again once the edges or labels have changed.

    A traced graph groups its edges in every call, since compiled code reuses tensors behind torch's back.
    """
    if is_traced():
        return group(derived.make() if derived else edge_index, *sizes, 2)
    place, sides, stream = place_of(edge_index), 2 if torch.is_grad_enabled() else 1, 0
    if is_gpu := place.device.is_gpu:
        _gpu_verdict(place.device).require_sound()
        stream = place.stream()
    key = sizes, derived and derived.key, place.device.stream_identity(stream)
    graphs, of_labels = _memo_of(edge_index).graphs, derived and _memo_of(derived.labels)
    known = graphs.get(key)
    if known is None or known[1] < sides or known[2] is not of_labels:
        if len(graphs) >= _KEPT:
            graphs.clear()
        listed = derived.make() if derived else edge_index
        known = graphs[key] = group(listed, *sizes, sides), sides, of_labels
    elif is_gpu:
        listed = derived.make() if derived else edge_index.contiguous()
        edges = Edges(listed.data_ptr(), listed.shape[1], *sizes)
        own = rechecker(place.device, listed.element_size())
        own.run(stream, edges, known[0].data_ptr(), _gpu_verdict(place.device).address)
    return known[0]


def forget_graphs() -> None:
    _memos.clear()


class _Memo:
    """torch counts a tensor's changes, except through `.data`, another library or a CUDA graph.

    So a CPU compares it with a copy. A GPU would have to wait for that, and rechecks the grouping instead.
    """

    def __init__(self, tensor: Tensor) -> None:
        number = id(tensor)
        self._owner = weakref.ref(tensor, lambda _: _memos.pop(number, None))
        self._stamp, self._copy = _stamp(tensor), tensor.clone() if tensor.is_cpu else None
        self.graphs: dict[Hashable, tuple[Tensor, int, _Memo | None]] = {}

    def holds_for(self, tensor: Tensor) -> bool:
        if self._copy is not None:
            return tensor.is_cpu and torch.equal(self._copy, tensor)
        return self._stamp is not None and self._stamp == _stamp(tensor)


_memos: dict[int, _Memo] = {}


def _memo_of(tensor: Tensor) -> _Memo:
    memo = _memos.get(id(tensor))
    if memo is None or not memo.holds_for(tensor):
        memo = _memos[id(tensor)] = _Memo(tensor)
    return memo


def _stamp(tensor: Tensor) -> Any:
    """None if nothing counts its changes, as for a result that torch.compile's CUDA graph writes anew."""
    if tensor.is_inference() or (tensor.is_cuda and torch._C._is_cached_tensor(tensor)):
        return None
    return tensor._version, tensor.data_ptr(), tensor.shape


class _HostVerdict(StatusWord):
    """The device sets it if it finds fault with a list of edges."""

    def require_sound(self, message: Callable[[], str] | None = None) -> None:
        if verdict := self.cell.value:
            self.cell.value = 0
            forget_graphs()
            raise InputError(message() if message else _LATE_FAULTS[verdict])


_gpu_verdict = cache(_HostVerdict)


def _fault(edge_index: Tensor, nodes: tuple[int, int]) -> str:
    is_amiss = (edge_index < 0) | (edge_index >= edge_index.new_tensor(nodes)[:, None])
    side, edge = is_amiss.nonzero()[0].tolist()
    return (
        f"edge_index[{side}, {edge}] is {int(edge_index[side, edge])}, and there are {nodes[side]:,} nodes; "
        "number them from 0, and pass a row of x for each"
    )

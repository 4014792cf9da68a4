"""Sums and extrema of messages over a Graph, and their derivatives.

As in `operators`, a sum and the dot products at its edges are each other's derivatives, to any order.
Operands are checked by now. A graph comes as its four fields, and weights are in the order of its entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import torch
from torch import Tensor

from sdtvm.errors import InputError
from sdtvm.integrations.torch.batches import batch_first, batched_product
from sdtvm.integrations.torch.graphs import Graph
from sdtvm.integrations.torch.launches import address, launch, usable
from sdtvm.integrations.torch.operands import working_dtype
from sdtvm.integrations.torch.places import place_of
from sdtvm.integrations.torch.primitive import Terminal, primitive
from sdtvm.ops import aggregation
from sdtvm.ops.aggregation import Scaling, Tile
from sdtvm.plan import Tiling, power_of_two_above, widest_vector
from sdtvm.strategy.quick import head_columns

GRAPH = "Tensor graph, SymInt rows, SymInt cols, SymInt entries"
_LEAST_VECTORS, _MOST_VECTORS, _MOST_SCALARS, _CPU_TILE = 4, 32, 64, Tile(128, 1)


@lru_cache(maxsize=256)
def _tiled(k: int, itemsize: int, is_gpu: bool) -> tuple[Tile, Tiling, int]:
    """And the number of tiles. A few widths of tile serve every k, so that few are compiled."""
    if not is_gpu:
        return _CPU_TILE, Tiling(1, vector=8), -(-k // _CPU_TILE.width)
    vector = math.gcd(k, widest_vector(itemsize))
    most = _MOST_VECTORS if vector > 1 else _MOST_SCALARS
    width = vector * min(max(power_of_two_above(k / vector), _LEAST_VECTORS), most)
    return Tile(width, vector), head_columns(1, width, vector), -(-k // width)


def _run(
    make: Callable[..., Any],
    options: tuple[Any, ...],
    graph: Graph,
    transposed: bool,
    like: Tensor,
    **addresses: int,
) -> None:
    k = like.shape[1]
    tile, columns, tiles = _tiled(k, like.element_size(), place_of(like).device.is_gpu)
    launch(make(tile, *options), columns, tiles, graph, transposed, like, k=k, **addresses)


def _dots_for(X: Tensor, entries: int) -> Tensor:
    """For each entry and tile. An edge that was dropped keeps its zeros."""
    tiles = _tiled(X.shape[1], X.element_size(), place_of(X).device.is_gpu)[2]
    return X.new_zeros(entries, tiles, dtype=working_dtype(X.dtype))


def _summed(dots: Tensor, dtype: torch.dtype) -> Tensor:
    return (dots.squeeze(1) if dots.shape[1] == 1 else dots.sum(1)).to(dtype)


class Unbatched:
    """For what runs only where torch.func does not."""

    @staticmethod
    def batch(*_: Any) -> NoReturn:
        raise InputError(
            "vmap cannot run over the gradient of a PyG layer that was called outside it; use a loop"
        )

    jvp = batch


class Aggregate(Unbatched):
    """A @ X, or A.T @ X. Each entry is divided by powers of the degrees of its target and its source."""

    schema = (
        f"(Tensor X, Tensor? weights, {GRAPH}, bool transposed, float of_target, float of_source) -> Tensor"
    )

    @staticmethod
    def run(X: Tensor, weights: Tensor | None, *rest: Any) -> Tensor:
        graph, (transposed, of_target, of_source) = Graph(*rest[:4]), rest[4:]
        X, weights = usable(X), None if weights is None else usable(weights)
        Y = X.new_empty(graph.cols if transposed else graph.rows, X.shape[1])
        scaling = Scaling(of_source, of_target) if transposed else Scaling(of_target, of_source)
        addresses = {
            "X": X.data_ptr(),
            "Y": Y.data_ptr(),
            "weights": address(weights),
            "mapped": weights is not None,
        }
        _run(aggregation.Aggregate, (weights is not None, scaling), graph, transposed, X, **addresses)
        return Y

    @staticmethod
    def fake(X: Tensor, *rest: Any) -> Tensor:
        rows, cols, _entries, transposed = rest[2:6]
        return X.new_empty(cols if transposed else rows, X.shape[1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        X, weights, graph, *ctx.rest = inputs
        for_x, for_weights = ctx.needs_input_grad[:2]
        ctx.save_for_backward(X if for_weights else None, weights if for_x else None, graph)

    @staticmethod
    def backward(ctx: Any, G: Tensor) -> tuple[Tensor | None, ...]:
        (X, weights, graph), (rows, cols, entries, transposed, *powers) = ctx.saved_tensors, ctx.rest
        for_x, for_weights = ctx.needs_input_grad[:2]
        sizes, pair = (graph, rows, cols, entries), (X, G) if transposed else (G, X)
        grad_x = aggregate(G, weights, *sizes, not transposed, *powers) if for_x else None
        return grad_x, edge_dots(*pair, *sizes, *powers) if for_weights else None, *[None] * 7


class EdgeDots(Unbatched):
    """`dot(U[target], V[source])` for each entry, divided as in Aggregate."""

    schema = f"(Tensor U, Tensor V, {GRAPH}, float of_target, float of_source) -> Tensor"

    @staticmethod
    def run(U: Tensor, V: Tensor, *rest: Any) -> Tensor:
        graph, U, V = Graph(*rest[:4]), usable(U), usable(V)
        dots = _dots_for(V, graph.entries)
        addresses = {"U": U.data_ptr(), "X": V.data_ptr(), "dots": dots.data_ptr(), "mapped": 1}
        _run(aggregation.EdgeDots, (Scaling(*rest[4:]),), graph, False, V, **addresses)
        return _summed(dots, V.dtype)

    @staticmethod
    def fake(
        U: Tensor, _V: Tensor, _graph: Tensor, _rows: int, _cols: int, entries: int, *_: float
    ) -> Tensor:
        return U.new_empty(entries)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.sizes, ctx.powers = inputs[3:6], inputs[6:]

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (U, V, graph), (for_u, for_v) = ctx.saved_tensors, ctx.needs_input_grad[:2]
        grad_u = aggregate(V, g, graph, *ctx.sizes, False, *ctx.powers) if for_u else None
        return grad_u, aggregate(U, g, graph, *ctx.sizes, True, *ctx.powers) if for_v else None, *[None] * 6


class Extremum:
    """The maximum or minimum of each row's terms, and the marks from which its gradient finds them."""

    schema = (
        f"(Tensor? weights, Tensor X, {GRAPH}, bool transposed, bool is_maximum, bool shares_ties)"
        " -> (Tensor, Tensor)"
    )

    @staticmethod
    def run(weights: Tensor | None, X: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        graph, (transposed, is_maximum, shares_ties) = Graph(*rest[:4]), rest[4:]
        X, weights = usable(X), None if weights is None else usable(weights)
        Y, marks = Extremum.fake(weights, X, *rest)
        arrays = {"X": X, "Y": Y, "marks": marks, "weights": weights}
        addresses = {name: address(array) for name, array in arrays.items()}
        options = weights is not None, is_maximum, shares_ties
        _run(aggregation.Extremum, options, graph, transposed, X, mapped=1, **addresses)
        return Y, marks

    @staticmethod
    def fake(_weights: Any, X: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        rows, cols, _entries, transposed = rest[1:5]
        shape = cols if transposed else rows, X.shape[1]
        return X.new_empty(shape), X.new_empty(shape, dtype=torch.int32)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        (weights, X, ctx.graph, *ctx.sizes, ctx.transposed, _, shares_ties), (Y, marks) = inputs, output
        ctx.set_materialize_grads(False)
        needs_x = shares_ties or ctx.needs_input_grad[0]
        ctx.save_for_backward(weights, X if needs_x else None, Y if shares_ties else None, marks, ctx.graph)

    @staticmethod
    def backward(ctx: Any, G: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if G is None:
            return (None,) * 9
        (*saved, graph), (for_weights, for_x) = ctx.saved_tensors, ctx.needs_input_grad[:2]
        # A hook may have saved a copy of a handle, which keeps no kernels alive.
        _keeper, ctx.graph = ctx.graph, None
        grad_weights, grad_x = extremum_gradients(G, *saved, graph, *ctx.sizes, ctx.transposed, for_weights)
        return grad_weights if for_weights else None, grad_x if for_x else None, *[None] * 7

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise InputError('reduce="max" and "min" have no forward-mode derivative; use backward')

    @staticmethod
    def batch(
        apply: Callable[..., Any], dims: tuple[int | None, ...], weights: Tensor | None, X: Tensor, *rest: Any
    ) -> Any:
        pair = batch_first(weights, dims[0]), batch_first(X, dims[1])
        return tuple(
            batched_product(lambda *given, own=own: apply(*given)[own], *pair, *rest) for own in (0, 1)
        )


class ExtremumGradients(Terminal):
    """Of the weights, empty unless asked for, and of X. Ties are shared if Y is given."""

    of = 'reduce="max" or "min"'
    schema = (
        f"(Tensor G, Tensor? weights, Tensor? X, Tensor? Y, Tensor marks, {GRAPH}, bool transposed, "
        "bool for_weights) -> (Tensor, Tensor)"
    )

    @staticmethod
    def run(
        G: Tensor, weights: Tensor | None, X: Tensor | None, Y: Tensor | None, marks: Tensor, *rest: Any
    ) -> tuple[Tensor, Tensor]:
        graph, (transposed, for_weights) = Graph(*rest[:4]), rest[4:]
        given = {"G": G, "weights": weights, "X": X, "Y": Y, "marks": marks}
        arrays = {name: None if array is None else usable(array) for name, array in given.items()}
        arrays["grad_X"] = grad_x = G.new_empty(graph.rows if transposed else graph.cols, G.shape[1])
        arrays["dots"] = dots = _dots_for(G, graph.entries * for_weights)
        addresses = {name: address(array) for name, array in arrays.items()}
        options = weights is not None, Y is not None, for_weights
        _run(aggregation.ExtremumGradients, options, graph, not transposed, G, mapped=1, **addresses)
        return _summed(dots, G.dtype), grad_x

    @staticmethod
    def fake(G: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        rows, cols, entries, transposed, for_weights = rest[5:]
        grad_x = G.new_empty(rows if transposed else cols, G.shape[1])
        return G.new_empty(entries if for_weights else 0), grad_x


aggregate = primitive("aggregate", Aggregate)
edge_dots = primitive("edge_dots", EdgeDots)
extremum = primitive("extremum", Extremum)
extremum_gradients = primitive("extremum_gradients", ExtremumGradients)

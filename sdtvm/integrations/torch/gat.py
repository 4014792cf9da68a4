"""GAT on one set of nodes as one operation: their features give the keys and the queries too.

In torch's own operations, those two numbers for each node and head would take a dozen passes over the
features, and longer than the attention.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.integrations.torch.attention import Attend, gradients
from sdtvm.integrations.torch.launches import usable
from sdtvm.integrations.torch.messages import GRAPH, Unbatched
from sdtvm.integrations.torch.operands import working_dtype
from sdtvm.integrations.torch.places import Place, place_of
from sdtvm.integrations.torch.primitive import Terminal, primitive
from sdtvm.ir.emit import Array, Int, Variable, let, loop
from sdtvm.matrix import dtypes
from sdtvm.parallel import Step, kernel

_OPERANDS = (
    f"Tensor X, Tensor to_query, Tensor to_key, Tensor? bias, Tensor? seed, {GRAPH}, str score, float dropout"
)
_ENOUGH_STEPS, _LEAST_NODES = 1 << 18, 8  # fewer steps leave a GPU idle, and more have more sums to add up


class Gat(Unbatched):
    """X and the result are (nodes, heads * width), and the two vectors (1, heads, width).

    It also returns attention's statistics, Q and K.
    """

    schema = f"({_OPERANDS}) -> (Tensor, Tensor, Tensor, Tensor)"

    @staticmethod
    def run(
        X: Tensor, to_query: Tensor, to_key: Tensor, bias: Tensor | None, seed: Tensor | None, *rest: Any
    ) -> tuple[Tensor, ...]:
        nodes, (_, heads, width), place = X.shape[0], to_key.shape, place_of(X)
        V = usable(X).view(nodes, heads, width)
        Q, K = X.new_empty(nodes, heads, 1), X.new_empty(nodes, heads, 1)
        arrays = V, usable(to_query), usable(to_key), Q, K
        if nodes:
            numbers = *map(Tensor.data_ptr, arrays), heads, width
            _launches(place, X.dtype)[0](place.stream(), nodes * heads, width, *numbers)
        Y, statistics = Attend.run(Q, K, V, bias, None, seed, *_settings(*rest))
        return Y.flatten(1), statistics, Q, K

    @staticmethod
    def fake(X: Tensor, to_query: Tensor, *_: Any) -> tuple[Tensor, ...]:
        shape = X.shape[0], to_query.shape[1]
        statistics = X.new_empty(*shape, 2, dtype=working_dtype(X.dtype))
        return X.new_empty(X.shape), statistics, X.new_empty(*shape, 1), X.new_empty(*shape, 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*output, *inputs[:6])
        ctx.rest = inputs[6:]

    @staticmethod
    def backward(ctx: Any, G: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if G is None:
            return (None,) * 11
        for_bias = ctx.needs_input_grad[3]
        grad_x, of_vectors, grad_bias = gat_gradients(G, *ctx.saved_tensors, *ctx.rest, for_bias)
        return grad_x, *of_vectors.split(1), grad_bias if for_bias else None, *[None] * 7


class GatGradients(Terminal):
    """Of X, of both vectors, and of the bias, which is empty unless asked for."""

    of = "attention"
    schema = (
        f"(Tensor G, Tensor Y, Tensor statistics, Tensor Q, Tensor K, {_OPERANDS}, bool for_bias)"
        " -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def run(
        G: Tensor, Y: Tensor, statistics: Tensor, Q: Tensor, K: Tensor, X: Tensor, *rest: Any
    ) -> tuple[Tensor, ...]:
        (to_query, to_key, bias, seed), nodes, place = rest[:4], X.shape[0], place_of(X)
        _, heads, width = to_key.shape
        V, settings = usable(X).view(nodes, heads, width), _settings(*rest[4:-1])
        grad_q, grad_k, grad_v, grad_bias, _ = gradients(
            G, Y, statistics, Q, K, V, bias, None, seed, *settings, rest[-1]
        )
        stretch = max(-(-nodes * heads * width // _ENOUGH_STEPS), _LEAST_NODES)
        shares = statistics.new_empty(-(-nodes // stretch), 2, heads, width)
        arrays = V, usable(to_query), usable(to_key), grad_q, grad_k, grad_v, shares
        if nodes:
            numbers = *map(Tensor.data_ptr, arrays), nodes, heads, width, stretch
            _launches(place, X.dtype)[1](place.stream(), shares.numel() // 2, stretch, *numbers)
        grad_bias = X.new_empty(0) if grad_bias is None else grad_bias
        return grad_v.flatten(1), shares.sum(0).to(X.dtype), grad_bias

    @staticmethod
    def fake(G: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        to_key, bias = rest[6:8]
        grad_bias = G.new_empty(bias.shape if rest[-1] else 0)
        return G.new_empty(G.shape), G.new_empty(2, *to_key.shape[1:]), grad_bias


gat = primitive("gat", Gat)
gat_gradients = primitive("gat_gradients", GatGradients)


def _settings(
    graph: Tensor, rows: int, cols: int, entries: int, score: str, dropout: float
) -> tuple[Any, ...]:
    """As Attend takes them."""
    return graph, rows, cols, entries, False, score, 1.0, dropout


@cache
def _launches(place: Place, dtype: torch.dtype) -> tuple[Callable[..., None], Callable[..., None]]:
    stored, working = (dtypes.numpy_dtype(dtypes.dtype_name(own)) for own in (dtype, working_dtype(dtype)))
    forward = _project.on(place.device, [*[stored] * 5, *["int32"] * 2])
    return forward, _gradients.on(place.device, [*[stored] * 6, working, *["int32"] * 4])


@kernel
def _project(
    step: Step, X: Array, to_query: Array, to_key: Array, Q: Array, K: Array, heads: Int, width: Int
) -> None:
    """A step takes one head of one node."""
    working, own = dtypes.working_dtype(X.dtype), X.from_(let("own", step.index.astype("int64") * width))
    totals = [Variable("total", 0, working) for _ in range(2)]
    for column in loop("column", 0, width):
        x = let("x", own[column].astype(working))
        for vector, total in zip((to_query, to_key), totals, strict=True):
            total.value += x * vector[step.index % heads * width + column].astype(working)
    for result, total in zip((Q, K), totals, strict=True):
        result[step.index] = total.value.astype(result.dtype)


@kernel
def _gradients(
    step: Step,
    X: Array,
    to_query: Array,
    to_key: Array,
    grad_q: Array,
    grad_k: Array,
    grad_x: Array,
    shares: Array,
    nodes: Int,
    heads: Int,
    width: Int,
    stretch: Int,
) -> None:
    """A step takes a column of a stretch of nodes: it adds to X's gradient, and has a share of the rest."""
    columns, working = let("columns", heads * width), shares.dtype
    column, number = let("column", step.index % columns), let("number", step.index // columns)
    own = [let("own", vector[column].astype(working)) for vector in (to_query, to_key)]
    totals = [Variable("total", 0, working) for _ in own]
    for node in loop("node", number * stretch, tirx.min((number + 1) * stretch, nodes)):
        at = let("at", node.astype("int64") * columns + column)
        given = [
            let("given", array[node * heads + column // width].astype(working)) for array in (grad_q, grad_k)
        ]
        grad_x[at] = (grad_x[at].astype(working) + given[0] * own[0] + given[1] * own[1]).astype(grad_x.dtype)
        for total, factor in zip(totals, given, strict=True):
            total.value += factor * X[at].astype(working)
    for side, total in enumerate(totals):
        shares[(2 * number + side) * columns + column] = total.value

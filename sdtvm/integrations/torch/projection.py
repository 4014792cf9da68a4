"""GAT's two numbers for each node and head, in one pass over the features each way.

torch's own product and sum would go over them a dozen times, which takes longer than the attention.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.integrations.torch.launches import usable
from sdtvm.integrations.torch.messages import Unbatched
from sdtvm.integrations.torch.operands import working_dtype
from sdtvm.integrations.torch.places import Place, place_of
from sdtvm.integrations.torch.primitive import Terminal, primitive
from sdtvm.ir.emit import Array, Int, Variable, let, loop
from sdtvm.matrix import dtypes
from sdtvm.parallel import Step, kernel

_ENOUGH_STEPS, _LEAST_NODES = 1 << 18, 8  # fewer steps leave a GPU idle, and more have more sums to add up


class Project(Unbatched):
    """Of X (nodes, heads, width) on two vectors (2, heads, width). Each result is (nodes, heads, 1)."""

    schema = "(Tensor X, Tensor vectors) -> (Tensor, Tensor)"

    @staticmethod
    def run(X: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        (nodes, heads, width), results, place = X.shape, Project.fake(X, vectors), place_of(X)
        arrays = usable(X), usable(vectors), *results
        if nodes:
            _launches(place, X.dtype)[0](place.stream(), nodes * heads, width, *map(Tensor.data_ptr, arrays), heads, width)
        return results

    @staticmethod
    def fake(X: Tensor, _vectors: Tensor) -> tuple[Tensor, Tensor]:
        nodes, heads, _ = X.shape
        return X.new_empty(nodes, heads, 1), X.new_empty(nodes, heads, 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        return projection_gradients(*ctx.saved_tensors, first, second)


class ProjectionGradients(Terminal):
    of = "attention"
    schema = "(Tensor X, Tensor vectors, Tensor first, Tensor second) -> (Tensor, Tensor)"

    @staticmethod
    def run(X: Tensor, vectors: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        (nodes, heads, width), place = X.shape, place_of(X)
        stretch = max(-(-nodes * heads * width // _ENOUGH_STEPS), _LEAST_NODES)
        stretches = -(-nodes // stretch)
        grad_x, shares = X.new_empty(X.shape), X.new_empty(stretches, *vectors.shape, dtype=working_dtype(X.dtype))
        arrays = *map(usable, (X, vectors, first, second)), grad_x, shares
        if nodes:
            numbers = *map(Tensor.data_ptr, arrays), nodes, heads, width, stretch
            _launches(place, X.dtype)[1](place.stream(), stretches * heads * width, stretch, *numbers)
        return grad_x, shares.sum(0).to(X.dtype)

    @staticmethod
    def fake(X: Tensor, vectors: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return X.new_empty(X.shape), vectors.new_empty(vectors.shape)


project = primitive("project", Project)
projection_gradients = primitive("projection_gradients", ProjectionGradients)


@cache
def _launches(place: Place, dtype: torch.dtype) -> tuple[Callable[..., None], Callable[..., None]]:
    stored, working = (dtypes.numpy_dtype(dtypes.dtype_name(own)) for own in (dtype, working_dtype(dtype)))
    forward = _project.on(place.device, [*[stored] * 4, *["int32"] * 2])
    return forward, _gradients.on(place.device, [*[stored] * 5, working, *["int32"] * 4])


@kernel
def _project(step: Step, X: Array, vectors: Array, first: Array, second: Array, heads: Int, width: Int) -> None:
    """A step takes one head of one node."""
    working, own = dtypes.working_dtype(X.dtype), X.from_(let("own", step.index.astype("int64") * width))
    totals = [Variable("total", 0, working) for _ in range(2)]
    for column in loop("column", 0, width):
        x = let("x", own[column].astype(working))
        for side, total in enumerate(totals):
            total.value += x * vectors[(side * heads + step.index % heads) * width + column].astype(working)
    for result, total in zip((first, second), totals, strict=True):
        result[step.index] = total.value.astype(result.dtype)


@kernel
def _gradients(
    step: Step,
    X: Array,
    vectors: Array,
    first: Array,
    second: Array,
    grad_x: Array,
    shares: Array,
    nodes: Int,
    heads: Int,
    width: Int,
    stretch: Int,
) -> None:
    """A step takes one column of a stretch of nodes, and leaves its share of the vectors' gradient."""
    columns, working = let("columns", heads * width), shares.dtype
    column, number = let("column", step.index % columns), let("number", step.index // columns)
    own = [let("own", vectors[side * columns + column].astype(working)) for side in range(2)]
    totals = [Variable("total", 0, working) for _ in own]
    for node in loop("node", number * stretch, tirx.min((number + 1) * stretch, nodes)):
        at = let("at", node.astype("int64") * columns + column)
        given = [let("given", array[node * heads + column // width].astype(working)) for array in (first, second)]
        grad_x[at] = (given[0] * own[0] + given[1] * own[1]).astype(grad_x.dtype)
        for total, factor in zip(totals, given, strict=True):
            total.value += factor * X[at].astype(working)
    for side, total in enumerate(totals):
        shares[(2 * number + side) * columns + column] = total.value

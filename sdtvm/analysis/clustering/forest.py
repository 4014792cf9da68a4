"""A shallow forest, and the order in which a depth-first walk meets its vertices."""

from __future__ import annotations

from typing import Any, NamedTuple

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, when
from sdtvm.parallel import Step, Vector, empty, gather, kernel, scan, sort_by


class Forest(NamedTuple):
    parents: Vector
    """A root has the number of vertices."""
    sizes: Vector
    """Of each vertex's subtree."""
    ranks: Vector
    """By which siblings are ordered."""
    rank_bound: int


def preorder(forest: Forest) -> Any:
    """A vertex comes one place after its parent, and after the subtrees of its elder siblings."""
    count = len(forest.parents)
    by_rank = sort_by(forest.ranks, forest.rank_bound).items
    parents, vertices = sort_by(gather(forest.parents, by_rank), count + 1, by_rank)
    # Subtrees nest, so that their sizes may add up to many times the vertices.
    starts = scan(gather(forest.sizes, vertices), "int64").starts
    eldest, offsets, order = (empty(parents, length) for length in (count + 1, count, count))
    _find_eldest(count, parents, eldest)
    _offset_from_parent(count, parents, vertices, eldest, starts, offsets)
    _add_up_offsets(count, forest.parents, offsets, count, order)
    return order


@kernel
def _find_eldest(step: Step, parents: Array, eldest: Array) -> None:
    parent = let("parent", parents[step.index])
    with when(tirx.any(step.index == 0, parents[tirx.max(step.index - 1, 0)] < parent)):
        eldest[parent] = step.index


@kernel
def _offset_from_parent(
    step: Step, parents: Array, vertices: Array, eldest: Array, starts: Array, offsets: Array
) -> None:
    elders = starts[step.index] - starts[eldest[parents[step.index]]]
    offsets[vertices[step.index]] = 1 + elders.astype("int32")


@kernel
def _add_up_offsets(step: Step, parents: Array, offsets: Array, count: Int, order: Array) -> None:
    at, place = Variable("at", step.index), Variable("place", -1)
    with as_long_as(at.value < count):
        place.value += offsets[at.value]
        at.value = parents[at.value]
    order[place.value] = step.index

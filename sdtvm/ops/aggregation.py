"""Message passing over a list of edges, whose weights stay in the caller's order.

The columns of X are independent, so a head is a tile of them. `k` is known only when a kernel runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import let
from sdtvm.ops.head_wise import Components, Head, HeadOperator, Held, Reducer, sums
from sdtvm.programs.heads import Footprint

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

_NO_ENTRY = 2**31 - 1


class Tile(NamedTuple):
    width: int
    vector: int
    """It divides `k`."""


class Scaling(NamedTuple):
    """An entry is divided by the degree of its row and of its column, each to the power 0, 1/2 or 1."""

    row: float = 0
    column: float = 0


@dataclass(frozen=True)
class Aggregate(HeadOperator):
    """`Y[i] = sum over the entries (i, j) of weight * X[j]`, with the scaling."""

    name = "aggregate"
    tile: Tile
    is_weighted: bool
    scaling: Scaling

    @property
    def footprint(self) -> Footprint:
        return Footprint((self.tile.width,), (), (self.tile.width, 1, 1))

    def write(self, head: Head) -> Expr:
        dense, degrees = _Dense(head, self.tile, self.is_weighted), _Degrees(head, self.scaling)
        X, Y, of_row = dense.array("X"), dense.array("Y"), degrees.of_row()
        with head.reduce(sums(1), total=self.tile.width) as ((total,), (term,)):
            x = dense.read("x", X, head.column)
            factor = let("factor", dense.weight() * degrees.of_column())
            for column in dense.columns():
                term[column] = factor * x[column]
        dense.write(Y, lambda column: of_row * total[column])
        return dense.tiles


@dataclass(frozen=True)
class EdgeDots(HeadOperator):
    """`dots[place, tile] = dot(U[i], X[j])` over the tile, with the scaling: the gradient of the weights."""

    name = "edge_dots"
    tile: Tile
    scaling: Scaling

    @property
    def footprint(self) -> Footprint:
        return Footprint((1,), (self.tile.width,), (self.tile.width, 1, 1))

    def write(self, head: Head) -> Expr:
        dense, degrees = _Dense(head, self.tile, False), _Degrees(head, self.scaling)
        X, dots = dense.array("X"), head.array("dots", dense.tiles, dtype=head.working)
        u, of_row = dense.read("u", dense.array("U"), head.row), degrees.of_row()
        with head.reduce(sums(1), nothing=1) as (_, (term,)):
            x, of_column = dense.read("x", X, head.column), degrees.of_column()
            dot = head.sum(self.tile.width, lambda column: u[column] * x[column])
            head.store(dots, (head.place, head.number), of_row * of_column * dot)
            term[0] = 0
        return dense.tiles


@dataclass(frozen=True)
class Extremum(HeadOperator):
    """The greatest or least of a row's terms `weight * X[j]`, and for each a mark by which to find it again.

    The mark is the place of the first entry that has it, or if it `shares_ties` the number of such entries.
    NaN wins over any number, and an empty row gives 0.
    """

    name = "extremum"
    tile: Tile
    is_weighted: bool
    is_maximum: bool
    shares_ties: bool

    @property
    def footprint(self) -> Footprint:
        return Footprint((self.tile.width,) * 2, (), (self.tile.width, 1, 1))

    def write(self, head: Head) -> Expr:
        dense, width = _Dense(head, self.tile, self.is_weighted), self.tile.width
        X, Y, marks = dense.array("X"), dense.array("Y"), dense.array("marks", "int32")
        unmarked = 0 if self.shares_ties else _NO_ENTRY
        reducer = Reducer(lambda _: (-math.inf if self.is_maximum else math.inf, unmarked), self._merge)
        with head.reduce(reducer, "mark", best=width, mark=width) as ((best, mark), term):
            x, weight = dense.read("x", X, head.column), dense.weight()
            own_mark = ir.const(1) if self.shares_ties else head.read_one("place", head.place)
            for column in dense.columns():
                term[0][column], term[1][column] = dense.rounded(weight * x[column]), own_mark
        dense.write(
            Y, lambda column: tirx.Select(tirx.EQ(mark[column], unmarked), head.const(0), best[column])
        )
        dense.write(marks, mark.__getitem__)
        return dense.tiles

    def _merge(self, left: Components, right: Components) -> Components:
        def beats(first: Expr, second: Expr) -> Expr:
            is_better = first > second if self.is_maximum else first < second
            return tirx.any(is_better, tirx.all(tirx.isnan(first), tirx.Not(tirx.isnan(second))))

        (best, mark), (other, other_mark) = left, right
        tied = mark + other_mark if self.shares_ties else tirx.min(mark, other_mark)
        kept = tirx.Select(beats(best, other), mark, tied)
        return tirx.Select(beats(other, best), other, best), tirx.Select(beats(other, best), other_mark, kept)


@dataclass(frozen=True)
class ExtremumGradients(HeadOperator):
    """Over the transposed pattern: of X, and for each tile of the weights."""

    name = "extremum_gradients"
    tile: Tile
    is_weighted: bool
    shares_ties: bool
    for_weights: bool

    @property
    def footprint(self) -> Footprint:
        width = self.tile.width
        return Footprint((width,), (width,), (*[width] * (2 + self.shares_ties), 1))

    def write(self, head: Head) -> Expr:
        dense, zero = _Dense(head, self.tile, self.is_weighted), head.const(0)
        X, Y, G, grad_x = map(dense.array, ("X", "Y", "G", "grad_X"))
        marks, dots = dense.array("marks", "int32"), head.array("dots", dense.tiles, dtype=head.working)
        if self.shares_ties or self.for_weights:
            x = dense.read("x", X, head.row)
        with head.reduce(sums(1), total=self.tile.width) as ((total,), (term,)):
            g = dense.read("g", G, head.column)
            mark = dense.read("mark", marks, head.column)
            weight = dense.weight()
            y = dense.read("y", Y, head.column) if self.shares_ties else None
            place = head.read_one("place", head.place)

            def won(column: Expr, factor: Expr) -> Expr:
                if y is None:
                    return tirx.Select(tirx.EQ(mark[column], place), factor * g[column], zero)
                # torch's scatter counts the zero that it starts from among the ties.
                ties = (mark[column] + tirx.EQ(y[column], zero).astype("int32")).astype(head.working)
                is_tied = tirx.EQ(dense.rounded(weight * x[column]), y[column])
                return tirx.Select(is_tied, factor * g[column] / ties, zero)

            if self.for_weights:
                dot = head.sum(self.tile.width, lambda column: won(column, x[column]))
                head.store(dots, (head.place, head.number), dot)
            for column in dense.columns():
                term[column] = won(column, weight)
        dense.write(grad_x, total.__getitem__)
        return dense.tiles


class _Dense:
    """Arrays of `k` columns, of which the head has one tile."""

    def __init__(self, head: Head, tile: Tile, is_weighted: bool) -> None:
        self._head, self._width, self._first = head, tile.width, head.number * tile.width
        self._k = head.scalar("k", "int32") // tile.vector * tile.vector  # tells TVM that vectors are aligned
        self._weights = head.array("weights") if is_weighted else None
        self.tiles, head.columns_left = tirx.ceildiv(self._k, tile.width), self._k - self._first

    def array(self, name: str, dtype: str | None = None) -> Var:
        return self._head.array(name, self._k, dtype=dtype)

    def columns(self) -> Iterator[Expr]:
        return self._head.columns(self._width)

    def read(self, name: str, array: Var, node: Expr) -> Held:
        return self._head.read(name, self._width, lambda column: array[node, self._first + column])

    def write(self, array: Var, value: Callable[[Expr], Expr]) -> None:
        self._head.write(self._width, array, lambda column: (self._head.row, self._first + column), value)

    def weight(self) -> Expr:
        head = self._head
        return head.const(1) if self._weights is None else head.read_one("weight", self._weights[head.place])

    def rounded(self, term: Expr) -> Expr:
        """So that terms tie if they would give the same result."""
        return term if self._weights is None else term.astype(self._head.dtype).astype(self._head.working)


class _Degrees:
    """A node's degree is the length of its row in the pattern that is not transposed."""

    def __init__(self, head: Head, scaling: Scaling) -> None:
        self._head, self._scaling, self._bounds = head, scaling, head.array("bounds", dtype="int32")

    def of_row(self) -> Expr:
        return let("of_row", self._factor(self._head.row, self._scaling.row))

    def of_column(self) -> Expr:
        return self._factor(self._head.column, self._scaling.column)

    def _factor(self, node: Expr, power: float) -> Expr:
        head = self._head
        if not power:
            return head.const(1)
        first, end = (head.read_one("bound", self._bounds[node + own]) for own in (0, 1))
        degree = (end - first).astype(head.working)
        return tirx.Select(
            end > first, head.const(1) / (degree if power == 1 else tirx.sqrt(degree)), head.const(0)
        )

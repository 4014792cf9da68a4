"""Attention over a matrix's pattern, in one pass, and the two passes of its gradient.

    Y[i, h] = sum over the entries (i, j) of softmax(score(Q[i, h], K[j, h], bias)) * V[j, h]

The forward pass keeps two numbers for each row and head, from which the others recompute every weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_count
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Variable, let, when
from sdtvm.ops.head_wise import Components, Head, HeadOperator, Held, Reducer, sums
from sdtvm.ops.scores import Score, formulas, takes_weight, text_of
from sdtvm.parallel import mix
from sdtvm.programs.heads import Footprint

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

MOST_HEADS = 1 << 15
_DRAWN_BITS = 24  # which a float32 holds exactly


def most_width(itemsize: int) -> int:
    """Of a head. The warps of a row hold their states in a block's shared memory."""
    return 2048 // max(itemsize, 4)


def require_width(width: int, itemsize: int) -> None:
    if width > (most := most_width(itemsize)):
        raise InputError(f"a head has {width:,} columns, and in this dtype may have {most}; use more heads")


def _decays(left: Components, right: Components) -> Components:
    """What brings each side to the higher peak, which one of them has already."""
    is_lower, one = left[0] < right[0], ir.const(1, left[0].ty.dtype)
    decay = let("decay", tirx.exp(-tirx.abs(left[0] - right[0])))
    return tirx.Select(is_lower, decay, one), tirx.Select(is_lower, one, decay)


def _merge_softmax(left: Components, right: Components, own: Expr, other: Expr) -> Components:
    (peak, total, weighted), (other_peak, other_total, other_weighted) = left, right
    return (
        tirx.max(peak, other_peak),
        total * own + other_total * other,
        weighted * own + other_weighted * other,
    )


SOFTMAX = Reducer(lambda dtype: (float(np.finfo(dtype).min), 0, 0), _merge_softmax, _decays)
"""The highest score, and the sums of `exp(score - peak)` and of that times V. A peak of -inf gives NaN."""


class Heads(NamedTuple):
    """What the three passes have in common."""

    count: int  # type: ignore[assignment]
    width: int
    key_width: int
    score: str
    keys_are_values: bool = False
    """Then K is not read, and its gradient is added to V's."""

    @property
    def key_widths(self) -> tuple[int, ...]:
        return () if self.keys_are_values else (self.key_width,)

    @property
    def weight_widths(self) -> tuple[int, ...]:
        return (self.key_width,) * takes_weight(self.score)


@dataclass(frozen=True, init=False)
class Attention(HeadOperator):
    """For `build`: V and the result are (nodes, heads, width), and Q and K are (nodes, heads, key_width).

    The score is by default the scaled dot product. A's values take no part, and an empty row gives 0.
    """

    name = "attention"
    heads: Heads

    def __init__(
        self, heads: int, width: int, key_width: int | None = None, score: Score | None = None
    ) -> None:
        width = as_count("width", width, 1)
        key_width = width if key_width is None else as_count("key_width", key_width, 1)
        vars(self)["heads"] = Heads(
            as_count("heads", heads, 1, most=MOST_HEADS), width, key_width, text_of(score)
        )

    @classmethod
    def _of(cls, heads: Heads) -> Attention:
        vars(operator := object.__new__(cls))["heads"] = heads
        return operator

    @property
    def default_width(self) -> int:  # type: ignore[override]
        return self.heads.count * self.heads.width

    @property
    def footprint(self) -> Footprint:
        heads = self.heads
        resident = heads.key_width, *heads.weight_widths
        return Footprint((1, 1, heads.width), resident, (heads.width, *heads.key_widths, 1, 1))

    def write(self, head: Head) -> int:
        edges, width, at = _Edges(head, self.heads), self.heads.width, (head.row, head.number)
        keeps_statistics, q = head.scalar("keeps_statistics", "int32"), edges.query(head.row)
        with head.reduce(SOFTMAX, peak=1, total=1, weighted=width) as ((peak, total, weighted), term):
            k, v = edges.key_and_value(head.column)
            _, score, kept = edges.score(q, k)
            term[0][0], term[1][0] = score, 1
            for column in head.columns(width):
                term[2][column] = kept * v[column]
        zero = head.const(0)
        inverse = let("inverse", tirx.Select(tirx.EQ(total[0], zero), zero, head.const(1) / total[0]))
        head.write(width, edges.Y, lambda column: (*at, column), lambda column: weighted[column] * inverse)
        with when(tirx.NE(keeps_statistics, 0)):
            # Not their log-sum-exp, in which a high peak would swallow the total.
            head.store(edges.statistics, (*at, 0), peak[0])
            head.store(edges.statistics, (*at, 1), inverse)
        return self.heads.count


@dataclass(frozen=True)
class QueryGradients(HeadOperator):
    """Of Q and of the bias, and each row's share of the weight's. It leaves `expected` for KeyGradients."""

    name = "query_gradients"
    heads: Heads

    @property
    def footprint(self) -> Footprint:
        heads = self.heads
        state = heads.key_width, *heads.weight_widths
        return Footprint(state, (*state, heads.width, 1, 1, 1), (heads.width, *heads.key_widths, 1, 1))

    def write(self, head: Head) -> int:
        heads, edges, at = self.heads, _BackwardEdges(head, self.heads), (head.row, head.number)
        results = {"query": head.array("grad_Q", heads.count, heads.key_width)}
        if heads.weight_widths:
            results["weight"] = head.array("grad_weight", heads.count, heads.key_width, dtype=head.working)
        grad_bias, for_bias = head.array("grad_bias", heads.count), head.scalar("for_bias", "int32")

        q, (g, peak, inverse) = edges.query(head.row), edges.of_result(head.row)
        y = head.read("y", heads.width, lambda column: edges.Y[*at, column])
        expected = head.sum(heads.width, lambda column: g[column] * y[column])
        with head.reduce(sums(len(results)), "", **dict.fromkeys(results, heads.key_width)) as (state, terms):
            k, v = edges.key_and_value(head.column)
            _, slope = edges.gradients(q, k, v, g, peak, inverse, expected)
            with when(tirx.NE(for_bias, 0)):
                head.store(grad_bias, (head.place, head.number), slope)
            for term, by in zip(terms, (edges.formulas.q, edges.formulas.weight), strict=False):
                for column in head.columns(heads.key_width):
                    term[column] = slope * edges.scale * edges.term(q, k, column, by)
        head.store(edges.expected, at, expected)
        for result, total in zip(results.values(), state, strict=True):
            head.write(heads.key_width, result, lambda column: (*at, column), total.__getitem__)
        return heads.count


@dataclass(frozen=True)
class KeyGradients(HeadOperator):
    """Of K and of V, over the transposed pattern."""

    name = "key_gradients"
    heads: Heads

    @property
    def footprint(self) -> Footprint:
        heads = self.heads
        state = heads.width, *heads.key_widths
        return Footprint(state, state + heads.weight_widths, (heads.width, heads.key_width, *[1] * 5))

    def write(self, head: Head) -> int:
        heads, edges, at = self.heads, _BackwardEdges(head, self.heads), (head.row, head.number)
        widths = dict(zip("VK", self.footprint.state, strict=False))
        results = [head.array(f"grad_{name}", heads.count, width) for name, width in widths.items()]

        k, v = edges.key_and_value(head.row)
        with head.reduce(sums(len(widths)), "", **widths) as (state, terms):
            q, (g, peak, inverse) = edges.query(head.column), edges.of_result(head.column)
            expected = head.read_one("expected", edges.expected[head.column, head.number])
            share, slope = edges.gradients(q, k, v, g, peak, inverse, expected)
            for column in head.columns(heads.width):
                terms[0][column] = share * g[column]
            for column in head.columns(heads.key_width):
                of_key = slope * edges.scale * edges.term(q, k, column, edges.formulas.k)
                terms[-1][column] = terms[0][column] + of_key if heads.keys_are_values else of_key
        for result, width, total in zip(results, widths.values(), state, strict=True):
            head.write(width, result, lambda column: (*at, column), total.__getitem__)
        return heads.count


class _Edges:
    """The parameters that all passes take first, and an edge's score."""

    def __init__(self, head: Head, heads: Heads) -> None:
        self.head, self.heads, self.formulas = head, heads, formulas(heads.score, head.working)
        count, width, key_width = heads[:3]
        self.Q, self.Y = head.array("Q", count, key_width), head.array("Y", count, width)
        self.K, self.V = head.array("K", count, key_width), head.array("V", count, width)
        self.scale, self._weights = head.scalar("scale"), []
        if heads.weight_widths:
            weight = head.array("weight", key_width)
            self._weights = [head.read("w", key_width, lambda column: weight[head.number, column])]
        self._bias, self._has_bias = head.array("bias", count), head.scalar("has_bias", "int32")
        self._seed, self._dropout = head.array("seed", dtype="int64"), head.scalar("dropout")
        self.statistics = head.array("statistics", count, 2, dtype=head.working)

    def query(self, node: Expr) -> Held:
        return self._read("q", self.Q, node)

    def key_and_value(self, node: Expr) -> tuple[Held, Held]:
        v = self._read("v", self.V, node)
        return v if self.heads.keys_are_values else self._read("k", self.K, node), v

    def term(self, q: Held, k: Held, column: Expr, by: Var | None = None) -> Expr:
        return self.formulas.term_at(*(own[column] for own in (q, k, *self._weights)), by=by)

    def score(self, q: Held, k: Held) -> tuple[Expr, Expr, Expr]:
        """Before and after the activation, and the factor that dropout gives the edge."""
        head = self.head
        biased = self._bias[head.place, head.number].astype(head.working)
        bias = head.read_one("bias", tirx.if_then_else(tirx.NE(self._has_bias, 0), biased, head.const(0)))
        kept = self._kept(head.read_one("place", head.place))
        total = head.sum(self.heads.key_width, lambda column: self.term(q, k, column))
        total = let("before", self.scale * total + bias)
        return total, let("score", self.formulas.activation_at(total)), kept

    def _kept(self, place: Expr) -> Expr:
        """A hash of the seed, the edge and the head, so that every pass drops the same."""
        head, kept = self.head, Variable("kept", self.head.const(1))
        with when(self._dropout > 0):
            bits = (
                mix(self._seed[0] + place.astype("int64") * self.heads.count + head.number)
                >> 64 - _DRAWN_BITS
            )
            is_kept = bits.astype("int32").astype(head.working) >= self._dropout * (1 << _DRAWN_BITS)
            kept.value = tirx.Select(is_kept, kept.value / (kept.value - self._dropout), head.const(0))
        return kept.value

    def _read(self, name: str, array: Var, node: Any) -> Held:
        return self.head.read(name, int(array.shape[2]), lambda column: array[node, self.head.number, column])


class _BackwardEdges(_Edges):
    def __init__(self, head: Head, heads: Heads) -> None:
        super().__init__(head, heads)
        self._G = head.array("G", heads.count, heads.width)
        self.expected = head.array("expected", heads.count, dtype=head.working)
        """`dot(G, Y)`, which is the mean of `dot(G, V)` under the row's weights."""

    def of_result(self, node: Expr) -> tuple[Held, Expr, Expr]:
        """The gradient of that row of Y, its peak, and the inverse of its total."""
        head = self.head
        peak, inverse = (
            head.read_one("statistic", self.statistics[node, head.number, own]) for own in (0, 1)
        )
        return self._read("g", self._G, node), peak, inverse

    def gradients(
        self, q: Held, k: Held, v: Held, g: Held, peak: Expr, inverse: Expr, expected: Expr
    ) -> tuple[Expr, Expr]:
        """The edge's share in its row of Y, and the gradient of its score before the activation."""
        head, (before, score, kept) = self.head, self.score(q, k)
        weight = let("weight", tirx.exp(tirx.min(score - peak, head.const(0))) * inverse)
        observed = head.sum(self.heads.width, lambda column: g[column] * v[column])
        slope = weight * (kept * observed - expected) * self.formulas.slope_at(before)
        return let("share", weight * kept), let("slope", slope)

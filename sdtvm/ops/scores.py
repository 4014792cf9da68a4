"""The score of an edge in attention."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from sdtvm import ir
from sdtvm.errors import InputTypeError
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.matrix.dtypes import FULL
from sdtvm.ops.derivative import derivative
from sdtvm.ops.expressions import normalise, tracing

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

DOT = "dot"
_WEIGHTED = ("gatv2", "weighted")


class Score:
    """`activation(scale * sum over a head's columns of term(q, k) + bias)`, for a row's q and a column's k.

    Both functions take and return TensorIR expressions. A term with a third parameter gets that column of
    the call's `weight`. They are traced here, and differentiated for the backward pass.

        distance = Score(lambda q, k: -(q - k) * (q - k))
    """

    text: str
    """All of it, by which a traced or exported graph names it."""

    def __init__(self, term: Callable[..., Expr], activation: Callable[[Expr], Expr] | None = None) -> None:
        try:
            count = len(inspect.signature(term).parameters)
        except (TypeError, ValueError):
            count = 0
        if count not in (2, 3):
            raise InputTypeError("a score's term takes (q, k) or (q, k, weight), as in lambda q, k: q * k")
        traces = {dtype: _trace(term, count, activation, dtype) for dtype in FULL}
        stored = {dtype: tvm.ir.save_json(list(trace)) for dtype, trace in traces.items()}
        self.text = f"{'weighted' if count == 3 else 'plain'} {json.dumps(stored)}"

    @classmethod
    def dot(cls) -> Score:
        """`q * k`. Its scale is by default one over the root of the width."""
        return cls._named(DOT)

    @classmethod
    def gat(cls, negative_slope: float = 0.2) -> Score:
        """`q + k`, with a leaky ReLU for the activation. Q and K usually have a width of 1."""
        return cls._named(f"gat {_checked_slope(negative_slope)}")

    @classmethod
    def gatv2(cls, negative_slope: float = 0.2) -> Score:
        """`weight * leaky_relu(q + k)`."""
        return cls._named(f"gatv2 {_checked_slope(negative_slope)}")

    @classmethod
    def _named(cls, text: str) -> Score:
        (score := object.__new__(cls)).text = text
        return score

    def __repr__(self) -> str:
        kind = self.text.partition(" ")[0]
        return f"<sdtvm.Score {'of your own' if kind in ('plain', 'weighted') else self.text}>"


def text_of(score: Any) -> str:
    """For the option `score=`."""
    if score is not None and not isinstance(score, Score):
        raise InputTypeError(
            f"score must be an sdtvm.Score, not {type(score).__name__}; pass sdtvm.Score(term)"
        )
    return DOT if score is None else score.text


def takes_weight(text: str) -> bool:
    return text.startswith(_WEIGHTED)


def require_weight(weight: object, is_taken: bool) -> None:
    if (weight is not None) != is_taken:
        raise InputTypeError(
            "the score needs weight=" if is_taken else "the score takes no weight; leave it out"
        )


def scale_divisor(text: str, key_width: int) -> int:
    """The usual scale is one over its root."""
    return key_width if text == DOT else 1


class Formulas(NamedTuple):
    """A score in one dtype."""

    q: Var
    k: Var
    weight: Var
    total: Var
    term: Expr
    activation: Expr

    def term_at(self, *numbers: Expr, by: Var | None = None) -> Expr:
        """For q, k and any weight; or its derivative `by` one of those."""
        expr = self.term if by is None else derivative(self.term, by)
        return ir.substitute(expr, dict(zip(self[:3], numbers, strict=False)))

    def activation_at(self, total: Expr) -> Expr:
        return ir.substitute(self.activation, {self.total: total})

    def slope_at(self, total: Expr) -> Expr:
        return ir.substitute(derivative(self.activation, self.total), {self.total: total})


@lru_cache(maxsize=64)
def formulas(text: str, dtype: str) -> Formulas:
    kind, _, rest = text.partition(" ")

    def leaky(x: Expr) -> Expr:
        return tirx.Select(x > 0, x, x * ir.const(float(rest), dtype))

    match kind:
        case "dot":
            return _trace(lambda q, k: q * k, 2, None, dtype)
        case "gat":
            return _trace(lambda q, k: q + k, 2, leaky, dtype)
        case "gatv2":
            return _trace(lambda q, k, weight: weight * leaky(q + k), 3, None, dtype)
    return Formulas(*tvm.ir.load_json(json.loads(rest)[dtype]))


def _trace(
    term: Callable[..., Expr], count: int, activation: Callable[[Expr], Expr] | None, dtype: str
) -> Formulas:
    *variables, total = (tvm.ir.Var(name, dtype) for name in Formulas._fields[:4])
    with tracing("score", dtype, "T.tanh and T.Select"):
        activated = normalise(activation(total), dtype) if activation else total
        traced = Formulas(*variables, total, normalise(term(*variables[:count]), dtype), activated)  # type: ignore[call-arg]
    for expr, by in (*((traced.term, own) for own in variables), (activated, total)):
        derivative(expr, by)  # so that the first backward pass is not the one to refuse it
    return traced


def _checked_slope(slope: Any) -> float:
    if not isinstance(slope, Real) or not math.isfinite(slope):
        raise InputTypeError(f"negative_slope must be a finite number, got {slope!r}")
    return float(slope)

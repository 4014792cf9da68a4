"""What `reduce=` makes of a row's terms `a * x`, other than their sum."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.ops.algebra import Algebra


@dataclass(frozen=True)
class Reduction:
    name: str
    algebra: Algebra
    finish: Callable[[Expr, Expr], Expr]
    """A row's result, from its total and its number of entries. An empty row gives 0."""


def _average(total: Expr, length: Expr) -> Expr:
    return total / tirx.max(length, 1).astype(total.ty.dtype)


def _zero_if_empty(total: Expr, length: Expr) -> Expr:
    """By the length, since a row that has entries may well reach the identity, an infinity."""
    return tirx.Select(length > 0, total, ir.const(0, total.ty.dtype))


def _of_products(combine: Callable[[Expr, Expr], Expr], identity: float) -> Algebra:
    return Algebra(term=lambda a, x: a * x, combine=combine, identity=identity)


REDUCTIONS = {
    reduction.name: reduction
    for reduction in (
        # Not SUM_PRODUCT itself, which tells a strategy that a row's result is its total.
        Reduction("mean", _of_products(lambda left, right: left + right, 0.0), _average),
        Reduction("max", _of_products(tirx.max, -math.inf), _zero_if_empty),
        Reduction("min", _of_products(tirx.min, math.inf), _zero_if_empty),
    )
}

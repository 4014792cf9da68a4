"""What `reduce=` makes of a row's terms `a * x`, other than their sum."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ops.algebra import Algebra, OfProducts

if TYPE_CHECKING:
    from tvm.ir import Expr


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


def _greater(left: Expr, right: Expr) -> Expr:
    return tirx.max(left, right)


def _lesser(left: Expr, right: Expr) -> Expr:
    return tirx.min(left, right)


REDUCTIONS = {
    reduction.name: reduction
    for reduction in (
        # Not SUM_PRODUCT itself, which tells a strategy that a row's result is its total.
        Reduction("mean", OfProducts("mean", operator.add, 0.0), _average),
        Reduction("max", OfProducts("max", _greater, -math.inf), _zero_if_empty),
        Reduction("min", OfProducts("min", _lesser, math.inf), _zero_if_empty),
    )
}

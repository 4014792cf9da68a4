"""Running a formula that is written for NumPy's integer arrays on one element, inside a step.

def pairs(lengths):
    return np.maximum(lengths // 2, 1)

pairs(Traced(lengths[step.index])).expr     # emits max(lengths[index] // 2, 1)
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import kept

if TYPE_CHECKING:
    from tvm.ir import Expr

_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.negative: operator.neg,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.minimum: lambda a, b: tirx.min(a, b),
    np.maximum: lambda a, b: tirx.max(a, b),
}
_COMPARISONS: dict[Any, Callable[..., Any]] = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: lambda a, b: tirx.EQ(a, b),
    np.not_equal: lambda a, b: tirx.NE(a, b),
}
_BITWISE: dict[Any, Callable[..., Any]] = {np.bitwise_and: operator.and_, np.bitwise_or: operator.or_}


class Traced(NDArrayOperatorsMixin):
    """An element of an int64 array, or of a boolean one as 0 or 1."""

    def __init__(self, value: Expr, is_flag: bool = False) -> None:
        self.expr, self.is_flag = kept("traced", value.astype("int64")), is_flag

    def astype(self, dtype: object) -> Traced:
        return Traced(self.expr)

    def __bool__(self) -> bool:
        raise TypeError("a traced number is known only when the step runs; choose by numpy.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        operands = list(map(untraced, inputs))
        are_flags = all(isinstance(own, bool) or getattr(own, "is_flag", False) for own in inputs)
        if ufunc in _ARITHMETIC:
            return Traced(_ARITHMETIC[ufunc](*operands))
        if ufunc in _COMPARISONS:
            return Traced(_COMPARISONS[ufunc](*operands), is_flag=True)
        if ufunc in _BITWISE:
            return Traced(_BITWISE[ufunc](*operands), are_flags)
        if ufunc is np.invert:
            return Traced(1 - self.expr if are_flags else ~self.expr, are_flags)
        if ufunc is np.frexp:  # for its exponent alone
            return None, Traced(_bit_length(self.expr))
        return NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], options: Any) -> Any:
        if function is np.where:
            condition, chosen, other = map(untraced, arguments)
            return Traced(tirx.Select(tirx.NE(condition, untraced(0)), chosen, other))
        if function is np.clip:
            return np.minimum(np.maximum(*arguments[:2]), arguments[2])
        if function in (np.zeros_like, np.ones_like):
            return Traced(untraced(function is np.ones_like))
        return NotImplemented


def untraced(number: Any) -> Expr:
    """A traced number or a plain one, as an int64."""
    return number.expr if isinstance(number, Traced) else ir.const(int(number), "int64")


def _bit_length(number: Expr) -> Expr:
    """Of a number that is not negative."""
    smeared = number
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = kept("smeared", smeared | (smeared >> distance))
    return tirx.popcount(smeared.astype("uint32")) + tirx.popcount((smeared >> 32).astype("uint32"))

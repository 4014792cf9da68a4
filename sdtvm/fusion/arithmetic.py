"""The elementwise operations of a fused function in TensorIR, under NumPy's names.

A number is a tuple of one expression, or of two if it is complex. The stand-in types of `ir.complex_numbers`
are for passes that must not know. Here reals and complex numbers mix, and each part is reduced by itself.
Nodes are made by their classes, since TVM's operators would fold `x * 0`, and so lose a NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import kept

if TYPE_CHECKING:
    from tvm.ir import Expr

Number: TypeAlias = "tuple[Expr, ...]"


def apply(op: str, operands: list[Number], is_complex: bool) -> Number:
    """The operands have one dtype."""
    if max(map(len, operands)) == 1:
        result = (REAL_OPS[op](*(part for (part,) in operands)),)
    else:
        result = COMPLEX_OPS[op](*operands)
    return tuple(kept(op, part) for part in with_parts(result, 1 + is_complex))


def with_parts(number: Number, parts: int) -> Number:
    return (*number, _like(number[0], 0))[:parts]


def _like(other: Expr, value: float) -> Expr:
    return ir.const(value, other.ty.dtype)


def holds(a: Expr) -> Expr:
    return tirx.Not(tirx.EQ(a, _like(a, 0)))


def _test(condition: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda a, *others: tirx.Select(condition(a, *others), _like(a, 1), _like(a, 0))


def _libm(name: str) -> Callable[..., Expr]:
    """TVM would take CUDA's approximations."""
    return lambda a, *rest: tirx.call_pure_extern(
        a.ty.dtype, name + "f" * (a.ty.dtype == "float32"), a, *rest
    )


def _is_finite(a: Expr) -> Expr:
    return tirx.LE(tirx.abs(a), _like(a, float(np.finfo(str(a.ty.dtype)).max)))


REAL_OPS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: tirx.Add(a, b),
    "subtract": lambda a, b: tirx.Sub(a, b),
    "multiply": lambda a, b: tirx.Mul(a, b),
    "divide": lambda a, b: tirx.Div(a, b),
    "negative": lambda a: tirx.Mul(a, _like(a, -1)),
    "absolute": lambda a: tirx.abs(a),
    "sqrt": lambda a: tirx.sqrt(a),
    "sign": lambda a: tirx.Select(a > 0, _like(a, 1), tirx.Select(a < 0, _like(a, -1), a)),
    "maximum": lambda a, b: tirx.Select(tirx.Or(a > b, tirx.isnan(a)), a, b),
    "minimum": lambda a, b: tirx.Select(tirx.Or(a < b, tirx.isnan(a)), a, b),
    "where": lambda condition, a, b: tirx.Select(holds(condition), a, b),
    "power": _libm("pow"),
    "imag": lambda a: _like(a, 0),
    **dict.fromkeys(("copy", "positive", "conjugate", "real"), lambda a: a),
    **{name: _libm(name) for name in ("exp", "log", "tanh")},
    "less": _test(lambda a, b: a < b),
    "less_equal": _test(lambda a, b: a <= b),
    "greater": _test(lambda a, b: a > b),
    "greater_equal": _test(lambda a, b: a >= b),
    "equal": _test(lambda a, b: tirx.EQ(a, b)),
    "not_equal": _test(lambda a, b: tirx.Not(tirx.EQ(a, b))),
    "isfinite": _test(_is_finite),
    "logical_and": _test(lambda a, b: tirx.And(holds(a), holds(b))),
    "logical_or": _test(lambda a, b: tirx.Or(holds(a), holds(b))),
    "logical_not": _test(lambda a: tirx.Not(holds(a))),
}


def _by_parts(op: str, join: str | None = None) -> Callable[..., Number]:
    def each(*operands: Number) -> Number:
        parts = tuple(map(REAL_OPS[op], *(with_parts(own, 2) for own in operands)))
        return (REAL_OPS[join](*parts),) if join else parts

    return each


def _multiply(a: Number, b: Number) -> Number:
    if len(a) != len(b):
        return tuple(tirx.Mul(first, second) for first in a for second in b)
    real, imaginary = (tirx.Mul(a[0], own) for own in b)
    return tirx.Sub(real, tirx.Mul(a[1], b[1])), tirx.Add(imaginary, tirx.Mul(a[1], b[0]))


def _scaled(a: Number) -> tuple[Expr, Number, Expr]:
    """A scale, the number over it, and that one's squared size, which neither overflows nor underflows."""
    largest = kept("largest", REAL_OPS["maximum"](*map(tirx.abs, a)))
    scale = kept("scale", tirx.Select(tirx.And(largest > 0, _is_finite(largest)), largest, _like(largest, 1)))
    real, imaginary = (kept("part", tirx.Div(part, scale)) for part in a)
    return scale, (real, imaginary), kept("square", real * real + imaginary * imaginary)


def _divide(a: Number, b: Number) -> Number:
    if len(b) == 2:
        scale, unit, square = _scaled(b)
        a, b = _multiply(a, COMPLEX_OPS["conjugate"](unit)), (kept("divisor", tirx.Mul(square, scale)),)
    return tuple(tirx.Div(part, b[0]) for part in a)


def _absolute(a: Number) -> Number:
    scale, _, square = _scaled(a)
    return (tirx.Mul(scale, tirx.sqrt(square)),)


def _where(condition: Number, a: Number, b: Number) -> Number:
    is_true = kept("is_true", tirx.any(*map(holds, condition)))
    return tuple(tirx.Select(is_true, *pair) for pair in zip(with_parts(a, 2), with_parts(b, 2), strict=True))


COMPLEX_OPS: dict[str, Callable[..., Number]] = {
    **{op: _by_parts(op) for op in ("add", "subtract", "negative", "copy", "positive")},
    "multiply": _multiply,
    "divide": _divide,
    "absolute": _absolute,
    "where": _where,
    "conjugate": lambda a: (a[0], REAL_OPS["negative"](a[1])),
    "real": lambda a: a[:1],
    "imag": lambda a: a[1:],
    "equal": _by_parts("equal", "logical_and"),
    "not_equal": _by_parts("not_equal", "logical_or"),
    "isfinite": _by_parts("isfinite", "logical_and"),
}
TO_REAL = ("absolute", "real", "imag", "equal", "not_equal", "isfinite")

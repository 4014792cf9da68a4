"""The derivative of a TensorIR expression, for the backward pass of a user's score."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.imports.lazy_tvm import tirx, tvm

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

_SLOPES: dict[str, Callable[[Expr, Expr, Callable[[float], Expr]], Expr]] = {
    "exp": lambda x, y, c: y,
    "log": lambda x, y, c: c(1) / x,
    "log1p": lambda x, y, c: c(1) / (c(1) + x),
    "sqrt": lambda x, y, c: c(0.5) / y,
    "tanh": lambda x, y, c: c(1) - y * y,
    "sigmoid": lambda x, y, c: y * (c(1) - y),
    "erf": lambda x, y, c: c(2 / math.sqrt(math.pi)) * tirx.exp(-x * x),
    "sin": lambda x, y, c: tirx.cos(x),
    "cos": lambda x, y, c: -tirx.sin(x),
    "fabs": lambda x, y, c: tirx.Select(x > 0, c(1), tirx.Select(x < 0, c(-1), c(0))),
}
"""Of `y = function(x)`, where `c` makes a constant."""


def derivative(expr: Expr, var: Var) -> Expr:
    """A choice has the derivative of what it chooses."""

    def constant(value: float) -> Expr:
        return ir.const(value, var.ty.dtype)

    def by(factor: Expr, node: Expr) -> Expr:
        """No zero is multiplied, since the factor may be infinite."""
        return factor * of(node) if ir.uses(node, [var]) else constant(0)

    def of(node: Expr) -> Expr:
        if not ir.uses(node, [var]) or "float" not in str(node.ty.dtype):
            return constant(0)
        match node:
            case tvm.ir.Var():
                return constant(1)
            case tirx.Cast():
                return of(node.value)
            case tirx.Add():
                return of(node.a) + of(node.b)
            case tirx.Sub():
                return of(node.a) - of(node.b)
            case tirx.Mul():
                return by(node.b, node.a) + by(node.a, node.b)
            case tirx.Div():
                return (of(node.a) - by(node, node.b)) / node.b
            case tirx.Select():
                return tirx.Select(node.condition, of(node.true_value), of(node.false_value))
        name = node.op.name.rpartition(".")[2] if isinstance(node, tvm.ir.Call) else type(node).__name__
        if name == "if_then_else":
            return tirx.Select(node.args[0], of(node.args[1]), of(node.args[2]))
        if name not in _SLOPES:
            raise InputError(
                f"sdtvm knows no derivative of {name}; write the score with arithmetic, T.Select, T.min, "
                f"T.max and {', '.join(f'T.{known}' for known in _SLOPES)}"
            )
        return by(_SLOPES[name](node.args[0], node, constant), node.args[0])

    return of(expr)

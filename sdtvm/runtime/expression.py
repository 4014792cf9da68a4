"""Integer expressions, for the numbers in a Program that are not known until it is loaded or called."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

Expression = int | str | tuple[Any, ...] | list[Any]
"""A number, a name, or an operator followed by its operands, as in `("*", "k", 4)`."""

_COMPOUND = tuple, list

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "ceil_div": lambda dividend, divisor: -(-dividend // divisor),
    "%": operator.mod,
    "==": operator.eq,
    ">=": operator.ge,
}
"""A comparison gives 0 or 1, so `*` also means "and"."""


def evaluate(expression: Expression, value_of: Callable[[str], int]) -> int:
    if isinstance(expression, str):
        return value_of(expression)
    if not isinstance(expression, _COMPOUND):
        return int(expression)
    return int(OPERATORS[expression[0]](*[evaluate(operand, value_of) for operand in expression[1:]]))


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, _COMPOUND):
        for operand in expression[1:]:
            yield from names_in(operand)

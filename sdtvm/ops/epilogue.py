"""The epilogue: what a kernel does to each result before it stores it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sdtvm import ir
from sdtvm.errors import InputError, InputTypeError
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.matrix.dtypes import COMPLEX
from sdtvm.ops.expressions import normalise, tracing

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

Step = Callable[..., "Expr"]

_BUILT_IN: dict[str, Step] = {
    "bias": lambda y, bias: y + bias,
    "relu": lambda y: tirx.max(y, 0),
    "row_scale": lambda y, row_scale: y * row_scale,
}
_TAKEN_NAMES = ("self", "X", "out", "alpha", "beta", "values")  # a call's own arguments


class Epilogue:
    """Steps applied in turn. Each is a function of the result and of operands, which a call passes by name.

    A user's steps are traced here, in the working dtype, so nothing that changes later affects them.
    """

    def __init__(self, steps: Sequence[Step | str], dtype: str) -> None:
        functions = [_BUILT_IN[step] if isinstance(step, str) else step for step in steps]
        self.operand_names = tuple(dict.fromkeys(name for step in functions for name in _operand_names(step)))
        if "relu" in steps and dtype in COMPLEX:
            raise InputTypeError(f"relu has no meaning in {dtype}; leave it out, or pass a real matrix")
        self._steps = [step if isinstance(step, str) else _trace(step, dtype) for step in steps]

    @staticmethod
    def of(option: Any, dtype: str) -> Epilogue | None:
        """From the `epilogue=` option: None, a step, or a list of steps. A step is a name or a function."""
        steps = [] if option is None else option if isinstance(option, list | tuple) else [option]
        return Epilogue(list(map(_as_step, steps)), dtype) if steps else None

    @property
    def key(self) -> str:
        """Equal for the same steps."""
        return repr([step if isinstance(step, str) else tvm.ir.save_json(list(step)) for step in self._steps])

    def apply(self, result: Expr, operands: Mapping[str, Expr]) -> Expr:
        """The epilogue of one result, given that element of each operand."""
        dtype = str(result.ty.dtype)
        for step in self._steps:
            given, variables, formula = _trace(_BUILT_IN[step], dtype) if isinstance(step, str) else step
            y = tvm.ir.Var("y", dtype)  # a step may name it many times, and it is worked out once
            elements = {variable: operands[variable.name].astype(dtype) for variable in variables}
            result = tirx.Let(y, result, ir.substitute(formula, {given: y, **elements}))
        return result


def _trace(step: Step, dtype: str) -> tuple[Var, list[Var], Expr]:
    """The step as an expression in the result and its operands."""
    given = tvm.ir.Var("given", element := ir.element_type(dtype))
    operands = {name: tvm.ir.Var(name, element) for name in _operand_names(step)}
    examples = "T.Select, and pass 1j as an operand" if dtype in COMPLEX else "T.max and T.if_then_else"
    with tracing("epilogue", dtype, examples):
        return given, list(operands.values()), normalise(step(given, **operands), element)


def _as_step(step: Any) -> Step | str:
    if callable(step) or (isinstance(step, str) and step in _BUILT_IN):
        return step
    error = InputError if isinstance(step, str) else InputTypeError
    shown = repr(step) if isinstance(step, str) else f"of type {type(step).__name__}"
    raise error(
        f"unknown epilogue {shown}; pass {', '.join(map(repr, _BUILT_IN))}, a function or a list of these, "
        "and pass arrays in the call, as f(X, bias=b)"
    )


def _operand_names(step: Step) -> list[str]:
    """The parameters after the first that have no default."""
    try:
        _, *others = inspect.signature(step).parameters.values()
    except (TypeError, ValueError):
        raise InputTypeError("an epilogue takes the result, as in lambda y: T.max(y, 0)") from None
    by_name = (other for other in others if other.kind in (other.POSITIONAL_OR_KEYWORD, other.KEYWORD_ONLY))
    names = [other.name for other in by_name if other.default is other.empty]
    if taken := [name for name in names if name in _TAKEN_NAMES]:
        raise InputError(f"an epilogue's operand cannot be named {taken[0]}, as a call's own is; rename it")
    return names

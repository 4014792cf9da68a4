"""A user's expressions, in a term, a combiner, an epilogue or a score."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.errors import InputError, InputTypeError
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir.complex_numbers import is_stand_in
from sdtvm.matrix.dtypes import NARROW

if TYPE_CHECKING:
    from tvm.ir import Expr


@contextmanager
def tracing(role: str, dtype: str, examples: str) -> Iterator[None]:
    """Around a call of a user's function, which may raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the {role} failed on {dtype} TensorIR expressions ({error}); "
            f"write it with arithmetic and tvm.script.tirx functions such as {examples}"
        ) from error


def normalise(result: Expr | float, dtype: str) -> Expr:
    """Give a user's expression the working dtype, and one meaning on every back end."""
    result = result.asobject() if hasattr(result, "asobject") else result  # as `a == x` needs
    if not isinstance(result, tvm.ir.Expr):
        return ir.const(result, dtype)
    sources = tirx.FloatImm, tirx.Cast, tvm.ir.Call  # nodes that do not take their dtype from operands
    if narrow := [node for node in ir.find(result, sources) if str(node.ty.dtype) in NARROW]:
        raise InputError(
            f"the expression has a part in {narrow[0].ty.dtype}, which is only stored; "
            f"leave the conversion out, and it is computed in {dtype}"
        )
    if is_stand_in(dtype):
        _require_arithmetic(result)
    if dtype == "float64" and not _names_float32(result):
        arithmetic = tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max
        result = ir.rewrite(result, (*sources, *arithmetic, tirx.Select), _in_float64)
    return ir.rewrite(result, (tirx.Min, tirx.Max), _propagate_nan).astype(dtype)


def _require_arithmetic(expression: Expr) -> None:
    """Complex numbers have no order, and TensorIR's functions are real."""
    ordering = tirx.Min, tirx.Max, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.Mod, tirx.FloorDiv, tirx.FloorMod
    functions = {call.op.name.rpartition(".")[2] for call in ir.find(expression, tvm.ir.Call)}
    # TVM itself converts a complex64 that meets a float64, which has more bits.
    casts = (cast for cast in ir.find(expression, tirx.Cast) if is_stand_in(cast.value.ty.dtype))
    if real := [cast.ty.dtype for cast in casts if not is_stand_in(cast.ty.dtype)]:
        raise InputTypeError(
            f"a part of the expression is in {real[0]}, which would drop an imaginary part; "
            "leave the conversion out, and write constants as Python's floats"
        )
    if lacking := sorted(functions - {"if_then_else"}) + ["order"] * bool(ir.find(expression, ordering)):
        raise InputTypeError(
            f"a kernel's complex numbers have no {lacking[0]}, only +, -, *, / and ==; "
            "leave it out, or pass a real matrix"
        )


def _names_float32(expression: Expr) -> bool:
    """Whether it rounds to float32, or reads bits, on purpose."""
    casts = {(str(cast.value.ty.dtype), str(cast.ty.dtype)) for cast in ir.find(expression, tirx.Cast)}
    calls = {call.op.name for call in ir.find(expression, tvm.ir.Call)}
    return ("float64", "float32") in casts or not calls.isdisjoint(
        {"tirx.reinterpret", "tirx.call_pure_extern", "tirx.call_extern"}
    )


def _in_float64(node: Expr) -> Expr:
    """TVM takes a Python float for a float32 unless it meets a float64, as in `T.sqrt(2.0)` it does not."""
    if str(node.ty.dtype) != "float32":
        return node
    match node:
        case tirx.FloatImm():
            return ir.const(node.value, "float64")
        case tirx.Cast():
            return node.value.astype("float64")
        case tirx.Select():
            return tirx.Select(node.condition, node.true_value, node.false_value)
        case tvm.ir.Call():
            return tirx.call_intrin("float64", node.op.name, *node.args)
    return type(node)(node.a, node.b)


def _propagate_nan(extreme: tirx.Min | tirx.Max) -> Expr:
    """CUDA's min drops a NaN and LLVM's keeps one by its place. NumPy's always keeps it, as this does."""
    left, right = extreme.a, extreme.b
    if "float" not in str(extreme.ty.dtype):
        return extreme
    wins = left < right if isinstance(extreme, tirx.Min) else left > right
    return tirx.Select(tirx.Or(wins, tirx.isnan(left)), left, right)

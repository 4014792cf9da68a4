"""The arithmetic of a row-wise operator, apart from its loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.matrix.dtypes import COMPLEX, FULL, working_dtype
from sdtvm.ops.expressions import normalise, tracing

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

REDUCER = "sdtvm.reducer"
"""The function attribute that states the identity and the combiner, so that passes can split the sum."""

Formula = Callable[["Expr", "Expr"], "Expr"]


@dataclass(frozen=True)
class _Traced:
    """The term and the combiner in one dtype, as expressions in two variables."""

    first: Var
    second: Var
    term: Expr
    combiner: Expr


class Algebra:
    """A row's result is `combine` folded over `term(a, x)` for its entries, starting from `identity`.

    The two functions are traced here, once for each dtype, so nothing that changes later affects them.
    """

    def __init__(self, term: Formula, combine: Formula, identity: float) -> None:
        self.identity = identity
        self._traces = _trace(term, combine, identity)

    def key(self, dtype: str) -> str:
        """Equal for the same arithmetic in that working dtype."""
        trace = self.traced(dtype)
        return tvm.ir.save_json([trace.first, trace.second, trace.term, trace.combiner]) + repr(self.identity)

    @property
    def widest_dtype(self) -> str:
        return "float64" if isinstance(self._traces["float64"], _Traced) else "float32"

    def traced(self, dtype: str) -> _Traced:
        trace = self._traces[ir.element_type(dtype)]
        if isinstance(trace, InputError):
            raise trace
        return trace

    def reducer(self, dtype: str) -> tirx.CommReducer:
        left, right = tvm.ir.Var("left", dtype), tvm.ir.Var("right", dtype)
        return tirx.CommReducer([left], [right], [self.fold(left, right)], [ir.const(self.identity, dtype)])

    def fold(self, left: Expr, right: Expr) -> Expr:
        trace = self.traced(left.ty.dtype)
        return ir.substitute(trace.combiner, {trace.first: left, trace.second: right})

    def apply(self, value: Expr, operand: Expr) -> Expr:
        """The term of two stored numbers, in their working dtype."""
        dtype = working_dtype(value.ty.dtype)
        trace = self.traced(dtype)
        return ir.substitute(
            trace.term, {trace.first: value.astype(dtype), trace.second: operand.astype(dtype)}
        )

    def is_exact(self, dtype: str) -> bool:
        """Whether small integers give integers, the same in whatever order the terms are combined."""
        trace = self.traced(dtype)
        both = [trace.term, trace.combiner]
        return (
            {call.op.name for call in ir.find(both, tvm.ir.Call)} <= {"tirx.isnan", "tirx.fabs"}
            and all(float(number.value).is_integer() for number in ir.find(both, tirx.FloatImm))
            and not ir.find(both, tirx.Div)
            and not ir.find(trace.combiner, tirx.Mul)
        )


class OfProducts(Algebra):
    """A built-in one, whose term is `a * x`. It has a name for its key, so it is traced only when lowered."""

    def __init__(self, name: str, combine: Formula, identity: float) -> None:
        self._name, self._combine, self.identity = name, combine, identity

    def key(self, dtype: str) -> str:
        return self._name

    @cached_property
    def _traces(self) -> dict[str, _Traced | InputError]:  # type: ignore[override]
        return _trace(operator.mul, self._combine, self.identity)


def _trace(term: Formula, combine: Formula, identity: float) -> dict[str, _Traced | InputError]:
    traces: dict[str, _Traced | InputError] = {}
    for name in FULL + COMPLEX:
        dtype = ir.element_type(name)
        pair = tvm.ir.Var("first", dtype), tvm.ir.Var("second", dtype)
        try:
            if math.isfinite(identity) and abs(identity) > float(np.finfo(name).max):
                raise InputError(f"the identity {identity} is too large for {name}; use math.inf")
            with tracing("operator's term or combiner", name, "T.min, T.exp and T.Select"):
                traces[dtype] = _Traced(
                    *pair, normalise(term(*pair), dtype), normalise(combine(*pair), dtype)
                )
        except InputError as error:  # which matters only if this dtype is asked for
            traces[dtype] = error
    return traces


SUM_PRODUCT = OfProducts("sum", operator.add, 0.0)

"""How an integer expression changes from one turn of a loop to the next."""

from __future__ import annotations

from tvm.ir import Expr, Range, TensorLoad, Var
from tvm.ir.prim.expr import BitwiseAnd, RShift
from tvm.sym import Analyzer

from sdtvm import ir


def stride_along(expr: Expr, var: Var, extent: int) -> int | None:
    """0 or 1, if `expr` provably rises by that for each `var` below `extent`. Otherwise None."""
    analyzer = Analyzer()
    analyzer.bind(var, Range(0, extent))

    def as_number(load: TensorLoad) -> Expr:
        """A load is constant if its address is."""
        is_fixed = not any(ir.uses(analyzer.simplify(index), [var]) for index in load.indices)
        return Var("fixed", load.ty) if is_fixed else load

    expr = ir.rewrite(ir.rewrite(expr, (RShift, BitwiseAnd), _as_division), TensorLoad, as_number)
    rises = (stride for stride in (0, 1) if not ir.uses(analyzer.simplify(expr - stride * var), [var]))
    return next(rises, None)


def _as_division(bits: RShift | BitwiseAnd) -> Expr:
    """Walks shift and mask, and TVM reasons only about quotients and remainders."""
    if (number := ir.constant_of(bits.b)) is None:
        return bits
    if isinstance(bits, RShift):
        return bits.a // (1 << number)
    return bits.a % (number + 1) if number >= 0 and not number & (number + 1) else bits

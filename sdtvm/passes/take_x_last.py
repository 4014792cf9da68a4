"""Letting one binary read either the caller's X or a copy of it in another order."""

from __future__ import annotations

import tvm
from tvm import tirx

from sdtvm import ir
from sdtvm.passes import nest
from sdtvm.programs.packing import DENSE_OPERAND


def take_x_last(arguments: int) -> tvm.transform.Pass:
    """Move X behind the call's other `arguments`, where a launch may pass it by its place or by its name.

    Before:
        def main(X, Y, alpha, beta, row_order, ...)

    After:
        def main(Y, alpha, beta, X, row_order, ...)

    Whether a reordering moves the columns depends on the matrix, and a binary must not.
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        old, *others = func.params
        X = ir.buffer(DENSE_OPERAND, tuple(old.shape), old.dtype)
        params = [*others[:arguments], X, *others[arguments:]]
        return tirx.PrimFunc(params, ir.substitute(func.body, {old: X}), attrs=func.attrs)

    return nest.main_pass("take_x_last", transform)

"""Letting one binary multiply by a complex matrix or by its conjugate."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import TensorLoad, Var

from sdtvm import ir
from sdtvm.ir.complex_numbers import PARTS, scale_imag
from sdtvm.passes import nest
from sdtvm.programs.row_wise import IMAGINARY_SIGN


def conjugate_values() -> tvm.transform.Pass:
    """Give the row-wise operator `main` a parameter by which each value's imaginary part is multiplied.

    Before:
        total += values[entry] * X[indices[entry], column]

    After:
        total += scale_imag(values[entry], imag_sign) * X[indices[entry], column]

    So `f.H` is `f.T`, called with -1. It shares that kernel's code and memory.
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        values = func.params[2]
        sign = Var(IMAGINARY_SIGN, PARTS[str(values.dtype)])
        body = ir.rewrite(
            func.body,
            TensorLoad,
            lambda load: scale_imag(load, sign) if load.source.same_as(values) else load,
        )
        return tirx.PrimFunc([*func.params, sign], body, attrs=func.attrs)

    return nest.main_pass("conjugate_values", transform)

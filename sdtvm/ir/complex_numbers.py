"""Complex numbers in TensorIR, which has no type for them.

A float one bit short of their size stands in. TVM builds, prints and vectorises arithmetic on it as on any
float, but folds no constants of it, so passes need not know. A cast to a real dtype takes the real part, as
in C. `sdtvm.codegen.complex_pairs` gives it all its meaning, after the last pass.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from sdtvm.imports.lazy_tvm import tvm

if TYPE_CHECKING:
    from tvm.ir import Expr

STAND_INS = {"complex64": "float63", "complex128": "float127"}
PARTS = {"float63": "float32", "float127": "float64"}
"""For each stand-in, the dtype of the real and of the imaginary part."""
IMAG, SCALE_IMAG, OF_PARTS = _OPERATIONS = "tirx.sdtvm_imag", "tirx.sdtvm_scale_imag", "tirx.sdtvm_complex"

_PURE = 1  # a CallEffectKind


def element_type(dtype: object) -> str:
    """TensorIR's name for a dtype of NumPy's."""
    return STAND_INS.get(str(dtype), str(dtype))


def is_stand_in(dtype: object) -> bool:
    """Or a vector of them."""
    return str(dtype).partition("x")[0] in PARTS


def wide_type(dtype: object) -> str:
    """The element type that holds every number of this one, in double precision."""
    return STAND_INS["complex128"] if is_stand_in(element_type(dtype)) else "float64"


def imag(number: Expr) -> Expr:
    register_operations()
    return tvm.ir.Call(IMAG, [number], ret_ty=PARTS[str(number.ty.dtype)])


def of_parts(real: Expr, imaginary: Expr) -> Expr:
    register_operations()
    (dtype,) = (whole for whole, part in PARTS.items() if part == real.ty.dtype)
    return tvm.ir.Call(OF_PARTS, [real, imaginary], ret_ty=dtype)


def scale_imag(number: Expr, factor: Expr) -> Expr:
    """With its imaginary part times a real factor. For -1 that is the conjugate."""
    register_operations()
    return tvm.ir.Call(SCALE_IMAG, [number, factor], ret_ty=number.ty)


@cache
def register_operations() -> None:
    """TVM must know them before it loads a function that holds them."""
    for name in _OPERATIONS:
        tvm.ir.register_op_attr(name, "TCallEffectKind", _PURE)
        tvm.ir.register_op_attr(name, "TVectorizable", True)
        tvm.ir.register_op_attr(name, "TScriptPrinterName", name.removeprefix("tirx.sdtvm_"))

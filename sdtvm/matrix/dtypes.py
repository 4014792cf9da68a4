"""Which dtype a matrix's values take, and the conversion to it."""

from __future__ import annotations

import sys
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.remedies import argument

FULL = ("float32", "float64")
HALF = ("float16", "bfloat16")
FP8 = "float8_e4m3fn"
"""Its largest number is 448. It has a NaN, but no infinity."""
NARROW = (*HALF, FP8)
"""These are only stored. Arithmetic on them is done in float32."""
COMPLEX = ("complex64", "complex128")
STORED = FULL + NARROW + COMPLEX
EXTENDED = ("bfloat16", FP8)
"""NumPy has these only through ml_dtypes, and neither its DLPack nor the buffer protocol knows them."""


def numpy_dtype(name: str) -> np.dtype:
    """ml_dtypes is slow to import."""
    return np.dtype(getattr(import_module("ml_dtypes"), name) if name in EXTENDED else name)


def working_dtype(stored: Any) -> str:
    """The dtype in which numbers stored as `stored` are multiplied and added."""
    name = _name_of(stored) if isinstance(stored, np.dtype) else str(stored)
    return "float32" if name in NARROW else name


def result_dtype(stored: Any) -> np.dtype:
    """Of a product's result, and of its epilogue's operands. In FP8 few sums would fit, and none closely."""
    name = dtype_name(stored) if isinstance(stored, np.dtype) else str(stored)
    return numpy_dtype("float32" if name == FP8 else name)


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string or in NumPy's or torch's terms."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    try:
        resolved = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)
    return _name_of(resolved)


@lru_cache(maxsize=64)  # NumPy takes microseconds to name a dtype
def _name_of(dtype: np.dtype) -> str:
    """NumPy's own name for a long double, such as float128, varies with the platform."""
    return "longdouble" if dtype.kind == "f" and dtype.itemsize > 8 else dtype.name


def is_whole(dtype: Any) -> bool:
    return dtype_name(dtype).startswith(("int", "uint", "bool"))


def is_complex(dtype: Any) -> bool:
    return dtype_name(dtype).startswith("complex")


def part_dtype(dtype: np.dtype) -> np.dtype:
    """Of the real and the imaginary part of a complex dtype. A real one is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def wide_dtype(dtype: np.dtype) -> np.dtype:
    """Double precision, real or complex as this dtype is."""
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def exact_up_to(dtype: np.dtype) -> int:
    """It holds every integer up to this."""
    return 2 ** ((import_module("ml_dtypes") if dtype.name in EXTENDED else np).finfo(dtype).nmant + 1)


def value_dtype(stored: Any, requested: Any) -> np.dtype:
    """The dtype of the kernel, for a matrix of dtype `stored`. `requested` may be None."""
    require_numbers(stored)
    default = "float32" if is_whole(stored) else stored
    name = dtype_name(default if requested is None else requested)
    if name not in STORED:
        usual = "complex128" if is_complex(stored) else "float32"
        raise InputTypeError(
            f"dtype {name} is not supported, only {', '.join(STORED)}; pass " + argument("dtype", usual)
        )
    _require_both_parts(stored, name)
    return numpy_dtype(name)


def require_numbers(stored: Any) -> None:
    name = dtype_name(stored)
    if not is_whole(stored) and not name.startswith(("float", "bfloat", "longdouble", "complex")):
        raise InputTypeError(f"the matrix holds {name} values, not numbers; convert them to float32")


def _require_both_parts(stored: Any, wanted: Any) -> None:
    if is_complex(stored) and not is_complex(wanted):
        own = name if (name := dtype_name(stored)) in COMPLEX else "complex128"
        raise InputTypeError(
            f"the matrix is {name}, and {wanted} would drop its imaginary parts; "
            "pass its real part alone, or build with " + argument("dtype", own)
        )


def cast(values: NDArray, dtype: np.dtype) -> NDArray:
    """A private contiguous copy in `dtype`. Values may be rounded, but not to infinity."""
    _require_both_parts(values.dtype, dtype)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        rounded = values.astype(dtype, order="C")
    if dtype.name == FP8 and (overflows := np.isnan(rounded) & ~np.isnan(values)).any():
        position = int(np.argmax(overflows))
        raise InputError(
            f"value {position} is {values[position]}, too large for {dtype}, which ends at 448; "
            "divide the matrix by a scale, and pass that as alpha in each call"
        )
    if not np.can_cast(values.dtype, dtype) and (overflows := np.isinf(rounded) & np.isfinite(values)).any():
        position = int(np.argmax(overflows))
        raise InputError(
            f"value {position} is {values[position]}, too large for {dtype}; "
            "scale the matrix or choose a wider dtype"
        )
    return rounded


def cast_exactly(values: NDArray, dtype: np.dtype) -> NDArray:
    """Like `cast`, but it refuses to change a value."""
    converted = cast(values, dtype)
    if values.dtype != dtype and (changed := is_changed(values, converted)).any():
        position = int(np.argmax(changed))
        wide = wide_dtype(dtype)
        is_wide_enough = dtype != wide and not is_changed(values, values.astype(wide)).any()
        raise InputError(
            f"value {position} is {values[position]}, which {dtype} would round; "
            + rounding_remedy(dtype, is_wide_enough)
        )
    return converted


def rounding_remedy(dtype: np.dtype, is_wide_better: bool) -> str:
    widen = "build with " + argument("dtype", wide_dtype(dtype).name) + ", or " if is_wide_better else ""
    return widen + "to allow rounding build with " + argument("dtype", str(dtype))


def is_changed(values: NDArray, converted: NDArray) -> NDArray[np.bool_]:
    """NumPy compares an int64 with a float as floats, so the way back must give the value too."""
    converted = converted if values.dtype.kind == "c" else converted.real
    with np.errstate(invalid="ignore"):
        changed = (converted != values) | (converted.astype(values.dtype) != values)
    if is_whole(converted.dtype):
        return changed
    if values.dtype.kind in "iu":  # one that was rounded up past the largest comes back as that, on some CPUs
        changed |= converted >= np.float64(np.iinfo(values.dtype).max + 1)
    return changed & (values == values)  # NaN stays NaN

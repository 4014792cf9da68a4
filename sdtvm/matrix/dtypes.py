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
"""These are only stored. Arithmetic on them is done in float32."""


def numpy_dtype(name: str) -> np.dtype:
    """NumPy's bfloat16 comes from ml_dtypes, which is slow to import."""
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def working_dtype(stored: Any) -> str:
    """The dtype in which numbers stored as `stored` are multiplied and added."""
    name = _name_of(stored) if isinstance(stored, np.dtype) else str(stored)
    return "float32" if name in HALF else name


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


def exact_up_to(dtype: np.dtype) -> int:
    """It holds every integer up to this."""
    return 2 ** (8 if dtype.name == "bfloat16" else np.finfo(dtype).nmant + 1)


def value_dtype(stored: Any, requested: Any) -> np.dtype:
    """The dtype of the kernel, for a matrix of dtype `stored`. `requested` may be None."""
    name = dtype_name(stored)
    if name.startswith("complex"):
        raise InputTypeError(
            f"the matrix is {name}, and complex values are not supported; "
            "build one kernel for its real part and one for its imaginary part"
        )
    whole = is_whole(stored)
    if not whole and not name.startswith(("float", "bfloat", "longdouble")):
        raise InputTypeError(f"the matrix holds {name} values, not numbers; convert them to float32")
    if requested is not None:
        name = dtype_name(requested)
    elif whole:
        name = "float32"
    if name not in FULL + HALF:
        raise InputTypeError(
            f"dtype {name} is not supported, only {', '.join(FULL + HALF)}; pass "
            + argument("dtype", "float32")
        )
    return numpy_dtype(name)


def cast(values: NDArray, dtype: np.dtype) -> NDArray:
    """A private contiguous copy in `dtype`. Values may be rounded, but not to infinity."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = values.astype(dtype, order="C")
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
        is_wide_enough = dtype != np.float64 and not is_changed(values, values.astype(np.float64)).any()
        raise InputError(
            f"value {position} is {values[position]}, which {dtype} would round; "
            + rounding_remedy(dtype, is_wide_enough)
        )
    return converted


def rounding_remedy(dtype: np.dtype, is_float64_better: bool) -> str:
    widen = "build with " + argument("dtype", "float64") + ", or " if is_float64_better else ""
    return widen + "to allow rounding build with " + argument("dtype", str(dtype))


def is_changed(values: NDArray, converted: NDArray) -> NDArray[np.bool_]:
    """NumPy compares an int64 with a float as floats, so the way back must give the value too."""
    with np.errstate(invalid="ignore"):
        changed = (converted != values) | (converted.astype(values.dtype) != values)
    if is_whole(converted.dtype):
        return changed
    if values.dtype.kind in "iu":  # one that was rounded up past the largest comes back as that, on some CPUs
        changed |= converted >= np.float64(np.iinfo(values.dtype).max + 1)
    return changed & (values == values)  # NaN stays NaN

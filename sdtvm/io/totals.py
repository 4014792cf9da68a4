"""From a file's entries to a SciPy matrix, with repeats summed and no integer rounded or wrapped unasked."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.remedies import argument
from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.dtypes import cast, dtype_name, is_changed
from sdtvm.matrix.layouts import Entries


class WholeNumbers(Entries):
    """Integers from a file that gives its numbers no type, or calls them doubles."""


def scipy_dtype(dtype: Any) -> np.dtype:
    name = dtype_name(dtype)
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(32|64)|longdouble|complex(64|128)", name):
        raise InputTypeError(f"SciPy matrices cannot hold dtype {name}; pass " + argument("dtype", "float32"))
    return np.dtype(name)


def summed(entries: Entries, dtype: np.dtype | None) -> csr_array:
    """Repeats are summed in the wider dtype, and rounded once. By default the dtype is that of the values."""
    pattern, values = entries
    result = scipy_dtype(values.dtype) if dtype is None else dtype
    if values.dtype.kind == "c" and result.kind != "c":
        raise InputTypeError(
            f"its values are complex, and {result} would drop their imaginary parts; "
            "pass " + argument("dtype", "complex128")
        )
    if pattern.order is not None:
        values = values[pattern.order]
    if values.dtype.kind in "biu" and result.kind in "iu":
        A = _sum_integers(pattern, values)
        if dtype is None and not holds_exactly(result, A.data):
            return A
    else:
        A = _sum(pattern, values.astype(np.result_type(values, result), copy=False))
    if A.dtype != result:
        A.data = cast(A.data, result) if result.kind in "fc" else _cast_exactly(A.data, result)
    return A


def holds_exactly(dtype: np.dtype, values: NDArray) -> bool:
    return not _changed(values, dtype).any()


def _sum(pattern: Pattern, values: NDArray) -> csr_array:
    """It sorts the pattern's arrays, and the values, in place."""
    A = csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape)
    A.sum_duplicates()
    return A


def _sum_integers(pattern: Pattern, values: NDArray) -> csr_array:
    """In 64 bits."""
    wide = values.astype(np.uint64 if values.dtype == np.uint64 else np.int64, copy=False)
    largest = max(-int(wide.min(initial=0)), int(wide.max(initial=0)))
    if largest * pattern.max_length <= np.iinfo(wide.dtype).max:
        return _sum(pattern, wide)
    copy = Pattern(pattern.shape, pattern.indptr.copy(), pattern.indices.copy())
    estimate, A = _sum(copy, wide.astype(np.float64)), _sum(pattern, wide)
    if (wrapped := abs(estimate.data - A.data) > 2**63).any():  # a sum that wraps is off by 2**64 or more
        total = estimate.data[np.argmax(wrapped)]
        raise InputError(
            f"repeats add up to {total:g}, which {A.dtype} cannot hold; pass " + argument("dtype", "float64")
        )
    return A


def _cast_exactly(values: NDArray, dtype: np.dtype) -> NDArray:
    if (changed := _changed(values, dtype)).any():
        raise InputError(
            f"{dtype} cannot hold its value {values[np.argmax(changed)]}; pass "
            + argument("dtype", "float64")
        )
    return values.astype(dtype)


def _changed(values: NDArray, dtype: np.dtype) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        return is_changed(values, values.astype(dtype))

"""The dtype of a solver's product. Nothing is rounded, or it would report a precision that it never had."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.errors import InputError, InputTypeError
from sdtvm.matrix.dtypes import COMPLEX, FULL, NARROW, dtype_name, exact_up_to, is_whole, part_dtype
from sdtvm.runtime.libraries import Library, library_class, library_for


def as_operand(operand: Any) -> Any:
    if isinstance(operand, list | tuple | np.matrix):
        return np.asarray(operand)
    if library_class(operand) is None:
        raise InputTypeError(
            f"a solver's operand must be a dense NumPy, torch or CuPy array, got {type(operand).__name__}; "
            "convert it"
        )
    if isinstance(operand, np.ma.MaskedArray):
        raise InputTypeError("the operand is a masked array, whose mask would be lost; call its filled(0)")
    return operand


def promoted(X: Any, own: np.dtype, can_widen: bool) -> np.dtype:
    """As in NumPy. A kernel that cannot widen keeps its own precision for integers."""
    name = dtype_name(X.dtype)
    if name in NARROW:
        return own
    if not is_whole(name) and name not in FULL + COMPLEX:
        raise InputTypeError(f"the operand is {name}, which no kernel holds; convert it to {own}")
    dtype = own if is_whole(name) and not can_widen else np.result_type(own, name)
    if part_dtype(dtype) != part_dtype(own) and not can_widen:
        raise InputTypeError(
            f"the operand is {name}, and a loaded {own} kernel has no code for that precision; convert the "
            f"solver's vectors, such as b, to {own}, or export a kernel built with "
            f'dtype="{np.result_type(own, np.float64)}"'
        )
    if is_whole(name) and np.dtype(name).itemsize >= part_dtype(dtype).itemsize and 0 not in X.shape:
        largest, exact = max(int(X.max()), -int(X.min())), exact_up_to(dtype)
        if largest > exact:
            raise InputError(
                f"the product is {dtype}, which holds integers up to {exact:,}, and the {name} operand "
                f"reaches {largest:,}; to round it, convert it to {dtype}"
            )
    return dtype


def converted(X: Any, dtype: np.dtype) -> Any:
    """X itself, if it has that dtype."""
    if dtype_name(X.dtype) == dtype_name(dtype):
        return X
    _library(X, dtype).assign(copy := empty_like(X, tuple(X.shape), dtype), X)
    return copy


def empty_like(X: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """From X's library, and on its device."""
    return _library(X, dtype).empty(shape, X)


def _library(X: Any, dtype: np.dtype) -> Library:
    return library_for(library_class(X), dtype, None)

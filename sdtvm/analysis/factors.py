"""Taking in the two operands of a sparse product."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.analysis.intake import matrix_of
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.remedies import argument
from sdtvm.matrix import Matrix
from sdtvm.matrix.dtypes import COMPLEX, NARROW, dtype_name, is_whole, wide_dtype
from sdtvm.matrix.integer_product import exact_dtype
from sdtvm.runtime.device import Device
from sdtvm.runtime.library_state import require_no_gradient


def factors(A: Any, B: Any, dtype: Any, may_round: bool, gpu: Device | None) -> tuple[Matrix, Matrix | None]:
    """SpGEMM's operands, in one dtype. The second is None without a B."""
    for role, given in (("A", A), ("B", B)):
        require_no_gradient(role, given, "sdtvm.torch.spgemm")
    is_exact = not may_round and all(is_whole(getattr(M, "dtype", None)) for M in (A, A if B is None else B))
    place = None if is_exact else gpu  # the host bounds a product of integers
    left = right = matrix_of(A, "float64" if is_exact else dtype, may_round, place)
    if left.values.dtype.name in NARROW:
        raise InputTypeError(
            f"spgemm does not take {left.values.dtype}; pass " + argument("dtype", "float32")
        )
    if B is not None and B is not A:
        right = _right_operand(
            B, left.values.dtype, rounds_reals=dtype is not None, rounds_integers=may_round, gpu=place
        )
    _require_conformable(left.pattern.shape, None if B is None else right.pattern.shape)
    if is_exact:
        dtype = exact_dtype(left, right, dtype)
        is_square, left = right is left, matrix_of(left, dtype, gpu=gpu)
        right = left if is_square else matrix_of(right, dtype, gpu=gpu)
    return left, None if B is None else right


def _right_operand(
    B: Any, dtype: np.dtype, rounds_reals: bool, rounds_integers: bool, gpu: Device | None
) -> Matrix:
    own, wide = dtype_name(getattr(B, "dtype", "")), wide_dtype(dtype)
    if own in COMPLEX and dtype.kind != "c":
        raise InputTypeError(
            f"A is taken as {dtype}, which would drop B's imaginary parts; take both as {own}"
        )
    if not rounds_reals and dtype != wide and own in ("float64", wide.name):
        raise InputTypeError(
            f"A is taken as {dtype} and B is {own}, which would be rounded; "
            f'pass dtype="{wide}", or dtype="{dtype}" to allow that'
        )
    try:
        return matrix_of(B, dtype, rounds_integers, gpu)
    except InputError as error:
        raise type(error)(f"B: {error}".replace("(A)", "(B)").replace(" A.", " B.")) from None


def _require_conformable(a_shape: tuple[int, int], b_shape: tuple[int, int] | None) -> None:
    (rows, cols), (b_rows, b_cols) = a_shape, b_shape or a_shape
    if b_shape is None and rows != cols:
        raise InputError(
            f"B defaults to A, whose shape ({rows}, {cols}) is not square; pass B, such as B=A.T"
        )
    if b_rows != cols:
        raise InputError(
            f"spgemm expects B of shape ({cols}, n) for A of shape ({rows}, {cols}), got "
            f"({b_rows}, {b_cols}); "
            + ("pass B.T" if b_cols == cols else "B needs one row for each column of A")
        )

"""A kernel as the operator of SciPy's and CuPy's solvers."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sdtvm.errors import InputError, InputTypeError
from sdtvm.matrix.dtypes import FULL, exact_up_to
from sdtvm.runtime.libraries import CuPy, library_class


class KernelOperator(LinearOperator):
    """SciPy knows it by its class, and CuPy by its methods.

    It replaces the public products, since SciPy's own would turn a CuPy operand into a NumPy one.
    """

    def __init__(self, kernel: Any, *, takes_vectors: bool) -> None:
        """The kernel takes either vectors or matrices, and is given the other kind in that form."""
        if kernel.dtype.name not in FULL:
            raise InputTypeError(
                f"solvers work in {' or '.join(FULL)}, and the kernel is {kernel.dtype.name}; "
                'build with dtype="float32"'
            )
        super().__init__(kernel.dtype, kernel.shape)
        self.kernel, self._takes_vectors = kernel, takes_vectors

    def matvec(self, x: Any) -> Any:
        x, cols = _as_array(x), self.shape[1]
        if x.shape not in ((cols,), (cols, 1)):
            raise InputError(self._wrong_shape(f"({cols},) or ({cols}, 1)", x.shape))
        return self._product(x)

    def matmat(self, X: Any) -> Any:
        X, cols = _as_array(X), self.shape[1]
        if X.ndim != 2 or X.shape[0] != cols:
            raise InputError(self._wrong_shape(f"({cols}, k)", X.shape))
        return self._product(X)

    def rmatvec(self, x: Any) -> Any:
        return self._transposed.matvec(x)

    def rmatmat(self, X: Any) -> Any:
        return self._transposed.matmat(X)

    def dot(self, other: Any) -> Any:
        """What `@`, `*` and a call do."""
        if isinstance(other, LinearOperator) or np.isscalar(other):
            return super().dot(other)
        X = _as_array(other)
        return self.matvec(X) if X.ndim < 2 else self.matmat(X)

    def __rmul__(self, other: Any) -> Any:
        """What `other @ self` does too."""
        if isinstance(other, LinearOperator) or np.isscalar(other):
            return super().__rmul__(other)
        return self._transposed.dot(_as_array(other).T).T

    def _transpose(self) -> KernelOperator:
        return self._transposed

    # SciPy's sums and products of operators call these. A is real, so its adjoint is its transpose.
    _matvec, _matmat, _rmatvec, _rmatmat, _adjoint = matvec, matmat, rmatvec, rmatmat, _transpose

    @cached_property
    def _transposed(self) -> KernelOperator:
        return KernelOperator(self.kernel.T, takes_vectors=self._takes_vectors)

    def _product(self, X: Any) -> Any:
        if X.dtype == self.dtype:
            return self._real_product(X)
        if X.dtype.kind != "c":
            return self._real_product(_converted(X, self.dtype))
        X = _converted(X, np.result_type(self.dtype, np.complex64))
        Y = self._real_product(X.real).astype(X.dtype)
        Y.imag = self._real_product(X.imag)
        return Y

    def _real_product(self, X: Any) -> Any:
        if X.ndim == 1:
            return self.kernel(X) if self._takes_vectors else self.kernel(X[:, None])[:, 0]
        if not self._takes_vectors:
            return self.kernel(X)
        with X.device if library_class(X) is CuPy else nullcontext():
            columns = _module_of(X).empty((X.shape[1], self.shape[0]), self.dtype)
        for x, y in zip(X.T, columns, strict=True):
            self.kernel(x, out=y)
        return columns.T

    def _wrong_shape(self, expected: str, shape: tuple[int, ...]) -> str:
        rows, cols = self.shape
        if shape[:1] == (cols,):
            remedy = "matvec takes one vector, and matmat a matrix of them"
        elif shape[:1] == (rows,):
            remedy = "that fits its transpose"
        else:
            remedy = "pass one row for each of its columns"
        return f"the {rows}x{cols} operator expects an operand of shape {expected}, got {shape}; {remedy}"


def _module_of(array: Any) -> ModuleType:
    return sys.modules["cupy"] if library_class(array) is CuPy else np


def _as_array(operand: Any) -> Any:
    if isinstance(operand, list | tuple | np.matrix):
        return np.asarray(operand)
    if isinstance(operand, np.ndarray) or library_class(operand) is CuPy:
        return operand
    raise InputTypeError(
        f"the operator expects a dense NumPy or CuPy array, got {type(operand).__name__}; "
        "convert it, or for a torch tensor call the kernel itself"
    )


def _converted(X: Any, dtype: np.dtype) -> Any:
    """Nothing is rounded, or a solver would report a precision that its products never had."""
    if X.dtype.kind in "iu" and X.dtype.itemsize >= dtype.itemsize:
        exact = exact_up_to(dtype)
        if X.size and (largest := max(int(X.max()), -int(X.min()))) > exact:
            raise InputError(
                f"the operator is {dtype}, which holds integers up to {exact:,}, and the {X.dtype} operand "
                f"reaches {largest:,}; to round it, convert it to {dtype}"
            )
    elif not np.can_cast(X.dtype, dtype):
        can_widen = X.dtype.name in ("float64", "complex128")
        raise InputTypeError(
            f"the operator expects {dtype} or a dtype that it holds exactly, got {X.dtype}; convert the "
            f"solver's vectors, such as b, to {dtype}" + ', or build with dtype="float64"' * can_widen
        )
    return X.astype(dtype, copy=False)

"""A row-wise kernel in the place of its matrix: `@` on either side, and what solvers ask of an operand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.shortage import on_host
from sdtvm.kernel.base import Side
from sdtvm.kernel.dense_result import DenseResultKernel
from sdtvm.kernel.promotion import as_operand, converted, empty_like, promoted
from sdtvm.matrix.dtypes import COMPLEX, FULL, dtype_name, part_dtype
from sdtvm.runtime.libraries import adopt

if TYPE_CHECKING:
    from sdtvm.integrations.solvers import KernelOperator


class KernelAsMatrix(DenseResultKernel, ABC):
    ndim = 2

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._ranks = [len(shape) for shape in self._program.entries["run"].signature.parameters[0].shapes]
        self._is_solvable = self._program.is_linear and dtype_name(self.dtype) in FULL + COMPLEX

    @abstractmethod
    def __call__(self, X: Any, *, out: Any = None) -> Any: ...

    @property
    @abstractmethod
    def T(self) -> KernelAsMatrix: ...

    @property
    @abstractmethod
    def H(self) -> KernelAsMatrix: ...

    @abstractmethod
    def _widened(self) -> KernelAsMatrix:
        """The same matrix in double precision, which follows this kernel's new values."""

    def __matmul__(self, X: Any) -> Any:
        """As a call, but SpMM also takes a vector, and SpMV a matrix, one column after another."""
        if (rank := getattr(X, "ndim", None)) in self._ranks or rank not in (1, 2):
            return self(X)
        X = np.asarray(X) if isinstance(X, np.matrix) else X  # whose columns would keep two axes
        like = self._checked(adopt("X", X), "(n,) or (n, k)", has_form=True)
        if rank == 1:
            return self(X[:, None])[:, 0]
        columns = empty_like(like, (X.shape[1], self.shape[0]), self.result_dtype)
        for column in range(X.shape[1]):
            self(X[:, column], out=columns[column])
        return columns.T

    def __rmatmul__(self, X: Any) -> Any:
        """`(f.T @ X.T).T`."""
        return from_the_left(X, self.shape, lambda columns: self.T @ columns)

    @on_host("finding the diagonal")
    def diagonal(self, k: int = 0) -> NDArray:
        """The current `A[i, i + k]`, as a NumPy array of the result's dtype. Duplicates add up."""
        if not isinstance(k, Integral):
            raise InputTypeError(f"k must be an integer, not {type(k).__name__}; the main diagonal is 0")
        return np.asarray(self._recipe("diagonal").diagonal(self._executor, int(k)))

    def matvec(self, x: Any) -> Any:
        """`A @ x` for a vector or one column, in the dtype to which NumPy would promote the two."""
        if self._is_solvable and getattr(x, "dtype", None) is self.dtype and x.shape == self.shape[1:]:
            return self @ x  # a solver's usual call
        x = as_operand(x)
        return self._promoted(self._checked(x, "(n,) or (n, 1)", tuple(x.shape[1:]) in ((), (1,))))

    def matmat(self, X: Any) -> Any:
        """As `matvec`, for a matrix."""
        X = as_operand(X)
        return self._promoted(self._checked(X, "(n, k)", X.ndim == 2))

    def rmatvec(self, x: Any) -> Any:
        """`matvec` of the conjugate transpose."""
        return self.H.matvec(x)

    def rmatmat(self, X: Any) -> Any:
        """`matmat` of the conjugate transpose."""
        return self.H.matmat(X)

    def as_linear_operator(self) -> KernelOperator:
        """A as SciPy's LinearOperator. It calls this kernel, so it sees `update_values`."""
        from sdtvm.integrations.solvers import KernelOperator

        self._require_solvable()
        return KernelOperator(self)

    def _require_solvable(self) -> None:
        if not self._program.is_linear:
            raise InputError(
                f"a solver needs the plain product A @ X, and this {self._program.name} kernel has an "
                'operator of your own, an epilogue, or a reduce other than "sum"; '
                'build "spmv" or "spmm" without them'
            )
        if not self._is_solvable:
            raise InputTypeError(
                f"solvers work in {' or '.join(FULL)}, and the kernel is {self.dtype.name}; "
                'build with dtype="float32"'
            )

    def _checked(self, X: Any, forms: str, has_form: bool) -> Any:
        (rows, cols), shape = self.shape, tuple(X.shape)
        if shape[:1] == (cols,):
            if has_form:
                return X
            remedy = "matvec takes one vector, and matmat a matrix of them"
        elif shape[:1] == (rows,):
            remedy = "that fits its transpose"
        else:
            remedy = "pass one row for each of its columns"
        expected = forms.replace("n", str(cols))
        raise InputError(
            f"the {rows}x{cols} kernel expects an operand of shape {expected}, got {shape}; {remedy}"
        )

    def _promoted(self, X: Any) -> Any:
        self._require_solvable()
        if X.dtype is self.dtype:
            return self @ X
        dtype = promoted(X, self.dtype, can_widen=self._side.recipe is not None)
        kernel = self if part_dtype(dtype) == part_dtype(self.dtype) else self._widened()
        if kernel.dtype == dtype:
            return kernel @ converted(X, dtype)
        # Two real products read the matrix twice, but need no complex copy of it.
        Y = empty_like(X, (self.shape[0], *X.shape[1:]), dtype)
        Y.real[...], Y.imag[...] = (kernel @ converted(part, kernel.dtype) for part in (X.real, X.imag))
        return Y


def from_the_left(X: Any, shape: tuple[int, int], transposed_product: Callable[[Any], Any]) -> Any:
    """`X @ A`, for an A of this shape."""
    (rows, cols), given = shape, tuple(adopt("X", X).shape)
    if len(given) not in (1, 2) or given[-1] != rows:
        remedy = "pass X.T" if given[:-1] == (rows,) else "X needs one column for each row of A"
        raise InputError(
            f"X @ A expects X of shape ({rows},) or (k, {rows}) for A of shape ({rows}, {cols}), "
            f"got {given}; {remedy}"
        )
    return transposed_product(X) if len(given) == 1 else transposed_product(X.T).T

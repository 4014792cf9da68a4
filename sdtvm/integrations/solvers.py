"""A kernel as the operator of SciPy's and CuPy's solvers."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sdtvm.kernel.promotion import as_operand


class KernelOperator(LinearOperator):
    """SciPy knows it by its class, and CuPy by its methods.

    It replaces the public products, since SciPy's own would turn a CuPy operand into a NumPy one.
    """

    _adds_nothing_to_its_kernel = True  # so a fused function takes that in its place

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.dtype, kernel.shape)
        self.kernel = kernel

    def matvec(self, x: Any) -> Any:
        return self.kernel.matvec(x)

    def matmat(self, X: Any) -> Any:
        return self.kernel.matmat(X)

    def rmatvec(self, x: Any) -> Any:
        return self._conjugate_transposed.matvec(x)

    def rmatmat(self, X: Any) -> Any:
        return self._conjugate_transposed.matmat(X)

    def dot(self, other: Any) -> Any:
        """What `@`, `*` and a call do."""
        if isinstance(other, LinearOperator) or np.isscalar(other):
            return super().dot(other)
        X = as_operand(other)
        return self.matvec(X) if X.ndim < 2 else self.matmat(X)

    def __rmul__(self, other: Any) -> Any:
        """What `other @ self` does too."""
        if isinstance(other, LinearOperator) or np.isscalar(other):
            return super().__rmul__(other)
        X = as_operand(other)
        return self.T.matvec(X) if X.ndim < 2 else self.T.matmat(X.T).T

    def _transpose(self) -> KernelOperator:
        return KernelOperator(self.kernel.T)

    def _adjoint(self) -> KernelOperator:
        return KernelOperator(self._conjugate_transposed)

    # SciPy's sums and products of operators call these.
    _matvec, _matmat, _rmatvec, _rmatmat = matvec, matmat, rmatvec, rmatmat

    @cached_property
    def _conjugate_transposed(self) -> Any:
        return self.kernel.H

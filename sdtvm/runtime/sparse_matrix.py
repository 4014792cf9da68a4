"""The result of a sparse product."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sdtvm.errors import Error, InputTypeError
from sdtvm.runtime.device import Memory
from sdtvm.runtime.device_array import DeviceArray, HostView
from sdtvm.runtime.pool import Lease

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_INDEX = np.dtype(np.int32)


class SparseMatrix:
    """CSR on a kernel's device, with sorted columns and no repeats. `build` takes it as A or B.

    `indptr`, `indices` and `data` are NumPy arrays on the CPU. On a GPU they are arrays that torch and
    CuPy share through `from_dlpack`, and that `numpy.asarray` copies to the host. The values may be
    changed in place. The structure must not be, since `g(out=C)` relies on it.
    """

    ndim, format = 2, "csr"
    __array_ufunc__ = None  # so that NumPy and CuPy leave `X @ C` to it

    def __init__(self, shape: tuple[int, int], dtype: np.dtype, lease: Lease, structure: object) -> None:
        self.shape, self.dtype, self._lease = shape, dtype, lease
        self._structures = {structure}
        """A token from each kernel that is known to give this structure."""

    @property
    def nnz(self) -> int:
        return self._lease.memory.indices.nbytes // _INDEX.itemsize

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in self._lease.memory)

    @property
    def indptr(self) -> Any:
        return self._array(self._lease.memory.indptr, _INDEX, is_writable=False)

    @property
    def indices(self) -> Any:
        return self._array(self._lease.memory.indices, _INDEX, is_writable=False)

    @property
    def data(self) -> Any:
        return self._array(self._lease.memory.values, self.dtype)

    def __matmul__(self, other: Any) -> Any:
        """As `sdtvm.matmul`: an array for a dense operand, and a SparseMatrix for a sparse one."""
        from sdtvm.eager.operators import product

        return product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        """For a dense operand, the matrix is transposed on every call."""
        from sdtvm.eager.operators import product

        return product(other, self)

    def to_scipy(self) -> csr_array:
        """A copy on the host."""
        from scipy.sparse import csr_array

        to_host = np.array if self._lease.device.ordinal is None else np.asarray
        return csr_array(tuple(map(to_host, self._arrays()[::-1])), self.shape)

    def to_torch(self) -> Any:
        """A CSR tensor on the same device. It shares this matrix's memory."""
        torch = _library("torch", "to_torch")
        share = torch.from_numpy if self._lease.device.ordinal is None else torch.from_dlpack
        return torch.sparse_csr_tensor(*map(share, self._arrays()), self.shape, check_invariants=False)

    def to_cupy(self) -> Any:
        """A CuPy CSR matrix. It shares this matrix's memory if that is on a GPU, and is a copy if not."""
        cupy, sparse = _library("cupy", "to_cupy"), _library("cupyx.scipy.sparse", "to_cupy")
        if (ordinal := self._lease.device.ordinal) is None:
            return sparse.csr_matrix(self.to_scipy())
        with cupy.cuda.Device(ordinal):
            return sparse.csr_matrix(tuple(map(cupy.from_dlpack, self._arrays()[::-1])), self.shape)

    def _arrays(self) -> list[Any]:
        return list(map(self._array, self._lease.memory, (_INDEX, _INDEX, self.dtype)))

    def _array(self, memory: Memory, dtype: np.dtype, is_writable: bool = True) -> Any:
        if self._lease.device.ordinal is None:
            return np.asarray(HostView(self._lease, memory, dtype, is_writable))
        return DeviceArray(self._lease, memory, dtype)

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("a SparseMatrix cannot be copied or pickled; use C.to_scipy(), which can")

    def __repr__(self) -> str:
        (rows, cols), place = self.shape, self._lease.device.name
        return f"<sdtvm.SparseMatrix {rows}x{cols} {self.dtype} with {self.nnz:,} entries on {place}>"


def _library(module: str, method: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(f"{method} needs {module.partition('.')[0]}; install it, or call to_scipy") from error

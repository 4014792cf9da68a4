"""The matrices of one call of a fused function, and the choice of who multiplies by each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sdtvm.analysis.device_pattern import pattern_of
from sdtvm.analysis.intake import is_sound, matrix_of
from sdtvm.eager.dense import address_of, checked_vectors, csr_vectors
from sdtvm.eager.fused.operators import PythonOperator
from sdtvm.fusion.graph import Argument, Role
from sdtvm.kernel import Kernel
from sdtvm.kernel.new_values import is_sparse
from sdtvm.kernel.recipe import kernel_for
from sdtvm.kernel.values import packed_positions
from sdtvm.machine.devices import target_of
from sdtvm.matrix import Matrix, Pattern
from sdtvm.matrix.dtypes import dtype_name
from sdtvm.parallel import Vector
from sdtvm.parallel.vectors import gatherer
from sdtvm.plan import LOAD_BYTES
from sdtvm.planning.choice import choose
from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.library_state import require_no_gradient
from sdtvm.runtime.signature import MAX_SIZE
from sdtvm.task import make_task

# In entries, of which a row counts as several. A larger kernel's format saves more than its launches cost.
_MOST_ON_GPU, _MOST_ON_CPU, _ROW_ENTRIES = 3 << 20, 1 << 18, 8
_CACHED_BYTES = 1 << 25  # of a matrix that may stay in a GPU's cache from one product to the next
_LONGEST_ROW = 1 << 15  # one block of a GPU takes a whole row
_LEAST_SHARES = 64  # such a row is no burden in a matrix of this many times its entries

_patterns: WeakKeyDictionary[Kernel, list[Memory] | None] = WeakKeyDictionary()
"""A kernel's row pointers and columns, and where each entry's value lies. None if it multiplies by itself."""


@dataclass
class Operand:
    role: Role
    dtype: np.dtype
    source: Any
    """The kernel or the operator, or for CSR what keeps its arrays alive."""
    entries: int = 0
    addresses: dict[str, int] = field(default_factory=dict)
    """Of the arrays of CSR, by the names of the fused kernel's parameters."""
    unpack: Callable[[int, int], None] | None = None
    """For a kernel as CSR: on a stream, it copies the current values to an address."""
    is_temporary: bool = False
    """Whether its memory is freed with it, in no order with the caller's stream."""

    def kind(self, device: Device) -> Argument:
        is_large = device.is_gpu and self.entries * (self.dtype.itemsize + 4) > _CACHED_BYTES
        return Argument(self.role, dtype_name(self.dtype), is_large)

    def kernel_diagonal(self) -> Vector:
        """Where the kernel's pattern is, if it has the values itself."""
        A = self.source
        return A._recipe("diagonal").diagonal(A._executor, 0) if type(A) is Kernel else A.diagonal()


def take_matrix(name: str, A: Any, dtype: np.dtype, device: Device, may_borrow: bool) -> Operand:
    """`dtype` is A's at the call's precision. If it `may_borrow`, no Python code could change A meanwhile."""
    require_no_gradient(name, A)
    if is_operator(A):
        return Operand(Role.OPERATOR, dtype, PythonOperator(name, A))
    return _of_kernel(A, dtype, device) if isinstance(A, Kernel) else _of_sparse(A, dtype, device, may_borrow)


def is_operator(A: Any) -> bool:
    return not (isinstance(A, Kernel) or is_sparse(A))


def _of_kernel(A: Kernel, dtype: np.dtype, device: Device) -> Operand:
    if A not in _patterns:
        _patterns[A] = _csr_of(A, device)
    if (pattern := _patterns[A]) is None:
        return Operand(Role.KERNEL, dtype, A if A.dtype == dtype else A._widened())
    (starts, columns, positions), packed = pattern, A._executor.memory["values"]

    def unpack(stream: int, address: int) -> None:
        if A.nnz:
            table = packed.address, packed.nbytes // A.dtype.itemsize
            gatherer(device, A.dtype)(stream, A.nnz, 1, *table, positions.address, address, 0)

    addresses = {"starts": starts.address, "columns": columns.address}
    return Operand(Role.CSR, A.dtype, A, A.nnz, addresses, unpack)


def _csr_of(A: Kernel, device: Device) -> list[Memory] | None:
    """A loaded kernel has no pattern, and a conjugate no values of its own."""
    if type(A) is not Kernel or A._side.recipe is None:
        return None
    pattern, most = A._side.recipe.task.pattern.bare(), _MOST_ON_GPU if device.is_gpu else _MOST_ON_CPU
    if _ROW_ENTRIES * pattern.rows + pattern.nnz > most or _is_uneven(pattern, device):
        return None
    indptr, indices, order = pattern.vectors
    return list(map(device.upload, (indptr, indices, packed_positions(A._executor, indptr, order))))


def _of_sparse(A: Any, dtype: np.dtype, device: Device, may_borrow: bool) -> Operand:
    """Few calls would repay the set-up of a better format than CSR."""
    gpu = device if device.is_gpu else None
    matrix = (may_borrow and _in_place(A, dtype, device)) or matrix_of(A, dtype, gpu=gpu)
    pattern = matrix.pattern
    if pattern.nnz > MAX_SIZE // 2 or _is_uneven(pattern, device):
        task, values = make_task(
            "spmv", A, dtype=dtype, target=target_of(device), device=device.ordinal, calls=1
        )
        return Operand(Role.KERNEL, dtype, kernel_for(task, values, choose(task)), is_temporary=True)
    arrays = checked_vectors(pattern, matrix.values, device)
    addresses = dict(zip(("starts", "columns", "values"), map(address_of, arrays), strict=True))
    return Operand(Role.CSR, dtype, arrays, pattern.nnz, addresses, is_temporary=True)


def _in_place(A: Any, dtype: np.dtype, device: Device) -> Matrix | None:
    """On the caller's own arrays, if they are CSR as the kernel reads it, and have no fault."""
    if not (vectors := csr_vectors(A, device, dtype)):
        return None
    (indptr, indices, values), (rows, cols) = vectors, map(int, A.shape)
    is_misaligned = device.is_gpu and (address_of(indices) | address_of(values)) % LOAD_BYTES
    if is_misaligned or not indptr.dtype == indices.dtype == np.int32 or not is_sound(indptr, indices, cols):
        return None
    return Matrix(pattern_of((rows, cols), indptr, indices), values)


def _is_uneven(pattern: Pattern, device: Device) -> bool:
    """Whether all blocks would wait long for the one with the longest row."""
    most = max(_LONGEST_ROW, pattern.nnz // _LEAST_SHARES)
    return device.is_gpu and pattern.rows > most and pattern.max_length > most

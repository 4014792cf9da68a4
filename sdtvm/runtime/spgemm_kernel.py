"""Calling a sparse product: the whole of it, or its values alone."""

from __future__ import annotations

import sys
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from sdtvm.errors import InputError, InputTypeError, OutOfMemory, Refusal
from sdtvm.matrix.csr import MAX_INDEX
from sdtvm.matrix.dtypes import is_whole
from sdtvm.runtime.device import Memory
from sdtvm.runtime.device_array import DeviceArray
from sdtvm.runtime.libraries import current_stream, demands_determinism
from sdtvm.runtime.new_values import NewValues, is_sparse
from sdtvm.runtime.operands import OperandTaker
from sdtvm.runtime.pool import Lease, Pool
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.runtime.spgemm_executable import CsrMemory, SpgemmExecutable


class RuntimeSpgemm(OperandTaker):
    def __init__(
        self,
        executable: SpgemmExecutable,
        entries: dict[str, int],
        new_values: dict[str, NewValues],
        b_follows_a: bool,
        is_deterministic: bool,
    ) -> None:
        """`entries` gives the number of the caller's values, and like `new_values` is for "a" and "b"."""
        super().__init__("spgemm", executable.device, executable.dtype)
        self._executable, self._entries, self._b_follows_a = executable, entries, b_follows_a
        self._new_values, self._may_vary = new_values, self._device.is_gpu and not is_deterministic
        self.shape = executable.shape
        self._pool, self._structure = Pool(), object()

    @property
    def nbytes(self) -> int:
        """The bytes of A, B, B's masks and the bins on the kernel's device."""
        return self._executable.nbytes

    @property
    def workspace_bytes(self) -> int:
        """What calls need beside those and C, for each stream. `memory_limit` bounds it."""
        return self._executable.workspace_bytes

    def __call__(self, *, out: SparseMatrix | None = None) -> SparseMatrix:
        """A @ B as a new matrix. With `out`, an earlier result, only the values are computed, into it.

        Work is queued on torch's or CuPy's current stream. Without `out`, the call waits once, for the count.
        """
        stream = self._stream()
        if self._may_vary and demands_determinism():
            _object_to_atomics()
        if out is None:
            return self._multiply(stream)
        if type(out) is not SparseMatrix or self._structure not in out._structures:
            self._require_same_structure(out, stream)
        out._lease.write_on(stream)
        self._executable.write("values", out._lease.memory, stream)
        return out

    def update_values(self, a: Any = None, b: Any = None) -> None:
        """Replace the values of A, of B or of both. If the kernel was built without B, `a` alone is both.

        Each is a sparse matrix of the same pattern in any order, or an array in the caller's entry order.
        An array on the GPU is read on the caller's stream. Anything else waits for the GPU to be idle.
        """
        if a is None and b is None:
            raise InputTypeError("update_values got no values; pass a, b or both")
        given = {"a": a, "b": b}
        operands = {name: self._take(name, values) for name, values in given.items() if values is not None}
        if b is None and self._b_follows_a:
            operands["b"] = operands["a"]
        for name, (library, values) in operands.items():  # only now, so that a refusal changes nothing
            if library is None:
                values.lease.use_on(stream := self._stream())
                self._executable.update_values(name, values.memory.address, stream)
            else:
                with self._reading(library, values) as (address, stream):
                    self._executable.update_values(name, address, stream)

    def _take(self, name: str, values: Any) -> tuple[Any, Any]:
        """The checked values with their library, or with None if they are a result's own on this GPU."""
        if is_sparse(values) and is_whole(values.dtype) and not self._new_values[name].may_round:
            raise InputTypeError(
                f"{name} holds integers, whose product {self.dtype} may round; "
                f"convert it to {self.dtype} to allow that, or call rebind, which checks"
            )
        values = self._new_values[name].for_update(name, values)
        if isinstance(values, DeviceArray) and values.lease.device.ordinal == self._device.ordinal:
            if (values.dtype, values.shape) == (self.dtype, (self._entries[name],)):
                return None, values
            values = np.empty(values.shape, values.dtype)  # to be refused in the usual words
        return self._values_operand(name, values, self._entries[name], name.upper())

    def _stream(self) -> int:
        self._require_device()
        return 0 if self._device.ordinal is None else current_stream(self._device.ordinal)

    def _multiply(self, stream: int) -> SparseMatrix:
        C = self._find_structure(stream, self._pool.take(self._device.stream_identity(stream)))
        self._executable.write("values", C, stream)
        return SparseMatrix(
            self.shape, self.dtype, Lease(self._device, C, stream, self._pool), self._structure
        )

    def _find_structure(self, stream: int, spare: CsrMemory | None, with_values: bool = True) -> CsrMemory:
        if stream and self._device.is_capturing(stream):
            raise InputError(
                "a CUDA graph cannot hold a call that waits for C's size; "
                "call C = g() before the capture, and g(out=C) in it"
            )
        indptr = spare.indptr if spare else self._device.allocate(4 * (self.shape[0] + 1))
        entries = self._executable.count(indptr, stream)
        C = spare
        if C is None or C.indices.nbytes != 4 * entries:
            C = CsrMemory(indptr, *self._allocate(entries, self.dtype.itemsize * with_values))
        self._executable.write("columns", C, stream)
        return C

    def _allocate(self, entries: int, value_bytes: int) -> tuple[Memory, Memory]:
        require_countable(entries, self.dtype)
        device, needed = self._device, entries * (4 + value_bytes)
        if needed > device.free_bytes():
            self._pool.empty()
            device.reclaim()
        free = device.free_bytes()
        if needed <= free:
            with suppress(MemoryError):  # a limit on the process, or another's allocation
                return device.allocate(4 * entries), device.allocate(value_bytes * entries)
        shortage = f"{free:,} are free" if needed > free else "the allocation failed"
        raise OutOfMemory(
            f"the product has {entries:,} entries, whose {needed:,} bytes do not fit in the memory of "
            f"{device.name} ({shortage}); multiply a slice of A's rows at a time"
        )

    def _require_same_structure(self, out: object, stream: int) -> None:
        """For a matrix that another kernel made. It is compared in full, once."""
        remedy = "pass a result of this kernel, as in C = g(); g(out=C)"
        if not isinstance(out, SparseMatrix):
            raise InputTypeError(f"out must be an sdtvm.SparseMatrix, not {type(out).__name__}; {remedy}")
        device = out._lease.device
        for name, theirs, ours in (
            ("shape", out.shape, self.shape),
            ("dtype", out.dtype, self.dtype),
            ("device", device.name, self._device.name),
        ):
            if theirs != ours:
                error = InputTypeError if name == "dtype" else InputError
                raise error(f"out has another {name} than the product: {theirs}, not {ours}; {remedy}")
        structure = self._find_structure(stream, None, with_values=False)
        own = SparseMatrix(
            self.shape, self.dtype, Lease(self._device, structure, stream, None), self._structure
        )
        if out.nnz != own.nnz:
            raise InputError(
                f"out has another structure than the product: {out.nnz:,} entries, not {own.nnz:,}; {remedy}"
            )
        if not (np.array_equal(out.indptr, own.indptr) and np.array_equal(out.indices, own.indices)):
            raise InputError(
                f"out has another structure than the product: its entries lie elsewhere; {remedy}"
            )
        out._structures.add(self._structure)


def _object_to_atomics() -> None:
    """As torch does for its own operators. A kernel never changes its plan."""
    message = (
        "torch.use_deterministic_algorithms is on, and this kernel adds by atomics, in an order that varies; "
        "build it again, with deterministic=True if that is before the flag is set"
    )
    if not sys.modules["torch"].is_deterministic_algorithms_warn_only_enabled():
        raise InputError(message)
    warnings.warn(message, stacklevel=3)


def require_countable(entries: int, dtype: np.dtype, is_exact: bool = True) -> None:
    """Refuse a product whose entries pass 32-bit indices."""
    if entries > MAX_INDEX:
        raise Refusal(
            f"the product has {'' if is_exact else 'at least '}{entries:,} entries "
            f"({entries * (4 + dtype.itemsize) / 1e9:,.1f} GB), and 32-bit indices end at {MAX_INDEX:,}; "
            "multiply a slice of A's rows at a time"
        )

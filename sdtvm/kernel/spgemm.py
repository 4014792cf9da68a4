"""The kernel of a sparse product: the whole of it, or its values alone."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from sdtvm.errors import InputError, InputTypeError, OutOfMemory
from sdtvm.kernel.base import BaseKernel, Side
from sdtvm.kernel.new_values import is_sparse
from sdtvm.matrix.dtypes import is_whole
from sdtvm.programs.parts import entry_count
from sdtvm.programs.spgemm import require_countable
from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.device_array import DeviceArray
from sdtvm.runtime.library_state import current_stream, demands_determinism
from sdtvm.runtime.pool import CsrMemory, Lease, Pool
from sdtvm.runtime.sparse_matrix import SparseMatrix

_ALIGNMENT = 16  # bytes, as of the widest load


class SpgemmKernel(BaseKernel):
    """The product of two sparse matrices, compiled for one machine. Made as a Kernel is."""

    kind = "spgemm"

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        recipe, self._new_values = side.recipe, {name: side.new_values[name] for name in "ab"}
        if recipe:
            is_deterministic = recipe.binaries.strategy.is_deterministic(self.plan)
        else:
            is_deterministic = not self.plan.representation.get("atomics")
        self._may_vary = self._device.is_gpu and not is_deterministic
        self._pool, self._structure = Pool(), object()

    @property
    def workspace_bytes(self) -> int:
        """What calls need beside `nbytes` and C, for each stream. `memory_limit` bounds it."""
        return self._executor.workspace_bytes()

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
        self._executor.run("values", out._lease.memory.addresses, stream=stream)
        return out

    def update_values(self, a: Any = None, b: Any = None) -> None:
        """Replace the values of A, of B or of both. If the kernel was built without B, `a` alone is both.

        Each is a sparse matrix of the same pattern in any order, or an array in the caller's entry order.
        An array on the GPU is read on the caller's stream. Anything else waits for the GPU to be idle.
        """
        if a is None and b is None:
            raise InputTypeError("update_values got no values; pass a, b or both")
        entries = {"a": "update" if b is None else "update_a", "b": "update_b"}
        given = {name: values for name, values in {"a": a, "b": b}.items() if values is not None}
        operands = {entries[name]: self._take(entries[name], name, values) for name, values in given.items()}
        for entry, (library, values) in operands.items():  # only now, so that a refusal changes nothing
            if library is None:
                values.lease.use_on(stream := self._stream())
                self._executor.run(entry, [values.memory.address], stream=stream)
            else:
                with self._caller.reading(library, values) as (address, stream):
                    self._executor.run(entry, [address], stream=stream)

    def rebind(self, A: Any, B: Any = None) -> SpgemmKernel:
        """A kernel for other matrices, with this one's plan and options. Nothing is compiled."""
        return self._rebound(A, B)

    def _take(self, entry: str, name: str, values: Any) -> tuple[Any, Any]:
        """The checked values with their library, or with None if they are a result's own on this GPU."""
        if is_sparse(values) and is_whole(values.dtype) and not self._new_values[name].may_round:
            raise InputTypeError(
                f"{name} holds integers, whose product {self.dtype} may round; "
                f"convert it to {self.dtype} to allow that, or call rebind, which checks"
            )
        values = self._new_values[name].for_update(name, values)
        if isinstance(values, DeviceArray) and values.lease.device.ordinal == self._device.ordinal:
            if (values.dtype, values.shape) == (self.dtype, (entry_count(self._program, entry),)):
                return None, values
            values = np.empty(values.shape, values.dtype)  # to be refused in the usual words
        return self._caller.take(entry, values)

    def _stream(self) -> int:
        self._caller.require_device()
        return 0 if self._device.ordinal is None else current_stream(self._device.ordinal)

    def _multiply(self, stream: int) -> SparseMatrix:
        C = self._find_structure(stream, self._pool.take(self._device.stream_identity(stream)))
        self._executor.run("values", C.addresses, stream=stream)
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
        entries = self._executor.run("count", [indptr.address], stream=stream)
        C = spare
        if C is None or C.indices.nbytes != 4 * entries:
            sizes = 4 * entries, self.dtype.itemsize * entries * with_values
            C = CsrMemory(indptr, *allocate_product(self._device, entries, self.dtype, sizes, self._pool))
        self._executor.run("columns", C.addresses, stream=stream)
        return C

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


def allocate_product(
    device: Device,
    entries: int,
    dtype: np.dtype,
    sizes: Sequence[int],
    spares: Pool | None = None,
    allocate: Callable[[int], Memory] | None = None,
) -> list[Memory]:
    """Arrays of these sizes in one allocation, for a product of so many entries.

    `allocate` replaces the device's own, and must refuse what does not fit.
    """
    require_countable(entries, dtype)
    needed, (*starts, padded) = (
        sum(sizes),
        accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0),
    )
    is_short = allocate is None and needed > device.free_bytes()
    if is_short:
        if spares:
            spares.empty()
        device.reclaim()
    if not is_short or needed <= device.free_bytes():
        with suppress(MemoryError):  # a limit on the process, or another's allocation
            whole = (allocate or device.allocate)(padded)
            return [Memory(whole.address + at, size, whole) for at, size in zip(starts, sizes, strict=True)]
    free = device.free_bytes()
    shortage = f"{free:,} are free" if needed > free else "the allocation failed"
    raise OutOfMemory(
        f"the product has {entries:,} entries, whose {needed:,} bytes do not fit in the memory of "
        f"{device.name} ({shortage}); multiply a slice of A's rows at a time"
    )


def _object_to_atomics() -> None:
    """As torch does for its own operators. A kernel never changes its plan."""
    message = (
        "torch.use_deterministic_algorithms is on, and this kernel adds by atomics, in an order that varies; "
        "build it again, with deterministic=True if that is before the flag is set"
    )
    if not sys.modules["torch"].is_deterministic_algorithms_warn_only_enabled():
        raise InputError(message)
    warnings.warn(message, stacklevel=3)

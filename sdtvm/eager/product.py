"""The two launches of a product on CSR arrays that are given by their addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sdtvm.compiler.in_place import check_binary, product_binary
from sdtvm.eager.verdicts import Verdict, take_verdict
from sdtvm.errors import DeviceError, InputError
from sdtvm.formats import BalancedCsr
from sdtvm.machine.devices import open_device
from sdtvm.machine.target import Target, as_target
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.ops import SDDMM, SPMM, Operator
from sdtvm.parallel.step import THREADS
from sdtvm.plan import LOAD_BYTES, WARP, Plan
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.cpu import Absent
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import Library
from sdtvm.strategy.quick import quick_plan
from sdtvm.task import Computation

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)

_RECORD_BYTES = 16  # of a block in the table, and the alignment of each scratch array
_ENTRY_TRAFFIC, _CHECK_TRAFFIC = 40, 12  # bytes that take a CPU as long, beside an entry's row of X
_SURELY_ADDRESSABLE = 1 << 30
_ARRAYS = tuple(f"balanced_{name}" for name in ("starts", "columns", "shares", "arrivals", "carry"))


class Csr(NamedTuple):
    rows: int
    cols: int
    nnz: int
    addresses: Sequence[Any]
    """Of `indptr`, `indices` and the values, on the product's device."""
    dtypes: tuple[np.dtype, np.dtype] = INT32, INT32
    """Of `indptr` and `indices`."""
    is_checked: bool = False
    """Then both must be int32."""


class Product:
    """An operator at one width. Threads and streams may share it."""

    def __init__(
        self, device: Device, computation: Computation, plan: Plan, k: int, variant: Variant
    ) -> None:
        tiling, dtype = plan.schedule, np.dtype(working_dtype(computation.dtype))
        self._device, self._k, self._constants = device, k, {"alpha": 1.0, "beta": 0.0, "k": k}
        self._layout = BalancedCsr(tiling.slots, **plan.representation)
        self._launch, self._in_order = _product_launch(device, computation, plan, variant)
        self._tiles = -(-k // (tiling.column_lanes * tiling.repeats * variant.vector))
        self._counters, self._carry_bytes = self._tiles * device.is_gpu, k * dtype.itemsize
        if computation.operator is SDDMM:  # a block goes through the whole width, and combines nothing
            self._tiles, self._counters, self._carry_bytes = 1, 0, 0

    def run(self, library: Library, like: Any, stream: int, A: Csr, **operands: int) -> bool:
        """Queue it, with scratch memory from the library of `like`. False if A has a fault.

        It waits for the check of a matrix that needs one, but not for the product.
        """
        if A.rows + A.nnz > _SURELY_ADDRESSABLE:
            self._layout.require_sizes(A.rows, A.nnz)
        per_lane, blocks = self._layout.division(A.rows, A.nnz)
        _scratch, arrays = self._lay_out(library, like, A, blocks)
        verdict = take_verdict(self._device)
        self._check(stream, A, arrays, verdict, per_lane, blocks)

        arguments = dict(zip(_ARRAYS, arrays, strict=True), **operands, **self._constants)
        arguments["balanced_values"], arguments["balanced_blocks"] = A.addresses[2], blocks
        if self._device.is_gpu:
            arguments["verdict"], arguments["ticket"] = (
                verdict.on_device,
                -1 if A.is_checked else verdict.ticket,
            )
            if blocks and self._tiles:
                self._launch((blocks, self._tiles), stream, 0, *self._in_order(arguments))
        is_sound = A.is_checked or not verdict.is_refusal()
        if not is_sound:
            self._device.wait(stream)  # the product must see this verdict, and not the next caller's
        elif not self._device.is_gpu:
            self._run_on_cpu(arguments, blocks, A.rows + A.nnz)
        verdict.give_back()
        return is_sound

    def _lay_out(self, library: Library, like: Any, A: Csr, blocks: int) -> tuple[Any, tuple[int, ...]]:
        """One array of scratch memory, and the addresses of the `_ARRAYS`. 32-bit indices stay in place."""
        (indptr, indices, _), wide_indptr, wide_indices = (
            A.addresses,
            A.dtypes[0] != INT32,
            A.dtypes[1] != INT32,
        )
        carry = (blocks + 1) * _RECORD_BYTES
        arrivals = carry + (blocks * self._carry_bytes + _RECORD_BYTES - 1 & -_RECORD_BYTES)
        starts = arrivals + 4 * (blocks + 1) * self._counters
        columns = starts + 4 * (A.rows + 1) * wide_indptr
        scratch = library.empty(((columns + 4 * A.nnz * wide_indices) // library.dtype.itemsize + 1,), like)
        first = library.address(scratch) or 0
        narrow = first + starts if wide_indptr else indptr, first + columns if wide_indices else indices
        return scratch, (*narrow, first, first + arrivals, first + carry)

    def _check(
        self, stream: int, A: Csr, arrays: Sequence[int], verdict: Verdict, per_lane: int, blocks: int
    ) -> None:
        """It fills the table too, which is all that a checked matrix needs."""
        (rows, cols, nnz, addresses, dtypes, is_checked), steps = A, blocks + 1
        grid, stretch = -(-steps * WARP // THREADS), 0 if is_checked else -(-nnz // steps)
        _check_launch(self._device, dtypes)(
            *((grid, 1), stream, (rows + nnz) * _CHECK_TRAFFIC),
            *(addresses[0], addresses[1], *arrays[:4], verdict.on_device, verdict.on_host, verdict.ticket),
            *(rows, cols, nnz, stretch, per_lane, self._layout.slots, self._counters, steps, grid),
        )
        if not is_checked:
            verdict.mark(stream)

    def _run_on_cpu(self, arguments: dict[str, Any], blocks: int, work: int) -> None:
        threads = self._device.threads
        cuts = np.array([blocks * thread // threads for thread in range(threads + 1)], np.int32)
        arguments |= {"threads": threads, "balanced_cuts": cuts.ctypes.data, "balanced_carry_rows": blocks}
        self._launch((blocks, 1), 0, work * (_ENTRY_TRAFFIC + 4 * self._k), *self._in_order(arguments))


@lru_cache(maxsize=1024)
def product_for(device: Device, operator: Operator, dtype: np.dtype, k: int, is_aligned: bool) -> Product:
    """`is_aligned` is whether the dense arrays start at multiples of `LOAD_BYTES`."""
    plan = quick_plan(max(k, 1), dtype, _target_of(device))
    vector, width = plan.schedule.vector, plan.schedule.tile_width
    variant = Variant.serving(k, is_aligned, vector=vector, tuned_width=width, is_gpu=device.is_gpu)
    return Product(device, Computation(operator, None, dtype.name), plan, k, variant)


def multiply(device: Device, library: Library, A: Csr, X: Any, address: int) -> Any:
    """`A @ X` as a fresh array, or None if A has a fault. X is contiguous, at this address."""
    if stream := library.stream():
        require_no_capture(device, stream)
    width = X.shape[1:]
    product = product_for(device, SPMM, library.dtype, width[0] if width else 1, not address % LOAD_BYTES)
    Y = library.empty((A.rows, *width), X)
    return Y if product.run(library, X, stream, A, X=address, Y=library.address(Y) or 0) else None


def require_no_capture(device: Device, stream: int) -> None:
    if device.is_capturing(stream):
        raise InputError(
            "a CUDA graph cannot hold matmul, which waits for the check of A; "
            "call sdtvm.build before the capture, and its kernel in it"
        )


@cache
def device_at(gpu: int | None) -> Device:
    """That GPU, or the CPU."""
    device = open_device(as_target("llvm" if gpu is None else "cuda", gpu or 0), gpu or 0)
    if isinstance(device, Absent):
        raise DeviceError(device.reason)
    return device


def _target_of(device: Device) -> Target:
    return as_target(f"cuda -arch={device.arch}" if device.is_gpu else "llvm")


@cache
def _check_launch(device: Device, dtypes: tuple[np.dtype, np.dtype]) -> Callable[..., None]:
    return device.launcher(check_binary(*dtypes, _target_of(device)))


@cache
def _product_launch(
    device: Device, computation: Computation, plan: Plan, variant: Variant
) -> tuple[Callable[..., None], Callable[[dict[str, Any]], Any]]:
    """And what picks its arguments from those with names."""
    binary = product_binary(computation, plan, _target_of(device), variant)
    return device.launcher(binary), itemgetter(*(name for name, _ in binary.parameters))

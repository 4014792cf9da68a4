"""The two launches of a product on CSR arrays that are given by their addresses."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sdtvm.compiler.in_place import check_binary, product_binary
from sdtvm.eager.status import Verdict
from sdtvm.errors import DeviceError, InputError
from sdtvm.formats import BalancedCsr
from sdtvm.machine.devices import open_device, target_of
from sdtvm.machine.target import as_target
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.ops import SDDMM, SPMM, Operator
from sdtvm.parallel.step import THREADS
from sdtvm.plan import LOAD_BYTES, WARP, Plan
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.cpu import Absent
from sdtvm.runtime.device import Device, Launcher
from sdtvm.runtime.libraries import Library
from sdtvm.strategy.quick import product_plan
from sdtvm.task import Computation

_RECORD_BYTES = 16  # of a block in the table, and the alignment of each scratch array
ENTRY_TRAFFIC, _CHECK_TRAFFIC = 40, 12  # bytes that take a CPU as long, beside an entry's row of X
_SURELY_ADDRESSABLE = 1 << 30
_CHECKS_PER_BLOCK = THREADS // WARP
_NO_TICKET = -1

_PARAMETERS = """
    X|V Y|E row_lengths|U places mapped  starts columns shares arrivals carry  values blocks k alpha beta
    alpha_imag beta_imag imag_sign  verdict|threads ticket|cuts carry_rows
""".split()  # noqa: SIM905
"""What a product's binary may take, in the order of `Product.run`. A bar joins alternatives."""
_PLACES = {name: place for place, names in enumerate(_PARAMETERS) for name in names.split("|")}


class Csr(NamedTuple):
    rows: int
    cols: int
    nnz: int
    addresses: Sequence[Any]
    """Of `indptr`, `indices` and the values, on the product's device."""
    widths: tuple[int, int] = 4, 4
    """The bytes of a pointer, and of an index."""
    is_checked: bool = False
    """Then both must be int32."""


class Product:
    """An operator at one width. Threads and streams may share it."""

    def __init__(
        self, device: Device, computation: Computation, plan: Plan, k: int, variant: Variant
    ) -> None:
        tiling, dtype = plan.schedule, np.dtype(working_dtype(computation.dtype))
        self._device, self._k, self._layout = device, k, BalancedCsr(tiling.slots, **plan.representation)
        self._launch, self._taken = _product_launch(device, computation, plan, variant)
        self._tiles = -(-k // (tiling.column_lanes * tiling.repeats * variant.vector))
        self._counters, self._carry_bytes = self._tiles * device.is_gpu, k * dtype.itemsize
        if computation.operator is SDDMM:  # a block goes through the whole width, and combines nothing
            self._tiles, self._counters, self._carry_bytes = 1, 0, 0

    def run(self, library: Library, like: Any, stream: int, A: Csr, operands: tuple[int, ...]) -> bool:
        """Queue it, with scratch memory from the library of `like`. False if A has a fault.

        `operands` are the first five `_PARAMETERS`. It waits for A's check, if any, but not for the product.
        """
        (rows, cols, nnz, (indptr, indices, values), widths, is_checked), device = A, self._device
        if rows + nnz > _SURELY_ADDRESSABLE:
            self._layout.require_sizes(rows, nnz)
        per_lane, blocks = self._layout.division(rows, nnz)
        _scratch, arrays = self._lay_out(library, like, A, steps := blocks + 1)

        verdict, grid = Verdict.take(device), -(-steps // _CHECKS_PER_BLOCK)
        stretch, slots = 0 if is_checked else -(-nnz // steps), self._layout.slots
        sizes = rows, cols, nnz, stretch, per_lane, slots, self._counters, steps, grid
        check = (
            indptr,
            indices,
            *arrays[:4],
            verdict.on_device.address,
            verdict.address,
            verdict.ticket,
            *sizes,
        )
        _check_launch(device, widths)(grid, 1, stream, (rows + nnz) * _CHECK_TRAFFIC, check)

        arguments = *operands, *arrays, values, blocks, self._k, 1.0, 0.0, 0.0, 0.0, 1.0
        if device.is_gpu:
            if not is_checked:
                verdict.mark(stream)
            if blocks and self._tiles:
                guard = verdict.on_device.address, _NO_TICKET if is_checked else verdict.ticket
                self._launch(blocks, self._tiles, stream, 0, self._taken(arguments + guard))
        if not (is_sound := is_checked or not verdict.is_refusal()):
            device.wait(stream)  # the product must see this verdict, and not the next caller's
        elif not device.is_gpu:
            self._run_on_cpu(arguments, blocks, rows + nnz)
        verdict.give_back()
        return is_sound

    def _lay_out(self, library: Library, like: Any, A: Csr, steps: int) -> tuple[Any, tuple[int, ...]]:
        """An array of scratch memory, and the addresses from `starts` to `carry`. int32 stays in place."""
        rows, _, nnz, (indptr, indices, _), (pointer_bytes, index_bytes), _ = A
        carry = steps * _RECORD_BYTES
        arrivals = carry + (steps * self._carry_bytes + _RECORD_BYTES - 1 & -_RECORD_BYTES)
        starts = arrivals + 4 * steps * self._counters
        columns = starts + 4 * (rows + 1) * (pointer_bytes > 4)
        end = columns + 4 * nnz * (index_bytes > 4)
        scratch, first = library.fresh((end // library.dtype.itemsize + 1,), like)
        narrow = (
            indptr if pointer_bytes == 4 else first + starts,
            indices if index_bytes == 4 else first + columns,
        )
        return scratch, (*narrow, first, first + arrivals, first + carry)

    def _run_on_cpu(self, arguments: tuple[float, ...], blocks: int, work: int) -> None:
        threads = self._device.threads
        cuts = even_cuts(blocks, threads)
        arguments = self._taken((*arguments, threads, cuts.buffer_info()[0], blocks))
        self._launch(blocks, 1, 0, work * (ENTRY_TRAFFIC + 4 * self._k), arguments)


@lru_cache(maxsize=1024)
def product_for(device: Device, operator: Operator, dtype: np.dtype, k: int, is_aligned: bool) -> Product:
    """`is_aligned` is whether the dense arrays start at multiples of `LOAD_BYTES`."""
    plan = product_plan(max(k, 1), dtype, target_of(device), operator is SDDMM)
    vector, width = plan.schedule.vector, plan.schedule.tile_width
    variant = Variant.serving(k, is_aligned, vector=vector, tuned_width=width, is_gpu=device.is_gpu)
    return Product(device, Computation(operator, None, dtype.name), plan, k, variant)


def multiply(device: Device, library: Library, A: Csr, X: Any, address: int) -> Any:
    """`A @ X` as a fresh array, or None if A has a fault. X is contiguous, at this address."""
    if stream := library.stream():
        require_no_capture(device, stream)
    width = X.shape[1:]
    product = product_for(device, SPMM, library.dtype, width[0] if width else 1, not address % LOAD_BYTES)
    Y, written = library.of_results.fresh((A.rows, *width), X)
    return Y if product.run(library.of_results, X, stream, A, (address, written, 0, 0, 0)) else None


def even_cuts(blocks: int, threads: int) -> array[int]:
    """A Program's `Cuts`, for blocks of equal work."""
    return array("i", [blocks * thread // threads for thread in range(threads + 1)])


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


@cache
def _check_launch(device: Device, widths: tuple[int, int]) -> Launcher:
    return device.launcher(check_binary(*widths, target_of(device)))


@cache
def _product_launch(
    device: Device, computation: Computation, plan: Plan, variant: Variant
) -> tuple[Launcher, Callable[[Sequence[float]], Any]]:
    """And what picks its arguments from all the `_PARAMETERS`."""
    binary = product_binary(computation, plan, target_of(device), variant)
    names = (name.removeprefix("balanced_") for name, _ in binary.parameters)
    return device.launcher(binary), itemgetter(*(_PLACES[name] for name in names))

"""A packed matrix on a device with the code that multiplies by it. Operands are bare addresses here."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.plan import Tiling
from sdtvm.runtime.binary import MAX_GRID_X, Binary, Variant
from sdtvm.runtime.device import Device, Launch, Memory
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.packing import MAPPED, ROW_LENGTHS, ROW_ORDER, PackedPart, Packing
from sdtvm.runtime.scratch import Scratch

MAX_WIDTH = 1 << 30  # columns are counted in 32 bits, up to the end of the last tile
_ENTRY_TRAFFIC = 40  # an entry or a row takes as long as so many bytes, beside its row of X or Y
_MAX_LAUNCHES = 256  # prepared launches kept; bounds the memory of a caller whose widths never repeat


class Code(Protocol):
    """Where a kernel's binaries come from."""

    def product(self, variant: Variant) -> Binary: ...

    def gather(self) -> Binary: ...


class Executable:
    def __init__(
        self, device: Device, packing: Packing, code: Code, tiling: Tiling, dtype: np.dtype, tuned_width: int
    ) -> None:
        self.device, self.code, self.tiling, self.dtype, self.tuned_width = (
            device,
            code,
            tiling,
            dtype,
            tuned_width,
        )
        self.shape, self.nnz = packing.shape, packing.nnz
        self._held: list[Memory] = []
        self._arguments: dict[str, float] = {"threads": device.threads}
        self._blocks = sum(len(part.work) for part in packing.parts)
        self._value_offsets = {part.name: part.value_offset * dtype.itemsize for part in packing.parts}
        self._carry_rows = {part.name: part.carry_rows for part in packing.parts}
        for part in packing.parts:
            self._place(part)
        for name, array in ((ROW_ORDER, packing.row_order), (ROW_LENGTHS, packing.row_lengths)):
            if array is not None:
                self._arguments[name] = self._hold(device.upload(array)).address
        self._value_map = None if packing.value_map is None else self._hold(device.upload(packing.value_map))
        self._values = self._hold(device.allocate(packing.positions * dtype.itemsize))
        self._misalignment = tiling.vector * dtype.itemsize - 1
        self._total_bytes = np.dtype(working_dtype(dtype)).itemsize
        self._scratch = Scratch(device)
        self._has_carry = any(self._carry_rows.values())
        self._launches: dict[Hashable, Launch] = {}
        self._lock = fork_safe(threading.RLock())

    @property
    def nbytes(self) -> int:
        """The bytes of the packed arrays, values and value map."""
        return sum(memory.nbytes for memory in self._held)

    def variant(self, width: int, aligned: bool = True) -> Variant:
        vector, is_gpu = self.tiling.vector, self.device.is_gpu
        return Variant.serving(width, aligned, vector=vector, tuned_width=self.tuned_width, is_gpu=is_gpu)

    def run(
        self, x: int, y: int, width: int, alpha: float, beta: float, stream: int, extras: Sequence[int] = ()
    ) -> None:
        """Queue `Y = epilogue(alpha * A @ X + beta * Y)` for contiguous operands at these addresses.

        `extras` holds three numbers for each of the epilogue's operands: its address and its two strides.
        """
        aligned = self._is_aligned(x, y, extras)
        if stream or self._has_carry:
            with self.device.queue(stream, self._has_carry) as queue:
                key = width, aligned, stream, queue if self._has_carry else None, False
                (self._launches.get(key) or self._prepare(*key))(x, y, alpha, beta, *extras)
        else:
            key = width, aligned, 0, None, False
            (self._launches.get(key) or self._prepare(*key))(x, y, alpha, beta, *extras)

    def run_with(
        self,
        values: int,
        x: int,
        y: int,
        width: int,
        alpha: float,
        beta: float,
        stream: int,
        extras: Sequence[int] = (),
    ) -> None:
        """Like `run`, with the caller's values at the address `values` for this call only."""
        # Without the lock, another thread's gather on this stream could come between the two launches.
        with self._lock, self.device.queue(stream) as queue:
            key = width, self._is_aligned(x, y, extras), stream, queue, True
            launch = self._launches.get(key) or self._prepare(*key)
            self._gather(values, self._scratch.address(queue, "values", self._values.nbytes), stream)
            launch(x, y, alpha, beta, *extras)

    def update_values(self, values: int, stream: int) -> None:
        """Queue the replacement of the values by the caller's, which lie at this address on the device."""
        with self.device.queue(stream, needs_key=False):
            self._gather(values, self._values.address, stream)

    def write_packed_values(self, packed: NDArray) -> None:
        self.device.write_values(self._values, packed)

    def read_values(self) -> NDArray:
        """The current values, in the caller's order."""
        self.device.synchronize()
        packed = self.device.download(self._values, self.dtype)
        if self._value_map is None:
            return packed
        values = np.empty(self.nnz + 1, self.dtype)  # padding, at -1, lands on the spare last place
        values[self.device.download(self._value_map, np.int32)] = packed
        return values[:-1]

    def _is_aligned(self, x: int, y: int, extras: Sequence[int]) -> bool:
        return not (x | y) & self._misalignment

    def _tiles(self, width: int, variant: Variant) -> int:
        return -(-width // (self.tiling.tile_width // self.tiling.vector * variant.vector))

    def _hold(self, memory: Memory) -> Memory:
        self._held.append(memory)
        return memory

    def _place(self, part: PackedPart) -> None:
        arrays = dict(part.arrays)
        if not self.device.is_gpu:
            arrays["cuts"] = _equal_work_cuts(part.work, self.device.threads)
        numbers = {**part.sizes, "blocks": len(part.work), "carry_rows": part.carry_rows}
        numbers |= {name: self._hold(self.device.upload(array)).address for name, array in arrays.items()}
        self._arguments |= {f"{part.name}_{name}": number for name, number in numbers.items()}

    def _prepare(self, width: int, aligned: bool, stream: int, queue: Hashable, lent_values: bool) -> Launch:
        if width > MAX_WIDTH or self._blocks > MAX_GRID_X:
            raise InputError(
                f"{width:,} columns are too many for one call; pass X in slices of {MAX_WIDTH:,}"
            )
        variant = self.variant(width, aligned)
        tiles = self._tiles(width, variant)
        if tiles == 0 or self._blocks == 0:
            return lambda *_: None
        carried = width + -width % self.tiling.tile_width  # tensor cores save whole tiles
        with self._lock:
            scratch = self._scratch.address
            values = scratch(queue, "values", self._values.nbytes) if lent_values else self._values.address
            arguments = self._arguments | {"k": width}
            for part, rows in self._carry_rows.items():
                arguments[f"{part}_values"] = values + self._value_offsets[part]
                for name, row_bytes in (("carry", carried * self._total_bytes), ("arrivals", tiles * 4)):
                    arguments[f"{part}_{name}"] = (
                        scratch(queue, f"{part}_{name}", rows * row_bytes) if rows else 0
                    )
            binary = self.code.product(variant)
            traffic = (self.nnz + self.shape[0]) * (_ENTRY_TRAFFIC + width * self.dtype.itemsize)
            grid = self._blocks, tiles
            launch = self.device.bind(binary, arguments, grid, stream, binary.shared_bytes, traffic)
            return self._remember((width, aligned, stream, queue, lent_values), launch)

    def _gather(self, given: int, packed: int, stream: int) -> None:
        launch = self._launches.get(("gather", stream))
        if launch is None:
            value_map = self._value_map
            arguments = {
                "value_map": value_map.address if value_map else 0,
                MAPPED: int(value_map is not None),
            }
            count = self._values.nbytes // self.dtype.itemsize
            launch = self.device.bind_elementwise(self.code.gather(), arguments, count, stream)
            self._remember(("gather", stream), launch)
        launch(given, packed)

    def _remember(self, key: Hashable, launch: Launch) -> Launch:
        if len(self._launches) >= _MAX_LAUNCHES:
            self._launches.clear()
        self._launches[key] = launch
        return launch


class SddmmExecutable(Executable):
    """Its X is V, its Y holds a result for each entry, and its one extra is the address of U."""

    def __init__(
        self, device: Device, packing: Packing, code: Code, tiling: Tiling, dtype: np.dtype, tuned_width: int
    ) -> None:
        super().__init__(device, packing, code, tiling, dtype, tuned_width)
        value_map = self._value_map
        self._arguments[MAPPED] = int(value_map is not None)
        for part in packing.parts:
            self._arguments[f"{part.name}_places"] = (
                value_map.address + 4 * part.value_offset if value_map else 0
            )

    def _is_aligned(self, x: int, y: int, extras: Sequence[int]) -> bool:
        return not (x | extras[0]) & self._misalignment

    def _tiles(self, width: int, variant: Variant) -> int:
        """A block goes through the whole width. If that is 0, each result is an empty sum."""
        return int(self.nnz > 0)


def _equal_work_cuts(work: NDArray[np.integer], threads: int) -> NDArray[np.int32]:
    """The first block of each thread, then the number of blocks. A block goes where its middle falls."""
    done = np.cumsum(work, dtype=np.int64)
    total = int(done[-1]) if len(done) else 0
    inner = np.searchsorted(done - work / 2, np.arange(1, threads) * (total / threads))
    return np.array([0, *inner, len(work)], np.int32)

"""A packed sparse product on a device, with the code of its phases. C is bare memory here."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix.canonical import Canonical
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device, Launch, Memory
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.scratch import Scratch
from sdtvm.runtime.spgemm_packing import SPARE_VALUES, Phase, SpgemmPacking, tile_count

Code = Callable[[str], Binary]
"""The binary of a phase, or of "replay", "sum_tiles", "scan" or "merge_values"."""

_PRODUCT_TRAFFIC = 64  # in a phase, a product, an entry or a row takes as long as so many bytes
_MAX_LAUNCHES = 256  # prepared launches kept; bounds the memory of a caller whose streams never repeat


class CsrMemory(NamedTuple):
    indptr: Memory
    indices: Memory
    values: Memory


class _Counter(NamedTuple):
    """The launches that count on one queue, and the place where the host finds their total."""

    launches: list[Launch]
    total: ctypes.c_int64
    memory: Memory
    lock: threading.Lock


class SpgemmExecutable:
    def __init__(self, device: Device, packing: SpgemmPacking, code: Code, dtype: np.dtype) -> None:
        self.device, self.code, self.dtype, self.shape = device, code, dtype, packing.shape
        self._held: dict[int, Memory] = {}
        self._arguments: dict[str, float] = {"threads": device.threads}
        self._arguments |= {name: self._upload(array) for name, array in packing.arrays.items()}
        self._values: dict[str, Memory] = {}
        self._merges: dict[str, dict[str, float]] = {}
        for name, operand in (("a", packing.A), ("b", packing.B)):
            self._place(name, operand)
        self._bins = packing.bins
        self._tables = {
            phase: {"rows": self._upload(bins.rows), "blocks": self._upload(bins.blocks)}
            for phase, bins in self._bins.items()
        }
        self._shares_bytes = 4 * max(bins.workspace_words for bins in self._bins.values())
        self._room_bytes = max(bins.room_bytes(device.threads) for bins in self._bins.values())
        mapped = packing.product_map.arrays if packing.product_map else {}
        self._pieces_bytes = 4 * packing.product_map.workspace_words if packing.product_map else 0
        self._map = {name: device.upload(array) for name, array in mapped.items()}
        self._tiles = len(mapped.get("map_pieces", ()))
        a, b = packing.A.pattern, packing.B.pattern
        self._traffic = _PRODUCT_TRAFFIC * (a.rows + a.nnz * (1 + b.mean_length))
        self._scratch = Scratch(device)
        self._launches: dict[Hashable, list[Launch]] = {}
        self._counters: dict[Hashable, _Counter] = {}
        self._lock = fork_safe(threading.RLock())

    @property
    def nbytes(self) -> int:
        """The bytes of the operands, B's masks and the bins."""
        return sum(memory.nbytes for memory in (*self._held.values(), *self._values.values()))

    @property
    def workspace_bytes(self) -> int:
        """What calls on one queue need beside that, and beside C."""
        if self.device.is_gpu:
            map_bytes = self._pieces_bytes + sum(memory.nbytes for memory in self._map.values())
            return map_bytes + self._shares_bytes + 8 * tile_count(self.shape[0])
        return self._room_bytes

    def count(self, indptr: Memory, stream: int) -> int:
        """Write C's row pointers, wait for them, and return the number of entries. It may pass 2**31."""
        with self.device.queue(stream) as queue:
            counter = self._counters.get((stream, queue)) or self._prepare_counter(stream, queue)
            with counter.lock:
                for launch in counter.launches:
                    launch(indptr.address)
                self.device.wait(stream)
                return counter.total.value

    def write(self, phase: Phase, C: CsrMemory, stream: int) -> None:
        """Queue the writing of C's columns or values. What the earlier phases write must be there."""
        has_scratch = self._bins[phase].workspace_words or self._pieces_bytes or not self.device.is_gpu
        with self.device.queue(stream, bool(has_scratch)) as queue:
            key = phase, stream, queue if has_scratch else None
            if (launches := self._launches.get(key)) is None:
                launches = self._remember(key, self._bind(phase, {}, stream, key[2]))
            for launch in launches:
                launch(C.indptr.address, C.indices.address, C.values.address)

    def update_values(self, operand: str, given: int, stream: int) -> None:
        """Queue the replacement of the values of "a" or "b" by the caller's, which lie at this address."""
        if (launches := self._launches.get((operand, stream))) is None:
            count = self._values[operand].nbytes // self.dtype.itemsize
            launch = self.device.bind_elementwise(
                self.code("merge_values"), self._merges[operand], count, stream
            )
            launches = self._remember((operand, stream), [launch])
        with self.device.queue(stream, needs_key=False):
            launches[0](given)

    def write_merged_values(self, operand: str, merged: NDArray) -> None:
        self.device.write_values(self._values[operand], merged)

    def read_merged_values(self, operand: str) -> NDArray:
        self.device.synchronize()
        return self.device.download(self._values[operand], self.dtype)

    def _upload(self, array: NDArray | None) -> int:
        """An array that A and B share, or two phases, goes once."""
        if array is None:
            return 0
        if id(array) not in self._held:
            self._held[id(array)] = self.device.upload(array)
        return self._held[id(array)].address

    def _place(self, name: str, operand: Canonical) -> None:
        nbytes = operand.pattern.nnz * self.dtype.itemsize
        padded = self.device.allocate(nbytes + SPARE_VALUES * self.dtype.itemsize)
        self.device.fill(padded, 0)
        values = self._values[name] = Memory(padded.address, nbytes, padded)
        self._arguments |= {
            f"{name}_indptr": self._upload(operand.pattern.indptr),
            f"{name}_indices": self._upload(operand.pattern.indices),
            f"{name}_values": values.address,
        }
        self._merges[name] = {
            "merged": values.address,
            "order": self._upload(operand.order),
            "runs": self._upload(operand.runs),
            "is_ordered": int(operand.order is not None),
            "has_runs": int(operand.runs is not None),
        }

    def _bind(self, phase: Phase, fixed: dict[str, float], stream: int, queue: Hashable) -> list[Launch]:
        """A launch for each slice of the phase's blocks."""
        binary, bins = self.code(phase), self._bins[phase]
        arguments = self._arguments | self._tables[phase] | fixed | {"room_words": bins.room_words}
        scratch = {
            "workspace": self._shares_bytes if bins.workspace_words else 0,
            "rooms": 0 if self.device.is_gpu else self.workspace_bytes,
            "map_workspace": self._pieces_bytes,
        }
        arguments |= {name: self._scratch_for(queue, name, nbytes) for name, nbytes in scratch.items()}
        bind, shared_bytes = self.device.bind, bins.room_bytes(binary.block[0])
        launches = []
        for first, stop in pairwise(bins.cuts):
            blocks = {"first_block": first, "block_count": stop - first}
            launches.append(
                bind(binary, arguments | blocks, (stop - first, 1), stream, shared_bytes, self._traffic)
            )
        if phase == "values" and self._map:
            arguments |= {"tiles": self._tiles} | {name: memory.address for name, memory in self._map.items()}
            launches.append(bind(self.code("replay"), arguments, (self._tiles, 1), stream))
        return launches

    def _scratch_for(self, queue: Hashable, name: str, nbytes: int) -> int:
        with self._lock:
            return self._scratch.address(queue, name, nbytes) if nbytes else 0

    def _prepare_counter(self, stream: int, queue: Hashable) -> _Counter:
        device, rows, tiles = self.device, self.shape[0], tile_count(self.shape[0])
        total = device.allocate_for_host(8)
        tile_sums = self._scratch_for(queue, "tile_sums", 8 * tiles if device.is_gpu else 0)
        arguments = {"tile_sums": tile_sums, "total": total.address, "rows": rows, "tiles": tiles}
        steps = ["sum_tiles", "scan"] if device.is_gpu and tiles > 1 else ["scan"]
        launches = self._bind("count", {"c_indices": 0, "c_values": 0}, stream, queue)
        launches += [device.bind(self.code(step), arguments, (tiles, 1), stream) for step in steps]
        lock = fork_safe(threading.Lock())
        counter = _Counter(launches, ctypes.c_int64.from_address(total.address), total, lock)
        if len(self._counters) >= _MAX_LAUNCHES:
            self._counters.clear()
        return self._counters.setdefault((stream, queue), counter)

    def _remember(self, key: Hashable, launches: list[Launch]) -> list[Launch]:
        if len(self._launches) >= _MAX_LAUNCHES:
            self._launches.clear()
        self._launches[key] = launches
        return launches

"""A device that notices writes outside an array, and writes to an array that is only to be read."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device, Launch, Memory
from sdtvm.tuning.check import POISON, WrongAnswer

BAND_BYTES = 1 << 14


class GuardedDevice(Device):
    """Each array lies between two bands of NaN, so that a stray read spoils the result too.

    A fill or a write waits for queued launches, which on a GPU it could overtake.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.name, self.is_gpu, self.ordinal, self.threads = (
            device.name,
            device.is_gpu,
            device.ordinal,
            device.threads,
        )
        self._arrays: WeakSet[Memory] = WeakSet()
        self._constants: WeakKeyDictionary[Memory, int] = WeakKeyDictionary()

    def allocate(self, nbytes: int, misalignment: int = 0) -> Memory:
        whole = self._device.allocate(nbytes + misalignment + 2 * BAND_BYTES)
        self._device.fill(whole, POISON)
        memory = Memory(whole.address + BAND_BYTES + misalignment, nbytes, whole)
        self._arrays.add(memory)
        return memory

    def upload(self, array: NDArray) -> Memory:
        """The CPU reads NumPy's arrays in place, so there they get no more alignment than those have."""
        memory = self.allocate(array.nbytes, 0 if self.is_gpu else array.dtype.alignment)
        self.write(memory, np.ascontiguousarray(array))
        self.seal(memory)
        return memory

    def seal(self, memory: Memory) -> None:
        """From now on it is only to be read."""
        self._constants[memory] = self.checksum(memory)

    def checksum(self, memory: Memory) -> int:
        self.synchronize()
        return zlib.crc32(self.download(memory, np.uint8).data)

    def require_in_bounds(self, names: Mapping[Memory, str]) -> None:
        self.synchronize()
        for memory in list(self._arrays):
            for side, start in (
                ("before", memory.address - BAND_BYTES),
                ("after", memory.address + memory.nbytes),
            ):
                if (self.download(Memory(start, BAND_BYTES), np.uint8) != POISON).any():
                    array = names.get(memory, f"an array of {memory.nbytes:,} bytes")
                    raise WrongAnswer(f"it writes out of bounds, {side} {array}")

    def require_constants_unchanged(self) -> None:
        for memory, checksum in list(self._constants.items()):
            if self.checksum(memory) != checksum:
                raise WrongAnswer(f"it changes an input, an array of {memory.nbytes:,} bytes")

    def allocate_for_host(self, nbytes: int) -> Memory:
        return self._device.allocate_for_host(nbytes)

    def free_bytes(self) -> int:
        return self._device.free_bytes()

    def fill(self, memory: Memory, byte: int) -> None:
        self.synchronize()
        self._device.fill(memory, byte)

    def write(self, memory: Memory, array: NDArray) -> None:
        self.synchronize()
        self._device.write(memory, array)

    def read_into(self, array: NDArray, memory: Memory) -> None:
        self._device.read_into(array, memory)

    def bind(self, binary: Binary, *arguments: Any, **named: Any) -> Launch:
        return self._device.bind(binary, *arguments, **named)

    def queue(self, stream: int) -> Hashable:
        return self._device.queue(stream)

    def synchronize(self) -> None:
        self._device.synchronize()

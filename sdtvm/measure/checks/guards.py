"""A device that notices writes outside the memory that it hands out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Error
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import BoundLaunch, Device, Memory

POISON = 0xFF  # every byte of a NaN
BAND_BYTES = 1 << 14  # wider bands catch a write that lands further off, and take longer to read back


class WrongAnswer(Error):
    """A candidate's output differs from the reference."""


class OutOfBounds(WrongAnswer):
    """A candidate wrote outside an array, so nothing in its process can be trusted any more."""


class GuardedDevice(Device):
    """Each allocation lies between two bands of NaN, so that a stray read spoils the result too.

    Uploads, which kernels only read, stay where they would be. It adds no wait, so calls can be timed on it.
    """

    def __init__(self, device: Device) -> None:
        self._device, self.name, self.is_gpu = device, device.name, device.is_gpu
        self.ordinal, self.threads = device.ordinal, device.threads
        self._arrays: WeakSet[Memory] = WeakSet()

    def allocate(self, nbytes: int, misalignment: int = 0) -> Memory:
        whole = self._device.allocate(nbytes + misalignment + 2 * BAND_BYTES)
        self._device.fill(whole, POISON)
        memory = Memory(whole.address + BAND_BYTES + misalignment, nbytes, whole)
        self._arrays.add(memory)
        return memory

    def require_in_bounds(self, names: Mapping[Memory, str]) -> None:
        self.synchronize()
        for memory in list(self._arrays):
            bands = {"before": memory.address - BAND_BYTES, "after": memory.address + memory.nbytes}
            for side, start in bands.items():
                if (self.download(Memory(start, BAND_BYTES), np.uint8) != POISON).any():
                    array = names.get(memory, f"an array of {memory.nbytes:,} bytes")
                    raise OutOfBounds(f"it writes out of bounds, {side} {array}")

    def upload(self, array: Any) -> Memory:
        return self._device.upload(array)

    def allocate_for_host(self, nbytes: int) -> Memory:
        return self._device.allocate_for_host(nbytes)

    def free_bytes(self) -> int:
        return self._device.free_bytes()

    def fill(self, memory: Memory, byte: int) -> None:
        self._device.fill(memory, byte)

    def write(self, memory: Memory, array: NDArray) -> None:
        self._device.write(memory, array)

    def read_into(self, array: NDArray, memory: Memory) -> None:
        self._device.read_into(array, memory)

    def bind(self, binary: Binary, *arguments: Any, **named: Any) -> BoundLaunch:
        return self._device.bind(binary, *arguments, **named)

    def queue(self, stream: int, needs_key: bool = True) -> AbstractContextManager[Hashable]:
        return self._device.queue(stream, needs_key)

    def synchronize(self) -> None:
        self._device.synchronize()

    def wait(self, stream: int) -> None:
        self._device.wait(stream)

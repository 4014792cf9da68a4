"""A device that also notices writes to an array that is only to be read."""

from __future__ import annotations

import zlib
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sdtvm.measure.checks.guards import GuardedDevice, WrongAnswer
from sdtvm.runtime.device import Device, Memory


class WriteGuardedDevice(GuardedDevice):
    """Uploads are guarded too, and protected from writes.

    A fill or a write waits for queued launches, which on a GPU it could overtake.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._constants: WeakKeyDictionary[Memory, int] = WeakKeyDictionary()

    def upload(self, array: NDArray) -> Memory:
        """The CPU reads NumPy's arrays in place, so there they get no more alignment than those have."""
        memory = self.allocate(array.nbytes, 0 if self.is_gpu else array.dtype.alignment)
        self.write(memory, np.ascontiguousarray(array))
        self.protect(memory)
        return memory

    def protect(self, memory: Memory) -> None:
        """From now on it is only to be read."""
        self._constants[memory] = self.checksum(memory)

    def checksum(self, memory: Memory) -> int:
        self.synchronize()
        return zlib.crc32(self.download(memory, np.uint8).data)

    def require_constants_unchanged(self) -> None:
        for memory, checksum in list(self._constants.items()):
            if self.checksum(memory) != checksum:
                raise WrongAnswer(f"it changes an input, an array of {memory.nbytes:,} bytes")

    def fill(self, memory: Memory, byte: int) -> None:
        self.synchronize()
        super().fill(memory, byte)

    def write(self, memory: Memory, array: NDArray) -> None:
        self.synchronize()
        super().write(memory, array)

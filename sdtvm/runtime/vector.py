"""An array of sdtvm's own in a GPU's memory. On the CPU, NumPy's arrays serve."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sdtvm.runtime.device import Device, Memory


class DeviceVector:
    """Contiguous. All work on it is in order on its device's set-up stream, so reading it waits for that."""

    __slots__ = ("device", "dtype", "memory", "shape", "size")

    def __init__(self, device: Device, memory: Memory, dtype: np.dtype, *shape: int) -> None:
        self.device, self.memory, self.dtype = device, memory, dtype
        self.size = memory.nbytes // dtype.itemsize
        self.shape = shape or (self.size,)

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, stretch: slice) -> DeviceVector:
        """A view of adjacent elements of a vector with one axis."""
        if not isinstance(stretch, slice) or stretch.step or len(self.shape) > 1:
            raise TypeError("a vector on a GPU is only sliced; to read its elements, call numpy.asarray")
        (start, stop, _), itemsize = stretch.indices(self.size), self.dtype.itemsize
        part = Memory(self.memory.address + start * itemsize, max(stop - start, 0) * itemsize, self.memory)
        return DeviceVector(self.device, part, self.dtype)

    def reshape(self, *shape: int) -> DeviceVector:
        shape = tuple(self.size // -math.prod(shape) if extent < 0 else extent for extent in shape)
        return DeviceVector(self.device, self.memory, self.dtype, *shape)

    def view(self, dtype: DTypeLike) -> DeviceVector:
        return DeviceVector(self.device, self.memory, np.dtype(dtype))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        array = self.device.download(self.memory, self.dtype)
        return np.asarray(array if len(self.shape) == 1 else array.reshape(self.shape), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)  # another process gets it on the host


Vector: TypeAlias = "NDArray | DeviceVector"

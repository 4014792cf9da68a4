"""One of a result's arrays in a GPU's memory, for use without torch or CuPy, and for handing to them."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sdtvm.runtime.device import Memory
from sdtvm.runtime.libraries import DLPACK_CUDA, capsule_pointer
from sdtvm.runtime.pool import Lease

_LEGACY_STREAM, _NO_WAIT = 1, -1  # DLPack's names for the default stream, and for none


class _TensorHead(ctypes.Structure):
    """The start of a DLManagedTensor."""

    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


class HostView:
    """Shows NumPy an array at its address, and keeps the lease for as long as NumPy keeps the view."""

    def __init__(self, lease: Lease, memory: Memory, dtype: np.dtype, is_writable: bool = True) -> None:
        self._lease = lease
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "shape": (memory.nbytes // dtype.itemsize,),
            "data": (memory.address, not is_writable),
        }


class DeviceArray:
    """`torch.from_dlpack` and `cupy.from_dlpack` share its memory, and `numpy.asarray` copies it."""

    ndim = 1

    def __init__(self, lease: Lease, memory: Memory, dtype: np.dtype) -> None:
        self.lease, self.memory, self.dtype = lease, memory, dtype
        self.nbytes, self.size = memory.nbytes, memory.nbytes // dtype.itemsize
        self.shape = (self.size,)

    def __len__(self) -> int:
        return self.size

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise ValueError(f"the array is on {self.lease.device.name}, so NumPy needs a copy of it")
        self.lease.device.synchronize()
        return np.asarray(self.lease.device.download(self.memory, self.dtype), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.lease.hand_to(0)  # its readers do not say which stream they use
        view = HostView(self.lease, self.memory, self.dtype)
        return view.__array_interface__ | {"strides": None, "stream": _LEGACY_STREAM}

    def __dlpack_device__(self) -> tuple[int, int | None]:
        return DLPACK_CUDA, self.lease.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """NumPy makes the capsule, and sees to its lifetime. Only the device in it needs correcting."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("DLPack shares this array where it lies; for a copy call numpy.asarray")
        if stream != _NO_WAIT:
            self.lease.hand_to(0 if stream in (None, _LEGACY_STREAM) else stream or 0)
        capsule = np.asarray(HostView(self.lease, self.memory, self.dtype)).__dlpack__()
        head = _TensorHead.from_address(capsule_pointer(capsule, b"dltensor"))
        head.device_type, head.device_id = self.__dlpack_device__()
        return capsule

    def __repr__(self) -> str:
        return f"<sdtvm array of {self.size:,} {self.dtype} on {self.lease.device.name}>"

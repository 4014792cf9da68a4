"""Between sdtvm's own vectors and tensors, on the host or on a GPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sdtvm.analysis.sources import vectors_on
from sdtvm.errors import InputError
from sdtvm.machine.devices import present_gpu
from sdtvm.machine.target import as_target
from sdtvm.parallel import Vector, gather
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import DLPACK_CUDA
from sdtvm.runtime.vector import DeviceVector


def gpu_of(device: torch.device) -> Device | None:
    """None unless it is a GPU that sdtvm can use."""
    if device.type != "cuda":
        return None
    ordinal = torch.cuda.current_device() if device.index is None else device.index
    return present_gpu(as_target("cuda", ordinal), ordinal)


def target_options(device: torch.device) -> dict[str, Any]:
    """The options with which `build` compiles for a device of torch's."""
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"sdtvm runs on cpu and cuda, not on {device}; move the tensors there")
    return {"target": "llvm"} if device.type == "cpu" else {"target": "cuda", "device": device.index}


def gpu_holding(A: Any) -> Device | None:
    """Of a sparse matrix of any library."""
    if isinstance(A, Tensor):
        return gpu_of(A.device)
    place, ordinal = getattr(getattr(A, "data", None), "__dlpack_device__", lambda: (None, None))()
    return gpu_of(torch.device("cuda", ordinal)) if place == DLPACK_CUDA else None


def as_tensor(vector: Vector) -> Tensor:
    """A view, which must not be written."""
    if not isinstance(vector, DeviceVector):
        return torch.from_numpy(vector)
    return torch.as_tensor(_Shared(vector), device=torch.device("cuda", vector.device.ordinal))


def as_vector(tensor: Tensor) -> Any:
    """A private copy, where the tensor is."""
    if (gpu := gpu_of(tensor.device)) is None:
        return tensor.detach().to("cpu", copy=True).contiguous().numpy()
    copy = gather(vectors_on(gpu, tensor.detach())[0], None)
    gpu.wait(gpu.setup_stream)  # before torch can use the tensor's memory again
    return copy


class _Shared:
    def __init__(self, vector: DeviceVector) -> None:
        self._memory = vector.device.share(vector.memory)
        self.__cuda_array_interface__ = {
            "version": 2,
            "typestr": vector.dtype.str,
            "shape": vector.shape,
            "strides": None,
            "data": (vector.memory.address, False),
        }

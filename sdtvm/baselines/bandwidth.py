"""The bandwidth of a GPU's memory, and the bytes that an SpMV must move through it."""

from __future__ import annotations

from sdtvm.baselines import timing
from sdtvm.kernel import Kernel

_ROW_BYTES = 1 << 14  # long enough that the sums written are nothing beside the bytes read


def measure(nbytes: int = 1 << 31, device: str = "cuda") -> dict[str, float]:
    """In GB/s, on an array so large that L2 holds next to none of it. A copy's bytes count twice."""
    import torch

    source = torch.ones(nbytes // _ROW_BYTES, _ROW_BYTES // 4, device=device)
    copy, sums = source.clone(), source.sum(dim=1)
    return {
        "copy": round(2 * source.nbytes / timing.graph_us(lambda: copy.copy_(source)) / 1e3, 1),
        "read": round(source.nbytes / timing.graph_us(lambda: torch.sum(source, dim=1, out=sums)) / 1e3, 1),
    }


def moved_bytes(kernel: Kernel, k: int) -> int:
    """The packed arrays and values, X and Y, once each. Only an update of the values reads the value map."""
    value_map = kernel._executor.memory.get("value_map")
    operand_bytes = sum(kernel.shape) * k * kernel.dtype.itemsize
    return kernel.nbytes - (value_map.nbytes if value_map else 0) + operand_bytes

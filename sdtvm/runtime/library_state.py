"""What torch and CuPy keep for the whole process: streams, caches and modes. Neither is imported for it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sdtvm.errors import InputError


def require_no_gradient(role: str, array: object, instead: str | None = None) -> None:
    """Refuse a tensor whose gradient torch expects. `instead` names a function that records one."""
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        remedy = (f"call {instead}, or " if instead else "") + f"pass {role}.detach()"
        raise InputError(f"{role} requires a gradient, which this call does not record; {remedy}")


def release_caches(ordinal: int) -> None:
    """Give the driver back what torch and CuPy hold of this GPU for later arrays."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and torch.cuda.is_initialized():
        with torch.cuda.device(ordinal):
            if not torch.cuda.is_current_stream_capturing():
                torch.cuda.empty_cache()
    if cupy is not None:
        with cupy.cuda.Device(ordinal):
            if not cupy.cuda.get_current_stream().is_capturing():
                cupy.get_default_memory_pool().free_all_blocks()


def demands_determinism() -> bool:
    """Whether the program has called `torch.use_deterministic_algorithms(True)`."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.are_deterministic_algorithms_enabled()


def current_stream(ordinal: int) -> int:
    """For a call without operands: torch's current stream on this GPU, or if that is the default, CuPy's."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    # A finalizer may ask while a library is only half imported, and so has no stream.
    with suppress(AttributeError):
        if torch is not None and torch.cuda.is_initialized() and (stream := torch_stream(ordinal)()):
            return stream
    with suppress(AttributeError):
        if cupy is not None:
            return cupy.cuda.get_current_stream(ordinal).ptr
    return 0


def is_torchs_own(stream: int, ordinal: int) -> bool:
    """Whether it is current, and from torch's pool. An ExternalStream has its handle as its id."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return False
    current = torch.cuda.current_stream(ordinal)
    return current.cuda_stream == stream != current.stream_id


def torch_stream(ordinal: int) -> Callable[[], int]:
    """The public current_stream() builds an object, which takes longer than the rest of a call."""
    return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, ordinal)

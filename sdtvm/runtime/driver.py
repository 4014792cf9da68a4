"""The results of the CUDA driver's bindings."""

from typing import Any

from sdtvm.errors import DeviceError


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, or a DeviceError."""
    status, *values = result
    if status:
        raise DeviceError(f"the CUDA driver reported {status.name}")
    return values[0] if values else None

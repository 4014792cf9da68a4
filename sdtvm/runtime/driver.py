"""Calling the CUDA driver: in a context, and with its results checked."""

import ctypes
from typing import Any

from sdtvm.errors import DeviceError

_RELAXED = 2  # a CUstreamCaptureMode


class InContext:
    """A class, since a build enters it a hundred times and a generator takes twice as long."""

    __slots__ = ("_context", "_driver", "_is_pushed", "_library", "_mode")

    def __init__(self, driver: Any, library: ctypes.CDLL, context: int) -> None:
        self._driver, self._library, self._context = driver, library, context

    def __enter__(self) -> None:
        self._library.cuCtxGetCurrent(ctypes.byref(current := ctypes.c_void_p()))
        self._is_pushed = current.value != self._context
        if self._is_pushed:
            checked(self._driver.cuCtxPushCurrent(self._context))
        self._mode = ctypes.byref(ctypes.c_int(_RELAXED))
        self._library.cuThreadExchangeStreamCaptureMode(self._mode)

    def __exit__(self, *_: object) -> None:
        self._library.cuThreadExchangeStreamCaptureMode(self._mode)
        if self._is_pushed:
            self._driver.cuCtxPopCurrent()


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, or a DeviceError."""
    status, *values = result
    if status:
        raise DeviceError(f"the CUDA driver reported {status.name}")
    return values[0] if values else None

"""Checks of the plain arguments that the compiler and the runtime both take."""

from __future__ import annotations

import operator
import os
from numbers import Real
from pathlib import Path
from typing import Any

from sdtvm.errors import InputError, InputTypeError

_LONGEST_SECONDS = 7 * 24 * 3600


def as_count(name: str, value: Any, least: int, most: int = 2**63) -> int:
    """An integer argument, checked."""
    try:
        count = operator.index(value)
    except TypeError:
        raise InputTypeError(f"{name} must be an integer, got {value!r}") from None
    if not least <= count <= most:
        raise InputError(
            f"{name} must be {f'at least {least}' if count < least else f'at most {most:,}'}, got {count}"
        )
    return count


def as_flag(name: str, value: Any) -> bool:
    """Not by its truth, or the text "False" would waive a guarantee."""
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise InputTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_ordinal(device: Any, remedy: str = 'for the CPU pass target="llvm"') -> int:
    """The number of the GPU named by an integer, "cuda:1", or torch's or CuPy's device object."""
    if device is None:
        return 0
    if hasattr(device, "__index__") or hasattr(device, "id"):
        return as_count("device", getattr(device, "id", device), least=0)
    kind, _, number = str(device).partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise InputError(f'device must name a GPU, as 0 or "cuda:0", got {device!r}; {remedy}')
    return int(number or 0)


def as_path(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"{name} must be a string or a Path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if "\0" in text or not os.path.basename(text):
        raise InputError(f"{name} must name a file, got {text!r}")
    return Path(os.path.expanduser(text))


def as_seconds(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= _LONGEST_SECONDS):
        raise InputError(f"{name} must be a number of seconds, above 0 and up to a week; got {value!r}")
    return float(value)

"""Forms of JSON, against which a manifest is checked before anything is allocated on its word.

This finds a field that is missing, of the wrong type or out of range. It cannot tell whether the code agrees
with the arrays, and so is no defence against a file that was made to do harm.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtvm.matrix.csr import MAX_INDEX
from sdtvm.matrix.dtypes import STORED


@dataclass(frozen=True)
class Named:
    """An object whose members are all alike."""

    member: Any


class Either(dict[str, Any]):
    """An object whose "kind" says which of these forms it has."""


@dataclass(frozen=True)
class Nullable:
    """A field that may be null, or in an older file absent."""

    form: Any


def require(value: Any, form: Any, place: str = "manifest") -> None:
    """A form is a type, a test, a dict of fields, a tuple of elements, or [form] for any number of them.

    A ValueError names the first field at fault.
    """
    parts: list[tuple[Any, Any, Any]] = []
    match form, value:
        case Nullable(), None:
            pass
        case Nullable(), _:
            require(value, form.form, place)
        case Named(), dict():
            parts = [(name, member, form.member) for name, member in value.items()]
        case Either(), dict():
            require(value, form[value["kind"]], place)
        case dict(), dict():
            parts = [(name, value.get(name), field) for name, field in form.items()]
        case tuple(), list() if len(form) == len(value):
            parts = list(zip(range(len(form)), value, form, strict=True))
        case list(), list():
            parts = [(number, element, form[0]) for number, element in enumerate(value)]
        case _:
            if not (type(value) is form if isinstance(form, type) else callable(form) and form(value)):
                raise ValueError(f"{place} is {value!r:.40}")
    for key, part, its_form in parts:
        require(part, its_form, f"{place}.{key}")


def integer(least: int, most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def one_of(*choices: str) -> Callable[[Any], bool]:
    return lambda value: type(value) is str and value in choices


def _is_name(value: Any) -> bool:
    return type(value) is str and re.fullmatch(r"[\w.]+", value, re.ASCII) is not None


def is_indices(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.int32 and value.ndim == 1


COUNT, LARGE_COUNT, INT64 = integer(0, MAX_INDEX), integer(0, 2**62), integer(-(2**63), 2**63 - 1)
SHAPE, DTYPE = (COUNT, COUNT), one_of(*STORED)
ENTRY_ORDER = {"shape": SHAPE, "nnz": COUNT, "digest": str, "places": Nullable(is_indices), "may_round": bool}

_BINARY = {
    "kind": one_of("cubin", "so"),
    "symbol": _is_name,
    "parameters": [(str, one_of(*"Qqifd"))],
    "block": (integer(1, 1024), integer(1, 1024)),
    "shared_bytes": COUNT,
    "starts_early": Nullable(bool),
}
COMPILED = {
    "plan": dict,
    "needs": {"arch": _is_name, "features": [str], "shared_bytes": COUNT},
    "code": Named(_BINARY),
    "images": Named(np.ndarray),
    "ptx": Named(np.ndarray),
}

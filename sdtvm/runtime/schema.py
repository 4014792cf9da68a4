"""The form of an export's manifest, checked before anything is allocated on its word.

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
from sdtvm.matrix.dtypes import FULL, HALF
from sdtvm.runtime.container import Manifest
from sdtvm.runtime.spgemm_packing import PHASES


@dataclass(frozen=True)
class _Named:
    """An object whose members are all alike. Those that are `required` must be among them."""

    member: Any
    required: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Optional:
    """A field that may be null, or in an older file absent."""

    form: Any


def require_form(manifest: Manifest) -> None:
    """A ValueError names the first field at fault."""
    _require(manifest, _KINDS[manifest["kind"]], "manifest")


def _require(value: Any, form: Any, place: str) -> None:
    """A form is a type, a test, a dict of fields, a tuple of elements, or [form] for any number of them."""
    parts: list[tuple[Any, Any, Any]] = []
    match form, value:
        case _Optional(), None:
            pass
        case _Optional(), _:
            _require(value, form.form, place)
        case _Named(), dict():
            parts = [(name, value.get(name), form.member) for name in (*form.required, *value)]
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
        _require(part, its_form, f"{place}.{key}")


def _integer(least: int, most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def _one_of(*choices: str) -> Callable[[Any], bool]:
    return lambda value: type(value) is str and value in choices


def _is_name(value: Any) -> bool:
    return type(value) is str and re.fullmatch(r"[\w.]+", value, re.ASCII) is not None


def _is_indices(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.int32 and value.ndim == 1


_COUNT, _LARGE_COUNT = _integer(0, MAX_INDEX), _integer(0, 2**62)
_SHAPE, _MAYBE_INDICES = (_COUNT, _COUNT), _Optional(_is_indices)

_BINARY = {
    "kind": _one_of("cubin", "so"),
    "symbol": _is_name,
    "parameters": [(str, _one_of(*"Qqifd"))],
    "block": (_integer(1, 1024), _integer(1, 1024)),
    "shared_bytes": _COUNT,
}
_COMPILED = {
    "plan": dict,
    "needs": {"arch": _is_name, "features": [str], "shared_bytes": _COUNT},
    "images": _Named(np.ndarray),
    "ptx": _Named(np.ndarray),
}
_ENTRY_ORDER = {"shape": _SHAPE, "nnz": _COUNT, "digest": str, "places": _MAYBE_INDICES, "may_round": bool}
_PART = {
    "name": str,
    "arrays": _Named(np.ndarray),
    "sizes": _Named(_integer(-(2**63), 2**63 - 1)),
    "work": np.ndarray,
    "carry_rows": _COUNT,
    "value_offset": _COUNT,
}
_SIDE = _COMPILED | {
    "code": _Named(_BINARY, ("gather",)),
    "dtype": _one_of(*FULL, *HALF),
    "k": _integer(1, MAX_INDEX),
    "packing": {
        "shape": _SHAPE,
        "nnz": _COUNT,
        "parts": [_PART],
        **dict.fromkeys(("value_map", "row_order", "row_lengths"), _MAYBE_INDICES),
    },
    "values": np.ndarray,
    "entry_order": _Optional(_ENTRY_ORDER),
}

_OPERAND = {
    "pattern": {"shape": _SHAPE, "indptr": _is_indices, "indices": _is_indices},
    "order": _MAYBE_INDICES,
    "runs": _MAYBE_INDICES,
}
_BINS = {
    "rows": _is_indices,
    "blocks": np.ndarray,
    "cuts": [_COUNT],
    "room_words": _COUNT,
    "workspace_words": _LARGE_COUNT,
}
_PRODUCT = _COMPILED | {
    "code": _Named(_BINARY, (*PHASES, "scan", "merge_values")),
    "dtype": _one_of(*FULL),
    "packing": {
        "shape": _SHAPE,
        "A": _OPERAND,
        "B": _OPERAND,
        "arrays": _Named(np.ndarray),
        "finding": _BINS,
        "placing": _BINS,
        "product_map": _Optional({"arrays": _Named(np.ndarray), "workspace_words": _LARGE_COUNT}),
    },
    "values": {"a": np.ndarray, "b": np.ndarray},
    "entries": {"a": _COUNT, "b": _COUNT},
    "entry_orders": _Optional({"a": _ENTRY_ORDER, "b": _ENTRY_ORDER}),
    "b_follows_a": bool,
}

_KINDS = {
    "row_wise": {
        "operator": str,
        "ranks": [_integer(1, 2)],
        "operands": [str],
        "linear": bool,
        "sides": [_SIDE],
    },
    "sddmm": {"sides": (_SIDE,)},
    "spgemm": _PRODUCT,
}
KINDS = tuple(_KINDS)

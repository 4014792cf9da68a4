"""An export's manifest: its form, and a Program's way into it and back. docs/export.md describes it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, get_args

import numpy as np

from sdtvm.export import schema
from sdtvm.export.container import Manifest
from sdtvm.export.schema import COUNT, LARGE_COUNT, Either, Named, Nullable, integer, one_of
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.plan import Plan
from sdtvm.runtime.expression import OPERATORS
from sdtvm.runtime.program import Buffer, Entry, Launch, Program
from sdtvm.runtime.signature import Parameter, Signature

_BUFFERS = {kind.__name__.lower(): kind for kind in get_args(Buffer)}


def _is_expression(value: Any) -> bool:
    if type(value) is list and len(value) == 3:
        return one_of(*OPERATORS)(value[0]) and all(map(_is_expression, value[1:]))
    return type(value) is str or schema.INT64(value)


_BUFFER = Either(
    constant={"array": np.ndarray, "is_workspace": bool},
    mutable={"nbytes": LARGE_COUNT, "spare_bytes": COUNT},
    scratch={"nbytes": _is_expression},
    count={},
    cuts={"work": np.ndarray},
)
_PARAMETER = {
    "name": str,
    "role": one_of("input", "output", "broadcast", "scalar"),
    "shapes": [[lambda extent: type(extent) is str or COUNT(extent)]],
    "advice": str,
}
_LAUNCH = {
    "binary": str,
    "passes": [COUNT],
    "grid": (_is_expression, _is_expression),
    "arguments": Named(_is_expression),
    **dict.fromkeys(("shared_bytes", "traffic", "when"), _is_expression),
}
_ENTRY = {
    "signature": {"parameters": [_PARAMETER], "sizes": [str]},
    "launches": [_LAUNCH],
    "aligned": [COUNT],
    "alignment": integer(1, 1 << 10),
    "returns": Nullable(str),
}
PROGRAM = {
    "name": str,
    "dtype": schema.DTYPE,
    "shape": schema.SHAPE,
    "buffers": Named(_BUFFER),
    "arguments": Named(_is_expression),
    "entries": Named(_ENTRY),
    "tuned_width": COUNT,
    "is_linear": bool,
}
_SIDE = schema.COMPILED | {
    "program": PROGRAM,
    "values": Named(np.ndarray),
    "entry_orders": Named(Nullable(schema.ENTRY_ORDER)),
}
FORM = {"kind": str, "sides": [_SIDE]}


def side_manifest(
    plan: Plan, program: Program, code: Manifest, values: Manifest, orders: Manifest
) -> Manifest:
    """`code` has the binaries and their needs, and `values` the contents of the Mutable buffers."""
    described = {"plan": json.loads(plan.to_json()), "program": plain(program)}
    return described | code | {"values": values, "entry_orders": orders}


def read_program(stored: Manifest) -> Program:
    buffers = {name: _buffer(**own) for name, own in stored["buffers"].items()}
    entries = {name: _entry(**own) for name, own in stored["entries"].items()}
    typed: Manifest = {"dtype": numpy_dtype(stored["dtype"]), "shape": tuple(stored["shape"])}
    typed |= {"buffers": buffers, "entries": entries}
    return Program(**stored | typed)


def _buffer(kind: str, **stored: Any) -> Any:
    return _BUFFERS[kind](**stored)


def _entry(signature: Manifest, launches: list[Manifest], **others: Any) -> Entry:
    parameters = [Parameter(**own) for own in signature["parameters"]]
    return Entry(Signature(parameters, signature["sizes"]), [Launch(**own) for own in launches], **others)


def plain(value: Any) -> Any:
    """As `asdict`, which would copy the arrays."""
    if is_dataclass(value):
        kind = {"kind": type(value).__name__.lower()} if isinstance(value, Buffer) else {}
        return kind | {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(plain, value))
    return value.name if isinstance(value, np.dtype) else value

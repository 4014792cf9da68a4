"""The migration of format 1, whose exports hold a packing where later ones hold its Program."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from sdtvm.export import schema
from sdtvm.export.container import Manifest
from sdtvm.export.manifest import side_manifest
from sdtvm.export.needs import Needs
from sdtvm.export.schema import COUNT, ENTRY_ORDER, LARGE_COUNT, SHAPE, Named, Nullable, integer, is_indices
from sdtvm.matrix.canonical import Canonical
from sdtvm.matrix.csr import MAX_INDEX, Pattern
from sdtvm.matrix.dtypes import FULL, numpy_dtype
from sdtvm.plan import Plan
from sdtvm.programs.packing import PackedPart, Packing
from sdtvm.programs.parts import PackedMatrix
from sdtvm.programs.row_wise import row_wise_program
from sdtvm.programs.sddmm import sddmm_program
from sdtvm.programs.spgemm import spgemm_program
from sdtvm.programs.spgemm_packing import Bins, ProductMap, SpgemmPacking
from sdtvm.runtime.program import Program

_PART = {
    "name": str,
    "arrays": Named(np.ndarray),
    "sizes": Named(schema.INT64),
    "work": np.ndarray,
    "carry_rows": COUNT,
    "value_offset": COUNT,
}
_MAPS = dict.fromkeys(("value_map", "row_order", "row_lengths"), Nullable(is_indices))
_SIDE = schema.COMPILED | {
    "dtype": schema.DTYPE,
    "k": integer(1, MAX_INDEX),
    "packing": {"shape": SHAPE, "nnz": COUNT, "parts": [_PART], **_MAPS},
}
_OPERAND = {
    "pattern": {"shape": SHAPE, "indptr": is_indices, "indices": is_indices},
    **dict.fromkeys(("order", "runs"), Nullable(is_indices)),
}
_BINS = {
    "rows": is_indices,
    "blocks": np.ndarray,
    "cuts": [COUNT],
    "room_words": COUNT,
    "workspace_words": LARGE_COUNT,
}
_PRODUCT = schema.COMPILED | {
    "dtype": schema.one_of(*FULL),
    "packing": {
        "shape": SHAPE,
        "A": _OPERAND,
        "B": _OPERAND,
        "arrays": Named(np.ndarray),
        "finding": _BINS,
        "placing": _BINS,
        "product_map": Nullable({"arrays": Named(np.ndarray), "workspace_words": LARGE_COUNT}),
    },
    "entries": {"a": COUNT, "b": COUNT},
    "entry_orders": Nullable({"a": ENTRY_ORDER, "b": ENTRY_ORDER}),
    "b_follows_a": bool,
}
_ROW_WISE = {"operator": str, "ranks": [integer(1, 2)], "operands": [str], "linear": bool, "sides": [_SIDE]}
_FORMS = {"row_wise": _ROW_WISE, "sddmm": {"sides": (_SIDE,)}, "spgemm": _PRODUCT}


def migrate(manifest: Manifest) -> Manifest:
    schema.require(manifest, _FORMS[kind := manifest["kind"]])

    def row_wise(A: PackedMatrix) -> Program:
        return row_wise_program(A, *(manifest[key] for key in ("operator", "ranks", "operands", "linear")))

    if kind == "spgemm":
        return {"kind": kind, "sides": [_product(manifest)]}
    program_of = sddmm_program if kind == "sddmm" else row_wise
    return {"kind": kind, "sides": [_side(side, program_of) for side in manifest["sides"]]}


def _side(side: Manifest, program_of: Callable[[PackedMatrix], Program]) -> Manifest:
    (plan, is_gpu, code), stored = _compiled(side), side["packing"]
    parts = tuple(PackedPart(**part) for part in stored["parts"])
    packing = Packing(**stored | {"shape": tuple(stored["shape"]), "parts": parts})
    program = program_of(PackedMatrix(packing, plan.schedule, numpy_dtype(side["dtype"]), side["k"], is_gpu))
    return side_manifest(plan, program, code, {"values": side["values"]}, {"values": side.get("entry_order")})


def _product(side: Manifest) -> Manifest:
    (plan, is_gpu, code), stored = _compiled(side), side["packing"]
    A, B = (Canonical(**stored[name] | {"pattern": Pattern(**stored[name]["pattern"])}) for name in "AB")
    bins = Bins(**stored["finding"]), Bins(**stored["placing"])
    product_map = stored["product_map"] and ProductMap(**stored["product_map"])
    packing = SpgemmPacking(tuple(stored["shape"]), A, B, stored["arrays"], *bins, product_map)
    program = spgemm_program(packing, np.dtype(side["dtype"]), is_gpu, side["entries"], side["b_follows_a"])
    values = {f"{name}_values": side["values"][name] for name in "ab"}
    return side_manifest(plan, program, code, values, side.get("entry_orders") or dict.fromkeys("ab"))


def _compiled(side: Manifest) -> tuple[Plan, bool, Manifest]:
    code = {key: side[key] for key in ("needs", "code", "images", "ptx")}
    return Plan.from_json(json.dumps(side["plan"])), Needs(**side["needs"]).is_gpu, code

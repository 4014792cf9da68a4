"""Compressed sparse rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm.formats.counted import block_work
from sdtvm.formats.format import ROW_COST, Format, Part
from sdtvm.formats.segments import segment_leg
from sdtvm.formats.walk import Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import floor_log2, require_power_of_two


@dataclass(frozen=True)
class Csr(Format):
    """The pattern's own arrays, with `lanes` lanes for every row.

    a . b .      starts   0 2 3 7 7
    . c . .      columns  0 2 | 1 | 0 1 2 3
    d e f g      values   a b | c | d e f g
    . . . .
    """

    name = "csr"
    lanes: int = 1

    def __post_init__(self) -> None:
        self.require_slots()
        require_power_of_two("lanes", self.lanes, self.slots)

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        self.require_whole(pattern, rows)
        self.require_addressable("positions", pattern.nnz)
        self.require_addressable("rows", pattern.rows)
        value_map = 0 if pattern.is_in_order else 4 * pattern.nnz
        return 4 * (pattern.rows + 1) + pattern.nnz * (4 + itemsize) + value_map

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        (indptr, indices, _), rows_per_block = pattern.vectors, self.slots // self.lanes
        work = block_work(
            pattern,
            -(-pattern.rows // rows_per_block),
            lambda: np.diff(indptr[:-1:rows_per_block], append=pattern.nnz) + ROW_COST * rows_per_block,
        )
        return Part({"starts": indptr, "columns": indices}, None, work, {"row_count": pattern.rows})


@walk_of.register
def _walk(layout: Csr, scope: Scope) -> Walk:
    row_count, shift = scope.size("row_count"), floor_log2(layout.lanes)
    row = scope.let("row", scope.block * (layout.slots // layout.lanes) + scope.member)
    bounds = tirx.min(row, row_count), tirx.min(row + 1, row_count)
    return Walk(shift, row, row < row_count, [segment_leg(scope, bounds, shift)])

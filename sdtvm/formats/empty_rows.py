"""Rows without entries, whose results must still be written."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.formats.format import ROW_COST, Format, Part
from sdtvm.formats.walk import Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import floor_log2

WORD_ROWS = 32
"""The rows whose bits share a word."""


@dataclass(frozen=True)
class EmptyRows(Format):
    """A bit for each of the matrix's rows, set if the row is empty. A lane writes one row's result.

    . . . .
    . a . b      bits   1 0 1 1
    . . . .
    . . . .
    """

    name = "empty"

    def __post_init__(self) -> None:
        self.require_slots()

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        self.require_addressable("rows", pattern.rows)
        return self._bit_count(pattern) // 8 if len(rows) else 0

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        is_own = np.zeros(self._bit_count(pattern) if len(rows) else 0, np.bool_)
        is_own[rows] = True
        if len(rows) and (strays := np.count_nonzero(is_own[pattern.filled_rows])):
            raise Refusal(f"{self.name} holds only rows without entries, and {strays:,} of these have some")
        bits = np.packbits(is_own, bitorder="little").view("<i4")
        work = np.full(len(is_own) // self.slots, ROW_COST * self.slots, np.int32)
        return Part({"bits": bits}, np.zeros(0, np.int32), work)

    def _bit_count(self, pattern: Pattern) -> int:
        """Whole blocks, and whole words."""
        return pattern.rows + -pattern.rows % max(self.slots, WORD_ROWS)


@walk_of.register
def _walk(layout: EmptyRows, scope: Scope) -> Walk:
    row = scope.let("row", scope.block * layout.slots + scope.member)
    word = scope.let("word", scope.array("bits")[row >> floor_log2(WORD_ROWS)])
    return Walk(0, row, tirx.NE((word >> (row & (WORD_ROWS - 1))) & 1, 0), legs=[])

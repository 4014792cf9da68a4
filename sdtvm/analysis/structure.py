"""What a pattern's entries share, counted where they lie. Only the counts come back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm import ir
from sdtvm.analysis.sample import HEIGHT, Sample
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Wide, insert, kernel, scramble, slot_bits, zeros

if TYPE_CHECKING:
    from tvm.ir import Expr

BLOCKS = (1, 32), (2, 2), (3, 3), (4, 1), (8, 1), (16, 1), (64, 1), (HEIGHT, 1)
"""The heights and widths of those that are counted."""
SLICE, DIAGONALS, DRAWS = 32, 31, 1 << 15

_PRECISION = 1 << 14  # of a distance, which is added up in integers so that the sum repeats bit for bit
_FILLED, _SPANS, _DISTANCE, _EQUAL, _DIAGONAL, _PAIRS = range(6)
_ROW_FIELDS = _LENGTH, _HIGHEST, _LOWEST = range(3)  # the last is counted down from MAX_INDEX, to start as 0


@dataclass(frozen=True)
class Structure:
    """Of the sample, but for the last two."""

    entries: int
    blocks: dict[tuple[int, int], int]
    """For each of BLOCKS, those that hold an entry."""
    filled_rows: int
    spans: int
    """The columns from each row's lowest to its highest."""
    distance: float
    """Of all entries from the diagonal, in columns."""
    in_equal_rows: int
    """The entries of the rows whose columns another row has too."""
    diagonal_squares: int
    """The sum of the squares of the entries on each of the fullest DIAGONALS."""
    column_pairs: int
    """Among all entries, or DRAWS of them, the pairs that share a column."""
    slice_widths: int
    """The sum of the longest row of each SLICE rows."""

    @staticmethod
    def of(pattern: Pattern) -> Structure:
        sample, (indptr, indices, _) = Sample.of(pattern), pattern.vectors
        entries, rows, draws = len(sample), len(sample.first_rows) * HEIGHT, min(pattern.nnz, DRAWS)
        bits = slot_bits(max(entries, draws))
        # In words of 64 bits. A table with counts has half as many again for those.
        sizes = [6, 5, len(BLOCKS) << bits, *[3 << bits >> 1] * 3, entries // 2 + 1, rows, 3 * rows // 2]
        memory, ends = zeros(indptr, sum(sizes), np.int64), np.cumsum(sizes).tolist()
        sums, tally, blocks, diagonals, columns, equal, reached, hashes, fields = (
            memory[end - size : end] for size, end in zip(sizes, ends, strict=True)
        )
        tally, reached, fields = (own.view(np.int32) for own in (tally, reached, fields))
        listed, slope = (sample.rows, sample.columns), pattern.cols / max(pattern.rows, 1)

        _count_blocks(entries * len(BLOCKS), *listed, entries, blocks, bits, tally)
        _visit_entries(
            entries, *listed, sample.first_rows, slope, diagonals, bits, reached, hashes, fields, sums
        )
        _visit_rows(rows, hashes, fields, equal, bits, sums)
        _pair_columns(draws, indices, Wide(pattern.nnz), columns, bits, sums)
        _sum_slices(-(-pattern.rows // SLICE), indptr, pattern.rows, tally)

        found = np.asarray(memory[: ends[1]])
        filled, spans, distance, equal, squares, pairs = found[:6].tolist()
        *counts, widths, _ = found[6:].view(np.int32).tolist()
        shapes = dict(zip(BLOCKS, counts, strict=True))
        return Structure(entries, shapes, filled, spans, distance / _PRECISION, equal, squares, pairs, widths)

    def per_block(self, height: int, width: int = 1) -> float:
        """The entries in an occupied block of this shape."""
        return self.entries / self.blocks[height, width] if self.entries else 1.0

    def fill(self, height: int, width: int = 1) -> float:
        return min(self.per_block(height, width) / (height * width), 1.0)


def _count(step: Step, table: Array, bits: Int, key: Expr) -> Expr:
    """How often the key has come before. The counts follow the table."""
    slot, _ = insert(step, table, bits, key)
    return step.add(table.from_(1 << bits).view("counts", "int32"), slot)


@kernel(tallies=("tally",))
def _count_blocks(
    step: Step, rows: Array, columns: Array, entries: Int, tables: Array, bits: Int, tally: Array
) -> None:
    shape = let("shape", step.index // entries)
    entry = let("entry", step.index - shape * entries)
    for number, (height, width) in enumerate(BLOCKS):
        with when(shape == number):
            key = (rows[entry] // height).astype("int64") << 32 | columns[entry] // width
            step.add(tally, number, insert(step, tables.from_(number << bits), bits, key)[1])


@kernel
def _visit_entries(
    step: Step,
    rows: Array,
    columns: Array,
    first_rows: Array,
    slope: Any,
    diagonals: Array,
    bits: Int,
    reached: Array,
    hashes: Array,
    fields: Array,
    sums: Array,
) -> None:
    row, column = let("row", rows[step.index]), let("column", columns[step.index])
    own = fields.from_(row * len(_ROW_FIELDS))
    step.add(own, _LENGTH)
    step.maximum(own, _HIGHEST, column)
    step.maximum(own, _LOWEST, MAX_INDEX - column)
    step.add(hashes, row, scramble(column))

    true_row = let("true_row", first_rows[row // HEIGHT] + row % HEIGHT)
    distance = let("distance", column.astype("float64") - true_row.astype("float64") * slope)
    step.add(sums, _DISTANCE, tirx.max(distance, -distance) * _PRECISION + 0.5)

    # n squared is the sum of the first n odd numbers, and the fullest diagonals are among any that reach n.
    earlier = _count(step, diagonals, bits, column.astype("int64") - true_row + MAX_INDEX)
    with when(step.add(reached, earlier) < DIAGONALS):
        step.add(sums, _DIAGONAL, 2 * earlier + 1)


@kernel
def _visit_rows(step: Step, hashes: Array, fields: Array, table: Array, bits: Int, sums: Array) -> None:
    own = fields.from_(step.index * len(_ROW_FIELDS))
    length = let("length", own[_LENGTH])
    with when(length > 0):
        step.add(sums, _FILLED)
        step.add(sums, _SPANS, own[_HIGHEST] - (MAX_INDEX - own[_LOWEST]) + 1)
        equals = _count(
            step,
            table,
            bits,
            length.astype("int64") << 44 | hashes[step.index] & ir.const((1 << 44) - 1, "int64"),
        )
        with when(equals > 0):
            step.add(sums, _EQUAL, tirx.Select(equals == 1, 2 * length, length))


@kernel
def _pair_columns(step: Step, indices: Array, entries: Any, table: Array, bits: Int, sums: Array) -> None:
    drawn = tirx.Select(entries > DRAWS, (scramble(step.index) % entries).astype("int32"), step.index)
    step.add(sums, _PAIRS, _count(step, table, bits, indices[drawn]))


@kernel(tallies=("tally",))
def _sum_slices(step: Step, indptr: Array, rows: Int, tally: Array) -> None:
    first, longest = let("first", step.index * SLICE), Variable("longest", 0)
    for row in loop("row", first, first + tirx.min(rows - first, SLICE)):
        longest.value = tirx.max(longest.value, indptr[row + 1] - indptr[row])
    step.add(tally, len(BLOCKS), longest.value)

"""Which rows have the 2:4 pattern: at most two entries in every four adjacent columns, and no repeats."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm import ir
from sdtvm.analysis.rows import bounds_of, by_length, entry_starts, listed_entry, split
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, Vector, kernel, zeros

if TYPE_CHECKING:
    pass

MASK_COLUMNS = 32


@per_pattern
def two_four_rows(pattern: Pattern, least_length: int) -> Any:
    """Of those with at least so many entries, in ascending order."""
    indptr, words = pattern.vectors.indptr, -(-pattern.cols // MASK_COLUMNS)
    if pattern.max_length < least_length:
        return indptr[:0]
    _, rows, _ = by_length(pattern, least_length - 1, pattern.cols // 2 + 1)
    if not 0 < len(rows) * words <= MAX_INDEX:
        return rows[:0]
    masks, counts = row_masks(pattern, rows, len(rows), words), zeros(indptr, len(rows))
    _count_uncrowded(len(masks), masks, words, counts)
    _label_incomplete(len(rows), indptr, rows, counts)
    return split(counts, 2, rows)[0]


def row_masks(pattern: Pattern, rows: Vector, height: int, words: int) -> Any:
    """`height` rows of `words` words, with a bit for each column. A repeat carries, and so loses a bit."""
    indptr, indices, _ = pattern.vectors
    offsets, masks = entry_starts(indptr, rows), zeros(indptr, height * words, np.uint32)
    _mark(offsets.total, indptr, indices, rows, len(rows), offsets.starts, words, masks)
    return masks


@kernel
def _mark(
    step: Step,
    indptr: Array,
    indices: Array,
    rows: Array,
    count: Int,
    starts: Array,
    words: Int,
    masks: Array,
) -> None:
    place, entry = listed_entry(step, indptr, rows, count, starts)
    column = let("column", indices[entry])
    bit = ir.const(1, "uint32") << (column % MASK_COLUMNS).astype("uint32")
    step.add(masks, place * words + column // MASK_COLUMNS, bit)


@kernel
def _count_uncrowded(step: Step, masks: Array, words: Int, counts: Array) -> None:
    mask = let("mask", masks[step.index])
    fours = (let("four", tirx.popcount(mask >> first & 15)) for first in range(0, MASK_COLUMNS, 4))
    step.add(counts, step.index // words, sum(own * (own <= 2).astype("uint32") for own in fours))


@kernel
def _label_incomplete(step: Step, indptr: Array, rows: Array, counts: Array) -> None:
    _, length = bounds_of(indptr, let("row", rows[step.index]))
    counts[step.index] = (counts[step.index] < length).astype("int32")

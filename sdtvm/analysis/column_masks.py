"""A pattern's columns as bit masks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm import ir
from sdtvm.analysis.canonical import number_runs
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, empty, kernel

if TYPE_CHECKING:
    from tvm.ir import Expr

WORD_LOG2 = 5
"""A word is 32 adjacent columns."""


@dataclass(frozen=True, eq=False)
class ColumnMasks:
    """Each row's columns as the words that hold any, and a mask for each. With words of 2 columns:

    a . . b
    c d . .     indptr  0      2   3   3
    . . . .     words   0  1   0   1
    . . e f     masks   x. .x  xx  xx
    """

    indptr: Any
    words: Any
    masks: Any

    @staticmethod
    def of(pattern: Pattern, is_kept: bool = True) -> ColumnMasks:
        """The pattern must be canonical. Masks that are not kept have room to spare, which saves a wait."""
        (indptr, indices, _), runs = pattern.vectors, number_runs(pattern, WORD_LOG2)
        room, pointers = runs.total if is_kept else pattern.nnz, pattern.rows + 1
        arrays = empty(indices, pointers), empty(indices, room), empty(indices, room, np.uint32)
        _fill_masks(max(pattern.nnz, pointers), indptr, pointers, indices, pattern.nnz, runs.starts, *arrays)
        return ColumnMasks(*arrays)

    @staticmethod
    def of_each_entry(pattern: Pattern) -> ColumnMasks:
        """A mask of one bit for each, so words may repeat. Making these takes one launch."""
        indptr, indices, _ = pattern.vectors
        words, masks = empty(indices, pattern.nnz), empty(indices, pattern.nnz, np.uint32)
        _mask_entries(pattern.nnz, indices, words, masks)
        return ColumnMasks(indptr, words, masks)


def bit_of(column: Expr) -> Expr:
    return ir.const(1, "uint32") << (column & ((1 << WORD_LOG2) - 1)).astype("uint32")


@kernel
def _mask_entries(step: Step, indices: Array, words: Array, masks: Array) -> None:
    words[step.index], masks[step.index] = indices[step.index] >> WORD_LOG2, bit_of(indices[step.index])


@kernel
def _fill_masks(
    step: Step,
    indptr: Array,
    pointers: Int,
    indices: Array,
    entries: Int,
    numbers: Array,
    mask_indptr: Array,
    words: Array,
    masks: Array,
) -> None:
    """The first entry of a run gathers it, and it has 32 at most."""
    with when(step.index < pointers):
        mask_indptr[step.index] = numbers[indptr[step.index]]
    with when(step.index < entries), when(numbers[step.index + 1] > numbers[step.index]):
        number, entry = let("number", numbers[step.index]), Variable("entry", step.index)
        mask = Variable("mask", 0, "uint32")
        is_in_run = numbers[tirx.min(entry.value, entries - 1) + 1] == number + 1
        with as_long_as(tirx.all(entry.value < entries, is_in_run)):
            mask.value |= bit_of(indices[entry.value])
            entry.value += 1
        words[number], masks[number] = indices[step.index] >> WORD_LOG2, mask.value

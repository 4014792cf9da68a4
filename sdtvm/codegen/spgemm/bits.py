"""Sets of columns as bit masks, and searches of sorted arrays.

Column c is bit `c % 32` of word `c // 32`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.analysis.column_masks import WORD_LOG2
from sdtvm.analysis.column_masks import bit_of as bit_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let

if TYPE_CHECKING:
    from tvm.ir import Expr


def no_bits() -> Expr:
    return ir.const(0, "uint32")


def one_bit() -> Expr:
    return ir.const(1, "uint32")


def word_of(column: Expr) -> Expr:
    return column >> WORD_LOG2


def count_bits(mask: Expr) -> Expr:
    return tirx.popcount(mask).astype("int32")


def bits_below(mask: Expr, column: Expr) -> Expr:
    """How many of the mask's columns are lower than this one of the same word."""
    return count_bits(mask & (bit_of(column) - one_bit()))


def lowest_bit(mask: Expr) -> Expr:
    return count_bits(~mask & (mask - one_bit()))


def without_lowest_bit(mask: Expr) -> Expr:
    return mask & (mask - one_bit())


def first_above(array: Array, start: Int, stop: Int, bound: Expr) -> Expr:
    """The first place from `start` on whose element passes `bound`, or `stop`. The elements ascend."""
    place, left = Variable("place", ir.as_expr(start)), Variable("left", ir.as_expr(stop - start))
    with as_long_as(left.value > 0):
        half = let("half", left.value >> 1)
        is_past = let("is_past", array[place.value + half] <= bound)
        place.value = tirx.Select(is_past, place.value + half + 1, place.value)
        left.value = tirx.Select(is_past, left.value - half - 1, half)
    return let("found", place.value)

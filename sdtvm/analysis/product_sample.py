"""The columns of a few rows of A @ B, which are drawn in proportion to their products."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.product_rows import Counts
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, beside, empty, insert, kernel, scan, slot_bits, zeros

if TYPE_CHECKING:
    from tvm.ir import Expr

_PRODUCTS, _DISTINCT, _LOW, _HIGH, _FIELDS = range(5)


class Numbering(NamedTuple):
    """The products in turn, by A's entries and then by B's. In a step these are Arrays."""

    indptr: Any
    indices: Any
    b_indptr: Any
    b_indices: Any
    before: Any
    """For each entry of A and for its end, the products before it, in int64."""

    @staticmethod
    def of(A: Pattern, B: Pattern) -> Numbering:
        (indptr, indices, _), (b_indptr, b_indices, _) = A.vectors, B.vectors
        _named_lengths(A.nnz, indices, b_indptr, lengths := empty(indices, A.nnz))
        before = scan(lengths, np.int64).starts
        return Numbering(indptr, indices, b_indptr, b_indices, before)

    def place_in_b(self, entry: Expr, number: Expr) -> Expr:
        """In a step, of the product of this number, which is one of that entry's."""
        return let("in_b", self.b_indptr[self.indices[entry]] + (number - self.before[entry]).astype("int32"))


@dataclass(frozen=True, eq=False)
class DrawnRows:
    """Of a heavy row only some products are counted, at even distances."""

    products: Counts
    counted: Counts
    distinct: Counts
    windows: Counts
    """The columns of the counted products, and how many they span."""

    @staticmethod
    def of(numbering: Numbering, numbers: Counts, most_counted: int) -> DrawnRows:
        """The rows of the products that have these numbers."""
        like, draws, bits = numbering.indptr, len(numbers), slot_bits(len(numbers) * most_counted)
        _find_rows(
            draws, like, len(like) - 1, numbering.before, beside(like, numbers), rows := empty(like, draws)
        )
        table, found = zeros(like, 1 << bits, np.int64), zeros(like, draws * _FIELDS)
        _count_columns(draws * most_counted, *numbering, rows, most_counted, table, bits, found)
        products, distinct, low, high = np.asarray(found, np.int64).reshape(-1, _FIELDS).T
        strides = -(-products // most_counted)
        return DrawnRows(products, -(-products // strides), distinct, high - (MAX_INDEX - low) + 1)

    @cached_property
    def entries(self) -> NDArray[np.float64]:
        """An estimate: columns that repeat among the counted are taken to repeat as often in the rest."""
        growth = (self.products / self.counted) ** (self.distinct / self.counted) ** 2
        return np.minimum(self.distinct * growth, self.windows)


@kernel
def _named_lengths(step: Step, indices: Array, b_indptr: Array, lengths: Array) -> None:
    named = let("named", indices[step.index])
    lengths[step.index] = b_indptr[named + 1] - b_indptr[named]


@kernel
def _find_rows(step: Step, indptr: Array, rows: Int, before: Array, numbers: Array, found: Array) -> None:
    found[step.index] = step.owner(indptr, rows, step.owner(before, indptr[rows], numbers[step.index]))


@kernel
def _count_columns(
    step: Step,
    indptr: Array,
    indices: Array,
    b_indptr: Array,
    b_indices: Array,
    before: Array,
    rows: Array,
    most_counted: Int,
    table: Array,
    bits: Int,
    found: Array,
) -> None:
    draw = let("draw", step.index // most_counted)
    start, stop = (let("bound", indptr[rows[draw] + end]) for end in (0, 1))
    products, own = let("products", before[stop] - before[start]), found.from_(draw * _FIELDS)
    offset = let("offset", (step.index % most_counted) * ((products - 1) // most_counted + 1))
    with when(offset == 0):
        own[_PRODUCTS] = products.astype("int32")
    with when(offset < products):
        number = let("number", before[start] + offset)
        entry = start + step.owner(before.from_(start), stop - start, number)
        numbering = Numbering(indptr, indices, b_indptr, b_indices, before)
        column = let("column", b_indices[numbering.place_in_b(entry, number)])
        _, is_new = insert(step, table, bits, (draw.astype("int64") << 32) | column.astype("int64"))
        with when(is_new):
            step.add(own, _DISTINCT)
            step.maximum(own, _LOW, MAX_INDEX - column)
            step.maximum(own, _HIGH, column)

"""What the patterns of A and B say about each row of A @ B, and about all its rows together."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.analysis.column_masks import WORD_LOG2, ColumnMasks
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, when
from sdtvm.matrix import MAX_INDEX, Indices, Pattern
from sdtvm.parallel import Step, Vector, across_lanes, empty, kernel, most_of_lanes, zeros
from sdtvm.parallel.traced import Traced

Counts = NDArray[np.int64]

SMALL_ROOM_BYTES = 48 << 10
"""A row of C whose values may take more needs several passes of a small GPU block."""

_SUMS = 4
_GPU_ENTRIES, _CPU_ENTRIES = 4, 1024  # of a step: more need fewer atomics, but a thread loads them in turn
_LEAST_TILE, _MOST_TILES = 32, 1024


@dataclass(frozen=True, eq=False)
class RowAnalysis:
    """One figure of each kind for each of some rows of the product."""

    entries: Counts
    """Of A."""
    products: Counts
    """The intermediate products: the entries of the rows of B that those name."""
    mask_products: Counts
    """The same, with B's rows as masks."""
    longest: Counts
    longest_masks: Counts
    """The longest of those rows of B, in entries and in masks."""
    low: Counts
    high: Counts
    """The window: the first and last column that the row reaches, or 0 and -1."""

    def of(self, rows: NDArray[np.bool_] | Indices) -> RowAnalysis:
        """The analysis of just these rows."""
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @cached_property
    def window(self) -> Counts:
        return self.high - self.low + 1

    @cached_property
    def window_words(self) -> Counts:
        return (self.high >> WORD_LOG2) - (self.low >> WORD_LOG2) + 1

    @cached_property
    def column_bound(self) -> Counts:
        """The most entries that the row of C can have."""
        return np.minimum(self.products, self.window)

    @cached_property
    def word_bound(self) -> Counts:
        """The most words that they can lie in."""
        return np.minimum(self.mask_products, self.window_words)


class RowFigures(NamedTuple):
    """A RowAnalysis where the matrices lie, in int32. In a step these are Arrays."""

    indptr: Any
    """A's."""
    sums: Any
    """For each row: products, mask_products, longest and longest_masks."""
    lows: Any
    highs: Any

    @staticmethod
    def of_empty_row() -> RowFigures:
        return RowFigures(*(np.array(own, np.int32) for own in ([0, 0], [0] * _SUMS, [0], [-1])))

    def on_host(self) -> RowAnalysis:
        indptr, sums, lows, highs = (np.asarray(own, np.int64) for own in self)
        return RowAnalysis(np.diff(indptr), *sums.reshape(-1, _SUMS).T, lows, highs)  # type: ignore[call-arg]

    def traced(self, row: Any) -> Any:
        """In a step, the RowAnalysis of one row."""
        sums = self.sums.from_(row.astype("int64") * _SUMS)
        loads = self.indptr[row + 1] - self.indptr[row], *map(sums.__getitem__, range(_SUMS))
        figures: list[Any] = [Traced(load) for load in (*loads, self.lows[row], self.highs[row])]
        return RowAnalysis(*figures)


class Totals(NamedTuple):
    """Over all rows of a RowAnalysis: sums, and then maxima."""

    products: int
    mask_products: int
    longest: int
    window: int
    window_words: int
    column_bound: int
    squares_high: int
    squares_low: int
    """Of the products, above and below 2**31."""
    overflowing_float32: int
    overflowing_float64: int
    """The products of the rows that pass SMALL_ROOM_BYTES."""
    most_products: int
    most_window: int
    most_column_bound: int
    most_overflowing_float32: int
    most_overflowing_float64: int

    @staticmethod
    def of(report: NDArray[np.int32]) -> Totals:
        added, maxima = report[: 2 * _ADDED].view(np.int64), report[2 * _ADDED : TOTALS_WORDS]
        return Totals(*added.tolist(), *maxima.tolist())

    @property
    def squared_products(self) -> int:
        return (self.squares_high << 31) + self.squares_low

    def overflowing(self, itemsize: int) -> tuple[int, int]:
        """The products of all such rows, and of the heaviest."""
        if itemsize == 4:
            return self.overflowing_float32, self.most_overflowing_float32
        return self.overflowing_float64, self.most_overflowing_float64


_MAXIMA = sum(name.startswith("most_") for name in Totals._fields)
_ADDED = len(Totals._fields) - _MAXIMA
TOTALS_WORDS = 2 * _ADDED + _MAXIMA


def analyse_rows(A: Pattern, B: Pattern, masks: ColumnMasks, report: Vector) -> RowFigures:
    """Of canonical patterns, though others in range do no harm. `report` is zeros, for `Totals.of`."""
    (indptr, indices, _), (b_indptr, b_indices, _), rows = A.vectors, B.vectors, A.rows
    figures = RowFigures(indptr, zeros(indptr, _SUMS * rows), zeros(indptr, rows), zeros(indptr, rows))
    stretch = _CPU_ENTRIES if isinstance(indptr, np.ndarray) else _GPU_ENTRIES
    _add_entries(-(-A.nnz // stretch), *figures, rows, indices, stretch, b_indptr, b_indices, masks.indptr)
    tile = max(-(-rows // _MOST_TILES), _LEAST_TILE)
    _finish_rows(-(-rows // tile), *figures, rows, tile, report)
    return figures


def column_bounds(figures: RowFigures) -> Any:
    """Each row's `column_bound`."""
    _bound_columns(len(figures.lows), *figures, bounds := empty(figures.lows, len(figures.lows)))
    return bounds


@kernel
def _add_entries(
    step: Step,
    indptr: Array,
    sums: Array,
    lows: Array,
    highs: Array,
    rows: Int,
    indices: Array,
    stretch: Int,
    b_indptr: Array,
    b_indices: Array,
    mask_indptr: Array,
) -> None:
    """So that all start as 0 and only grow, `lows` counts down from MAX_INDEX, and `highs` from 1 up.

    A row names each row of B once, so no sum passes B's number of entries.
    """
    entry = Variable("entry", step.index * stretch)
    # Not a `let`: for a loop's bound, TVM's LLVM back end would work that out again from the later `entry`.
    end = Variable("end", entry.value + tirx.min(stretch, indptr[rows] - entry.value)).value
    row = Variable("row", step.owner(indptr, rows, entry.value))
    with as_long_as(entry.value < end):
        with when(indptr[row.value + 1] <= entry.value):
            row.value += 1
            with when(indptr[row.value + 1] <= entry.value):  # which is empty, and so may very many more be
                row.value = step.owner(indptr, rows, entry.value)
        products, mask_products, longest, longest_masks, low, high = (Variable("own", 0) for _ in range(6))
        stop = let("stop", tirx.min(end, indptr[row.value + 1]))
        for own in loop("own", entry.value, stop):
            named = let("named", indices[own])
            start, length = (
                let("start", b_indptr[named]),
                let("length", b_indptr[named + 1] - b_indptr[named]),
            )
            words = let("words", mask_indptr[named + 1] - mask_indptr[named])
            products.value, mask_products.value = products.value + length, mask_products.value + words
            longest.value = tirx.max(longest.value, length)
            longest_masks.value = tirx.max(longest_masks.value, words)
            with when(length > 0):
                low.value = tirx.max(low.value, MAX_INDEX - b_indices[start])
                high.value = tirx.max(high.value, b_indices[start + length - 1] + 1)
        of_row = sums.from_(let("first", row.value.astype("int64") * _SUMS))
        step.add(of_row, 0, products.value)
        step.add(of_row, 1, mask_products.value)
        step.maximum(of_row, 2, longest.value)
        step.maximum(of_row, 3, longest_masks.value)
        step.maximum(lows, row.value, low.value)
        step.maximum(highs, row.value, high.value)
        entry.value = stop


def _terms(rows: RowAnalysis) -> list[Any]:
    """What a row gives to each field of Totals."""
    products, bound, squares = rows.products, rows.column_bound, rows.products * rows.products
    overflowing = [products * (bound * itemsize > SMALL_ROOM_BYTES) for itemsize in (4, 8)]
    sums = products, rows.mask_products, rows.longest, rows.window, rows.window_words, bound
    return [
        *sums,
        squares >> 31,
        squares & MAX_INDEX,
        *overflowing,
        products,
        rows.window,
        bound,
        *overflowing,
    ]


@kernel(in_warps=True)
def _finish_rows(
    step: Step,
    indptr: Array,
    sums: Array,
    lows: Array,
    highs: Array,
    rows: Int,
    tile: Int,
    report: Array,
) -> None:
    added, maxima = report.view("added", "int64"), report.from_(2 * _ADDED)
    first, own = let("first", step.index * tile), [Variable("own", 0, "int64") for _ in Totals._fields]
    for place in loop("place", step.lane, tirx.min(tile, rows - first), step.lanes):
        row = let("row", first + place)
        lows[row] = tirx.Select(highs[row] > 0, MAX_INDEX - lows[row], ir.const(0))
        highs[row] -= 1
        terms = _terms(RowFigures(indptr, sums, lows, highs).traced(row))
        for field, (total, term) in enumerate(zip(own, terms, strict=True)):
            total.value = total.value + term.expr if field < _ADDED else tirx.max(total.value, term.expr)
    for field, total in enumerate(own[:_ADDED]):
        _, whole = across_lanes(step, total.value)
        with when(step.lane == 0):
            step.add(added, field, whole)
    for field, most in enumerate(own[_ADDED:]):
        step.maximum(maxima, field, most_of_lanes(step, most.value.astype("int32")))


@kernel
def _bound_columns(step: Step, indptr: Array, sums: Array, lows: Array, highs: Array, bounds: Array) -> None:
    row = RowFigures(indptr, sums, lows, highs).traced(step.index)
    bounds[step.index] = row.column_bound.expr.astype("int32")

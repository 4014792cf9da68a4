"""What the patterns of A and B say about each row of A @ B, without forming the product."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sdtvm.matrix.canonical import Canonical, canonical, distinct_runs
from sdtvm.matrix.csr import MAX_INDEX, Indices, Pattern

Counts = NDArray[np.int64]

WORD_LOG2 = 5
"""A word is 32 adjacent columns."""

_DRAWN_ROWS = 64
_LIGHT_PRODUCTS, _MOST_COUNTED_PRODUCTS = 1 << 15, 1 << 21  # of a drawn row; counting takes 20 ns for each


@dataclass(frozen=True, eq=False)
class ColumnMasks:
    """Each row's columns as the words that hold any, and a mask for each. With words of 2 columns:

    a . . b
    c d . .     indptr  0      2   3   3
    . . . .     words   0  1   0   1
    . . e f     masks   x. .x  xx  xx
    """

    indptr: Indices
    words: Indices
    masks: NDArray[np.uint32]

    @staticmethod
    def of(pattern: Pattern) -> ColumnMasks:
        """The pattern must be canonical."""
        words = pattern.indices >> WORD_LOG2
        indptr, starts = distinct_runs(pattern, words)
        bits = np.uint32(1) << (pattern.indices & ((1 << WORD_LOG2) - 1)).view(np.uint32)
        return ColumnMasks(indptr, words[starts], np.bitwise_or.reduceat(bits, starts))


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

    @staticmethod
    def of_empty_row() -> RowAnalysis:
        zero = np.zeros(1, np.int64)
        return RowAnalysis(zero, zero, zero, zero, zero, low=zero, high=zero - 1)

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


class Product:
    """The patterns of A and B in canonical form, and their analysis. Each part is worked out on first use."""

    def __init__(self, A: Pattern, B: Pattern) -> None:
        self.shape = A.rows, B.cols
        self.A = canonical(A)
        self.B: Canonical = self.A if B is A else canonical(B)

    @cached_property
    def masks(self) -> ColumnMasks:
        return ColumnMasks.of(self.B.pattern)

    @cached_property
    def rows(self) -> RowAnalysis:
        """Of each row of `A.pattern.compact`: so of every row, unless A is hypersparse."""
        A, B = self.A.pattern.compact, self.B.pattern
        # B's figures are found for each of its rows, or for each entry of A if those are fewer.
        named, places = (A.indices, slice(None)) if A.nnz < B.rows else (slice(None), A.indices)
        starts, stops, mask_starts, mask_stops = (
            bounds[named] for indptr in (B.indptr, self.masks.indptr) for bounds in (indptr[:-1], indptr[1:])
        )
        lengths, mask_lengths = stops - starts, mask_stops - mask_starts
        lowest, highest, is_filled = np.full_like(lengths, MAX_INDEX), np.zeros_like(lengths), lengths > 0
        lowest[is_filled], highest[is_filled] = B.indices[starts[is_filled]], B.indices[stops[is_filled] - 1]

        def over_entries(combine: np.ufunc, of_b_row: Indices) -> Counts:
            """For each row of A, a figure of the rows of B that it names, combined. An empty row gets 0."""
            combined, filled = np.zeros(A.rows, np.int64), A.lengths > 0
            # A row names each row of B once, so no sum passes B's number of entries.
            combined[filled] = combine.reduceat(of_b_row[places], A.indptr[:-1][filled], dtype=np.int32)
            return combined

        products = over_entries(np.add, lengths)
        is_empty = products == 0
        return RowAnalysis(
            A.lengths.astype(np.int64),
            products,
            over_entries(np.add, mask_lengths),
            over_entries(np.maximum, lengths),
            over_entries(np.maximum, mask_lengths),
            np.where(is_empty, 0, over_entries(np.minimum, lowest)),
            np.where(is_empty, -1, over_entries(np.maximum, highest)),
        )

    def for_every_row(self, figures: NDArray, of_empty_row: int, dtype: DTypeLike) -> NDArray:
        """From a figure for each of `rows`, one for each row of A."""
        if not self.A.pattern.is_hypersparse:
            return figures.astype(dtype, copy=False)
        rows = self.shape[0]  # zeros take no memory until they are written
        spread = np.full(rows, of_empty_row, dtype) if of_empty_row else np.zeros(rows, dtype)
        spread[self.A.pattern.filled_rows] = figures
        return spread

    @cached_property
    def compression(self) -> float:
        """An estimate of the products for each entry of C, from rows drawn in proportion to their products.

        A drawn row's columns are counted, unless it is heavy: then they are taken to reach their bound.
        """
        products = self.rows.products
        if not products.any():
            return 1.0
        drawn = self._draw_rows()
        counts = [
            self._columns_of(row) if products[row] <= _LIGHT_PRODUCTS else self.rows.column_bound[row]
            for row in drawn
        ]
        return float(1 / np.mean(counts / products[drawn]))

    def fewest_entries(self) -> int:
        """A number of entries that C is sure to have. It takes up to a few seconds."""
        # A row of C is at least as long as the longest row of B that it names.
        products, by_lengths = self.rows.products, int(self.rows.longest.sum())
        if by_lengths > MAX_INDEX or not products.any():
            return by_lengths
        # Three in four drawn rows have this many entries a product. That a third of all products lie in
        # such rows is then wrong with a chance under 1e-10.
        drawn = self._draw_rows()
        entries_a_product = np.quantile(
            [self._columns_of(row) for row in drawn] / products[drawn], 0.25, method="lower"
        )
        return max(by_lengths, int(products.sum() / 3 * entries_a_product))

    def _draw_rows(self) -> NDArray[np.intp]:
        """The row of one product from each of some equal stretches of them."""
        done = np.cumsum(self.rows.products)
        strata = np.arange(_DRAWN_ROWS) + np.random.default_rng(0).random(_DRAWN_ROWS)
        return np.searchsorted(done[:-1], strata * (done[-1] / _DRAWN_ROWS), "right")

    def _columns_of(self, row: int) -> int:
        """The entries of a row of C, or of a very heavy one, those that its first products give."""
        A, B = self.A.pattern.compact, self.B.pattern
        named = A.indices[A.indptr[row] : A.indptr[row + 1]]
        named = named[: np.searchsorted(np.cumsum(B.lengths_of(named)), _MOST_COUNTED_PRODUCTS) + 1]
        return int(np.count_nonzero(np.diff(np.sort(B.indices[B.entries_of(named, np.int64)])))) + 1


def entries_of(pattern: Pattern, rows: NDArray[np.integer]) -> tuple[Counts, Counts]:
    """The entries of these rows in turn: each one's place in `rows`, and its place in the pattern."""
    return np.repeat(np.arange(len(rows)), pattern.lengths_of(rows)), pattern.entries_of(rows, np.int64)

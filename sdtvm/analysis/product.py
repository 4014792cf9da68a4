"""What the patterns of A and B say about A @ B, without forming the product."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sdtvm.analysis.canonical import canonical
from sdtvm.analysis.column_masks import ColumnMasks
from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.analysis.product_rows import TOTALS_WORDS, Counts, RowAnalysis, RowFigures, Totals, analyse_rows
from sdtvm.analysis.product_sample import DrawnRows, Numbering
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.matrix.canonical import Canonical
from sdtvm.parallel import zeros

_DRAWN_ROWS, _COUNTED_PRODUCTS = 32, 1 << 12  # for an estimate
_LIGHT_PRODUCTS = 1 << 15  # of a row; beyond that, those counted say too little about the rest
_SURE_ROWS, _SURE_PRODUCTS = 64, 1 << 21  # for a bound


class Product:
    """The patterns of A and B in canonical form, and their analysis. Each part is worked out on first use.

    It lies on the GPU if both patterns do. A hypersparse one takes the other to the host.
    """

    def __init__(self, A: Pattern, B: Pattern) -> None:
        forms = _canonical(A, B)
        patterns = [form.pattern for form in forms]
        are_on_gpu = [isinstance(own, DevicePattern) for own in patterns]
        if any(are_on_gpu) and (not all(are_on_gpu) or patterns[0].is_hypersparse):
            forms = _canonical(A.on_host, B.on_host)
        self.shape, (self.A, self.B) = (A.rows, B.cols), forms

    @cached_property
    def masks(self) -> ColumnMasks:
        return ColumnMasks.of(self.B.pattern)

    @cached_property
    def _analysis(self) -> tuple[RowFigures, Totals]:
        report = zeros(self.masks.indptr, TOTALS_WORDS)
        figures = analyse_rows(self.A.pattern.compact, self.B.pattern, self.masks, report)
        return figures, Totals.of(np.asarray(report))

    @property
    def figures(self) -> RowFigures:
        """Of each row of `A.pattern.compact`: so of every row, unless A is hypersparse."""
        return self._analysis[0]

    @property
    def totals(self) -> Totals:
        return self._analysis[1]

    @cached_property
    def rows(self) -> RowAnalysis:
        """The `figures`, copied to the host."""
        return self.figures.on_host()

    def for_every_row(self, figures: Any, of_empty_row: int, dtype: DTypeLike) -> Any:
        """From a figure for each of `rows`, one for each row of A."""
        if not self.A.pattern.is_hypersparse:
            return figures
        rows = self.shape[0]  # zeros take no memory until they are written
        spread = np.full(rows, of_empty_row, dtype) if of_empty_row else np.zeros(rows, dtype)
        spread[self.A.pattern.filled_rows] = figures
        return spread

    def numbering(self) -> Numbering:
        return Numbering.of(self.A.pattern.compact, self.B.pattern)

    @cached_property
    def sample(self) -> DrawnRows:
        if not self.totals.products:
            return DrawnRows(*np.zeros((4, 0), np.int64))
        counted = min(_COUNTED_PRODUCTS, self.totals.most_products)
        return DrawnRows.of(self.numbering(), self._draw(np.full(_DRAWN_ROWS, 0.5)), counted)

    @cached_property
    def compression(self) -> float:
        """An estimate of the products for each entry of C. A heavy row is taken to fill its window."""
        drawn = self.sample
        entries = np.where(
            drawn.products > _LIGHT_PRODUCTS, np.minimum(drawn.products, drawn.windows), drawn.entries
        )
        return float(1 / np.mean(entries / drawn.products)) if self.totals.products else 1.0

    def fewest_entries(self) -> int:
        """A number of entries that C is sure to have. On the CPU it takes up to a few seconds."""
        # A row of C is at least as long as the longest row of B that it names.
        products, by_lengths = self.totals.products, self.totals.longest
        if by_lengths > MAX_INDEX or not products:
            return by_lengths
        numbering, numbers = self.numbering(), self._draw(np.random.default_rng(0).random(_SURE_ROWS))
        counted = min(_SURE_PRODUCTS, self.totals.most_products)
        drawn = [DrawnRows.of(numbering, one, counted) for one in numbers[:, None]]  # in turn, for memory
        # Three in four drawn rows have this many entries a product. That a third of all products lie in
        # such rows is then wrong with a chance under 1e-10.
        entries_a_product = np.quantile([row.distinct / row.products for row in drawn], 0.25, method="lower")
        return max(by_lengths, int(products / 3 * entries_a_product))

    def _draw(self, fractions: np.ndarray) -> Counts:
        """The number of one product from each of some equal stretches of them."""
        numbers = (np.arange(len(fractions)) + fractions) * self.totals.products / len(fractions)
        return np.minimum(numbers.astype(np.int64), self.totals.products - 1)


def _canonical(A: Pattern, B: Pattern) -> tuple[Canonical, Canonical]:
    left = canonical(A)
    return left, left if B is A else canonical(B)

"""The 36 features from which plans are chosen. docs/features.md defines each."""

from __future__ import annotations

import math
from typing import NamedTuple, SupportsFloat

import numpy as np

from sdtvm.analysis.lengths import RowLengths, row_lengths
from sdtvm.analysis.product import Product
from sdtvm.analysis.structure import DRAWS, SLICE, Structure
from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.memo import per_pattern

_SHORT, _LONG = 8, 1024  # entries of a row: what one lane takes, and what one block does


class PatternFeatures(NamedTuple):
    rows: float
    columns: float
    entries: float
    density: float
    mean_row_length: float
    median_row_length: float
    max_row_length: float
    row_length_spread: float
    empty_row_share: float
    short_row_share: float
    long_row_share: float
    bandwidth: float
    diagonal_distance: float
    column_skew: float
    line_use: float
    near_reuse: float
    far_reuse: float
    equal_row_share: float


class RepresentationFeatures(NamedTuple):
    ell_fill: float
    sliced_ell_fill: float
    binned_fill: float
    diagonal_fill: float
    bsr_fill: float
    panel_fill: float
    window_fill: float
    tile_fill: float


class OperatorFeatures(NamedTuple):
    width: float
    value_bytes: float
    products: float
    product_spread: float
    heaviest_row_share: float
    operand_bytes: float
    output_bytes: float
    compression: float
    accumulator_bytes: float
    band_fill: float


NAMES = (*PatternFeatures._fields, *RepresentationFeatures._fields, *OperatorFeatures._fields)

Features = dict[str, float]


def features_of(A: Pattern, itemsize: int, k: int = 1, product: Product | None = None) -> Features:
    """Of `A @ X` for a dense X of `k` columns, or else of this sparse product."""
    operator = _dense_product(A, itemsize, k) if product is None else _sparse_product(product, itemsize)
    return dict(zip(NAMES, map(float, (*_of_pattern(A), *operator)), strict=True))


@per_pattern
def _of_pattern(A: Pattern) -> tuple[float, ...]:
    lengths, structure = row_lengths(A), Structure.of(A)
    return *_shape(A, lengths, structure), *_fills(A, lengths, structure)


def _shape(A: Pattern, lengths: RowLengths, found: Structure) -> PatternFeatures:
    draws = min(A.nnz, DRAWS)
    redrawn = (A.nnz > DRAWS) / max(A.nnz, 1)  # the chance that two draws are one entry
    return PatternFeatures(
        rows=A.rows,
        columns=A.cols,
        entries=A.nnz,
        density=_ratio(A.nnz, A.rows * A.cols),
        mean_row_length=A.mean_length,
        median_row_length=lengths.median,
        max_row_length=lengths.longest,
        row_length_spread=lengths.spread,
        empty_row_share=_ratio(A.rows - lengths.rows_over(0), A.rows),
        short_row_share=_ratio(A.rows - lengths.rows_over(_SHORT), A.rows),
        long_row_share=_ratio(lengths.entries_over(_LONG), A.nnz),
        bandwidth=_ratio(found.spans, found.filled_rows * A.cols),
        diagonal_distance=_ratio(found.distance, found.entries * A.cols),
        column_skew=max(_ratio(2 * found.column_pairs, draws * (draws - 1)) - redrawn, 0) * A.cols,
        line_use=found.per_block(1, 32),
        near_reuse=found.per_block(8),
        far_reuse=found.per_block(192),
        equal_row_share=_ratio(found.in_equal_rows, found.entries),
    )


def _fills(A: Pattern, lengths: RowLengths, found: Structure) -> RepresentationFeatures:
    clipped = np.minimum(np.maximum(lengths.means, 1), _LONG)
    binned = _SHORT * np.exp2(np.ceil(np.log2(np.ceil(clipped / _SHORT))))
    return RepresentationFeatures(
        ell_fill=_ratio(A.nnz, A.rows * lengths.longest),
        sliced_ell_fill=_ratio(A.nnz, found.slice_widths * min(SLICE, A.rows)),
        binned_fill=_ratio(lengths.rows @ clipped, lengths.rows @ binned),
        diagonal_fill=min(_ratio(found.diagonal_squares, found.entries * found.filled_rows), 1.0),
        bsr_fill=max(found.fill(side, side) for side in (2, 3)),
        panel_fill=found.fill(4),
        window_fill=found.fill(16),
        tile_fill=found.fill(64),
    )


def _dense_product(A: Pattern, itemsize: int, k: int) -> OperatorFeatures:
    return OperatorFeatures(
        width=k,
        value_bytes=itemsize,
        products=A.nnz * k,
        product_spread=row_lengths(A).spread,
        heaviest_row_share=_ratio(row_lengths(A).longest, A.nnz),
        operand_bytes=A.cols * k * itemsize,
        output_bytes=A.rows * k * itemsize,
        compression=A.mean_length,
        accumulator_bytes=k * max(itemsize, 4),
        band_fill=1,
    )


def _sparse_product(product: Product, itemsize: int) -> OperatorFeatures:
    """The rows of C are judged by a few, drawn in proportion to their products."""
    totals, drawn, B = product.totals, product.sample, product.B.pattern
    compression = _ratio(len(drawn.entries), (drawn.entries / drawn.products).sum())
    return OperatorFeatures(
        width=B.mean_length,
        value_bytes=itemsize,
        products=totals.products,
        product_spread=math.sqrt(
            max(_ratio(totals.squared_products * product.shape[0], totals.products**2) - 1, 0)
        ),
        heaviest_row_share=_ratio(totals.most_products, totals.products),
        operand_bytes=B.nnz * (4 + itemsize),
        output_bytes=_ratio(totals.products, compression) * (4 + itemsize),
        compression=compression,
        accumulator_bytes=_ratio(drawn.entries.sum() * itemsize, len(drawn.entries)),
        band_fill=_ratio((drawn.entries / drawn.windows).sum(), len(drawn.entries)),
    )


def _ratio(part: SupportsFloat, whole: SupportsFloat) -> float:
    return float(part) / float(whole) if whole else 0.0

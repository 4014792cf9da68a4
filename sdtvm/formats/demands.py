"""Which accumulator each row of a sparse product goes to, and what it asks for there.

The rules are formulas over NumPy arrays. The library's own are traced into a step, which runs where the
matrices lie. Any others may use all of NumPy, so they run on the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.product_rows import RowAnalysis, RowFigures
from sdtvm.formats.sizing import Demand, Sizing, table_log2
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, when
from sdtvm.matrix import MAX_INDEX
from sdtvm.parallel import Step, Vector, beside, empty, kernel
from sdtvm.parallel.traced import Traced, untraced

_DEMAND = [field.name for field in fields(Demand)]
ASKED = (*_DEMAND, "accumulator", "table_log2", "products")
"""The int32 fields of each row."""

_SETTINGS = [field.name for field in fields(Sizing) if field.name not in ("is_gpu", "is_deterministic")]
_SETTINGS += ["threads_log2", "batch_log2"]


class Rules(Protocol):
    def suits(self, rows: RowAnalysis, sizing: Sizing) -> NDArray[np.bool_]: ...

    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand: ...


def demands(
    figures: RowFigures, accumulators: Sequence[Rules], sizing: Sizing, counts: Vector | None = None
) -> Vector:
    """A row goes to the first accumulator that suits it, or to the last.

    `counts` are the rows' entries in C, if those are known. They then stand for their bounds.
    """
    like, rows = figures.lows, len(figures.lows)
    if not all(type(own).__module__.startswith("sdtvm.") for own in accumulators):
        return beside(like, _ask_on_host(figures.on_host(), accumulators, sizing).ravel())
    asked, settings = empty(like, rows * len(ASKED)), [getattr(sizing, name) for name in _SETTINGS]
    fixed = {"is_gpu": sizing.is_gpu, "is_deterministic": sizing.is_deterministic}
    bounds = like if counts is None else counts  # so that one binary serves
    _ask(
        rows,
        *figures,
        bounds,
        counts is not None,
        asked,
        *settings,
        accumulators=tuple(accumulators),
        **fixed,
    )
    return asked


def _ask_on_host(analysis: RowAnalysis, accumulators: Sequence[Rules], sizing: Sizing) -> NDArray[np.int32]:
    rows, left = analysis, np.arange(len(analysis.products))
    asked = np.empty((len(left), len(ASKED)), np.int32)
    asked[:, -2], asked[:, -1] = table_log2(rows), rows.products
    for number, accumulator in enumerate(accumulators):
        suits = accumulator.suits(rows, sizing) if number < len(accumulators) - 1 else left >= 0
        demand, chosen = accumulator.demand(rows.of(suits), sizing), left[suits]
        for field, figure in enumerate([*(getattr(demand, name) for name in _DEMAND), number]):
            asked[chosen, field] = np.minimum(np.int64(figure), MAX_INDEX)
        left, rows = left[~suits], rows.of(~suits)
    return asked


@kernel
def _ask(
    step: Step,
    indptr: Array,
    sums: Array,
    lows: Array,
    highs: Array,
    counts: Array,
    has_counts: Int,
    asked: Array,
    *settings: Int,
    accumulators: Sequence[Rules],
    **fixed: bool,
) -> None:
    """The settings are known only at run time, so that plans and matrices share the binary."""
    sizing = object.__new__(Sizing)  # which would check them
    vars(sizing).update(zip(_SETTINGS, map(Traced, settings), strict=True), **fixed)
    row = RowFigures(indptr, sums, lows, highs).traced(step.index)
    bound = tirx.Select(has_counts > 0, counts[step.index].astype("int64"), row.column_bound.expr)
    vars(row).update(column_bound=Traced(bound), word_bound=row.word_bound)  # all made outside the branches

    own, is_open = asked.from_(step.index.astype("int64") * len(ASKED)), Variable("is_open", 1)
    own[len(ASKED) - 2], own[len(ASKED) - 1] = _narrowed(table_log2(row)), _narrowed(row.products)
    for number, accumulator in enumerate(accumulators):
        suits = accumulator.suits(row, sizing) if number < len(accumulators) - 1 else True
        with when(is_open.value * _narrowed(suits) > 0):
            demand, is_open.value = accumulator.demand(row, sizing), 0
            for field, figure in enumerate([*(getattr(demand, name) for name in _DEMAND), number]):
                own[field] = _narrowed(figure)


def _narrowed(figure: Any) -> Any:
    return tirx.min(untraced(figure), untraced(MAX_INDEX)).astype("int32")

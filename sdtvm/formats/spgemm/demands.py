"""Which accumulator each row of a sparse product goes to, and what it asks for there.

The rules are formulas over NumPy arrays. The library's own are traced into a step, which runs where the
matrices lie. Any others may use all of NumPy, so they run on the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.analysis.product_rows import RowAnalysis, RowFigures
from sdtvm.formats.spgemm.sizing import Demand, Sizing, table_log2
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
_settings_of = attrgetter(*_SETTINGS)


class Rules(Protocol):
    def suits(self, rows: RowAnalysis, sizing: Sizing) -> NDArray[np.bool_]: ...

    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand: ...


Phases = tuple[tuple[Rules, ...], ...]
"""The accumulators of one phase, or of two."""


def demands(figures: RowFigures, phases: Phases, sizing: Sizing) -> Vector:
    """By phase, then by row. A row goes to the first accumulator that suits it, or the last."""
    like, rows = figures.lows, len(figures.lows)
    if not _are_built_in(phases):
        analysis = figures.on_host()
        return beside(like, np.concatenate([_ask_on_host(analysis, own, sizing).ravel() for own in phases]))
    asked, fixed = empty(like, len(phases) * rows * len(ASKED)), (sizing.is_gpu, sizing.is_deterministic)
    _ask(rows, *figures, rows, asked, *_settings_of(sizing), phases=phases, fixed=fixed)
    return asked


def _are_built_in(phases: Phases) -> bool:
    return all(type(own).__module__.startswith("sdtvm.") for accumulators in phases for own in accumulators)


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
    rows: Int,
    asked: Array,
    *settings: Int,
    phases: Phases,
    fixed: tuple[bool, bool],
) -> None:
    """The settings are known only at run time, so that plans and matrices share the binary."""
    sizing = object.__new__(Sizing)  # which would check them
    vars(sizing).update(zip(_SETTINGS, map(Traced, settings), strict=True))
    vars(sizing).update(zip(("is_gpu", "is_deterministic"), fixed, strict=True))
    row = RowFigures(indptr, sums, lows, highs).traced(step.index)
    table, _ = _narrowed(table_log2(row)), row.column_bound  # which caches all bounds outside the branches
    for phase, accumulators in enumerate(phases):
        own = asked.from_((ir.as_expr(rows).astype("int64") * phase + step.index) * len(ASKED))
        own[len(ASKED) - 2], own[len(ASKED) - 1] = table, _narrowed(row.products)
        is_open = Variable("is_open", 1)
        for number, accumulator in enumerate(accumulators):
            suits = accumulator.suits(row, sizing) if number < len(accumulators) - 1 else True
            with when(is_open.value * _narrowed(suits) > 0):
                demand, is_open.value = accumulator.demand(row, sizing), 0
                for field, figure in enumerate([*(getattr(demand, name) for name in _DEMAND), number]):
                    own[field] = _narrowed(figure)


def _narrowed(figure: Any) -> Any:
    return tirx.min(untraced(figure), untraced(MAX_INDEX)).astype("int32")

"""Tensor-core strategies for windows that are nearly full."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from sdtvm.formats import Windows
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import Plan, Settings
from sdtvm.strategy.tensor_cores import TensorCores
from sdtvm.task import Task


class Tiles(TensorCores):
    """With `exact`, only windows that have an entry in every cell count, and X need not be finite."""

    least_fill = 50

    def own_settings(self, task: Task) -> dict[str, int]:
        return super().own_settings(task) | {"exact": not task.assume_finite}

    def needs_finite(self, plan: Plan) -> bool:
        return plan.representation.get("exact") is not True

    def suits(
        self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings
    ) -> NDArray[np.bool_]:
        filled = super().suits(pattern, rows, layout, settings)
        return filled & layout.are_dense(pattern, rows) if settings.exact else filled

    def describe(self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings) -> str:
        fill, dense = super().describe(pattern, rows, layout, settings), layout.are_dense(pattern, rows)
        if not settings.exact or dense.all():
            return fill
        return f"{fill}, and {np.mean(~dense):.0%} of them have gaps, which need assume_finite=True"

"""The 2:4 pattern on sparse tensor cores: at most two entries in every four adjacent columns."""

import numpy as np
from numpy.typing import NDArray

from sdtvm.strategy import Indices, Pattern, Settings, TensorCores, TwoFourWindows, Windows


class TwoFour(TensorCores):
    name = "two_four"
    layout = TwoFourWindows
    dtypes = "float16", "bfloat16", "float8_e4m3fn"
    heights = 16, 32, 64, 128
    least_fill = 40  # one entry in every four would fill half

    def suits(
        self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings
    ) -> NDArray[np.bool_]:
        crowded = np.add.reduceat(
            TwoFourWindows.crowded_fours(pattern, rows), np.arange(0, len(rows), layout.height)
        )
        return super().suits(pattern, rows, layout, settings) & (crowded == 0)

    def describe(self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings) -> str:
        if pattern.cols < layout.span:
            return f"2:4 needs {layout.span} columns, and the matrix has {pattern.cols}"
        if crowded := np.count_nonzero(TwoFourWindows.crowded_fours(pattern, rows)):
            return (
                f"{crowded / len(rows):.1%} of the rows have more than two entries in four adjacent columns"
            )
        return f"as 2:4, {super().describe(pattern, rows, layout, settings)}"

"""Windows whose values lie as Hopper's tensor cores read them from shared memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Refusal
from sdtvm.formats.windows import UNCUT, Windows
from sdtvm.matrix import Indices

SIDE = 64
"""The rows that a warpgroup multiplies, and the 16-bit values in a swizzled row of 128 bytes."""
_VECTOR = 8  # the values that stay together, and the rows after which the swizzle repeats


@dataclass(frozen=True)
class SwizzledWindows(Windows):
    """Steps of 64x64 values, row after row. A row's vectors of 8 values change places by its number.

    In small, with vectors of one value:

        a b c d      values   a b c d
        e f g h               f e h g
        i j k l               k l i j
        m n o p               p o n m

    No window is cut.
    """

    name = "swizzled"
    tile_height, tile_depth = 16, SIDE

    least_piece: int = UNCUT

    def __post_init__(self) -> None:
        if (self.height, self.depth) != (SIDE, SIDE):
            raise Refusal(f"a warpgroup's step is {SIDE}x{SIDE}, not {self.height}x{self.depth}")
        super().__post_init__()

    def _in_fragments(self, cells: Indices) -> tuple[Indices, dict[str, NDArray]]:
        row, place = np.indices((SIDE, SIDE))
        column = place ^ (row % _VECTOR * _VECTOR)
        return np.take(cells.reshape(-1, self.step_values), column * SIDE + row, axis=1).ravel(), {}

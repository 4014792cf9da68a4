"""Windows with at most two entries in every four adjacent columns, laid out for sparse tensor cores."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Refusal
from sdtvm.formats.blocks import blocks_of
from sdtvm.formats.format import PADDING
from sdtvm.formats.windows import BAND, Windows
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.grouping import expand
from sdtvm.matrix.memo import per_pattern

METADATA_WORDS = 16
"""Of one fragment: 2 bits for each of its 256 values."""

# For each mask of at most two among four columns, two ascending columns that cover it.
PAIRS = np.zeros((16, 2), np.uint8)
for _low, _high in itertools.combinations(range(4), 2):
    PAIRS[[0, 1 << _low, 1 << _high, 1 << _low | 1 << _high]] = _low, _high


@dataclass(frozen=True)
class TwoFourWindows(Windows):
    """Windows whose columns stay in fours. Of a four, a row keeps two values, each with 2 bits for its place:

        a . b .      values   a b      places   0 2
        . . c d               c d               2 3
        . e . .               e 0               1 3
        . . . .               0 0               2 3

    A four in which the whole window is empty is dropped.
    """

    name = "two_four"
    tile_height, tile_depth, span = 16, 32, 4

    @property
    def step_values(self) -> int:
        return self.height * self.depth // 2

    @property
    def step_metadata(self) -> int:
        return self.step_values // 16

    @staticmethod
    @per_pattern
    def crowded_fours(pattern: Pattern, rows: Indices) -> Indices:
        """For each row, its fours that hold more than two entries. A repeat goes to a four of its own."""
        fours = blocks_of(pattern, rows, 1, TwoFourWindows.span)
        owners = expand(fours.pattern.indptr)
        is_crowded = np.bincount(fours.block, minlength=len(owners)) > 2
        return np.bincount(owners[is_crowded], minlength=len(rows)).astype(np.int32)

    def _in_fragments(self, cells: Indices) -> tuple[Indices, dict[str, NDArray]]:
        """Lane `4 * group + member` holds the rows `8 * lower + group` in the fours `4 * half + member`.

        The places of one `group` and `half` share a word: 4 bits for each `member`, 16 for each `lower`.
        """
        cells = cells.reshape(-1, self.span, self.height)
        masks = sum((cells[:, column] != PADDING).view(np.uint8) << column for column in range(self.span))
        if (np.bitwise_count(masks) > 2).any():
            raise Refusal("a row has more than two entries in four adjacent columns")
        places = PAIRS[masks].transpose(0, 2, 1)
        entries = np.take_along_axis(cells, places, axis=1)

        strips = self.height // self.tile_height, 2, BAND
        codes = (places[:, 0] | places[:, 1] << 2).reshape(-1, 2, 4, *strips)
        codes = np.einsum("...hmslg->...sghlm", codes).ravel()
        entries = np.einsum("...hmoslg->...sgmhlo", entries.reshape(-1, 2, 4, 2, *strips)).ravel()
        return entries, {"metadata": (codes[0::2] | codes[1::2] << 4).view(np.int32)}

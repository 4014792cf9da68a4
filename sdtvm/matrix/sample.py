"""A small sample of a pattern that keeps its local structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.grouping import changes
from sdtvm.matrix.similarity import scramble

HEIGHT, WIDTH = 192, 96
"""The sample is made of whole tiles of this size. Any block that divides them is seen whole too."""

_ENTRIES = 30_000  # more are steadier and slower
_LEAST_BANDS, _MOST_BANDS = 6, 160


@dataclass(frozen=True, eq=False)
class Sample:
    """Entries of some bands of rows, in the order of their rows."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]

    @staticmethod
    def of(pattern: Pattern) -> Sample:
        """One band from each of some equal stretches. Where rows are long, only some of the columns."""
        bands = -(-pattern.rows // HEIGHT)
        count = min(max(bands * _ENTRIES // max(pattern.nnz, 1), _LEAST_BANDS), _MOST_BANDS, bands)
        bounds = np.arange(count + 1) * bands // max(count, 1)
        # At random within a stretch, since an even stride could fall in step with the matrix.
        chosen = bounds[:-1] + scramble(bounds[1:]) % np.diff(bounds)
        rows = (chosen[:, None] * HEIGHT + np.arange(HEIGHT)).ravel()
        rows = rows[rows < pattern.rows]
        starts, stops = (pattern.indptr[np.minimum(b * HEIGHT, pattern.rows)] for b in (chosen, chosen + 1))
        columns = np.concatenate(
            [pattern.indices[:0], *map(pattern.indices.__getitem__, map(slice, starts, stops))]
        )
        kept = np.arange(len(columns))
        if len(columns) > 2 * _ENTRIES:
            marks = scramble(columns // WIDTH)
            # Few columns cannot be thinned so, and are cut off.
            limit = np.quantile(marks[:: len(marks) // 1000], _ENTRIES / len(marks), method="lower")
            kept = np.flatnonzero(marks <= limit)[: 4 * _ENTRIES]
        owners = np.searchsorted(np.cumsum(pattern.lengths_of(rows)), kept, "right")
        return Sample(rows[owners], columns[kept].astype(np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def per_block(self, height: int, width: int = 1) -> float:
        """The entries in an occupied block of this shape."""
        keys = np.sort(self.rows // height << 32 | self.columns // width)
        return len(keys) / np.count_nonzero(changes(keys)) if len(keys) else 1.0

    def fill(self, height: int, width: int = 1) -> float:
        return min(self.per_block(height, width) / (height * width), 1.0)

    def by_row(self, combine: np.ufunc, numbers: NDArray) -> NDArray:
        """A number of each entry, combined for each row that has any."""
        return combine.reduceat(numbers, np.flatnonzero(changes(self.rows)))

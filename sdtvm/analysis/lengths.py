"""The histogram of a pattern's row lengths."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.ir.emit import Array, Variable, as_long_as, let, otherwise, when
from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, empty, kernel, zeros

EXACT = 256
"""Each length up to this has a bucket to itself. Beyond it, 8 equal buckets reach each next power of two."""

_BUCKETS = EXACT + 1 + 8 * (31 - 8)


@dataclass(frozen=True, eq=False)
class RowLengths:
    """Of the buckets that have rows, ascending."""

    rows: NDArray[np.int64]
    entries: NDArray[np.int64]
    means: NDArray[np.float64]
    longest: int

    @cached_property
    def median(self) -> float:
        if not len(ends := self.rows.cumsum()):
            return 0.0
        return float(self.means[ends.searchsorted([(ends[-1] - 1) // 2, ends[-1] // 2], "right")].sum()) / 2

    @cached_property
    def spread(self) -> float:
        """The standard deviation over the mean."""
        total, squares = float(self.entries.sum()), float(self.entries @ self.means)
        return math.sqrt(max(squares * int(self.rows.sum()) / total**2 - 1, 0)) if total else 0.0

    def rows_over(self, length: float) -> int:
        """As `entries_over`, it is exact where a bucket ends."""
        return int(self.rows[self.means.searchsorted(length, "right") :].sum())

    def entries_over(self, length: float) -> int:
        return int(self.entries[self.means.searchsorted(length, "right") :].sum())


@per_pattern
def row_lengths(pattern: Pattern) -> RowLengths:
    indptr = pattern.compact.vectors.indptr
    found = zeros(indptr, 2 * _BUCKETS + 1)
    _tally_lengths(len(indptr) - 1, indptr, found[:-1], found[-1:])
    found = np.asarray(found, np.int64)
    rows, entries = found[:_BUCKETS], found[_BUCKETS:-1]
    rows[0] += pattern.rows - (len(indptr) - 1)
    entries[: EXACT + 1] = rows[: EXACT + 1] * np.arange(EXACT + 1)
    filled = rows.nonzero()[0]
    rows, entries = rows[filled], entries[filled]
    return RowLengths(rows, entries, entries / rows, int(found[-1] or filled.max(initial=0)))


def each_length(pattern: Pattern) -> Any:
    """`pattern.lengths`, where the pattern is."""
    indptr = pattern.vectors.indptr
    _differences(pattern.rows, indptr, lengths := empty(indptr, pattern.rows))
    return lengths


@kernel
def _differences(step: Step, indptr: Array, lengths: Array) -> None:
    lengths[step.index] = indptr[step.index + 1] - indptr[step.index]


@kernel(tallies=("buckets",))
def _tally_lengths(step: Step, indptr: Array, buckets: Array, longest: Array) -> None:
    length = let("length", indptr[step.index + 1] - indptr[step.index])
    with when(length <= EXACT):
        step.add(buckets, length)
    with otherwise():
        leading, bucket = Variable("leading", (length - 1) >> 5), Variable("bucket", EXACT + 1 - 8)
        with as_long_as(leading.value >= 16):
            leading.value, bucket.value = leading.value >> 1, bucket.value + 8
        step.add(buckets, bucket.value + leading.value)
        step.add(buckets, _BUCKETS + bucket.value + leading.value, length)
        step.maximum(longest, 0, length)

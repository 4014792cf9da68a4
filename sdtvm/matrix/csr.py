"""The one form in which the compiler sees a sparse matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Indices = NDArray[np.int32]

MAX_INDEX = 2**31 - 1

# With fewer rows, or fewer for each entry, it is affordable to analyse them all for every strategy.
_HYPERSPARSE_ROWS, _HYPERSPARSE_ROWS_PER_ENTRY = 1 << 20, 4
_SCANNED_ROWS = 1 << 16  # at once: the temporary arrays of this many stay in the cache


class Vectors(NamedTuple):
    """A pattern's arrays, on the GPU or on the host."""

    indptr: Any
    indices: Any
    order: Any


def are_hypersparse(rows: int, entries: int) -> bool:
    """Whether the rows are very many, and far outnumber the entries. Most are then empty."""
    return rows >= max(_HYPERSPARSE_ROWS, _HYPERSPARSE_ROWS_PER_ENTRY * entries)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a matrix's entries lie, grouped by row.

    Within a row, entries keep the caller's order: they may be unsorted or repeated.
    The arrays are checked, and private to sdtvm.
    """

    shape: tuple[int, int]
    indptr: Indices
    indices: Indices
    order: Indices | None = None
    """For each entry, its place in the caller's order. None where the two orders agree."""

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def cols(self) -> int:
        return self.shape[1]

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @property
    def vectors(self) -> Vectors:
        """The arrays where they lie. On a GPU, asking for any NumPy array copies that to the host."""
        return Vectors(self.indptr, self.indices, self.order)

    @property
    def on_host(self) -> Pattern:
        """The same pattern, whose `vectors` are NumPy's."""
        return self

    @property
    def is_in_order(self) -> bool:
        return self.order is None

    def bare(self) -> Pattern:
        """The same arrays, without what analyses have cached on them."""
        return replace(self)

    @cached_property
    def lengths(self) -> Indices:
        """The number of entries in each row."""
        return np.diff(self.indptr)

    def lengths_of(self, rows: NDArray[np.integer]) -> Indices:
        """`lengths[rows]`, in time and memory that follow these rows alone."""
        return self.indptr[1:][rows] - self.indptr[:-1][rows]

    @property
    def is_hypersparse(self) -> bool:
        return are_hypersparse(self.rows, self.nnz)

    @cached_property
    def filled_rows(self) -> Indices:
        """The rows that have entries, ascending."""
        return self._rows_where(np.less, np.empty(min(self.rows, self.nnz), np.int32)).copy()

    @cached_property
    def empty_rows(self) -> Indices:
        """The others, ascending."""
        return self._rows_where(np.equal, np.empty(self.rows - len(self.filled_rows), np.int32))

    def _rows_where(self, compare: np.ufunc, out: Indices) -> Indices:
        """The rows whose start and end compare so, in the start of `out`."""
        count = 0
        for first in range(0, self.rows, _SCANNED_ROWS):
            bounds = self.indptr[first : first + _SCANNED_ROWS + 1]
            found = np.flatnonzero(compare(bounds[:-1], bounds[1:]))
            np.add(found, first, out=out[count : count + len(found)], casting="unsafe")
            count += len(found)
        return out[:count]

    @property
    def compact(self) -> Pattern:
        """What analyses read: the `filled_rows` alone if the pattern is hypersparse, and else all of it."""
        return self._without_empty_rows if self.is_hypersparse else self

    @property
    def compact_rows(self) -> Indices:
        """For each row of `compact`, its number here."""
        return self.filled_rows if self.is_hypersparse else np.arange(self.rows, dtype=np.int32)

    @cached_property
    def _without_empty_rows(self) -> Pattern:
        indptr = np.concatenate([self.indptr[self.filled_rows], self.indptr[-1:]])
        return Pattern((len(self.filled_rows), self.cols), indptr, self.indices, self.order)

    @property
    def mean_length(self) -> float:
        return self.nnz / max(self.rows, 1)

    @cached_property
    def max_length(self) -> int:
        return int(self.compact.lengths.max(initial=0))

    @cached_property
    def column_bounds(self) -> tuple[Indices, Indices]:
        """Each row's lowest and highest column. An empty row has MAX_INDEX and 0."""
        lowest, highest = np.full(self.rows, MAX_INDEX, np.int32), np.zeros(self.rows, np.int32)
        filled = self.lengths > 0
        if self.nnz:
            lowest[filled] = np.minimum.reduceat(self.indices, self.indptr[:-1][filled])
            highest[filled] = np.maximum.reduceat(self.indices, self.indptr[:-1][filled])
        return lowest, highest

    def entries_of(self, rows: NDArray[np.integer], dtype: DTypeLike = np.int32) -> NDArray:
        """The entries of these rows, one row after another. Rows that repeat may need a wider `dtype`."""
        starts = self.indptr[rows]
        lengths = self.indptr[1:][rows] - starts
        entries = np.repeat(starts - (np.cumsum(lengths, dtype=dtype) - lengths), lengths)
        entries += np.arange(len(entries), dtype=dtype)
        return entries


@dataclass(frozen=True, eq=False)
class Matrix:
    """A pattern and its values, in the caller's order."""

    pattern: Pattern
    values: Any
    """A vector, where the pattern is."""
    was_sorted: bool | None = None
    """Whether the caller's indices ascended, if taking them in has told."""

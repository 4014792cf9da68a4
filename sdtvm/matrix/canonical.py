"""A pattern with its rows sorted and its repeats merged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix.csr import Indices, Pattern
from sdtvm.matrix.grouping import expand


@dataclass(frozen=True, eq=False)
class Canonical:
    """The merged pattern, and the way to its values: entry i sums `given[order[runs[i]:runs[i + 1]]]`."""

    pattern: Pattern
    order: Indices | None = None
    """None where the caller's order is already sorted."""
    runs: Indices | None = None
    """None where nothing repeats."""

    def values(self, given: NDArray) -> NDArray:
        """Repeats are added in the caller's order, in double precision."""
        ordered = given if self.order is None else given[self.order]
        if self.runs is None:
            return ordered
        places, merged = expand(self.runs), np.empty(len(self.runs) - 1, given.dtype)
        with np.errstate(over="ignore"):
            merged.real = np.bincount(places, ordered.real)
            if given.dtype.kind == "c":
                merged.imag = np.bincount(places, ordered.imag)
        return merged


def canonical(pattern: Pattern) -> Canonical:
    indices, order = pattern.indices, pattern.order
    if np.any((indices[1:] < indices[:-1]) & ~row_starts(pattern)[1:]):
        places = np.arange(pattern.nnz, dtype=np.int32) if order is None else order
        # Stable, so that repeats keep their order; and quick, since the rows are already in order.
        by_column = np.argsort(
            (expand(pattern.compact.indptr).astype(np.int64) << 32) | indices, kind="stable"
        )
        indices, order = indices[by_column], places[by_column]
    indptr, starts = distinct_runs(pattern, indices)
    if len(starts) == pattern.nnz:
        return Canonical(Pattern(pattern.shape, pattern.indptr, indices), order)
    runs = np.concatenate([starts, [pattern.nnz]], dtype=np.int32)
    return Canonical(Pattern(pattern.shape, indptr, indices[starts]), order, runs)


def distinct_runs(pattern: Pattern, keys: Indices) -> tuple[Indices, NDArray[np.intp]]:
    """Each row's runs of equal keys: their row pointers, and each one's first entry."""
    is_first = row_starts(pattern)
    is_first[1:] |= keys[1:] != keys[:-1]
    starts = np.flatnonzero(is_first)
    if len(starts) == pattern.nnz:
        return pattern.indptr, starts
    indptr = np.searchsorted(starts, pattern.compact.indptr).astype(np.int32)
    if pattern.is_hypersparse:  # an empty row starts where the next filled one does
        indptr = np.repeat(indptr, np.diff(pattern.filled_rows, prepend=-1, append=pattern.rows))
    return indptr, starts


def row_starts(pattern: Pattern) -> NDArray[np.bool_]:
    """Whether each entry is the first of its row."""
    is_first = np.zeros(pattern.nnz + 1, np.bool_)
    is_first[pattern.compact.indptr] = True
    return is_first[:-1]

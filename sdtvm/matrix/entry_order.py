"""Putting the values of a matrix into the entry order of another with the same pattern."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.canonical import canonical
from sdtvm.matrix.csr import Indices, Matrix, Pattern


@dataclass(frozen=True, eq=False)
class EntryOrder:
    """A pattern without its indices, so that an export can hold it at little cost."""

    shape: tuple[int, int]
    nnz: int
    digest: str
    """Of the row pointers and the sorted columns, with their repeats."""
    places: Indices | None
    """For each entry in sorted order, its place in the caller's. None where the two agree."""

    @staticmethod
    def of(pattern: Pattern) -> EntryOrder:
        merged, digest = canonical(pattern), hashlib.sha256()
        for array in (merged.pattern.indptr, merged.pattern.indices, merged.runs):
            digest.update(b"" if array is None else np.ascontiguousarray(array, np.int32).data)
        return EntryOrder(pattern.shape, pattern.nnz, digest.hexdigest(), merged.order)

    def has_pattern_of(self, other: EntryOrder) -> bool:
        return (self.shape, self.digest) == (other.shape, other.digest)

    def has_order_of(self, other: EntryOrder) -> bool:
        own, theirs = (np.arange(self.nnz) if o.places is None else o.places for o in (self, other))
        return np.array_equal(own, theirs)

    def values_of(self, matrix: Matrix, role: str) -> NDArray:
        """Repeats of an entry are matched in the order in which they come."""
        theirs = EntryOrder.of(matrix.pattern)
        if not self.has_pattern_of(theirs):
            raise InputError(
                f"{role} has another pattern than the kernel: {self._difference(theirs)}; "
                "for a new pattern call rebind, or build"
            )
        values = matrix.values if theirs.places is None else matrix.values[theirs.places]
        if self.places is None:
            return values
        placed = np.empty_like(values)
        placed[self.places] = values
        return placed

    def _difference(self, other: EntryOrder) -> str:
        if other.shape != self.shape:
            return f"its shape is {other.shape}, not {self.shape}"
        if other.nnz != self.nnz:
            return f"it stores {other.nnz:,} entries, not {self.nnz:,}, counting repeats and zeros"
        return "its entries lie elsewhere"

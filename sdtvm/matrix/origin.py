"""Noticing that the caller's matrix no longer has the entry order that a kernel took from it.

SciPy and CuPy sort a matrix in place, and merge its repeats, in calls that seem only to read it, such as
`abs` and `spsolve`. An array that is then made from its `data` is in another order than the kernel's.
"""

from __future__ import annotations

import copy
import weakref
import zlib
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.csr import Pattern
from sdtvm.matrix.entry_order import EntryOrder

_SORTED_IN_PLACE = ("csr", "csc", "coo", "bsr")


class Change(Enum):
    ORDER = auto()
    PATTERN = auto()


class Origin:
    """It does not keep the matrix alive."""

    def __init__(self, A: Any, pattern: Pattern) -> None:
        self._matrix, self._pattern = weakref.ref(A), replace(pattern)
        self._is_on_host = isinstance(A.data, np.ndarray)
        # A may be a passing view, such as C.T, whose arrays outlive it and are sorted through their owner.
        shares_arrays = self._is_on_host and A.format != "coo"  # COO gets new arrays when it is sorted
        self._view = copy.copy(A) if shares_arrays and not _is_sorted(A.indptr, A.indices) else None
        self._flags, self._checksums = _flags(A), self._checksums_of(A)
        self._change: Change | None = None

    @staticmethod
    def of(A: Any, pattern: Pattern) -> Origin | None:
        """None for a kind of matrix that nothing reorders."""
        is_watched = getattr(A, "format", None) in _SORTED_IN_PLACE and hasattr(A, "sum_duplicates")
        return Origin(A, pattern) if is_watched else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # another process has no such matrix

    @property
    def matrix(self) -> Any:
        """As it is now, or None if it is gone."""
        A = self._matrix()
        return self._view if A is None else A

    @cached_property
    def order(self) -> EntryOrder:
        """As it was."""
        return EntryOrder.of(replace(self._pattern))

    def change(self, reads_indices: bool) -> Change | None:
        """Without reading them it takes no time, and sees only what was done by the matrix's own methods."""
        A = self.matrix
        if A is not None and (
            _flags(A) != self._flags or (reads_indices and self._checksums_of(A) != self._checksums)
        ):
            self._change = self._compare(A)
            self._flags, self._checksums = _flags(A), self._checksums_of(A)
        return self._change

    def _compare(self, A: Any) -> Change | None:
        from sdtvm.matrix.convert import entries_of  # here, since a loaded export needs no SciPy

        try:
            now = EntryOrder.of(entries_of(A).pattern)
        except InputError:  # its arrays serve some other purpose by now
            return Change.PATTERN
        if not now.has_pattern_of(self.order):
            return Change.PATTERN
        return None if now.has_order_of(self.order) else Change.ORDER

    def _checksums_of(self, A: Any) -> list[int]:
        """A GPU's indices are not read, since that would wait for it."""
        arrays = (A.coords if A.format == "coo" else (A.indptr, A.indices)) if self._is_on_host else ()
        return [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]


def _is_sorted(indptr: NDArray, indices: NDArray) -> bool:
    used = indices[: indptr[-1]]
    descents = (np.flatnonzero(used[1:] < used[:-1]) + 1).astype(indptr.dtype)
    return np.array_equal(indptr[np.searchsorted(indptr, descents)], descents)


def _flags(A: Any) -> tuple[Any, ...]:
    """The public properties would scan the indices, and leave their finding on the caller's matrix."""
    get = vars(A).get
    return get("_has_sorted_indices"), get("_has_canonical_format"), get("has_canonical_format")

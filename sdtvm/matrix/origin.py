"""Noticing that the caller's matrix no longer has the entry order that a kernel took from it.

SciPy and CuPy sort a matrix in place, and merge its repeats, in calls that seem only to read it, such as
`abs` and `spsolve`. An array that is then made from its `data` is in another order than the kernel's.

A sort by the matrix's own methods leaves a flag. One through another matrix that shares its arrays, as C and
C.T do, mends a pair of indices that was out of order. Both are seen at no cost. Any other change shows in a
checksum of the indices.
"""

from __future__ import annotations

import weakref
import zlib
from enum import Enum, auto
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.canonical import canonical
from sdtvm.matrix.csr import Matrix
from sdtvm.matrix.entry_order import EntryOrder

_SORTED_IN_PLACE = ("csr", "csc", "coo", "bsr")
# The public properties would scan the indices, and leave their finding on the caller's matrix.
_FLAGS = ("_has_sorted_indices", "_has_canonical_format", "has_canonical_format")


class Change(Enum):
    ORDER = auto()
    PATTERN = auto()


class _Attributes:
    """A matrix's, as they are now. When it goes, as in `C = abs(C)`, its flags and the `kept` ones stay."""

    def __init__(self, A: Any, kept: tuple[str, ...]) -> None:
        self.values, self._kept = vars(A), (*_FLAGS, *kept)

    def let_go(self, _: object) -> None:
        self.values = {name: self.values[name] for name in self._kept if name in self.values}

    def claim_sorted(self) -> bool:
        return any(map(self.values.get, _FLAGS))


class Origin:
    """Of a matrix that is gone it keeps only the indices, and only if they could still be sorted."""

    def __init__(self, A: Any, matrix: Matrix) -> None:
        self._pattern, self._format, self._data_shape = matrix.pattern.bare(), A.format, A.data.shape
        is_on_host, descent = isinstance(A.data, np.ndarray), None
        if matrix.was_sorted or (matrix.was_sorted is False and (A.format == "coo" or not is_on_host)):
            is_unsorted = not matrix.was_sorted
        elif A.format == "coo":  # which gets new arrays when it is sorted
            own = self._pattern.bare()
            is_unsorted = not own.is_in_order or _descent(own.indptr, own.indices) is not None
        else:
            descent = _descent(*(array if is_on_host else array.get() for array in (A.indptr, A.indices)))
            is_unsorted = descent is not None
        # A GPU's indices are never read again, since that would wait for it.
        self._names = () if not is_on_host else ("coords",) if A.format == "coo" else ("indptr", "indices")
        self._descent = descent if is_on_host else None
        self._attributes = _Attributes(A, self._names if self._descent else ())
        self.matrix = weakref.ref(A, self._attributes.let_go)
        self.was_unsorted = is_unsorted
        self._may_be_sorted = is_unsorted and not self._attributes.claim_sorted()
        self._checksums = self._find_checksums()
        self._change: Change | None = None

    @staticmethod
    def of(A: Any, matrix: Matrix) -> Origin | None:
        """None for a kind of matrix that nothing reorders."""
        is_watched = getattr(A, "format", None) in _SORTED_IN_PLACE and hasattr(A, "sum_duplicates")
        return Origin(A, matrix) if is_watched else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # another process has no such matrix

    def __deepcopy__(self, memo: dict[int, Any]) -> Origin:
        return self

    @cached_property
    def order(self) -> EntryOrder:
        """As it was."""
        return EntryOrder.of(self._pattern.bare())

    def change(self, reads_indices: bool = False) -> Change | None:
        if self._may_be_sorted and self._attributes.claim_sorted():
            # COO is merged as it is sorted. If that shortened it, an array of the old length is in no doubt.
            is_shorter = self._format == "coo" and canonical(self._pattern.bare()).runs is not None
            self._change, self._may_be_sorted = Change.PATTERN if is_shorter else Change.ORDER, False
            self._names, self._descent = (), None  # nothing can undo that
        if self._has_lost_descent() or (
            reads_indices and self._find_checksums() not in ([], self._checksums)
        ):
            self._change, self._checksums, self._descent = self._compare(), self._find_checksums(), None
        return self._change

    def require_order(self, role: str, reads_indices: bool = False) -> None:
        if self.change(reads_indices) is Change.ORDER:
            raise InputError(
                f"the matrix was sorted in place after the kernel was built, so {role} would not be in the "
                "order of its data; build again from the sorted one, or give update_values a sparse matrix"
            )

    def _has_lost_descent(self) -> bool:
        if (place := self._descent) is None:
            return False
        indices = self._attributes.values["indices"]
        return place >= len(indices) or indices[place - 1] <= indices[place]

    def _indices(self) -> list[NDArray]:
        """None at all if they are gone, or on a GPU."""
        values = self._attributes.values
        held = [values[name] for name in self._names if name in values]
        return list(*held) if self._format == "coo" else held

    def _find_checksums(self) -> list[int]:
        return [zlib.crc32(np.ascontiguousarray(array).data) for array in self._indices()]

    def _compare(self) -> Change | None:
        from sdtvm.matrix.sources import scipy_entries  # here, since a loaded export needs no SciPy

        first, second = self._indices()
        arrays = {"row": first, "col": second, "indptr": first, "indices": second}
        data = np.broadcast_to(False, self._data_shape)
        try:
            A = SimpleNamespace(format=self._format, shape=self._pattern.shape, data=data, **arrays)
            now = EntryOrder.of(scipy_entries(A).pattern)
        except InputError:  # its arrays serve some other purpose by now
            return Change.PATTERN
        if not now.has_pattern_of(self.order):
            return Change.PATTERN
        return None if now.has_order_of(self.order) else Change.ORDER


def _descent(indptr: NDArray, indices: NDArray) -> int | None:
    """The place of an index that is less than the one before it in its row."""
    used = indices[: indptr[-1]]
    places = (np.flatnonzero(used[1:] < used[:-1]) + 1).astype(indptr.dtype)
    inner = places[indptr[np.searchsorted(indptr, places)] != places]
    return int(inner[0]) if len(inner) else None

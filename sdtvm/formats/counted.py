"""Formats that are packed where the pattern lies, by count, scan and fill."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.rows import checked_rows
from sdtvm.formats.format import Format, Part
from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import last_per_pattern
from sdtvm.parallel import Vector
from sdtvm.runtime.vector import DeviceVector

_MOST_PARTS = 3  # of a plan in the library


@dataclass(frozen=True)
class Counted(Format):
    """Sizing a part counts its rows and entries, and packing it goes on from those counts."""

    def nbytes(self, pattern: Pattern, rows: Vector, itemsize: int) -> int:
        return self._nbytes(counts_of(pattern, self, rows), itemsize)

    def pack(self, pattern: Pattern, rows: Vector) -> Part:
        return self._fill(pattern, counts_of(pattern, self, rows))

    @abstractmethod
    def _count(self, pattern: Pattern, rows: Vector) -> Any:
        """Raises Refusal if the rows do not fit. The result must not refer to the pattern."""

    @abstractmethod
    def _nbytes(self, counts: Any, itemsize: int) -> int: ...

    @abstractmethod
    def _fill(self, pattern: Pattern, counts: Any) -> Part: ...


def block_work(pattern: Pattern, blocks: int, on_host: Callable[[], NDArray[np.integer]]) -> NDArray:
    """`Part.work`. A GPU balances its blocks itself, so there only their number matters."""
    if isinstance(pattern.vectors.indptr, DeviceVector):
        return np.ndarray((blocks,), np.int8, b"\1", strides=(0,))
    return on_host()


def _count(pattern: Pattern, layout: Counted, rows: Vector) -> Any:
    return layout._count(pattern, checked_rows(pattern, rows))


counts_of = last_per_pattern(_count, _MOST_PARTS)

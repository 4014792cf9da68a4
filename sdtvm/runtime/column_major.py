"""Column-major operands, which a kernel's own code moves into row-major order and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sdtvm.runtime.executor import Executor
from sdtvm.runtime.libraries import Library
from sdtvm.runtime.signature import MAX_SIZE

TRANSPOSE = "transpose_"
"""With the bytes of an element, the name of an entry point and of its binary."""


@dataclass(frozen=True)
class ColumnMajor:
    """An array on the executor's device, and a row-major copy from the same library."""

    executor: Executor
    library: Library
    copy: Any
    address: int
    pitch: int
    """The elements from one column's start to the next."""

    @staticmethod
    def of(executor: Executor, library: Library, array: Any) -> ColumnMajor | None:
        """None leaves the array to its library's copy. The copy is not filled."""
        size = library.dtype.itemsize
        if array.ndim != 2 or f"{TRANSPOSE}{size}" not in executor.program.entries:
            return None
        (address, (down, across)), (rows, cols) = library.layout(array), array.shape
        if down != size or address % size or across % size or not 0 < rows <= across // size <= MAX_SIZE:
            return None
        if not 0 < cols <= MAX_SIZE or not library.is_as_stored(array):
            return None
        return ColumnMajor(executor, library, library.empty((rows, cols), array), address, across // size)

    def read(self, stream: int) -> None:
        rows, cols = self.copy.shape
        self._move([self.address, self.library.layout(self.copy)[0]], (cols, rows, self.pitch, cols), stream)

    def write_back(self, stream: int) -> None:
        rows, cols = self.copy.shape
        self._move([self.library.layout(self.copy)[0], self.address], (rows, cols, cols, self.pitch), stream)

    def _move(self, addresses: list[int], sizes: tuple[int, ...], stream: int) -> None:
        self.executor.run(f"{TRANSPOSE}{self.library.dtype.itemsize}", addresses, sizes, stream)

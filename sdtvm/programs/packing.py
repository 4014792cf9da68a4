"""A packed matrix, as a kernel reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sdtvm.runtime.vector import Vector

ROW_ORDER = "row_order"
"""The name by which a kernel knows `Packing.row_order`."""
COLUMN_ORDER = "column_order"
"""And `Packing.column_order`."""
DENSE_OPERAND = "X"
"""And X, if that is a copy in this order."""
COLUMN_COUNT = "x_rows"
"""And the number of X's rows."""
ROW_LENGTHS = "row_lengths"
"""And `Packing.row_lengths`."""
UNIFORM = "uniform_position"
"""And `Packing.uniform_position`."""
MAPPED = "mapped"
"""The parameter that tells a kernel whether there is a `Packing.value_map`."""


@dataclass(frozen=True)
class PackedPart:
    """The arguments of one part. The kernel knows each as `<name>_<key>`."""

    name: str
    arrays: Mapping[str, Vector]
    sizes: Mapping[str, int]
    work: NDArray[np.integer]
    """The cost of each block."""
    carry_rows: int
    value_offset: int
    """Where the part's values start among all packed values."""


@dataclass(frozen=True)
class Packing:
    """The parts of a matrix, without its values."""

    shape: tuple[int, int]
    nnz: int
    parts: tuple[PackedPart, ...]
    value_map: Vector | None
    """For each packed value, its place in the caller's order, or -1 for padding. None if they agree."""
    row_order: Vector | None = None
    """For each row as the parts number it, the caller's row. None if they agree."""
    row_lengths: Vector | None = None
    """The entries in each of the caller's rows, if the operator's reduction needs them."""
    column_order: Vector | None = None
    """For each column as the parts number it, the caller's column. None if they agree."""
    uniform_position: int | None = None
    """Of the packed value that stands for all, for as long as they are equal."""

    @property
    def positions(self) -> int:
        """The number of packed values."""
        return self.nnz if self.value_map is None else len(self.value_map)

    def without_carries(self) -> Packing:
        """For a kernel that has nothing to combine where a row is cut."""
        return replace(self, parts=tuple(replace(part, carry_rows=0) for part in self.parts))

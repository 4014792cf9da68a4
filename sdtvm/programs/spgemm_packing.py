"""A packed sparse product, as its kernels read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix.canonical import Canonical

Phase = Literal["count", "columns", "values"]
PHASES: tuple[Phase, ...] = ("count", "columns", "values")

TILE_ROWS = 8192
"""The rows whose counts one GPU block sums."""
SPARE_VALUES = 1024
"""Zeros after an operand's values, into which the padding of a product map's tile may read."""


@dataclass(frozen=True, eq=False)
class Bins:
    """The rows in the order of their bins, and the table of blocks. See `sdtvm.formats.spgemm.bins`."""

    rows: Any
    blocks: Any
    """Vectors, where the matrices lie."""
    cuts: tuple[int, ...]
    """The first block of each launch, then the number of blocks."""
    room_words: int
    """The fast memory of one thread."""
    workspace_words: int

    def room_bytes(self, threads: int) -> int:
        return 4 * self.room_words * threads


@dataclass(frozen=True, eq=False)
class ProductMap:
    """Where the products of some rows go. See `sdtvm.formats.spgemm.product_map`."""

    is_mapped: NDArray[np.bool_]
    """For each row."""
    arrays: Mapping[str, Any]
    """By the kernel's names for them. There are none if no product is mapped."""
    workspace_words: int
    """In which the pieces of long runs meet."""

    @property
    def nbytes(self) -> int:
        return 4 * self.workspace_words + sum(array.nbytes for array in self.arrays.values())


@dataclass(frozen=True, eq=False)
class SpgemmPacking:
    """Everything but the values. Only a product map holds anything that comes from C."""

    shape: tuple[int, int]
    A: Canonical
    B: Canonical
    arrays: Mapping[str, Any]
    """B's masks and the rows' windows, by the kernels' names for them."""
    finding: Bins
    """For the count and the columns."""
    placing: Bins
    """For the values of the rows that are not mapped."""
    product_map: ProductMap | None = None

    @property
    def bins(self) -> dict[str, Bins]:
        """For each phase."""
        return {"count": self.finding, "columns": self.finding, "values": self.placing}


def tile_count(rows: int) -> int:
    return max(-(-rows // TILE_ROWS), 1)

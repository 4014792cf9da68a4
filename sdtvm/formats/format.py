"""What every format is, and what it packs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdtvm.analysis.rows import PADDING as PADDING
from sdtvm.errors import Refusal
from sdtvm.matrix import MAX_INDEX, Indices, Pattern
from sdtvm.plan import require_power_of_two

ROW_COST = 4
"""What starting and storing a row costs a CPU thread, counted in entries."""

CHUNK = 1 << 16
"""The positions handled at once where NumPy needs a temporary array: this many stay in the cache."""

# A lane computes the positions of a whole batch before it masks them, so they must not overflow.
_MAX_POSITIONS = MAX_INDEX - (1 << 20)
_MOST_SLOTS = 1 << 15  # a team's size and rank share a word


@dataclass(frozen=True)
class Part:
    """Some rows of a matrix, packed in one format."""

    arrays: Mapping[str, Any]
    """The arrays that the kernel reads, by the names that the format's walk uses. They may lie on its GPU."""
    entries: Any
    """For each position, the pattern's entry that lies there, or PADDING. None for CSR's own order."""
    work: NDArray[np.integer]
    """The cost of each block, by which CPU threads are balanced."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The integers that the kernel takes as arguments."""
    carry_rows: int = 0
    """Of scratch memory: one for each leading block that holds a `Cut`, or each place of a `Split`."""
    uniform_position: int | None = None
    """The position that `Walk.uniform` names. It is set only in a plan's first part."""


@dataclass(frozen=True)
class Format(ABC):
    """A layout of rows in blocks of `slots` slots. It holds no matrix data."""

    name: ClassVar[str]
    splits_rows: ClassVar[bool] = False
    """Whether its walk has a `Split`, whose scratch memory `split_places` then gives."""
    slots: int
    """On a GPU it is the same in all parts of a plan."""

    @abstractmethod
    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        """The bytes that `rows` would take with their values and value map, found without packing.

        Raises Refusal if the rows do not fit the format.
        """

    @abstractmethod
    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        """Lay out the entries of `rows`. A format that groups rows takes them in this order."""

    @property
    def tile_capacity(self) -> int:
        """The rows of X that a GPU sets aside for its walk's `Tile`."""
        return 0

    @property
    def team_totals(self) -> int:
        """The rows of totals that a GPU sets aside for its walk's `Team`: `height * (slots + 1)`."""
        return 0

    def split_places(self, pattern: Pattern, rows: Indices) -> int:
        """The rows of scratch memory that its walk's `Split` takes, found without packing."""
        return 0

    def require_slots(self) -> None:
        """For a format that finds a slot's row and lane by shifts."""
        require_power_of_two("slots", self.slots, _MOST_SLOTS)

    def require_whole(self, pattern: Pattern, rows: Sized) -> None:
        """For a format that has no table of rows, and so keeps them all, in the matrix's own order."""
        if len(rows) != pattern.rows:
            raise Refusal(f"{self.name} holds a whole matrix, not {len(rows):,} of its {pattern.rows:,} rows")

    def require_addressable(self, what: str, count: int) -> None:
        if count > _MAX_POSITIONS:
            raise Refusal(f"{self.name} would need {count:,} {what}; 32-bit offsets reach {_MAX_POSITIONS:,}")


def ceil_log2(counts: ArrayLike) -> NDArray[np.int32]:
    """The least s with 2**s >= count, and 0 for a count of 0."""
    return np.frexp(np.maximum(counts, 1) - 1)[1]


def offsets(counts: NDArray[np.integer | np.bool_]) -> Indices:
    """Where each count starts when they are laid end to end, then their sum."""
    starts = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=starts[1:])
    return starts


def look_up(table: NDArray, positions: Indices, padding: float) -> NDArray:
    """`table[positions]`, with `padding` wherever the position is PADDING."""
    if not len(table):
        return np.full((len(positions), *table.shape[1:]), padding, table.dtype)
    found = np.empty((len(positions), *table.shape[1:]), table.dtype)
    for start in range(0, len(positions), CHUNK):
        wanted, out = positions[start : start + CHUNK], found[start : start + CHUNK]
        table.take(wanted, axis=0, out=out, mode="clip")
        if wanted.min() < 0:
            np.putmask(out, np.repeat(wanted < 0, out[0].size), padding)
    return found


def grouped(rows: Indices, height: int) -> Indices:
    """The rows on the axes group and fellow, with PADDING in a short last group."""
    return np.pad(rows, (0, -len(rows) % height), constant_values=PADDING).reshape(-1, height)

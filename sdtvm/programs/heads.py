"""How the heads of a head-wise operator, and each head's columns, are laid over a slot's threads."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sdtvm.plan import WARP, Tiling, power_of_two_above

_BASE_REGISTERS = 24  # addresses, counters and the temporaries of a score


@dataclass(frozen=True)
class Footprint:
    """The widths of what an operator holds for one head."""

    state: tuple[int, ...]
    resident: tuple[int, ...]
    """Of what it reads once for a row."""
    gathered: tuple[int, ...]
    """Of what it reads for each entry."""

    @property
    def widest(self) -> int:
        return max(self.state + self.resident + self.gathered)


@dataclass(frozen=True)
class HeadLayout:
    """With 4 column lanes, vectors of 2, and heads of 8 columns in 2 repeats:

    head      0 . . . . . . .   1 . . . . . . .
    lane      0 0 1 1 0 0 1 1   2 2 3 3 2 2 3 3
    register  0 1 0 1 2 3 2 3   0 1 0 1 2 3 2 3

    Every lane of a head holds its own copy of what has a width of 1.
    """

    tiling: Tiling
    footprint: Footprint

    @property
    def lanes(self) -> int:
        """Of one head."""
        width = self.footprint.widest
        needed = -(-width // (self.vector(width) * self.tiling.repeats))
        return min(power_of_two_above(needed), self.tiling.column_lanes)

    @property
    def heads(self) -> int:
        """Of one tile."""
        return self.tiling.column_lanes // self.lanes

    def vector(self, width: int) -> int:
        return math.gcd(width, self.tiling.vector)

    def repeats(self, width: int) -> int:
        return -(-width // (self.lanes * self.vector(width)))

    def own(self, width: int) -> int:
        """The elements that a thread holds of so many."""
        return self.repeats(width) * self.vector(width)

    def registers(self, batch: int, itemsize: int) -> int:
        """Roughly what a thread needs to have a batch of entries in flight."""

        def words(widths: Iterable[int], size: int) -> int:
            return sum(-(-self.own(width) * size // 4) for width in widths)

        footprint = self.footprint
        held = words(footprint.state + footprint.resident, max(itemsize, 4))
        return _BASE_REGISTERS + held + batch * (words(footprint.gathered, itemsize) + 2)

    def shared_bytes(self, itemsize: int) -> int:
        """In which the warps of a row merge their states."""
        warps = self.tiling.threads // WARP
        return warps * self.tiling.column_lanes * sum(map(self.own, self.footprint.state)) * max(itemsize, 4)

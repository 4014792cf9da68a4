"""Running sums: from the counts of some lists to where each starts when they are laid end to end."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.ir.scans import scan_warp
from sdtvm.parallel.kernel import kernel
from sdtvm.parallel.step import Step
from sdtvm.parallel.vectors import empty
from sdtvm.plan import WARP
from sdtvm.runtime.vector import DeviceVector, Vector

if TYPE_CHECKING:
    from tvm.ir import Expr

# Each tile adds up the sums of all before it, so they must be few. A GPU needs many, to have work for all.
_LEAST_TILE, _MOST_TILES, _MOST_CPU_TILES = 256, 2048, 64


@dataclass(frozen=True, eq=False)
class Offsets:
    starts: Any
    """One more than the counts. In int32 they are of no use if the total passes 2**31."""
    _total: Vector

    @cached_property
    def total(self) -> int:
        """Reading it waits for a GPU."""
        return int(np.asarray(self._total)[0])


def scan(counts: Vector, dtype: DTypeLike = np.int32) -> Offsets:
    length, most = len(counts), _MOST_TILES if isinstance(counts, DeviceVector) else _MOST_CPU_TILES
    tile = max(-(-length // (most * WARP)) * WARP, _LEAST_TILE)
    tiles = max(-(-length // tile), 1)
    starts, sums = empty(counts, length + 1, dtype), empty(counts, tiles, np.int64)
    earlier, total = sums[:-1], sums[-1:]
    _sum_tiles(tiles - 1, counts, earlier, tile)
    _scan_tiles(tiles, counts, earlier, starts, total, tile, length)
    return Offsets(starts, total)


def across_lanes(step: Step, number: Expr) -> tuple[Expr, Expr]:
    """The sum of the number over the step's lanes before this one, and over all of them."""
    return (number * 0, number) if step.lanes == 1 else scan_warp(number, step.lane, WARP)


def most_of_lanes(step: Step, number: Expr) -> Expr:
    """In the step's last lane, the largest of its lanes' numbers. In the others, 0."""
    number = let("number", number)
    for distance in (1 << level for level in range(step.lanes.bit_length() - 1)):
        number = let("number", tirx.max(number, intrinsics.from_below(number, distance)))
    return number if step.lanes == 1 else tirx.Select(step.lane == WARP - 1, number, number * 0)


def _sum_of(step: Step, numbers: Array, count: Int) -> Expr:
    own = Variable("own", 0, "int64")
    for place in loop("place", step.lane, count, step.lanes):
        own.value += numbers[place].astype("int64")
    return across_lanes(step, own.value)[1]


@kernel(in_warps=True)
def _sum_tiles(step: Step, counts: Array, sums: Array, tile: Int) -> None:
    total = _sum_of(step, counts.from_(step.index * tile), tile)
    with when(step.lane == 0):
        sums[step.index] = total


@kernel(in_warps=True)
def _scan_tiles(
    step: Step, counts: Array, sums: Array, starts: Array, total: Array, tile: Int, length: Int
) -> None:
    running, first = Variable("running", _sum_of(step, sums, step.index)), let("first", step.index * tile)
    size = let("size", tirx.min(tile, length - first))
    for turn in loop("turn", 0, size, step.lanes):
        place = let("place", turn + step.lane)
        count = let("count", tirx.if_then_else(place < size, counts[first + place].astype("int64"), 0))
        before, own = across_lanes(step, count)
        with when(place < size):
            starts[first + place] = (running.value + before).astype(starts.dtype)
        running.value += own
    with when(tirx.all(first + size == length, step.lane == 0)):
        starts[length], total[0] = running.value.astype(starts.dtype), running.value

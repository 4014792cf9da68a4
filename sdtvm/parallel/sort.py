"""A stable radix sort. Each pass counts the digits of every tile, scans the counts, and fills."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.parallel.kernel import kernel
from sdtvm.parallel.scan import across_lanes, scan
from sdtvm.parallel.step import Step
from sdtvm.parallel.vectors import empty
from sdtvm.runtime.vector import DeviceVector, Vector

if TYPE_CHECKING:
    from tvm.ir import Expr

_DIGIT_BITS = 8
# In keys. A warp takes its tile in turns, so short ones finish sooner, and long ones write whole sectors.
_LEAST_TILE, _MOST_TILE, _ENOUGH_TILES = 256, 4096, 2048
_CPU_TILE = 1 << 15


class Sorted(NamedTuple):
    keys: Any
    items: Any


def sort_by(keys: Vector, bound: int, items: Vector | None = None) -> Sorted:
    """Integers from 0 up to `bound`, and their int32 items, which by default are their places."""
    for shift, width in _digits(bound):
        (keys, items), _ = _sort_by_digit(keys, items, shift, width)
    return Sorted(keys, items)


def sort_tiles(keys: Vector, bound: int, items: Vector, tile: int) -> Sorted:
    """As `sort_by` within each `tile` adjacent keys. A warp takes a whole tile, in one launch a digit."""
    length = len(keys)
    for shift, width in _digits(bound):
        result = Sorted(empty(keys, length, keys.dtype), empty(keys, length))
        _sort_tile(-(-length // tile), keys, items, *result, tile, length, shift, width)
        keys, items = result
    return Sorted(keys, items)


def group_by(labels: Vector, groups: int, items: Vector | None = None) -> tuple[Any, NDArray[np.int32]]:
    """As `sort_by` for up to 256 labels: the items, and on the host where each group starts and all end."""
    if groups > 1 << _DIGIT_BITS:
        raise InputError(f"group_by takes up to {1 << _DIGIT_BITS} labels, not {groups:,}; use sort_by")
    (_, items), bounds = _sort_by_digit(labels, items, 0, max(groups - 1, 1).bit_length())
    return items, np.append(np.asarray(bounds)[:groups], np.int32(len(labels)))


def _digits(bound: int) -> list[tuple[int, int]]:
    """The first bit and the width of each. Equal ones make the smallest tables."""
    bits = max(int(bound) - 1, 1).bit_length()
    width = -(-bits // -(-bits // _DIGIT_BITS))
    return [(shift, width) for shift in range(0, bits, width)]


def _sort_by_digit(keys: Vector, items: Vector | None, shift: int, bits: int) -> tuple[Sorted, Vector]:
    length = len(keys)
    tile = min(max(length // _ENOUGH_TILES, _LEAST_TILE), _MOST_TILE)
    tile = tile if isinstance(keys, DeviceVector) else _CPU_TILE
    tiles = max(-(-length // tile), 1)
    layout = tile, tiles, length, shift, bits
    _count_digits(tiles, keys, counts := empty(keys, tiles << bits), *layout)
    result, bounds = Sorted(empty(keys, length, keys.dtype), empty(keys, length)), empty(keys, 1 << bits)
    has_items, items = items is not None, counts if items is None else items  # so that one binary serves
    _move_by_digit(tiles, keys, items, has_items, scan(counts).starts, *result, bounds, *layout)
    return result, bounds


def stable_places(
    step: Step, keys: Any, counters: Array, tile: Int, length: Int, shift: Int, bits: Int
) -> Iterator[tuple[Expr, Expr, Expr]]:
    """For each key of the step's tile: its index, itself, and its digit's counter, which then goes up."""
    first = let("first", step.index * tile)
    size = let("size", tirx.min(tile, length - first))
    for turn in loop("turn", 0, size, step.lanes):
        index, is_key = let("index", first + tirx.min(turn + step.lane, size - 1)), turn + step.lane < size
        key = let("key", keys[index])
        digit = let("digit", (key >> shift).astype("int32") & ((1 << bits) - 1))
        rank, count = _among_lanes(step, digit, bits, is_key)
        step.sync()
        place = let("place", counters[digit] + rank)
        step.sync()
        with when(is_key):
            with when(ir.as_expr(rank + 1 == count)):
                counters[digit] = place + 1
            yield index, key, place
    step.sync()


def _among_lanes(step: Step, digit: Expr, bits: Int, is_key: Expr) -> tuple[Int, Int]:
    """Of the lanes that have this digit, how many come before this one, and how many there are."""
    if step.lanes == 1:
        return 0, 1
    peers = Variable("peers", intrinsics.ballot(is_key))
    for bit in loop("bit", 0, bits):
        is_set = let("is_set", tirx.NE((digit >> bit) & 1, 0))
        votes = intrinsics.ballot(is_set)
        peers.value &= tirx.Select(is_set, votes, ~votes)
    below = (ir.const(1, "uint32") << ir.as_expr(step.lane).astype("uint32")) - 1
    rank, count = (tirx.popcount(own).astype("int32") for own in (peers.value & below, peers.value))
    return let("rank", rank), let("count", count)


@kernel(in_warps=True)
def _count_digits(
    step: Step, keys: Array, counts: Array, tile: Int, tiles: Int, length: Int, shift: Int, bits: Int
) -> None:
    counters = step.scratch("counters", 1 << _DIGIT_BITS)
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        counters[digit] = 0
    for _ in stable_places(step, keys, counters, tile, length, shift, bits):
        pass
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        counts[digit * tiles + step.index] = counters[digit]


@kernel(in_warps=True)
def _move_by_digit(
    step: Step,
    keys: Array,
    items: Array,
    has_items: Int,
    starts: Array,
    moved_keys: Array,
    moved_items: Array,
    bounds: Array,
    tile: Int,
    tiles: Int,
    length: Int,
    shift: Int,
    bits: Int,
) -> None:
    counters = step.scratch("counters", 1 << _DIGIT_BITS)
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        counters[digit] = starts[digit * tiles + step.index]
        with when(step.index == 0):
            bounds[digit] = counters[digit]
    for index, key, place in stable_places(step, keys, counters, tile, length, shift, bits):
        moved_keys[place], moved_items[place] = (
            key,
            tirx.if_then_else(tirx.NE(has_items, 0), items[index], index),
        )


@kernel(in_warps=True)
def _sort_tile(
    step: Step,
    keys: Array,
    items: Array,
    moved_keys: Array,
    moved_items: Array,
    tile: Int,
    length: Int,
    shift: Int,
    bits: Int,
) -> None:
    counters, digits = (
        step.scratch("counters", 1 << _DIGIT_BITS),
        let("digits", tirx.max(1 << bits, step.lanes)),
    )
    for digit in loop("digit", step.lane, digits, step.lanes):
        counters[digit] = 0
    for _ in stable_places(step, keys, counters, tile, length, shift, bits):
        pass
    start = Variable("start", step.index * tile)
    for digit in loop("digit", step.lane, digits, step.lanes):
        before, total = across_lanes(step, let("count", counters[digit]))
        counters[digit] = start.value + before
        start.value += total
    for index, key, place in stable_places(step, keys, counters, tile, length, shift, bits):
        moved_keys[place], moved_items[place] = key, items[index]

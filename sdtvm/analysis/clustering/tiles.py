"""Estimating how many tiles of a given shape hold an entry, if rows and columns were in another order.

A tile of h rows and one column is a load that h rows share, and one of one row and w columns is a range
of X that the row visits. Fewer are better. Each tile is hashed, and a low hash sets a flag.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.clustering.hashing import hash_of, top_bits
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, zeros_for

Shapes = tuple[tuple[int, int], ...]

_MOST_FLAG_BITS = 16  # more flags are steadier, and slower to count
_LEAST_FLAG_BITS, _FLAGS_PER_ENTRY = 14, 4  # so that few tiles share a flag, and so are counted as one
_SALT = MAX_INDEX  # and those below it: the low ones have shaped the orders, and would favour some
_RUN_BITS = 6  # of the flags that one step counts


def count_tiles(
    pattern: Pattern, orders: Sequence[Vector], axis: int, shapes: Shapes, column_share: float = 1
) -> NDArray[np.float64]:
    """For each order of the rows (axis 0) or of the columns (axis 1), and for each shape.

    Only a random share of the columns is read and counted, the same for all orders.
    """
    (indptr, indices, _), share = pattern.vectors, min(column_share, 1)
    hash_bits = min(max(int(_FLAGS_PER_ENTRY * pattern.nnz * share).bit_length(), _LEAST_FLAG_BITS), 31)
    bits, cases = min(hash_bits, _MOST_FLAG_BITS), len(orders) * len(shapes)
    places = empty(indptr, pattern.shape[axis] * len(orders))
    for number, order in enumerate(orders):
        _note_places(len(order), order, places[number:], len(orders))
    flags, counts = zeros_for(indptr, cases << bits, cases)
    sample = indptr, pattern.rows, indices, int(share * MAX_INDEX)
    _flag_tiles(pattern.nnz, *sample, places, len(orders), hash_bits, bits, flags, axis=axis, shapes=shapes)
    _count_flags(len(flags) >> _RUN_BITS, flags, bits, counts)
    return np.asarray(counts).reshape(len(orders), -1) * float(1 << hash_bits - bits)


@kernel
def _note_places(step: Step, order: Array, places: Array, orders: Int) -> None:
    places[order[step.index].astype("int64") * orders] = step.index


@kernel
def _flag_tiles(
    step: Step,
    indptr: Array,
    rows: Int,
    indices: Array,
    limit: Int,
    places: Array,
    orders: Int,
    hash_bits: Int,
    bits: Int,
    flags: Array,
    *,
    axis: int,
    shapes: Shapes,
) -> None:
    column = let("column", indices[step.index])
    with when(hash_of(column, _SALT) <= limit):
        cell = [step.owner(indptr, rows), column]
        own = places.from_(let("first", cell[axis].astype("int64") * orders))
        for order in loop("order", 0, orders):
            cell[axis] = let("place", own[order])
            for number, (height, width) in enumerate(shapes):
                down, across = tirx.truncdiv(cell[0], height), tirx.truncdiv(cell[1], width)
                flag = top_bits(hash_of(across, _SALT - 1 - down), hash_bits)
                with when(flag >> bits == 0):
                    flags[(order * len(shapes) + number << bits) + flag] = 1


@kernel
def _count_flags(step: Step, flags: Array, bits: Int, counts: Array) -> None:
    first, count = let("first", step.index << _RUN_BITS), Variable("count", 0)
    for place in loop("place", 0, 1 << _RUN_BITS):
        count.value += flags[first + place]
    step.add(counts, first >> bits, count.value)

"""Rows that look equal, as the unknowns of a mesh's node are. Formats of blocks need them unbroken."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.analysis.clustering.hashing import hash_of_all
from sdtvm.analysis.clustering.sketches import Sketch
from sdtvm.analysis.rows import bounds_of
from sdtvm.ir.emit import Array, Int
from sdtvm.matrix import MAX_INDEX
from sdtvm.parallel import Step, Vector, empty, gather, insert, kernel, slot_bits, zeros


def last_twins(indptr: Vector, sketches: Vector, bins: int) -> Any:
    """For each row, the last that has its length and its sketch. That may be itself."""
    bits = slot_bits(rows := len(sketches) // bins)
    _hash_sketches(rows, indptr, sketches, keys := empty(sketches, rows, np.int64), bins=bins)
    table, lasts = zeros(keys, 1 << bits, np.int64), zeros(keys, 1 << bits)
    _meet(rows, keys, table, bits, lasts, slots := empty(keys, rows))
    return gather(lasts, slots)


@kernel
def _hash_sketches(step: Step, indptr: Array, sketches: Array, keys: Array, *, bins: int) -> None:
    words = Sketch.of(sketches, step.index, bins).words
    _, length = bounds_of(indptr, step.index)
    high, low = (hash_of_all(words, bins, salt).astype("int64") for salt in (length, length ^ MAX_INDEX))
    keys[step.index] = high << 31 | low


@kernel
def _meet(step: Step, keys: Array, table: Array, bits: Int, lasts: Array, slots: Array) -> None:
    slots[step.index] = slot = insert(step, table, bits, keys[step.index])[0]
    step.maximum(lasts, slot, step.index, often_wins=True)

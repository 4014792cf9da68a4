"""A set of integers that steps fill together. Which slot a key gets may vary, but not what is counted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.errors import Refusal
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let
from sdtvm.matrix.hashing import GOLDEN
from sdtvm.parallel.step import Step

if TYPE_CHECKING:
    from tvm.ir import Expr

_MOST_BITS = 29  # so that its words can be counted in an int32
_WIDE_GOLDEN = 0x61C8864680B583EB  # 2**64 less that over the golden ratio, whose multiples spread evenly


def slot_bits(keys: int) -> int:
    """A table of `1 << bits` zeros in int64 holds so many keys, and is then at most two thirds full."""
    if (bits := (int(keys) * 3 // 2 + 1).bit_length()) > _MOST_BITS:
        raise Refusal(f"a hash table for {keys:,} keys would pass {1 << _MOST_BITS:,} slots")
    return bits


def mix(key: Expr) -> Expr:
    """A hash of 64 bits, of which the highest are the best. One round would crowd keys of two fields."""
    # In a register, or TVM's simplifier would substitute one round into the next.
    mixed = Variable("mixed", key.astype("uint64"))
    for _ in range(2):
        mixed.value = (mixed.value ^ (mixed.value >> 32)) * ir.const(_WIDE_GOLDEN, "uint64")
    return let("hash", mixed.value)


def scramble(number: Expr) -> Expr:
    """The hash of `matrix.hashing.scramble`, as an int64."""
    mixed = ~number.astype("uint32")
    for _ in range(2):
        mixed = let("mixed", mixed * ir.const(GOLDEN, "uint32"))
        mixed = mixed ^ (mixed >> 15)
    return let("hash", mixed.astype("int64"))


def insert(step: Step, table: Array, bits: Int, key: Expr) -> tuple[Expr, Expr]:
    """The slot of a key that is not negative, and whether this step is the one that has put it there."""
    stored = let("stored", ~key.astype("int64"))
    slot = Variable("slot", (mix(stored) >> (64 - ir.as_expr(bits)).astype("uint64")).astype("int32"))
    held = Variable("held", step.claim(table, slot.value, 0, stored))
    with as_long_as(tirx.all(held.value != 0, held.value != stored)):
        slot.value = (slot.value + 1) & ((1 << bits) - 1)
        held.value = step.claim(table, slot.value, 0, stored)
    return let("slot", slot.value), let("is_new", held.value == 0)

"""The random choices of clustering, which are the same on every run.

All numbers have 31 bits, so that they are never negative in an int32, and are multiplied in 64.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.ir.emit import Array, Int, Variable, loop
from sdtvm.matrix import MAX_INDEX
from sdtvm.matrix.hashing import GOLDEN

if TYPE_CHECKING:
    from tvm.ir import Expr

_BITS = 31


def hash_of(number: Expr, salt: Int = 0) -> Expr:
    """Its highest bits are the best. Each salt gives another function."""
    return _stirred(_stirred(invertible_hash(number ^ MAX_INDEX) ^ salt))


def hash_of_all(numbers: Array, count: int, salt: Int = 0) -> Expr:
    state = Variable("state", salt)
    for place in loop("place", 0, count):
        state.value = _stirred(state.value ^ (numbers[place] & MAX_INDEX))
    return hash_of(state.value)


def top_bits(hashed: Expr, bits: Int) -> Expr:
    return hashed >> _BITS - bits


def invertible_hash(number: Expr, bits: int = _BITS) -> Expr:
    """Its lowest `bits`, in a one-to-one way that sends neighbours far apart."""
    return _times(number, GOLDEN, bits)


def inverse_hash(hashed: Expr, bits: int = _BITS) -> Expr:
    """The way back."""
    return _times(hashed, pow(GOLDEN, -1, 1 << _BITS), bits)


def _stirred(number: Expr) -> Expr:
    return invertible_hash(number ^ (number >> 15))


def _times(number: Expr, factor: int, bits: int) -> Expr:
    product = number.astype("int64") * ir.const(factor, "int64") & (1 << bits) - 1
    # In a register: TVM's simplifier would substitute each round of a hash into the next.
    return Variable("product", product.astype("int32")).value

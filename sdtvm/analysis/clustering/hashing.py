"""The random choices of clustering, which are the same on every run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.ir.emit import Int, Variable
from sdtvm.matrix.hashing import GOLDEN
from sdtvm.parallel import mix

if TYPE_CHECKING:
    from tvm.ir import Expr


def hash_of(number: Expr, salt: Int = 0) -> Expr:
    """64 bits. Each salt gives another function."""
    return mix(~(ir.as_expr(salt).astype("int64") << 32 | number.astype("int64")))


def top_bits(word: Expr, bits: Int) -> Expr:
    """Up to 31 of them, as an int32."""
    return Variable("top", (word >> ir.as_expr(64 - bits).astype("uint64")).astype("int32")).value


def disguised(number: Expr, bits: int) -> Expr:
    """Its lowest `bits`, in a one-to-one way that sends neighbours far apart."""
    return _times(number, GOLDEN, bits)


def revealed(disguise: Expr, bits: int) -> Expr:
    """The way back."""
    return _times(disguise, pow(GOLDEN, -1, 1 << 32), bits)


def _times(number: Expr, factor: int, bits: int) -> Expr:
    # In a register, where TVM cannot fold a product that wraps round.
    product = Variable("product", number.astype("uint32") * ir.const(factor, "uint32"))
    return (product.value & ir.const((1 << bits) - 1, "uint32")).astype("int32")

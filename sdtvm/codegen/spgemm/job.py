"""What an accumulator is given: the arrays of the product, and the row to work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sdtvm.codegen.spgemm.bits import word_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.complex_numbers import is_stand_in
from sdtvm.ir.emit import Array, let

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Rows:
    """A matrix by rows of ascending keys with payloads: columns and values, or words and masks."""

    indptr: Array
    keys: Array
    payloads: Array

    @staticmethod
    def arguments(indptr: str, keys: str, payloads: str, dtype: str) -> Rows:
        return Rows(Array.argument(indptr), Array.argument(keys), Array.argument(payloads, dtype))

    @property
    def arrays(self) -> list[Array]:
        return [self.indptr, self.keys, self.payloads]


@dataclass(frozen=True)
class Clip:
    """Keeps a walk to the keys from `low` to `high`. Unless `is_needed`, all keys lie there anyway."""

    low: Expr
    high: Expr
    is_needed: Expr


@dataclass(frozen=True)
class Share:
    """Which of a row's blocks this is, where several divide its entries among them."""

    number: Expr
    count: Expr
    copies: Expr
    """Of the row's totals: one for all shares, or one for each."""
    arrivals: Array
    """The start of the row's workspace. The whole workspace is zero before and after every launch."""

    def totals(self, dtype: str) -> Array:
        """The rest of the row's workspace, in which the shares meet."""
        return after_counter(self.arrivals, "totals", dtype)


def after_counter(workspace: Array, name: str, dtype: str) -> Array:
    """It starts two words on, or four if its elements must be aligned so."""
    return workspace.from_(4 if is_stand_in(dtype) else 2).view(name, dtype)


@dataclass(frozen=True)
class Job:
    """One row of C = A @ B. A team that has no row left gets a job that is not real, and has no entries."""

    A: Rows
    B: Rows
    B_masks: Rows
    C: Rows
    row: Expr
    is_real: Expr
    first: Expr
    stop: Expr
    """The entries of A to work through."""
    low: Expr
    high: Expr
    """The row's first and last column in C: 0 and -1 if it has none."""
    table_log2: Expr
    """The size of a hash table that would hold any row of the block."""
    share: Share | None

    def extent_in_c(self) -> tuple[Expr, Expr]:
        """Where the row starts and stops in C, once the counts have been summed."""
        start = let("c_start", self.C.indptr[self.row])
        return start, let("c_stop", tirx.Select(self.is_real, self.C.indptr[self.row + 1], start))

    def window_in_words(self) -> tuple[Expr, Expr]:
        """The first word of the row's window, and the number of its words."""
        first = let("first_word", word_of(self.low))
        return first, let("window_words", word_of(self.high) - first + 1)

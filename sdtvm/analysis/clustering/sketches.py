"""A set of columns in a few words: each column falls into one bin, which keeps the highest hash.

Two sets agree in about the share of their bins that their intersection is of their union, and the sketch
of a union is the binwise maximum. This is MinHash with one permutation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtvm import ir
from sdtvm.analysis.clustering.hashing import hash_of, inverse_hash, invertible_hash, top_bits
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, kernel, zeros

if TYPE_CHECKING:
    from tvm.ir import Expr

_BINS = 32, 16, 8  # more tell likeness more finely, and take more memory
MOST_ROWS = MAX_INDEX // _BINS[-1]
_FREE_WORDS, _WORDS_PER_ENTRY = 1 << 26, 4  # the memory that all sketches may take: whichever is more


def sketch_rows(pattern: Pattern) -> tuple[Any, int]:
    """The sketches, one after another, and the bins of each. An empty bin holds 0."""
    (indptr, indices, _), room = pattern.vectors, max(_FREE_WORDS, _WORDS_PER_ENTRY * pattern.nnz)
    bins = next((own for own in _BINS if own * pattern.rows <= min(room, MAX_INDEX)), _BINS[-1])
    sketches = zeros(indptr, pattern.rows * bins)
    _offer_columns(pattern.nnz, indptr, pattern.rows, indices, sketches, bins=bins)
    return sketches, bins


@dataclass(frozen=True)
class Sketch:
    words: Array
    bins: int

    @staticmethod
    def of(sketches: Array, row: Expr, bins: int) -> Sketch:
        return Sketch(sketches.from_(let("first", row.astype("int64") * bins)), bins)

    def overlap(self, other: Sketch) -> tuple[Expr, Expr]:
        """The bins in which the two have the same column, and those in which either has one."""
        equal, used = Variable("equal", 0), Variable("used", 0)
        for place in loop("place", 0, self.bins):
            own, theirs = let("own", self.words[place]), let("theirs", other.words[place])
            equal.value += tirx.EQ(own, theirs).astype("int32")
            used.value += (own | theirs) & 1
        return equal.value + used.value - self.bins, used.value

    def absorb(self, step: Step, other: Sketch) -> None:
        for place in loop("place", 0, self.bins):
            step.maximum(self.words, place, other.words[place], often_wins=True)

    def columns(self, first: Expr, most: int) -> Iterator[Expr]:
        """Those in up to `most` bins that are not empty, round from the `first`. Of each, the low 30 bits."""
        used, last = Variable("used", 0, "uint32"), self.bins - 1
        for place in loop("place", 0, self.bins):
            used.value |= (self.words[place] & 1).astype("uint32") << ((place - first) & last).astype(
                "uint32"
            )
        for _ in loop("turn", 0, tirx.min(tirx.popcount(used.value).astype("int32"), most)):
            rest = let("rest", used.value & (used.value - ir.const(1, "uint32")))
            skipped = tirx.popcount((used.value ^ rest) - ir.const(1, "uint32")).astype("int32")
            column = let("column", inverse_hash(self.words[(first + skipped) & last] >> 1, 30))
            used.value = rest
            yield column


@kernel
def _offer_columns(
    step: Step, indptr: Array, rows: Int, indices: Array, sketches: Array, *, bins: int
) -> None:
    column, sketch = let("column", indices[step.index]), Sketch.of(sketches, step.owner(indptr, rows), bins)
    place = top_bits(hash_of(column), bins.bit_length() - 1)
    word = invertible_hash(column, 30) << 1 | 1  # the lowest bit marks the bin as used
    step.maximum(sketch.words, place, word, often_wins=True)

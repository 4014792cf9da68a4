"""Which lane of a warp holds which of a window's totals, and which of its values.

A warp is 8 groups of 4 lanes. Of an instruction's 16x8 result, lane `4 * group + member` holds columns
`2 * member` and `2 * member + 1` of row `group`, then of row `group + 8`.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tvm.ir import Expr

from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage
from sdtvm.formats.two_four import METADATA_WORDS
from sdtvm.ir.emit import Array, let
from sdtvm.matrix.dtypes import FP8
from sdtvm.plan import WARP, WARP_LOG2, floor_log2


class WarpTotals(ABC):
    """The warp's rectangle of the block's product, from row `top` and column `left` on, in registers.

    A strip is the rows of A that one instruction takes, and a tile its columns of X.
    """

    tile_width: int

    def __init__(self, shape: BlockShape, thread: Expr, totals: Array | None = None) -> None:
        """Given `totals`, it is a view of registers that belong to a wider rectangle."""
        self.shape = shape
        self.warp, self.lane = let("warp", thread >> WARP_LOG2), let("lane", thread & (WARP - 1))
        self.group, self.member = self.lane >> 2, self.lane & 3
        down = let("down", (self.warp >> floor_log2(shape.warps_across)) & (shape.warps_down - 1))
        self.top = down * shape.warp_height
        self.left = let("left", (self.warp & (shape.warps_across - 1)) * shape.warp_width)
        self.totals = Array.allocate("totals", shape.totals, "float32") if totals is None else totals
        self._strips = range(shape.warp_height // shape.layout.tile_height)
        self._tiles = range(shape.warp_width // self.tile_width)
        self._first_strip = down * len(self._strips)

    def clear(self) -> None:
        for place in range(self.shape.totals):
            self.totals[place] = 0.0

    @property
    @abstractmethod
    def origin(self) -> tuple[Expr, Expr]:
        """The row and column of the lane's first element in any 8 rows of the warp."""

    @abstractmethod
    def band(self, band: int) -> Iterator[tuple[int, int, Expr]]:
        """The lane's elements of the warp's `band`-th 8 rows: how far down and across from the origin."""

    def values(self, stage: Stage, first: int) -> list[list[Expr]]:
        """For each strip, the lane's words of A in the step's columns from `first` on. FP8 is widened."""
        layout = self.shape.layout
        fragments = layout.height // layout.tile_height * (layout.depth // layout.tile_depth)
        words = self.shape.value_words // fragments // WARP
        own = stage.values.from_((self._first_strip * WARP + self.lane) * words).view("values", "uint32")
        loaded = [own.load_vector("a", WARP * place, words) for place in self._places(first)]
        if self.shape.dtype != FP8:
            return loaded
        return [[wide for word in strip for wide in ptx.widen_fp8(word)] for strip in loaded]

    def _places(self, first: int) -> list[int]:
        """Of the warp's fragments in the step, counted from its first."""
        layout = self.shape.layout
        earlier = first // layout.tile_depth * (layout.height // layout.tile_height)
        return [earlier + strip for strip in self._strips]

    def _totals(self, strip: int, tile: int) -> Array:
        return self.totals.from_(4 * (strip * len(self._tiles) + tile))


class UprightTotals(WarpTotals):
    """With A on an instruction's wide side, its result is 16 rows by 8 columns of Y."""

    tile_width = 8

    @property
    def origin(self) -> tuple[Expr, Expr]:
        return self.group, 2 * self.member

    def band(self, band: int) -> Iterator[tuple[int, int, Expr]]:
        strip, lower = divmod(band, 2)
        for tile, odd in itertools.product(self._tiles, range(2)):
            yield 0, 8 * tile + odd, self._totals(strip, tile)[2 * lower + odd]

    def metadata(self, stage: Stage, first: int) -> list[Expr]:
        """Beside 2:4 `values`, the word that says where they belong."""
        word = self._first_strip * METADATA_WORDS + 2 * self.group + (self.member & 1)
        own = stage.metadata.from_(word).view("metadata", "uint32")
        return [let("metadata", own[place * METADATA_WORDS]) for place in self._places(first)]


def fragment(words: Sequence[Expr]) -> Array:
    """An instruction's operand."""
    held = Array.allocate("fragment", len(words), "uint32")
    for place, word in enumerate(words):
        held[place] = word
    return held

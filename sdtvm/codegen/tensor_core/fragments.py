"""A warp's product of one step: which lane holds which element, for each of the three instructions."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from tvm.ir import Expr

from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage
from sdtvm.codegen.tensor_core.totals import UprightTotals, WarpTotals
from sdtvm.formats.two_four import METADATA_WORDS, TwoFourWindows
from sdtvm.ir.emit import Array, let
from sdtvm.plan import WARP


class WarpProduct(WarpTotals):
    """Totals that the warp adds to by itself, from fragments in its registers."""

    @staticmethod
    def of(shape: BlockShape, thread: Expr) -> WarpProduct:
        if isinstance(shape.layout, TwoFourWindows):
            return _TwoFour(shape, thread)
        return (_Tf32 if shape.dtype == "float32" else _Halves)(shape, thread)

    def accumulate(self, stage: Stage) -> None:
        """Add the stage's product to the totals."""
        layout = self.shape.layout
        strips = layout.height // layout.tile_height
        words = self.shape.value_words * layout.tile_depth // layout.depth // strips // WARP
        own = stage.values.from_((self._first_strip * WARP + self.lane) * words).view("values", "uint32")
        for part, first in enumerate(range(0, layout.depth, layout.tile_depth)):
            places = [part * strips + strip for strip in self._strips]
            self._multiply(stage, first, places, [own.load_vector("a", WARP * at, words) for at in places])

    @abstractmethod
    def _multiply(self, stage: Stage, first: int, places: list[int], values: list[list[Expr]]) -> None:
        """Add the product of an instruction's depth of the stage, from row `first` of X on.

        Each strip has its values, and its fragment's place in the step, counted from the warp's first.
        """


class _Halves(WarpProduct):
    """The dense instruction computes Y's transpose: 16 columns of X times 8 rows of A.

    With A on the narrow side, a window can be 8 rows high, and so up to twice as full.
    """

    tile_width = 16

    @property
    def origin(self) -> tuple[Expr, Expr]:
        return 2 * self.member, self.group

    def band(self, band: int) -> Iterator[tuple[int, int, Expr]]:
        for tile, half, odd in itertools.product(self._tiles, range(2), range(2)):
            yield odd, 16 * tile + 8 * half, self._totals(band, tile)[2 * half + odd]

    def _multiply(self, stage: Stage, first: int, places: list[int], values: list[list[Expr]]) -> None:
        row, column = (self.lane & 7) + (self.lane >> 4) * 8, self.left + (self.lane & 8)
        fragments = [_fragment(words) for words in values]
        for tile in self._tiles:
            x = _transposed(stage.x(row, column, first, 16 * tile))
            for strip, a in enumerate(fragments):
                ptx.mma(self.shape.dtype, self._totals(strip, tile)[0], x[0], a[0])


class _Tf32(WarpProduct):
    """Also Y's transpose. No instruction transposes 32-bit elements, so both axes are renumbered instead.

    A lane takes 2 adjacent columns of X from the rows `2 * member` and `2 * member + 1` of each 8. Those
    are its rows in half precision too, so one packing serves every dtype.
    """

    tile_width = 16

    @property
    def origin(self) -> tuple[Expr, Expr]:
        return 2 * self.member, 2 * self.group

    def band(self, band: int) -> Iterator[tuple[int, int, Expr]]:
        for tile, odd, half in itertools.product(self._tiles, range(2), range(2)):
            yield odd, 16 * tile + half, self._totals(band, tile)[2 * half + odd]

    def _multiply(self, stage: Stage, first: int, places: list[int], values: list[list[Expr]]) -> None:
        row, column = 2 * self.member, self.left + 2 * self.group
        fragments = [_fragment([*map(ptx.round_to_tf32, words)]) for words in values]
        for half, tile in itertools.product(range(2), self._tiles):
            pairs = (stage.x(row, column, first + 8 * half + odd, 16 * tile) for odd in range(2))
            words = [word for pair in pairs for word in pair.view("pair", "uint32").load_vector("x", 0, 2)]
            x = _fragment([*map(ptx.round_to_tf32, words)])
            for strip, a in enumerate(fragments):
                ptx.mma(self.shape.dtype, self._totals(strip, tile)[0], x[0], a[2 * half])


class _TwoFour(UprightTotals, WarpProduct):
    """The sparse instruction takes A on its wide side only: 16 rows of A times 8 columns of X."""

    def _multiply(self, stage: Stage, first: int, places: list[int], values: list[list[Expr]]) -> None:
        word = self._first_strip * METADATA_WORDS + 2 * self.group + (self.member & 1)
        own = stage.metadata.from_(word).view("metadata", "uint32")
        metadata = [let("metadata", own[place * METADATA_WORDS]) for place in places]
        fragments = [_fragment(words) for words in values]
        for tile in self._tiles:
            x = _transposed(stage.x(self.lane, self.left, first, 8 * tile))
            for strip, a in enumerate(fragments):
                ptx.sparse_mma(self.shape.dtype, self._totals(strip, tile)[0], a[0], x[0], metadata[strip])


def _fragment(words: Sequence[Expr]) -> Array:
    fragment = Array.allocate("fragment", len(words), "uint32")
    for place, word in enumerate(words):
        fragment[place] = word
    return fragment


def _transposed(row: Array) -> Array:
    fragment = Array.allocate("transposed", 4, "uint32")
    ptx.load_transposed(fragment[0], row[0])
    return fragment

"""A warp's product of one step: which lane holds which element, for each instruction and dtype."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator

from tvm.ir import Expr

from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage
from sdtvm.codegen.tensor_core.totals import UprightTotals, WarpTotals, fragment
from sdtvm.formats.two_four import TwoFourWindows
from sdtvm.ir.emit import Array, let
from sdtvm.matrix.dtypes import FP8


class WarpProduct(WarpTotals):
    """Totals that the warp adds to by itself, from fragments in its registers."""

    @staticmethod
    def of(shape: BlockShape, thread: Expr) -> WarpProduct:
        if isinstance(shape.layout, TwoFourWindows):
            return (_TwoFourFp8 if shape.dtype == FP8 else _TwoFour)(shape, thread)
        return {"float32": _Tf32, FP8: _Fp8}.get(shape.dtype, _Halves)(shape, thread)

    def accumulate(self, stage: Stage) -> None:
        """Add the stage's product to the totals."""
        for first in range(0, self.shape.layout.depth, self.shape.layout.tile_depth):
            self._multiply(stage, first, self.values(stage, first))

    @abstractmethod
    def _multiply(self, stage: Stage, first: int, values: list[list[Expr]]) -> None:
        """Add the product of an instruction's depth of the stage, from row `first` of X on."""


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

    def _multiply(self, stage: Stage, first: int, values: list[list[Expr]]) -> None:
        row, column = (self.lane & 7) + (self.lane >> 4) * 8, self.left + (self.lane & 8)
        fragments = [fragment(words) for words in values]
        for tile in self._tiles:
            x = _transposed(stage.x(row, column, first, 16 * tile))
            for strip, a in enumerate(fragments):
                ptx.mma(self.shape.dtype, self._totals(strip, tile)[0], x[0], a[0])


class _InPairs(WarpProduct):
    """Also Y's transpose. An instruction transposes only 16-bit elements, so others are renumbered instead.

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


class _Fp8(_InPairs):
    def _multiply(self, stage: Stage, first: int, values: list[list[Expr]]) -> None:
        fragments = [fragment(words) for words in values]
        for tile in self._tiles:
            pairs = _columns_in_pairs(stage.x(self.lane & 15, self.left, first, 16 * tile), 2)
            x = fragment([word for pair in pairs for word in pair])
            for strip, a in enumerate(fragments):
                ptx.mma(self.shape.dtype, self._totals(strip, tile)[0], x[0], a[0])


class _Tf32(_InPairs):
    def _multiply(self, stage: Stage, first: int, values: list[list[Expr]]) -> None:
        row, column = 2 * self.member, self.left + 2 * self.group
        fragments = [fragment([*map(ptx.round_to_tf32, words)]) for words in values]
        for half, tile in itertools.product(range(2), self._tiles):
            pairs = (stage.x(row, column, first + 8 * half + odd, 16 * tile) for odd in range(2))
            words = [word for pair in pairs for word in pair.view("pair", "uint32").load_vector("x", 0, 2)]
            x = fragment([*map(ptx.round_to_tf32, words)])
            for strip, a in enumerate(fragments):
                ptx.mma(self.shape.dtype, self._totals(strip, tile)[0], x[0], a[2 * half])


class _TwoFour(UprightTotals, WarpProduct):
    """The sparse instruction takes A on its wide side only: 16 rows of A times 8 columns of X."""

    def _multiply(self, stage: Stage, first: int, values: list[list[Expr]]) -> None:
        metadata, fragments = self.metadata(stage, first), [fragment(words) for words in values]
        for tile, x in enumerate(self._tiles_of_x(stage, first)):
            for strip, a in enumerate(fragments):
                ptx.sparse_mma(self.shape.dtype, self._totals(strip, tile)[0], a[0], x[0], metadata[strip])

    def _tiles_of_x(self, stage: Stage, first: int) -> Iterator[Array]:
        for tile in self._tiles:
            yield _transposed(stage.x(self.lane, self.left, first, 8 * tile))


class _TwoFourFp8(_TwoFour):
    """Of each 16 columns of X, one tile has the even ones and the next the odd."""

    @property
    def origin(self) -> tuple[Expr, Expr]:
        return self.group, 4 * self.member

    def band(self, band: int) -> Iterator[tuple[int, int, Expr]]:
        for down, across, total in super().band(band):
            yield down, across // 16 * 16 + across // 8 % 2 + across % 2 * 2, total

    def _tiles_of_x(self, stage: Stage, first: int) -> Iterator[Array]:
        for tile in self._tiles[::2]:
            pairs = _columns_in_pairs(stage.x(self.lane, self.left, first, 8 * tile), 4)
            yield from map(fragment, zip(*pairs, strict=True))


def _transposed(row: Array, count: int = 4) -> Array:
    matrices = Array.allocate("transposed", count, "uint32")
    ptx.load_transposed(matrices[0], row[0], count)
    return matrices


def _columns_in_pairs(row: Array, count: int) -> list[list[Expr]]:
    """For each 8x16 matrix in FP8, the lane's two rows of its even column and of its odd one, in float16."""
    matrices = _transposed(row, count)
    return [ptx.widen_fp8(let("by_column", ptx.transpose_bytes(matrices[own]))) for own in range(count)]

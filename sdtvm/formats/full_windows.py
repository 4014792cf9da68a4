"""Windows of 2:4 rows that keep all their columns, so that a kernel reads no index before it copies X."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.analysis.fours import MASK_COLUMNS, row_masks
from sdtvm.analysis.rows import entry_starts, listed_entry
from sdtvm.formats.format import PADDING, Part
from sdtvm.formats.two_four import METADATA_WORDS, PAIRS, TwoFourWindows
from sdtvm.formats.windows import BAND, UNCUT
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import Indices, Pattern
from sdtvm.parallel import Step, empty, full, gather, kernel, sequence

if TYPE_CHECKING:
    from tvm.ir import Expr

_STRIP = TwoFourWindows.tile_height
_FRAGMENT_VALUES = _STRIP * MASK_COLUMNS // 2
_CODES = sum((int(low) | int(high) << 2) << 4 * mask for mask, (low, high) in enumerate(PAIRS))


@dataclass(frozen=True)
class FullWindows(TwoFourWindows):
    """As its base, but no four is dropped. With a height of 2 and a depth of 4:

        a . b . . . . .      values   a b | 0 0      places   0 2 | 2 3
        . . c d . . . .               c d | 0 0               2 3 | 2 3
        . e . . f . g .               e 0 | f g               1 3 | 0 2
        . . . . . h . i               0 0 | h i               2 3 | 1 3

    So all windows have the same steps, and `blocks` blocks take them in turn. Its rows have no repeats.
    """

    name = "full_windows"
    most_depth = 256

    least_piece: int = UNCUT

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        windows, steps = self._extents(pattern, rows)
        self.require_addressable("positions", positions := windows * steps * self.step_values)
        self.require_addressable("columns", steps * self.depth)
        return positions * (4 + itemsize) + 4 * windows * (steps * self.step_metadata + self.height)

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        (indptr, indices, _), (windows, steps) = pattern.vectors, self._extents(pattern, rows)
        words, strips = steps * self.depth // MASK_COLUMNS, self.height // _STRIP
        masks = row_masks(pattern, rows, windows * self.height, words)

        metadata = empty(indptr, windows * steps * self.step_metadata, np.uint32)
        _describe(len(metadata), masks, words, strips, metadata)
        offsets, entries = (
            entry_starts(indptr, rows),
            full(indptr, windows * steps * self.step_values, PADDING),
        )
        _place(offsets.total, indptr, indices, rows, len(rows), offsets.starts, masks, words, strips, entries)

        padded_rows = gather(rows, sequence(indptr, windows * self.height), PADDING)
        work = np.bincount(np.arange(windows) % self.blocks) * steps
        sizes = {"windows": windows, "stride": self.blocks, "steps": steps, "cols": pattern.cols}
        return Part({"metadata": metadata.view(np.int32), "rows": padded_rows}, entries, work, sizes)

    def _extents(self, pattern: Pattern, rows: Indices) -> tuple[int, int]:
        """The windows, and the steps of each."""
        return -(-len(rows) // self.height), -(-pattern.cols // self.depth)


def _code(mask: Expr, four: Int) -> Expr:
    """The two places that this four of the mask keeps, in 2 bits each."""
    own = mask >> ir.as_expr(4 * four).astype("uint32") & 15
    halves = (ir.const(_CODES >> first & 0xFFFFFFFF, "uint32") for first in (0, 32))
    return let("code", tirx.Select(own < 8, *halves) >> (own & 7) * 4 & 15)


@kernel
def _describe(step: Step, masks: Array, words: Int, strips: Int, metadata: Array) -> None:
    fragment, group, half = step.index // METADATA_WORDS, step.index // 2 % BAND, step.index % 2
    window, word, strip = fragment // strips // words, fragment // strips % words, fragment % strips
    top = let("top", (window * strips + strip) * _STRIP + group)
    pair = [let("mask", masks[(top + lower * BAND) * words + word]) for lower in range(2)]
    codes = [_code(mask, 4 * half + member) for mask in pair for member in range(4)]
    metadata[step.index] = sum(code << 4 * number for number, code in enumerate(codes))


@kernel
def _place(
    step: Step,
    indptr: Array,
    indices: Array,
    rows: Array,
    count: Int,
    starts: Array,
    masks: Array,
    words: Int,
    strips: Int,
    entries: Array,
) -> None:
    place, entry = listed_entry(step, indptr, rows, count, starts)
    column = let("column", indices[entry])
    word, four, strip = column // MASK_COLUMNS, column % MASK_COLUMNS // 4, place // _STRIP
    first_kept = (_code(masks[place * words + word], four) & 3).astype("int32")
    fragment = (strip // strips * words + word) * strips + strip % strips
    lane, register = place % BAND * 4 + four % 4, four // 4 * 2 + place // BAND % 2
    is_second = (column % 4 > first_kept).astype("int32")
    entries[fragment * _FRAGMENT_VALUES + lane * 8 + register * 2 + is_second] = entry

"""Windows of condensed columns, laid out for tensor cores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Refusal
from sdtvm.formats.blocks import block_counts, blocks_of, entry_counts
from sdtvm.formats.format import PADDING, Format, Part, grouped, offsets
from sdtvm.formats.shares import Share, share_out
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import require_count, require_power_of_two

BAND = 8
"""The rows on the narrow side of an instruction."""
UNCUT = 1 << 20
"""A `least_piece` of more steps than 32-bit positions can address."""


@dataclass(frozen=True)
class Windows(Format):
    """A window is `height` rows, less the columns in which all are empty. A step is `depth` of the others.

    With a height of 2 and a depth of 2:

        a . b .      rows      0 1  | 2 3
        c . . .      ends        1  |   3
        d e . f      columns   0 2  | 0 1 | 3 -
        . g . h      values    a b  | d e | f 0
                               c 0  | 0 g | h 0

    A step's values lie in fragment order: the fragments of its first `tile_depth` columns from the top down,
    then those of the next, and each fragment lane after lane. At most `blocks` blocks share the steps.
    """

    name = "windows"
    tile_height: ClassVar[int] = BAND
    tile_depth: ClassVar[int] = 16
    """The rows and columns of A that one fragment covers."""
    span: ClassVar[int] = 1
    """The adjacent columns that are kept or dropped together."""
    most_depth: ClassVar[int] = 128

    height: int
    depth: int
    blocks: int
    least_piece: int
    """The fewest steps in a piece of a window that is cut."""

    def __post_init__(self) -> None:
        require_power_of_two("height", self.height, 128)
        require_power_of_two("depth", self.depth, self.most_depth)
        require_count("blocks", self.blocks)
        require_count("least_piece", self.least_piece)
        if self.height < self.tile_height or self.depth < self.tile_depth:
            raise Refusal(
                f"a step of {self.name} is at least {self.tile_height}x{self.tile_depth}, "
                f"not {self.height}x{self.depth}"
            )

    @property
    def step_values(self) -> int:
        return self.height * self.depth

    @property
    def step_metadata(self) -> int:
        """The 32-bit words that say where a step's values belong."""
        return 0

    def steps(self, pattern: Pattern, rows: Indices) -> NDArray[np.int64]:
        """The steps of each window."""
        spans = block_counts(pattern, rows, self.height, self.span).astype(np.int64)
        return -(-spans * self.span // self.depth)

    def fill(self, pattern: Pattern, rows: Indices) -> float:
        """The share of the packed values that would be entries."""
        values = int(self.steps(pattern, rows).sum()) * self.step_values
        return int(pattern.lengths[rows].sum()) / max(values, 1)

    def are_filled(self, pattern: Pattern, rows: Indices, least: float) -> NDArray[np.bool_]:
        """For each window, whether at least this share of its values would be entries."""
        values = self.steps(pattern, rows) * self.step_values
        return entry_counts(pattern, rows, self.height) >= least * values

    def are_dense(self, pattern: Pattern, rows: Indices) -> NDArray[np.bool_]:
        """For each window, whether every row has an entry in every column. Then no zero meets X."""
        heights = np.count_nonzero(grouped(rows, self.height) != PADDING, axis=1)
        cells = heights * block_counts(pattern, rows, self.height, 1)
        return entry_counts(pattern, rows, self.height) == cells

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        steps = self.steps(pattern, rows)
        windows, total = len(steps), int(steps.sum())
        self.require_addressable("positions", total * self.step_values)
        self.require_addressable("rows", windows * self.height)
        tables = windows * (self.height + 1) + 1 + np.size(self._shares(steps))
        step_words = self.step_values + self.step_metadata + self.depth
        return 4 * (tables + total * step_words) + total * self.step_values * itemsize

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        blocks, step_spans = blocks_of(pattern, rows, self.height, self.span), self.depth // self.span
        spans = blocks.pattern
        steps = -(-spans.lengths // step_spans)
        starts = offsets(steps)
        places = np.repeat(starts[:-1] * step_spans - spans.indptr[:-1], spans.lengths) + np.arange(spans.nnz)

        columns = np.full((starts[-1] * step_spans, self.span), PADDING, np.int32)
        columns[places] = spans.indices[:, None] + np.arange(self.span)
        cells = np.full((len(columns), self.span * self.height), PADDING, np.int32)
        cells[places[blocks.block], blocks.cell] = blocks.entries
        entries, arrays = self._in_fragments(cells)

        shares = self._shares(steps)
        arrays |= {
            "columns": columns.ravel(),
            "rows": grouped(rows, self.height).ravel(),
            "ends": np.concatenate([starts[1:], starts[-1:]]),  # the kernel reads one window ahead
            "shares": np.stack(shares, axis=1).astype(np.int32),
        }
        carry_rows = self.height * int(np.count_nonzero(shares.pieces > 1))
        return Part(arrays, entries, shares.end_step - shares.first_step, carry_rows=carry_rows)

    def _in_fragments(self, cells: Indices) -> tuple[Indices, dict[str, NDArray]]:
        """The entries of `cells`, which lie column after column, in fragment order; and any metadata.

        Lane `4 * group + member` holds row `group` of a strip, in the columns `8 * half + 2 * member + odd`.
        """
        by_column = cells.reshape(-1, 2, 4, 2, self.height // BAND, BAND)
        return np.einsum("...hmosg->...sgmho", by_column).ravel(), {}

    def _shares(self, steps: NDArray[np.integer]) -> Share:
        """Storing a row of Y costs about as much as gathering one of X."""
        return share_out(steps, max(self.height // self.depth, 1), self.blocks, self.least_piece)

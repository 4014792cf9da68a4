"""Rows binned by length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.formats.format import ROW_COST, Part, ceil_log2, grouped, offsets
from sdtvm.formats.segments import Segmented, pack_rows, padded_size, segment_leg
from sdtvm.formats.walk import Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import floor_log2

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class Binned(Segmented):
    """Each row gets the fewest lanes, a power of two, that leave a lane `entries_per_lane` entries.

    Rows with 2**s lanes form bin s. The widest bin comes first, rows keep their order within a bin,
    and a bin is padded to whole blocks, so all rows of a block have the same number of lanes.
    With 2 slots and 2 entries a lane:

        a . b .      bin         1    |      0
        . c . .      rows        2    | 0    1  | 3  -
        d e f g      starts      0      4    6    7  7  7
        . . . .      values   d e f g | a b  c  |

    Bin s begins at block `begin<s>`, and has twice as many rows a block as the bin before it. From
    these sizes a block works out its bin and its place in `rows`, with no load.
    """

    name = "binned"

    @property
    def bins(self) -> range:
        """The bins in the order of their blocks."""
        return range(floor_log2(self.slots), -1, -1)

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        lengths = pattern.lengths_of(rows)
        positions = padded_size(lengths, self.run)
        self.require_addressable("positions", positions)
        self.require_addressable("slots", int((1 << self._bin_of(lengths)).sum(dtype=np.int64)))
        return positions * (8 + itemsize) + 8 * (len(rows) + 2 * self.slots)

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        table, rows_in_block, sizes = self.arrange(rows, pattern.lengths_of(rows))
        arrays, entries = pack_rows(pattern, table, self.run)
        work = np.diff(arrays["starts"][offsets(rows_in_block)]) * self.run + ROW_COST * rows_in_block
        return Part({**arrays, "rows": table}, entries, work, sizes)

    def arrange(self, rows: Indices, lengths: Indices) -> tuple[Indices, NDArray[np.integer], dict[str, int]]:
        """The rows in their stored order, with padding; how many each block has; and where the bins begin."""
        bin_of = self._bin_of(lengths)
        padded_bins, block_rows, sizes = [], [], {}
        blocks = 0
        for shift in self.bins:
            rows_per_block = self.slots >> shift
            members = grouped(rows[bin_of == shift], rows_per_block).ravel()
            sizes[f"begin{shift}"] = blocks
            padded_bins.append(members)
            block_rows.append(np.full(len(members) // rows_per_block, rows_per_block))
            blocks += len(block_rows[-1])
        return np.concatenate(padded_bins), np.concatenate(block_rows), sizes

    def _bin_of(self, lengths: Indices) -> NDArray[np.int32]:
        return np.minimum(ceil_log2(-(-lengths // self.entries_per_lane)), self.bins[0])


def find_bin(layout: Binned, scope: Scope) -> tuple[Expr, Expr]:
    """The block's bin, and the member's place in the table."""
    # Sums, not a chain of selects: every term can be computed at once.
    begins = {shift: scope.size(f"begin{shift}") for shift in layout.bins[1:]}
    shift = scope.let(
        "shift", sum(((scope.block < begin).astype("int32") for begin in begins.values()), ir.const(0))
    )
    gained = (tirx.max(scope.block - begin, 0) * (layout.slots >> (s + 1)) for s, begin in begins.items())
    return shift, scope.let("place", sum(gained, scope.block) + scope.member)


@walk_of.register
def _walk(layout: Binned, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    row = scope.let("row", scope.array("rows")[place])
    return Walk(shift, row, row >= 0, [segment_leg(scope, (place, place + 1), shift, layout.run)])

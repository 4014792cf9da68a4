"""Groups of rows and their blocks.

`fullness`, `equal_groups` and `equal_share` work where the pattern lies. The rest is NumPy, for tensor-core
windows and adaptive blocks, which sort each group's entries.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.block_samples import Fullness, Groups, count_blocks
from sdtvm.analysis.equal_rows import equal_groups as equal_groups
from sdtvm.analysis.equal_rows import equal_share as equal_share
from sdtvm.formats.format import PADDING, grouped, look_up, offsets
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.grouping import changes, ranks
from sdtvm.matrix.memo import last_per_pattern, per_pattern

_SAMPLE_ENTRIES = 20_000  # enough to tell a fill to a few percent, in about a millisecond
_SAMPLE_ROWS = 64  # however long they are
_STRETCH_ENTRIES = 1 << 16  # condensed at once: the temporary arrays of this many stay in the cache


@dataclass(frozen=True, eq=False)
class Blocks:
    """The occupied blocks of `height` rows and `width` adjacent columns, and where each entry lies in them.

    A cell holds one entry, so the n-th repeat of an entry goes to an n-th block with the same columns.
    """

    height: int
    width: int
    pattern: Pattern
    """A row for each group, and an entry for each block: its first column. They ascend within a group."""
    entries: Indices
    block: Indices
    cell: Indices
    """For each of `entries`, its block, and its `column * height + row` within that."""

    def cells(self) -> Indices:
        """The entry in each cell, or PADDING, on the axes block, column and row."""
        cells = np.full((self.pattern.nnz, self.width * self.height), PADDING, np.int32)
        cells[self.block, self.cell] = self.entries
        return cells.reshape(-1, self.width, self.height)


def find_blocks(pattern: Pattern, rows: Indices, height: int, width: int = 1) -> Blocks:
    """Take `rows` in groups of `height`; the last may be short.

    Blocks start at multiples of `width`, but one that would pass the last column is moved back. So the
    pattern must be at least `width` columns wide, unless the rows are empty.
    """
    # The entries' arrays are filled in place: joining pieces would hold them twice.
    entries, block, cell = np.empty((3, int(pattern.lengths[rows].sum())), np.int32)
    counts, columns, placed, earlier_blocks = [], [], 0, 0
    for some in in_stretches(pattern, rows, height):
        own_counts, own_columns, own_entries, own_block, own_cell = _condense(pattern, some, height, width)
        own = slice(placed, placed + len(own_entries))
        entries[own], block[own], cell[own] = own_entries, own_block + earlier_blocks, own_cell
        counts.append(own_counts)
        columns.append(own_columns)
        placed, earlier_blocks = own.stop, earlier_blocks + len(own_columns)
    indptr = offsets(np.concatenate(counts))
    condensed = Pattern((len(indptr) - 1, pattern.cols), indptr, np.concatenate(columns))
    return Blocks(height, width, condensed, entries, block, cell)


blocks_of = last_per_pattern(find_blocks)
"""The same, remembered."""


def masks_of(cells: Indices) -> NDArray[np.int32]:
    """For each block, a bit for each cell that holds an entry."""
    is_entry = (cells >= 0).reshape(len(cells), cells.shape[1] * cells.shape[2])
    packed = np.packbits(is_entry, axis=1, bitorder="little")
    return np.pad(packed, ((0, 0), (0, 4 - packed.shape[1]))).view("<i4").ravel()


def in_stretches(
    pattern: Pattern, rows: Indices, height: int, entries: int = _STRETCH_ENTRIES
) -> list[Indices]:
    """The rows, cut between groups into stretches of about so many entries."""
    stretch_of = offsets(entry_counts(pattern, rows, height))[:-1] // entries
    return np.split(rows, np.flatnonzero(changes(stretch_of))[1:] * height)


def _condense(pattern: Pattern, rows: Indices, height: int, width: int) -> tuple[Indices, ...]:
    """The blocks of each group, their first columns, and the entries with their blocks and cells."""
    lengths, entries = pattern.lengths[rows], pattern.entries_of(rows)
    group, fellow = np.divmod(np.arange(len(rows), dtype=np.int64), height)
    columns, size = pattern.indices[entries], height * width
    if width > 1:
        first = np.minimum(columns // width * width, pattern.cols - width)
        keys = first * np.int64(size) + (columns - first) * height
    else:
        keys = columns * np.int64(size)
    keys += np.repeat(group * (pattern.cols * size) + fellow, lengths)
    order = np.argsort(keys, kind="stable")  # quick, since it merges rows that are mostly sorted already
    keys = keys[order]

    places = keys // size
    opens_place = changes(places)
    firsts = np.flatnonzero(opens_place)
    block = np.cumsum(opens_place, dtype=np.int32) - 1
    distinct = places[firsts]
    if not (is_new := changes(keys)).all():
        repeat = ranks(is_new)
        copies = np.maximum.reduceat(repeat, firsts) + 1
        block, distinct = offsets(copies)[block] + repeat, np.repeat(distinct, copies)

    groups, stride = -(-len(rows) // height), max(pattern.cols, 1)
    counts = np.diff(np.searchsorted(distinct, np.arange(groups + 1) * stride))
    fields = counts, distinct % stride, entries[order], block, keys - places * size
    return tuple(field.astype(np.int32, copy=False) for field in fields)


@per_pattern
def block_counts(pattern: Pattern, rows: Indices, height: int, width: int = 1) -> Indices:
    """The blocks of each group."""
    return blocks_of(pattern, rows, height, width).pattern.lengths


def entry_counts(pattern: Pattern, rows: Indices, height: int) -> Indices:
    """The entries of each group."""
    return (
        look_up(pattern.lengths, grouped(rows, height).ravel(), 0)
        .reshape(-1, height)
        .sum(axis=1, dtype=np.int32)
    )


def rows_of_groups(rows: Indices, height: int, is_chosen: NDArray[np.bool_]) -> Indices:
    return rows[np.repeat(is_chosen, height)[: len(rows)]]


def fullness(pattern: Pattern, *sizes: tuple[int, int]) -> list[Fullness]:
    """For each height and width, how full the blocks of `sample_rows` are. Ask for many at once."""
    known = _sampled(pattern)
    if new := [size for size in sizes if size not in known]:
        samples = [Groups(sample_rows(pattern, height), height, width) for height, width in new]
        known |= zip(new, count_blocks(pattern, samples), strict=True)
    return [known[size] for size in sizes]


@per_pattern
def _sampled(pattern: Pattern) -> dict[tuple[int, int], Fullness]:
    return {}


def sample_rows(pattern: Pattern, height: int) -> Indices:
    """The rows of some groups of `height` consecutive rows, drawn from all over the matrix."""
    groups = -(-pattern.rows // height)
    least = min(max(_SAMPLE_ROWS // height, 2), 16)
    count = min(max(groups * _SAMPLE_ENTRIES // max(pattern.nnz, 1), least), groups, _SAMPLE_ENTRIES)
    # At random, since an even stride could fall in step with the matrix.
    chosen = np.sort(np.random.default_rng(0).choice(groups, count, replace=False, shuffle=False))
    rows = (chosen[:, None] * height + np.arange(height)).ravel()
    return rows[rows < pattern.rows].astype(np.int32)

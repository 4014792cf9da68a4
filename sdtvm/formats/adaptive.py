"""Adaptive 2-D blocks, after CB-SpMV: each block is stored dense, as CSR or as COO, by how full it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Refusal
from sdtvm.formats.binned import Binned, find_bin
from sdtvm.formats.blocked import block_leg, group_walk
from sdtvm.formats.blocks import Blocks, entry_counts, find_blocks, in_stretches, masks_of
from sdtvm.formats.format import PADDING, ROW_COST, Part, grouped, look_up, offsets
from sdtvm.formats.segments import pack_rows, padded_size, take_turns
from sdtvm.formats.walk import Leg, Scope, Walk, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.grouping import changes, expand, ranks
from sdtvm.matrix.memo import last_per_pattern, per_pattern

if TYPE_CHECKING:
    from tvm.ir import Expr

SIDE = 4
"""The rows of a band, and the columns of a dense block."""
TAG_BITS = 3
"""A COO entry's row is counted from 1 in these, so that neither 0 nor PADDING names a row."""
NIBBLE = 4
CSR_ENTRIES, CSR_WIDTH = 8, 1 << NIBBLE
"""A CSR block's columns fill one word, a nibble each."""
# From these counts on, each kind takes fewer bytes in float32 than the next sparser one.
_LEAST_DENSE, _LEAST_CSR = 13, 6
_STRETCH_ENTRIES = 1 << 18  # sorted into kinds at once, with some 80 bytes of temporary arrays for each


@dataclass(frozen=True)
class AdaptiveBlocks(Binned):
    """Bands of 4 rows, binned by their entries. A lane keeps 4 totals, and walks three lists in turn.

    dense   4x4 blocks that are nearly full: a first column, a mask and 16 values, laid out as in `Blocked`
    csr     up to 8 entries of a 4x16 block: a first column, a nibble for each entry's column, and a
            nibble for each of the 5 row pointers
    coo     the other entries, in runs: `column * 8 + row + 1` and a value

        a . b .      csr_columns    0
        . c . .      csr_nibbles    0 2 1 0 1 2 3 0
        d e f g      csr_pointers   0 2 3 7 7
        . . . .      values         a b c d e f g -
    """

    name = "adaptive"

    def nbytes(self, pattern: Pattern, rows: Any, itemsize: int) -> int:
        if pattern.cols > 1 << (31 - TAG_BITS):
            raise Refusal(f"adaptive blocks reach {1 << (31 - TAG_BITS):,} columns, not {pattern.cols:,}")
        dense, csr, coo = kind_counts(pattern, rows)
        dense_blocks, csr_blocks, loose = int(dense.sum()), int(csr.sum()), padded_size(coo, self.run)
        positions = dense_blocks * SIDE**2 + csr_blocks * CSR_ENTRIES + loose
        self.require_addressable("positions", positions)
        lanes = 1 << self._bin_of(entry_counts(pattern, rows, SIDE))
        self.require_addressable("slots", int(lanes.sum(dtype=np.int64)) * SIDE)
        tables = 4 * (3 + SIDE) * (len(coo) + 2 * self.slots)
        return positions * (4 + itemsize) + 4 * (2 * dense_blocks + 3 * csr_blocks + loose) + tables

    def pack(self, pattern: Pattern, rows: Any) -> Part:
        lengths = entry_counts(pattern, rows, SIDE)
        table, bands_in_block, sizes = self.arrange(np.arange(len(lengths), dtype=np.int32), lengths)
        arrays, stored = {"rows": look_up(grouped(rows, SIDE), table, PADDING)}, []
        for kind, run in zip(_sort_into_kinds(pattern, rows), (1, 1, self.run), strict=True):
            packed, places = pack_rows(kind.items, table, run)
            packed |= {name: look_up(words, places, 0) for name, words in kind.words.items()}
            arrays |= {f"{kind.name}_{name}": array for name, array in packed.items()}
            stored.append(look_up(kind.entries, places, PADDING))
        dense, csr, coo = stored
        entries = np.concatenate([dense.swapaxes(0, 1).ravel(), csr.ravel(), coo])
        done = offsets(look_up(lengths, table, 0))[offsets(bands_in_block)]
        work = np.diff(done) + ROW_COST * SIDE * bands_in_block
        return Part(arrays, entries, work, {**sizes, "dense_count": len(dense), "csr_count": len(csr)})


@dataclass(frozen=True)
class _Kind:
    """The blocks of one kind. For COO, each is a single entry."""

    name: str
    items: Pattern
    """A row for each band, and an entry for each block."""
    entries: Indices
    words: dict[str, NDArray[np.int32]]

    @staticmethod
    def joined(stretches: Sequence[_Kind]) -> _Kind:
        """From those of consecutive stretches of bands."""
        first = stretches[0]
        indptr = offsets(np.concatenate([kind.items.lengths for kind in stretches]))
        indices = np.concatenate([kind.items.indices for kind in stretches])
        words = {name: np.concatenate([kind.words[name] for kind in stretches]) for name in first.words}
        items = Pattern((len(indptr) - 1, first.items.cols), indptr, indices)
        return _Kind(first.name, items, np.concatenate([kind.entries for kind in stretches]), words)


@per_pattern
def kind_counts(pattern: Pattern, rows: Indices) -> tuple[Indices, ...]:
    """For each band: its dense blocks, its CSR blocks and its COO entries."""
    return tuple(kind.items.lengths for kind in _sort_into_kinds(pattern, rows))


@last_per_pattern
def _sort_into_kinds(pattern: Pattern, rows: Indices) -> tuple[_Kind, ...]:
    """Dense, CSR and COO."""
    # A matrix narrower than a block has no dense one, since those hold more than 3 of their 4 columns.
    widened = replace(pattern, shape=(pattern.rows, max(pattern.cols, SIDE)))
    stretches = (
        _kinds_of(pattern, find_blocks(widened, some, SIDE, SIDE))
        for some in in_stretches(widened, rows, SIDE, _STRETCH_ENTRIES)
    )
    return tuple(map(_Kind.joined, zip(*stretches, strict=True)))


def _kinds_of(pattern: Pattern, blocks: Blocks) -> tuple[_Kind, _Kind, _Kind]:
    counts = np.bincount(blocks.block)
    is_dense = counts >= _LEAST_DENSE
    is_taken = is_dense[blocks.block]
    number = offsets(is_dense)
    cells = np.full((number[-1], SIDE, SIDE), PADDING, np.int32)
    cells.put(
        number[blocks.block[is_taken]] * np.int64(SIDE**2) + blocks.cell[is_taken], blocks.entries[is_taken]
    )
    items = Pattern(blocks.pattern.shape, number[blocks.pattern.indptr], blocks.pattern.indices[is_dense])
    dense = _Kind("dense", items, cells, {"masks": masks_of(cells)})

    entries, fellow = blocks.entries[~is_taken], blocks.cell[~is_taken] & (SIDE - 1)
    left = offsets(counts * ~is_dense)[blocks.pattern.indptr]
    return dense, *_sparse_kinds(Pattern(items.shape, left, pattern.indices[entries]), entries, fellow)


def _sparse_kinds(left: Pattern, entries: Indices, fellow: Indices) -> tuple[_Kind, _Kind]:
    """The CSR blocks and COO entries of what is `left` of each band, given the entries and their rows."""
    block = (expand(left.indptr).astype(np.int64) << 32) | (left.indices >> NIBBLE)
    by_row = np.argsort(block * SIDE + fellow, kind="stable")
    entries, fellow, column, block = (field[by_row] for field in (entries, fellow, left.indices, block))
    item = ranks(changes(block)) & (CSR_ENTRIES - 1)
    counts = np.diff(np.flatnonzero(item == 0), append=len(entries))
    is_loose = np.repeat(counts < _LEAST_CSR, counts)

    def items(is_item: NDArray[np.bool_], indices: Indices) -> Pattern:
        return Pattern(left.shape, offsets(is_item)[left.indptr], indices[is_item])

    coo = _Kind("coo", items(is_loose, (column << TAG_BITS) | (fellow + 1)), entries[is_loose], {})
    csr_items = items(~is_loose & (item == 0), column & -CSR_WIDTH)
    entries, fellow, column, item = (field[~is_loose] for field in (entries, fellow, column, item))
    held = np.full((csr_items.nnz, CSR_ENTRIES), PADDING, np.int32)
    held[np.arange(CSR_ENTRIES) < counts[counts >= _LEAST_CSR, None]] = entries
    shares = {
        "nibbles": (column & (CSR_WIDTH - 1)) << (NIBBLE * item),
        "pointers": (0x11110 << (NIBBLE * fellow)) & 0xFFFFF,  # one more in the pointer of every later row
    }
    firsts = np.flatnonzero(item == 0)
    words = {name: np.add.reduceat(share, firsts, dtype=np.int32) for name, share in shares.items()}
    return _Kind("csr", csr_items, held, words), coo


def _nibble(word: Expr, place: Expr | int) -> Expr:
    return (word >> (place * NIBBLE)) & ((1 << NIBBLE) - 1)


@walk_of.register
def _walk(layout: AdaptiveBlocks, scope: Scope) -> Walk:
    shift, place = find_bin(layout, scope)
    item, fellow, dense_count = scope.item, scope.fellow, scope.size("dense_count")
    turns = {
        kind: take_turns(scope, (place, place + 1), shift, f"{kind}_starts")
        for kind in ("dense", "csr", "coo")
    }
    dense = block_leg(scope, turns["dense"], (SIDE, SIDE), dense_count, masked=True, prefix="dense_")

    steps, block = turns["csr"]
    first_column, nibbles, pointers = (
        scope.array(f"csr_{name}")[block] for name in ("columns", "nibbles", "pointers")
    )
    csr = Leg(
        steps,
        column=first_column + _nibble(nibbles, item),
        position=dense_count * SIDE**2 + block * CSR_ENTRIES + item,
        run=CSR_ENTRIES,
        is_entry=item < _nibble(pointers, SIDE),
        is_own=tirx.And(_nibble(pointers, fellow) <= item, item < _nibble(pointers, fellow + 1)),
    )

    steps, turn = turns["coo"]
    word = scope.array("coo_columns")[turn * layout.run + item]
    coo = Leg(
        steps,
        column=word >> TAG_BITS,
        position=dense_count * SIDE**2 + scope.size("csr_count") * CSR_ENTRIES + turn * layout.run + item,
        run=layout.run,
        is_entry=word >= 0,
        is_own=tirx.EQ(word & ((1 << TAG_BITS) - 1), fellow + 1),
    )
    return group_walk(scope, shift, place, SIDE, [dense, csr, coo])

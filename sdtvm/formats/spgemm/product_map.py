"""A record of where each intermediate product goes, for computing C's values again and again.

C's entries are cut into tiles whose products fill a block's shared memory. A tile's products are read
in B's order, so that the loads are adjacent, and each is written to its position in C's order, where
the products of one entry form a run. For one row, with A = (x, y):

    B[0]  a . b .      read in order   xa xb yc yd     spans   (x, B[0]) (y, B[1])
    B[1]  c d . .      positions       0  3  1  2
                       in C's order    xa yc yd xb     ends    . x x x

The arrays are:

    codes   16 bytes for each thread: the places in shared memory of its 8 products, then four bytes.
            They say which of the products start a span, which of the thread's 8 adjacent positions end a
            run, how many runs end before those in its warp, and how many threads back their first began.
    spans   an entry of A, and the shift from a product's number in its tile to its entry of B
    warps   the span before the warp's first; the row and the place in it of the warp's first entry of
            C; and the number of runs that end in the warp, plus IS_PIECE if the tile is one
    pieces  for a tile that is a piece of a longer run: which, of how many, and the run's workspace

Rows are mapped only while the map stays in proportion to the three matrices, however many products
there are.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sdtvm.analysis.product import Product
from sdtvm.analysis.product_rows import column_bounds
from sdtvm.analysis.product_sample import Numbering
from sdtvm.formats.spgemm.product_tiles import STEPS, Chunk, Tiles
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int
from sdtvm.parallel import Step, beside, concatenate, empty, gather, kernel, scan
from sdtvm.plan import WARP
from sdtvm.programs.spgemm_packing import ProductMap

_MOST_GROWTH = 4  # times the bytes of A, B and C
_MOST_EXCESS = 184_000_000  # bytes past those of C; with the shares' workspace, that stays under 256 MB
_SMALL_BYTES = 1 << 20  # allowed beyond both, for padding to whole tiles
_MOST_BYTES = 4 << 30  # keeps its indices in 32 bits
_CHUNK_PRODUCTS = 1 << 22  # are mapped at a time, in about 50 bytes each; fewer would keep a GPU waiting
_LEAST_CHUNK = 1 << 14  # under a small limit, so that some chunks still fit
_MOST_CHUNK_PRODUCTS = 1 << 23  # only a chunk of one heavy row can have more


def expected_bytes(products: int, entries_of_a: int) -> int:
    """The size of a map in which each entry of A is one span."""
    return 2 * products + 16 * products // (WARP * STEPS) + 8 * entries_of_a


def allowance(c_bytes: float, factor_bytes: int, limit: int) -> float:
    """The most bytes that the map of this much of C may take. A hub's row has a span for most products."""
    in_proportion = _MOST_GROWTH * (c_bytes + factor_bytes)
    return min(min(in_proportion, c_bytes + _MOST_EXCESS) + _SMALL_BYTES, limit, _MOST_BYTES)


def map_products(product: Product, threads: int, entry_bytes: int, limit: int) -> ProductMap:
    """Map each chunk of rows that the allowance has room for. `entry_bytes` is the size of an entry of C."""
    expected_c_bytes = entry_bytes * product.totals.products / product.compression
    factor_bytes = entry_bytes * (product.A.pattern.nnz + product.B.pattern.nnz)
    numbering, c_bytes, kept = product.numbering(), 0, list[_Part]()
    for chunk in _chunks(product, numbering, entry_bytes, limit):
        tiles = Tiles(numbering, chunk, product.shape[1], threads)
        c_bytes += tiles.entries * entry_bytes
        if _nbytes(kept) + tiles.nbytes <= allowance(max(c_bytes, expected_c_bytes), factor_bytes, limit):
            kept.append(_Part(chunk.rows, tiles, kept[-1] if kept else None))
    while _nbytes(kept) > allowance(c_bytes, factor_bytes, limit):  # C is smaller than expected
        kept.pop()
    return _join(product, kept)


class _Part:
    """The arrays of a chunk. Its counts take in the parts before it."""

    def __init__(self, rows: range, tiles: Tiles, last: _Part | None) -> None:
        first_tile, first_span, nbytes = (last.tiles, last.spans, last.nbytes) if last else (0, 0, 0)
        self.rows, self.arrays = rows, tiles.arrays(first_tile, first_span)
        self.tiles: int = first_tile + tiles.count
        self.spans: int = first_span + tiles.spans
        self.nbytes: int = nbytes + tiles.nbytes
        self.workspace_words = tiles.workspace_words(first_tile)


def _nbytes(parts: list[_Part]) -> int:
    return parts[-1].nbytes if parts else 0


def _chunks(product: Product, numbering: Numbering, entry_bytes: int, limit: int) -> Iterator[Chunk]:
    """Runs of rows that have products, without those whose map is sure to be out of all proportion."""
    like, rows = numbering.indptr, len(numbering.indptr) - 1
    size, starts = min(_CHUNK_PRODUCTS, max(limit // 16, _LEAST_CHUNK)), gather(numbering.before, like)
    count = -(-product.totals.products // size)
    _find_cuts(count, starts, rows, size, cuts := empty(like, 2 * count))
    cuts = np.unique([0, *np.asarray(cuts), rows]).astype(np.int32)
    bounds = scan(column_bounds(product.figures), np.int64).starts
    firsts, bounds, entries = (
        np.asarray(gather(own, beside(like, cuts)), np.int64) for own in (starts, bounds, like)
    )
    for place, most_bytes in enumerate(entry_bytes * np.diff(bounds + entries)):
        first, count = int(firsts[place]), int(firsts[place + 1] - firsts[place])
        if 0 < count <= _MOST_CHUNK_PRODUCTS and expected_bytes(count, 0) <= 2 * _MOST_GROWTH * most_bytes:
            yield Chunk(range(cuts[place], cuts[place + 1]), first, count)


@kernel
def _find_cuts(step: Step, starts: Array, rows: Int, size: Int, cuts: Array) -> None:
    """Before the row that holds each multiple of the size, and after it too if it is heavier than that."""
    row = step.owner(starts, rows, step.index.astype("int64") * size)
    first = tirx.Select(step.index > 0, row, 0)  # so that empty rows at the top are no chunk of their own
    cuts[2 * step.index] = first
    cuts[2 * step.index + 1] = tirx.Select(starts[row + 1] - starts[row] > size, row + 1, first)


def _join(product: Product, parts: list[_Part]) -> ProductMap:
    """The parts count rows as `product.figures` does, and the map counts them as A does."""
    is_mapped, left = np.zeros(len(product.figures.lows), np.bool_), product.A.pattern
    for part in parts:
        is_mapped[part.rows.start : part.rows.stop] = True
    arrays: dict[str, Any] = {}
    for name, width in Tiles.WIDTHS.items() if parts else ():
        pieces = [part.arrays.pop(name) for part in parts]
        arrays[name] = (concatenate(pieces) if len(pieces) > 1 else pieces[0]).reshape(-1, width)
    if parts and left.is_hypersparse:
        arrays["map_warps"][:, 1] = left.filled_rows[arrays["map_warps"][:, 1]]
    workspace_words = max((part.workspace_words for part in parts), default=0)
    return ProductMap(product.for_every_row(is_mapped, False, np.bool_), arrays, workspace_words)

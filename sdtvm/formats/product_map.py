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

Rows are mapped only while the map stays in proportion to their entries of C. So it follows the output,
however many products there are.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix import Indices
from sdtvm.matrix.product import Product, entries_of
from sdtvm.plan import WARP
from sdtvm.programs.spgemm_packing import ProductMap

STEPS = 8
"""The products of one thread."""
PLACE_BITS, PLACES_A_WORD = 10, 3
MOST_THREADS = (1 << PLACE_BITS) // STEPS
IS_PIECE = 1 << 16

_MOST_GROWTH = 4  # times the bytes of C
_MOST_EXCESS = 184_000_000  # bytes past those of C; with the shares' workspace, that stays under 256 MB
_SMALL_BYTES = 1 << 20  # allowed beyond both, for padding to whole tiles
_MOST_BYTES = 4 << 30  # keeps its indices in 32 bits
_CHUNK_PRODUCTS = 1 << 18  # rows are mapped a chunk at a time, whose arrays stay in a core's cache
_CHUNK_ROWS = 1 << 16
_MOST_ROW_PRODUCTS = 1 << 22  # mapping one row takes some hundred bytes for each


def expected_bytes(products: int, entries_of_a: int) -> int:
    """The size of a map in which each entry of A is one span."""
    return 2 * products + 16 * products // (WARP * STEPS) + 8 * entries_of_a


def allowance(c_bytes: float, limit: int) -> float:
    """The most bytes that the map of this much of C may take."""
    return min(min(_MOST_GROWTH * c_bytes, c_bytes + _MOST_EXCESS) + _SMALL_BYTES, limit, _MOST_BYTES)


def map_products(product: Product, threads: int, entry_bytes: int, limit: int, workers: int) -> ProductMap:
    """Map each chunk of rows that the allowance has room for. `entry_bytes` is the size of an entry of C."""
    expected_c_bytes = entry_bytes * int(product.rows.products.sum()) / product.compression
    kept: list[tuple[range, dict[str, NDArray], int]] = []
    chunks, c_bytes, map_bytes = _chunks(product, entry_bytes), 0, 0
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(chunks, 4 * workers)):
            for rows, (entries, arrays) in zip(
                some, pool.map(partial(_map_chunk, product, threads), some), strict=True
            ):
                # The pieces of long runs need at most 16 bytes of workspace a tile.
                nbytes = sum(array.nbytes for array in arrays.values()) + 16 * len(
                    arrays.get("map_pieces", ())
                )
                c_bytes += entries * entry_bytes
                if map_bytes + nbytes <= allowance(max(c_bytes, expected_c_bytes), limit):
                    kept.append((rows, arrays, nbytes))
                    map_bytes += nbytes
    while map_bytes > allowance(c_bytes, limit):  # C is smaller than expected
        map_bytes -= kept.pop()[2]
    is_mapped = np.zeros(len(product.rows.products), np.bool_)
    for rows, _, _ in kept:
        is_mapped[rows.start : rows.stop] = True
    return _join(product, is_mapped, [arrays for _, arrays, _ in kept if arrays])


def _chunks(product: Product, entry_bytes: int) -> Iterator[range]:
    """Runs of rows, without those whose map is sure to be out of all proportion."""
    products, bound = product.rows.products, product.rows.column_bound
    done, start = np.concatenate([[0], np.cumsum(products)]), 0
    # A sort key holds a product's row, column and number in 63 bits.
    most_rows = min(_CHUNK_ROWS, 1 << (63 - product.shape[1].bit_length() - _CHUNK_PRODUCTS.bit_length()))
    while start < len(products):
        stop = int(np.searchsorted(done, done[start] + _CHUNK_PRODUCTS, "right")) - 1
        stop = min(max(stop, start + 1), start + most_rows)
        count, most_bytes = done[stop] - done[start], entry_bytes * int(bound[start:stop].sum())
        if count <= _MOST_ROW_PRODUCTS and expected_bytes(count, 0) <= 2 * _MOST_GROWTH * most_bytes:
            yield range(start, stop)
        start = stop


class _Sorted(NamedTuple):
    """The products of some rows, in C's order."""

    numbers: NDArray[np.int64]
    """Each one's place in B's order."""
    rows: NDArray[np.int64]
    run_ends: NDArray[np.intp]
    """The position after each run."""


def _map_chunk(product: Product, threads: int, rows: range) -> tuple[int, dict[str, NDArray]]:
    """The rows' number of entries in C, and their part of each array."""
    A, B, size = product.A.pattern.compact, product.B.pattern, threads * STEPS
    first_entry = int(A.indptr[rows.start])
    in_a, in_b = entries_of(B, A.indices[first_entry : A.indptr[rows.stop]])
    if not (count := len(in_a)):
        return 0, {}
    in_c = _sort(product, rows, B.indices[in_b])
    cuts = _cut_tiles(in_c.run_ends, size)
    is_filled = np.arange(size) < np.diff(cuts)[:, None]

    # Sorting a tile's products by their numbers puts them in B's order, with the padding last.
    numbers = np.full(is_filled.shape, count)
    numbers[is_filled] = in_c.numbers
    numbers = (numbers << PLACE_BITS) | shared_place(np.arange(size))
    numbers.sort(axis=1)
    places, numbers = numbers.astype(np.uint32) & ((1 << PLACE_BITS) - 1), numbers >> PLACE_BITS

    owners, starts_span = in_a.take(numbers, mode="clip"), is_filled.copy()
    starts_span[:, 1:] &= owners[:, 1:] != owners[:, :-1]
    leaders = np.flatnonzero(starts_span)
    spans = owners.ravel()[leaders] + first_entry, in_b[numbers.ravel()[leaders]] - leaders % size

    is_end, ends_run = np.zeros(count, np.bool_), np.zeros_like(is_filled)
    is_end[in_c.run_ends - 1] = is_end[cuts[1:] - 1] = True
    ends_run[is_filled] = is_end
    pieces = _pieces(in_c.run_ends, cuts)
    last_spans = np.searchsorted(leaders, np.arange(0, places.size, WARP * STEPS)) - 1
    finished = np.count_nonzero(ends_run.reshape(len(ends_run), -1, WARP * STEPS), axis=2)
    finished += IS_PIECE * (pieces[1][:, None] > 1)
    warps = last_spans, *_warp_starts(in_c, cuts, threads // WARP), finished.ravel()
    tables = {"map_spans": spans, "map_warps": warps, "map_pieces": pieces}
    arrays = {name: np.stack(fields, axis=1, dtype=np.int32) for name, fields in tables.items()}
    return len(in_c.run_ends), {"map_codes": _codes(places, starts_span, ends_run), **arrays}


def _codes(
    places: NDArray[np.uint32], starts_span: NDArray[np.bool_], ends_run: NDArray[np.bool_]
) -> NDArray[np.uint32]:
    """Each argument has a row for each tile. A warp reads adjacent products in each step."""
    places, starts_span = places.reshape(-1, STEPS, WARP), starts_span.reshape(-1, STEPS, WARP)
    codes = np.zeros((4, len(places), WARP), np.uint32)
    for step in range(STEPS):
        word, field = divmod(step, PLACES_A_WORD)
        codes[word] |= places[:, step] << (field * PLACE_BITS)
        codes[3] |= starts_span[:, step].astype(np.uint32) << step

    ends = np.packbits(ends_run, axis=1, bitorder="little")
    thread = np.arange(ends.shape[1], dtype=np.uint32)
    last_finisher = np.maximum.accumulate((ends > 0) * thread, axis=1)
    reach = thread - np.pad(last_finisher[:, :-1], ((0, 0), (1, 0)))
    finished = np.bitwise_count(ends).reshape(-1, WARP)
    first_output = np.cumsum(finished, axis=1, dtype=np.uint32) - finished
    codes[3] |= (
        (ends.reshape(-1, WARP).astype(np.uint32) << 8)
        | (first_output << 16)
        | (reach.reshape(-1, WARP) << 24)
    )
    return codes.reshape(4, -1).T.copy()


def _sort(product: Product, rows: range, columns: Indices) -> _Sorted:
    """`columns` are those of the rows' products, in B's order."""
    row = np.repeat(np.arange(len(rows)), product.rows.products[rows.start : rows.stop])
    number_bits = len(row).bit_length()
    keys = (((row << product.shape[1].bit_length()) | columns) << number_bits) | np.arange(len(row))
    keys.sort()
    entries = keys >> number_bits
    run_ends = np.concatenate([np.flatnonzero(entries[1:] != entries[:-1]) + 1, [len(row)]])
    return _Sorted(keys & ((1 << number_bits) - 1), row + rows.start, run_ends)


def shared_place(position: Any) -> Any:
    """Where a position lies. In every other 32, fours swap places, so that threads read different banks."""
    return position ^ ((position >> 3) & 4)


def _cut_tiles(run_ends: NDArray[np.intp], size: int) -> NDArray[np.intp]:
    """Tiles end where a run does. A longer run is cut into pieces, which have tiles of their own."""
    cuts = [0]
    while (start := cuts[-1]) < run_ends[-1]:
        first, stop = run_ends.searchsorted((start, start + size), "right")
        end = int(run_ends[max(first, stop - 1)])
        cuts += [*range(start + size, end, size), end]
    return np.array(cuts)


def _pieces(run_ends: NDArray[np.intp], cuts: NDArray[np.intp]) -> tuple[NDArray, ...]:
    """The pieces of a run are the tiles that start in it. `_join` fills in the workspace."""
    run = np.searchsorted(run_ends, cuts[:-1], "right")
    return np.arange(len(run)) - np.searchsorted(run, run), np.bincount(run)[run], np.zeros_like(run)


def _warp_starts(in_c: _Sorted, cuts: NDArray[np.intp], warps: int) -> tuple[NDArray, NDArray]:
    """For each warp's first position: its row, and its entry's place in that."""
    position = np.minimum(cuts[:-1, None] + np.arange(warps) * WARP * STEPS, cuts[1:, None] - 1).ravel()
    row = in_c.rows[position]
    run, first_run = np.searchsorted(in_c.run_ends, (position, np.searchsorted(in_c.rows, row)), "right")
    return row, run - first_run


def _join(product: Product, is_mapped: NDArray[np.bool_], parts: list[dict[str, NDArray]]) -> ProductMap:
    """The arguments count rows as `product.rows` does, and the map counts them as A does."""
    is_mapped = product.for_every_row(is_mapped, False, np.bool_)
    if not parts:
        return ProductMap(is_mapped, {}, 0)
    spans = 0
    for part in parts:
        part["map_warps"][:, 0] += spans
        spans += len(part["map_spans"])
    arrays = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    arrays["map_warps"][:, 1] = product.A.pattern.compact_rows[arrays["map_warps"][:, 1]]
    piece, pieces, workspace = arrays["map_pieces"].T
    words = (pieces > 1) * (piece == 0) * (2 + 2 * pieces)  # a counter, and a float64 for each piece
    workspace[:] = np.cumsum(words) - (2 + 2 * pieces)
    return ProductMap(is_mapped, arrays, int(words.sum()))

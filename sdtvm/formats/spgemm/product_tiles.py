"""Packing the product map of one chunk of rows. `sdtvm.formats.spgemm.product_map` draws its arrays.

The products are sorted into C's order and cut into tiles.
A second sort, by tile, puts each tile's products back in B's order.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sdtvm.analysis.product_sample import Numbering
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, when
from sdtvm.parallel import Step, Wide, empty, kernel, scan, sort_by, zeros
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr

STEPS = 8
"""The products of one thread."""
PLACE_BITS, PLACES_A_WORD = 10, 3
MOST_THREADS = (1 << PLACE_BITS) // STEPS
IS_PIECE = 1 << 16

_TILE_WORDS = 8  # of workspace, for the pieces of a run: a counter, and up to a complex128 for each
_STRETCH_TILES = 128  # which one step cuts in turn; the last of them is half empty


class Chunk(NamedTuple):
    rows: range
    first: int
    products: int
    """The number of their first product, and how many they have."""


class _Runs(NamedTuple):
    """Of products that add up to one entry of C. In a step these are Arrays."""

    before: Any
    """For each position in C's order, the runs that start before it."""
    starts: Any
    """Each run's first position, and then the end."""

    def at(self, position: Int) -> Expr:
        return let("run", self.before[position + 1] - 1)

    def extent(self, position: Int) -> tuple[Expr, Expr]:
        run = self.at(position)
        return let("run_start", self.starts[run]), let("run_stop", self.starts[run + 1])


def shared_place(position: Any) -> Any:
    """Where a position lies. In every other 32, fours swap places, so that threads read different banks."""
    return position ^ ((position >> 3) & 4)


class Tiles:
    """Making it counts the tiles and the spans, and `arrays` fills them."""

    WIDTHS: ClassVar = {"map_codes": 4, "map_spans": 2, "map_warps": 4, "map_pieces": 3}

    def __init__(self, numbering: Numbering, chunk: Chunk, cols: int, threads: int) -> None:
        self._numbering, self._chunk, self._threads = numbering, chunk, threads
        like, count, column_bits = numbering.indptr, chunk.products, (cols - 1).bit_length()
        self._entries, self._in_b, keys = empty(like, count), empty(like, count), empty(like, count, np.int64)
        place = chunk.rows.start, len(chunk.rows), Wide(chunk.first), column_bits
        _list_products(count, *numbering, *place, self._entries, self._in_b, keys)
        keys, self._numbers = sort_by(keys, len(chunk.rows) << column_bits)
        _mark_changes(count, keys, is_first := empty(like, count))
        del keys
        runs = scan(is_first)
        self.entries, self._runs = runs.total, _Runs(runs.starts, empty(like, runs.total + 1))
        _list_starts(count, runs.starts, count, self._runs.starts)

        self._cut(like, count)
        tiles, positions = is_first, empty(like, count)
        _assign_tiles(count, self._cuts, self.count, self._numbers, tiles, positions)
        self._tiles, self._positions = sort_by(tiles, self.count, positions)
        _mark_spans(count, self._tiles, self._positions, self._numbers, self._entries, is_first)
        spans = scan(is_first)
        self.spans, self._spans_before = spans.total, spans.starts

    def _cut(self, like: Any, count: int) -> None:
        size, stretches = self._threads * STEPS, -(-count // (self._threads * STEPS * _STRETCH_TILES))
        counts, has_pieces = empty(like, stretches), zeros(like, 1)
        _cut_tiles(stretches, *self._runs, count, size, None, counts, has_pieces)
        firsts = scan(counts)
        self.count, self._has_pieces = firsts.total, bool(np.asarray(has_pieces)[0])
        self._cuts = zeros(like, self.count + 1)
        _cut_tiles(stretches, *self._runs, count, size, firsts.starts, self._cuts, has_pieces)

    @property
    def _lengths(self) -> list[int]:
        threads = self.count * self._threads
        rows = threads, self.spans, threads // WARP, self.count
        return [own * width for own, width in zip(rows, self.WIDTHS.values(), strict=True)]

    @property
    def nbytes(self) -> int:
        """With the most workspace that they can need."""
        return 4 * (sum(self._lengths) + _TILE_WORDS * self.count)

    def workspace_words(self, first_tile: int) -> int:
        return _TILE_WORDS * (first_tile + self.count) * self._has_pieces

    def arrays(self, first_tile: int, first_span: int) -> dict[str, Any]:
        """For a map that has so many tiles and spans before these."""
        cuts, chunk, threads, spans_before = self._cuts, self._chunk, self._threads, self._spans_before
        codes, spans, warps, pieces = arrays = [empty(cuts, length) for length in self._lengths]
        read = self._tiles, self._positions, self._numbers
        _write_spans(chunk.products, cuts, *read, self._entries, self._in_b, spans_before, spans)
        _write_codes(self.count * threads, cuts, threads, *self._runs, self._positions, spans_before, codes)
        indptr, before = self._numbering.indptr, self._numbering.before
        rows = indptr, chunk.rows.stop, before, Wide(chunk.first), self._entries
        offsets = spans_before, first_span, first_tile
        _write_warps(self.count * threads // WARP, cuts, threads, *self._runs, *rows, *offsets, warps, pieces)
        return dict(zip(self.WIDTHS, arrays, strict=True))


@kernel
def _list_products(
    step: Step,
    indptr: Array,
    indices: Array,
    b_indptr: Array,
    b_indices: Array,
    before: Array,
    first_row: Int,
    rows: Int,
    first: Int,
    column_bits: Int,
    entries: Array,
    in_b: Array,
    keys: Array,
) -> None:
    number, start = let("number", first + step.index), let("start", indptr[first_row])
    entry = let("entry", start + step.owner(before.from_(start), indptr[first_row + rows] - start, number))
    place = Numbering(indptr, indices, b_indptr, b_indices, before).place_in_b(entry, number)
    row = step.owner(indptr.from_(first_row), rows, entry)
    entries[step.index], in_b[step.index] = entry, place
    keys[step.index] = (row.astype("int64") << column_bits) | b_indices[place].astype("int64")


@kernel
def _mark_changes(step: Step, keys: Array, is_first: Array) -> None:
    differs = keys[step.index] != keys[tirx.max(step.index - 1, 0)]
    is_first[step.index] = tirx.any(step.index == 0, differs).astype("int32")


@kernel
def _list_starts(step: Step, before: Array, count: Int, starts: Array) -> None:
    with when(before[step.index + 1] > before[step.index]):
        starts[before[step.index]] = step.index
    with when(step.index == 0):
        starts[before[count]] = count


@kernel
def _cut_tiles(
    step: Step,
    runs_before: Array,
    run_starts: Array,
    count: Int,
    size: Int,
    firsts: Array | None,
    out: Array,
    has_pieces: Array,
) -> None:
    """Tiles end where a run does. A longer run is cut into pieces, which have tiles of their own.

    Without `firsts` it counts each stretch's tiles, and with them it writes where each ends.
    """
    runs = _Runs(runs_before, run_starts)

    def run_start(position: Expr) -> Expr:
        own = runs.extent(tirx.min(position, count - 1))[0]
        return let("start", tirx.Select(position < count, own, count))

    first, end = (run_start((step.index + own) * size * _STRETCH_TILES) for own in (0, 1))
    start, tiles = Variable("start", first), Variable("tiles", 0)
    with as_long_as(start.value < end):
        (low, high), most = runs.extent(start.value), let("most", start.value + size)
        with when(high - low > size):
            has_pieces[0] = 1
        start.value = tirx.Select(high - low > size, tirx.min(most, high), tirx.min(run_start(most), end))
        tiles.value += 1
        if firsts is not None:
            out[firsts[step.index] + tiles.value] = start.value
    if firsts is None:
        out[step.index] = tiles.value


@kernel
def _assign_tiles(
    step: Step, cuts: Array, count: Int, numbers: Array, tiles: Array, positions: Array
) -> None:
    number = let("number", numbers[step.index])
    tiles[number], positions[number] = step.owner(cuts, count), step.index


@kernel
def _mark_spans(
    step: Step, tiles: Array, positions: Array, numbers: Array, entries: Array, is_first: Array
) -> None:
    this, last = step.index, let("last", tirx.max(step.index - 1, 0))
    is_other = entries[numbers[positions[this]]] != entries[numbers[positions[last]]]
    is_first[this] = tirx.any(this == 0, tiles[this] != tiles[last], is_other).astype("int32")


@kernel
def _write_spans(
    step: Step,
    cuts: Array,
    tiles: Array,
    positions: Array,
    numbers: Array,
    entries: Array,
    in_b: Array,
    spans_before: Array,
    spans: Array,
) -> None:
    with when(spans_before[step.index + 1] > spans_before[step.index]):
        number, span = (
            let("number", numbers[positions[step.index]]),
            spans.from_(2 * spans_before[step.index]),
        )
        span[0], span[1] = entries[number], in_b[number] - (step.index - cuts[tiles[step.index]])


class _Tile:
    """In a step. Its places count from its first position, and those from `fill` on are padding."""

    def __init__(self, cuts: Array, number: Expr, runs: _Runs) -> None:
        self.first, self.runs = let("first", cuts[number]), runs
        self.fill = let("fill", cuts[number + 1] - self.first)

    def position(self, place: Int) -> Expr:
        """For padding, the last one."""
        return let("position", self.first + tirx.min(place, self.fill - 1))

    def ends_before(self, place: Int) -> Expr:
        """The last position ends a run, even in a piece."""
        ended = self.runs.at(self.position(place)) - self.runs.at(self.first)
        return let("ends", ended + (place >= self.fill).astype("int32"))


@kernel
def _write_codes(
    step: Step,
    cuts: Array,
    threads: Int,
    runs_before: Array,
    run_starts: Array,
    positions: Array,
    spans_before: Array,
    codes: Array,
) -> None:
    """A warp reads adjacent products in each step, and a thread adds up adjacent positions."""
    tile, thread = _Tile(cuts, step.index // threads, _Runs(runs_before, run_starts)), step.index % threads
    of_warp, own = let("of_warp", thread // WARP * WARP * STEPS), let("own", thread * STEPS)
    words, ends = list[Any]([0] * 4), [tile.ends_before(own + turn) for turn in range(STEPS + 1)]
    for turn in range(STEPS):
        read = let("read", of_warp + turn * WARP + thread % WARP)
        at, is_real = tile.position(read), read < tile.fill
        place = let("place", tirx.Select(is_real, positions[at] - tile.first, read))
        starts_span = tirx.Select(is_real, spans_before[at + 1] - spans_before[at], 0)
        word, field = divmod(turn, PLACES_A_WORD)
        words[word] += shared_place(place) << (field * PLACE_BITS)
        words[3] += (starts_span << turn) + ((ends[turn + 1] - ends[turn]) << (8 + turn))
    began = tirx.Select(own < tile.fill, tile.runs.extent(tile.position(own))[0] - tile.first, tile.fill)
    reach = thread - tirx.max(began - 1, 0) // STEPS
    words[3] += ((ends[0] - tile.ends_before(of_warp)) << 16) + (reach << 24)
    for place, word in enumerate(words):
        codes[4 * step.index + place] = word


@kernel
def _write_warps(
    step: Step,
    cuts: Array,
    threads: Int,
    runs_before: Array,
    run_starts: Array,
    indptr: Array,
    rows: Int,
    before: Array,
    first: Int,
    entries: Array,
    spans_before: Array,
    first_span: Int,
    first_tile: Int,
    warps: Array,
    pieces: Array,
) -> None:
    """Sorting keeps the products of a row where they were, so a position also names the row by its entry."""
    number, size = let("number", step.index // (threads // WARP)), let("size", threads * STEPS)
    tile, own = (
        _Tile(cuts, number, _Runs(runs_before, run_starts)),
        step.index % (threads // WARP) * WARP * STEPS,
    )
    position, (low, high) = tile.position(own), tile.runs.extent(tile.first)
    row, piece = step.owner(indptr, rows, entries[position]), let("piece", (tile.first - low) // size)
    first_run = tile.runs.at((before[indptr[row]] - first).astype("int32"))
    finished = tile.ends_before(own + WARP * STEPS) - tile.ends_before(own)
    header = (
        first_span + spans_before[tile.first + tirx.min(own, tile.fill)] - 1,
        row,
        tile.runs.at(position) - first_run,
        finished + tirx.Select(high - low > size, IS_PIECE, 0),
    )
    for field, value in enumerate(header):
        warps[4 * step.index + field] = value
    with when(own == 0):
        of_run = piece, (high - low - 1) // size + 1, _TILE_WORDS * (first_tile + number - piece)
        for field, value in enumerate(of_run):
            pieces[3 * number + field] = value

"""A list of edges, grouped by target and by source on the caller's stream. Nothing comes back to the host.

All sizes follow from the numbers of nodes and edges, so one array of int32 holds the result:

    verdict | shares starts columns places | the same for the transpose

Each side is a BalancedCsr, whose `places` lead to the caller's order. Self-loops that are added have the
places after the caller's edges. Edges that are dropped lie past the last row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.formats.balanced_csr import SHARE_FIELDS, BalancedCsr, find_share
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, otherwise, when
from sdtvm.parallel import Step, Wide, across_lanes, kernel
from sdtvm.parallel.sort import stable_places
from sdtvm.plan import WARP_LOG2
from sdtvm.runtime.device import Device
from sdtvm.strategy.quick import LEAST_EDGE_SHARE, LEAST_EDGE_SLOTS, edge_format

if TYPE_CHECKING:
    from tvm.ir import Expr

MOST_ENTRIES = 1 << 29
"""Of edges and added self-loops, and likewise of nodes."""

_DIGIT_BITS = 9  # two passes then serve 262,143 nodes
# In entries. A warp takes its tile in turns, so short ones finish sooner, and long ones need fewer counters.
_LEAST_TILE, _MOST_TILE, _ENOUGH_TILES, _CPU_TILE = 128, 8192, 1024, 1 << 15
_INDEX = np.dtype(np.int32)


class Layout(NamedTuple):
    """Where the arrays of the first side start, in words."""

    format: BalancedCsr
    per_lane: int
    blocks: tuple[int, int]
    shares: int
    starts: int
    columns: int
    places: int
    side: int
    """The words of one side."""


def words_for(rows: int, cols: int, entries: int, sides: int) -> int:
    """Of the whole array. It is plain arithmetic, which torch can trace for sizes that it does not know."""
    return 1 + sides * (_share_words(rows + cols, entries) + rows + cols + 1 + 2 * entries)


def _share_words(nodes: int, entries: int) -> int:
    return len(SHARE_FIELDS) * (nodes // LEAST_EDGE_SLOTS + entries // LEAST_EDGE_SHARE + 3)


def require_sizes(rows: int, cols: int, entries: int) -> None:
    if max(rows, cols, entries) > MOST_ENTRIES:
        raise InputError(
            f"the graph has {max(rows, cols):,} nodes and {entries:,} edges, and each may be at most "
            f"{MOST_ENTRIES:,}; pass it in parts"
        )


@lru_cache(maxsize=64)
def layout_of(rows: int, cols: int, entries: int, is_gpu: bool) -> Layout:
    layout = edge_format(is_gpu)
    (per_lane, of_rows), (_, of_cols) = layout.division(rows, entries), layout.division(cols, entries)
    starts = 1 + _share_words(rows + cols, entries)
    columns, side = starts + rows + cols + 1, words_for(rows, cols, entries, 1) - 1
    return Layout(layout, per_lane, (of_rows, of_cols), 1, starts, columns, columns + entries, side)


class Edges(NamedTuple):
    """Unchecked."""

    sources: int
    targets: int
    """The addresses of two contiguous arrays."""
    count: int
    rows: int
    cols: int
    loops: int
    """So many nodes get a self-loop."""
    drops_loops: bool
    """Whether the caller's own are left out."""


class Grouper:
    """A stable radix sort of both sides at once, for indices of one dtype."""

    def __init__(self, device: Device, index_bytes: int) -> None:
        given = [*[np.dtype(f"i{index_bytes}")] * 2, *["int32"] * 5]
        tiles = ["int32"] * 4
        self._is_gpu = device.is_gpu
        self._count = _count.on(device, [*given, *tiles, _INDEX, _INDEX])
        self._scan = _scan.on(device, ["int32", "int32", _INDEX, _INDEX, _INDEX])
        self._move = _move.on(device, [*given, *tiles, *[_INDEX] * 8, "int64"])
        self._finish = _finish.on(device, [*given, *[_INDEX] * 4, "int64"])
        self._share = _share.on(device, [*["int32"] * 5, _INDEX, _INDEX, "int64"])

    def run(
        self, stream: int, edges: Edges, sides: int, graph: int, host_verdict: int, allocate: Callable[[int], int]
    ) -> None:
        """Fill the array at `graph`. An index out of range sets its verdict and the host's, and is dropped.

        `allocate` gives the address of so many words of scratch memory.
        """
        rows, cols, entries = edges.rows, edges.cols, edges.count + edges.loops
        layout, nodes = layout_of(rows, cols, entries, self._is_gpu), max(rows, cols)
        passes = -(-max(nodes.bit_length(), 1) // _DIGIT_BITS)
        bits = max(-(-nodes.bit_length() // passes), WARP_LOG2)
        tile = min(max(entries // _ENOUGH_TILES, _LEAST_TILE), _MOST_TILE) if self._is_gpu else _CPU_TILE
        tiles, digits = max(-(-entries // tile), 1), sides << bits

        keys = allocate(2 * sides * entries + digits * (tiles + 1))
        moved_keys, totals = keys + 4 * sides * entries, keys + 8 * sides * entries
        counts, columns, places = totals + 4 * digits, graph + 4 * layout.columns, graph + 4 * layout.places
        items, moved = (columns, places) if passes % 2 else (places, columns)
        for shift in range(0, passes * bits, bits):
            digit = *edges, tile, tiles, shift, bits, keys, counts
            self._count(stream, sides * tiles, tile, *digit)
            self._scan(stream, digits, tiles, tiles, shift, counts, totals, graph)
            self._move(stream, sides * tiles, tile, *digit, totals, items, moved_keys, moved, graph, host_verdict, layout.side)
            keys, moved_keys, items, moved = moved_keys, keys, moved, items
        starts, steps = graph + 4 * layout.starts, max(layout.blocks) + 1
        self._finish(stream, sides * (entries + nodes + 1), 1, *edges, keys, places, columns, starts, layout.side)
        division = layout.per_lane, layout.format.slots, steps
        self._share(stream, sides * steps, 32, rows, cols, *division, starts, graph + 4 * layout.shares, layout.side)


@cache
def grouper(device: Device, index_bytes: int) -> Grouper:
    return Grouper(device, index_bytes)


class _Entries:
    """In a step: one side's entries, which are the edges and then the self-loops."""

    def __init__(self, edges: tuple[Array | Int, ...], side: Expr) -> None:
        self._sources, self._targets, self._edges, self._rows, self._cols, loops, self._drops_loops = edges
        self.count, self.side = let("entries", self._edges + loops), let("side", side)
        self.nodes = let("nodes", tirx.max(self._rows, self._cols))

    def own_part(self, array: Array, stride: Int) -> Array:
        return array.from_(let("own", self.side.astype("int64") * stride))

    def ends(self, entry: Expr) -> tuple[Expr, Expr, Expr]:
        """Its row, which is `nodes` if it is dropped; its column; and whether either is out of range."""
        is_given = let("is_given", entry < self._edges)
        source, target = (
            let("end", tirx.if_then_else(is_given, own[entry], (entry - self._edges).astype(own.dtype)))
            for own in (self._sources, self._targets)
        )
        is_amiss = let("is_amiss", tirx.any(source < 0, source >= self._cols, target < 0, target >= self._rows))
        is_dropped = tirx.any(is_amiss, tirx.all(is_given, self._drops_loops != 0, source == target))
        row, column = (
            tirx.Select(self.side == 0, *pair).astype("int32") for pair in ((target, source), (source, target))
        )
        return tirx.Select(is_dropped, self.nodes, row), column, is_amiss


class _Keys:
    """What `stable_places` indexes: the rows, which the first pass reads from the edges."""

    def __init__(self, entries: _Entries, keys: Array, shift: Int) -> None:
        self._entries, self._keys, self._shift = entries, entries.own_part(keys, entries.count), shift
        self.faults = Variable("faults", 0)

    def __getitem__(self, entry: Expr) -> Expr:
        key = Variable("key", 0)
        with when(self._shift == 0):
            key.value, _, is_amiss = self._entries.ends(entry)
            self.faults.value |= is_amiss.astype("int32")
        with otherwise():
            key.value = self._keys[entry]
        return key.value


def _own_tile(step: Step, edges: tuple[Array | Int, ...], tiles: Int) -> _Entries:
    """The step's index becomes that of its tile."""
    entries = _Entries(edges, step.index // tiles)
    step.index = let("own_tile", step.index % tiles)
    return entries


@kernel(in_warps=True)
def _count(step: Step, *given: Array | Int) -> None:
    """Each digit's entries in each tile."""
    *edges, tile, tiles, shift, bits, keys, counts = given
    entries, counters = _own_tile(step, tuple(edges), tiles), step.scratch("counters", 1 << _DIGIT_BITS)
    counts = entries.own_part(counts, tiles << bits)
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        counters[digit] = 0
    for _ in stable_places(step, _Keys(entries, keys, shift), counters, tile, entries.count, shift, bits):
        pass
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        counts[digit * tiles + step.index] = counters[digit]


@kernel(in_warps=True)
def _scan(step: Step, tiles: Int, shift: Int, counts: Array, totals: Array, verdict: Array) -> None:
    """In place of each count, its digit's entries in earlier tiles."""
    counts, running = counts.from_(let("own", step.index * tiles)), Variable("running", 0)
    for turn in loop("turn", 0, tiles, step.lanes):
        tile = let("tile", turn + step.lane)
        before, total = across_lanes(step, let("count", tirx.if_then_else(tile < tiles, counts[tile], 0)))
        with when(tile < tiles):
            counts[tile] = running.value + before
        running.value += total
    with when(step.lane == 0):
        totals[step.index] = running.value
        with when(tirx.all(step.index == 0, shift == 0)):
            verdict[0] = 0


@kernel(in_warps=True)
def _move(step: Step, *given: Array | Int) -> None:
    *edges, tile, tiles, shift, bits, keys, counts, totals, items, moved_keys, moved, verdict, host_verdict, side = given
    entries, counters = _own_tile(step, tuple(edges), tiles), step.scratch("counters", 1 << _DIGIT_BITS)
    counts, totals = entries.own_part(counts, tiles << bits), entries.own_part(totals, 1 << bits)
    start = Variable("start", 0)
    for digit in loop("digit", step.lane, 1 << bits, step.lanes):
        before, total = across_lanes(step, let("total", totals[digit]))
        counters[digit] = start.value + before + counts[digit * tiles + step.index]
        start.value += total

    keys, moved_keys = _Keys(entries, keys, shift), entries.own_part(moved_keys, entries.count)
    items, moved = entries.own_part(items, side), entries.own_part(moved, side)
    for entry, key, place in stable_places(step, keys, counters, tile, entries.count, shift, bits):
        moved_keys[place], moved[place] = key, tirx.if_then_else(shift == 0, entry, items[entry])
    with when(keys.faults.value != 0):
        verdict[0], host_verdict[0] = 1, 1


@kernel
def _finish(step: Step, *given: Array | Int) -> None:
    """A side has a step for each of its starts, and then one for each column."""
    *edges, keys, places, columns, starts, side = given
    _, _, count, rows, cols, loops, _ = edges
    steps = let("steps", count + loops + tirx.max(rows, cols) + 1)
    entries, own = _Entries(tuple(edges), step.index // steps), let("own", step.index % steps)
    keys, starts = entries.own_part(keys, entries.count), entries.own_part(starts, side)
    with when(own <= entries.nodes):
        starts[own] = 0
        with when(entries.count > 0), when(keys[0] < own):
            starts[own] = step.owner(keys, entries.count, own - 1) + 1
    with otherwise():
        position = let("position", own - entries.nodes - 1)
        entry = let("entry", entries.own_part(places, side)[position])
        entries.own_part(columns, side)[position] = entries.ends(entry)[1]


@kernel(in_warps=True)
def _share(
    step: Step, rows: Int, cols: Int, per_lane: Int, slots: Int, steps: Int, starts: Array, shares: Array, side: Wide
) -> None:
    is_first = let("is_first", step.index < steps)
    own = let("own", tirx.Select(is_first, ir.const(0, "int64"), side))
    step.index = let("block", step.index % steps)
    find_share(step, starts.from_(own), tirx.Select(is_first, rows, cols), per_lane, slots, shares.from_(own))

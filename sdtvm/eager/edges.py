"""A list of edges, grouped by target and by source on the caller's stream. Nothing comes back to the host.

All sizes follow from the numbers of nodes and edges, so one array of int32 holds the result:

    verdict | shares starts columns places | the same for the transpose

Each side is a BalancedCsr, whose `places` lead to the caller's order. Self-loops that are added have the
places after the caller's edges. Edges that are dropped lie past the last row.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from sdtvm import ir
from sdtvm.errors import InputError
from sdtvm.formats.balanced_csr import SHARE_FIELDS, BalancedCsr, find_share
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, otherwise, when
from sdtvm.parallel import Step, across_lanes, kernel
from sdtvm.parallel.phases import COUNTERS, Phases, in_phases
from sdtvm.parallel.sort import stable_places
from sdtvm.plan import WARP_LOG2
from sdtvm.runtime.device import Device
from sdtvm.strategy.quick import LEAST_EDGE_SHARE, LEAST_EDGE_SLOTS, edge_format

if TYPE_CHECKING:
    from tvm.ir import Expr

MOST_ENTRIES = 1 << 29
"""Of edges and added self-loops, and likewise of nodes."""

OUT_OF_RANGE, CHANGED = 1, 2
"""The verdicts other than 0, after which every result is NaN."""

_DIGIT_BITS = 9  # two passes then serve 262,143 nodes
# In entries. A warp takes its tile in turns, so short ones finish sooner, and long ones need fewer counters.
_LEAST_TILE, _MOST_TILE, _ENOUGH_TILES, _CPU_TILE = 128, 8192, 1024, 1 << 15
_STRETCH = 32  # starts or shares a step: each is a search, and a lane takes one
_AT_ONCE = 1 << 18  # nodes and entries, up to which the launches would take the host longer than the GPU
_SHARES, _PLACE_BITS = 1, 32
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
    starts = _SHARES + _share_words(rows + cols, entries)
    columns, side = starts + rows + cols + 1, words_for(rows, cols, entries, 1) - 1
    return Layout(layout, per_lane, (of_rows, of_cols), _SHARES, starts, columns, columns + entries, side)


class Edges(NamedTuple):
    """Unchecked. In a step, `ends` is an Array."""

    ends: Any
    """The address of all sources and then all targets, or the other way round if it `is_flipped`."""
    count: Any
    rows: Any
    cols: Any
    loops: Any
    """So many nodes get a self-loop."""
    drops_loops: Any
    """Whether the caller's own are left out."""
    is_flipped: Any

    def end(self, edge: Expr, which: Int) -> Expr:
        """In a step: the source for 0, and the target for 1."""
        return self.ends[(self.is_flipped ^ which) * self.count + edge]


class _Job(NamedTuple):
    """How the work is divided. A step takes a tile of entries, or a stretch of starts or of shares."""

    sides: Any
    passes: Any
    bits: Any
    tile: Any
    tiles: Any
    start_steps: Any
    share_steps: Any
    blocks: Any
    per_lane: Any
    slots: Any
    starts: Any
    columns: Any
    side: Any


class Scratch(Protocol):
    def words(self, count: int) -> int:
        """The address of so many, aligned for int64."""

    def counters(self, count: int) -> int:
        """The address of so many zeros, which the launch leaves so."""


class Grouper:
    """A stable radix sort of both sides at once, for indices of one dtype."""

    def __init__(self, device: Device, index_bytes: int) -> None:
        edges, job = [np.dtype(f"i{index_bytes}"), *["int32"] * 6], ["int32"] * len(_Job._fields)
        kinds = ["int32", _INDEX, _INDEX, np.dtype(np.int64), _INDEX, _INDEX, *edges, *job]
        self._is_gpu, self._run = device.is_gpu, in_phases(_group, device, kinds)

    def run(
        self, stream: int, edges: Edges, sides: int, graph: int, host_verdict: int, scratch: Scratch
    ) -> None:
        """Fill the array at `graph`. An index out of range is dropped, and sets both verdicts."""
        rows, cols, entries = edges.rows, edges.cols, edges.count + edges.loops
        layout, nodes = layout_of(rows, cols, entries, self._is_gpu), max(rows, cols)
        passes = -(-(nodes.bit_length() or 1) // _DIGIT_BITS)
        bits = max(-(-nodes.bit_length() // passes), WARP_LOG2)
        tile = min(max(entries // _ENOUGH_TILES, _LEAST_TILE), _MOST_TILE) if self._is_gpu else _CPU_TILE
        tiles, blocks = -(-entries // tile) or 1, max(layout.blocks) + 1
        start_steps, share_steps = nodes // _STRETCH + 1, -(-blocks // _STRETCH)
        sizes = blocks, layout.per_lane, layout.format.slots, layout.starts, layout.columns, layout.side
        steps = [sides * tiles, sides << bits, sides * tiles] * passes
        steps += [sides * (start_steps + tiles), sides * share_steps]

        pairs = scratch.words(4 * sides * entries + (sides << bits) * (tiles + 1))
        counters = scratch.counters(COUNTERS) if self._is_gpu and entries + nodes <= _AT_ONCE else 0
        job = sides, passes, bits, tile, tiles, start_steps, share_steps, *sizes
        arrays = counters, graph, pairs, pairs + 16 * sides * entries, host_verdict
        self._run(stream, steps, tile, *arrays, *edges, *job)


grouper = cache(Grouper)


@kernel(in_warps=True)
def _group(
    step: Step,
    first: Int,
    counters: Array,
    graph: Array,
    pairs: Array,
    counts: Array,
    host_verdict: Array,
    *numbers: Any,
) -> None:
    edges, job = Edges(*numbers[: len(Edges._fields)]), _Job(*numbers[len(Edges._fields) :])
    phases, tiles, digits = Phases(step, first, counters), job.sides * job.tiles, job.sides << job.bits
    turn = let("turn", tirx.min(phases.ticket // (2 * tiles + digits), job.passes - 1))
    start, sorter = let("start", turn * (2 * tiles + digits)), _Sorter(step, edges, job, turn, pairs, counts)
    with phases.phase(start, tiles):
        sorter.count()
    with phases.phase(start + tiles, digits):
        sorter.scan()
        with when(tirx.all(phases.ticket == tiles, step.lane == 0)):
            graph[0] = 0
    with phases.phase(start + tiles + digits, tiles), when(sorter.move()):
        graph[0], host_verdict[0] = OUT_OF_RANGE, OUT_OF_RANGE

    start, steps = let("start", job.passes * (2 * tiles + digits)), let("steps", job.start_steps + job.tiles)
    with phases.phase(start, job.sides * steps):
        sorter.take_side(steps)
        own = sorter.own_part(graph, job.side)
        with when(step.index < job.start_steps):
            sorter.find_starts(own.from_(job.starts))
        with otherwise():
            sorter.list_entries(step.index - job.start_steps, own.from_(job.columns))
    with phases.phase(start + job.sides * steps, job.sides * job.share_steps, is_last=True):
        sorter.take_side(job.share_steps)
        own, rows = sorter.own_part(graph, job.side), tirx.Select(sorter.side == 0, edges.rows, edges.cols)
        for block in _own_stretch(step, step.index, _STRETCH, job.blocks):
            find_share(
                step.of_one_lane(block),
                own.from_(job.starts),
                rows,
                job.per_lane,
                job.slots,
                own.from_(_SHARES),
            )


class _Sorter:
    """In a step of one pass. A side's entries are the edges and then the self-loops.

    It sorts pairs of 64 bits: an entry's row, above its place.
    """

    side: Expr

    def __init__(self, step: Step, edges: Edges, job: _Job, turn: Expr, pairs: Array, counts: Array) -> None:
        self._step, self._edges, self._job = step, edges, job
        self._turn, self._pairs, self._counts = turn, pairs, counts
        self._entries = let("entries", edges.count + edges.loops)
        self._nodes = let("nodes", tirx.max(edges.rows, edges.cols))
        self._totals = counts.from_(let("totals", job.sides * job.tiles << job.bits))
        self._counters, self._faults = step.scratch("counters", 1 << _DIGIT_BITS), Variable("faults", 0)

    def take_side(self, steps: Int) -> None:
        """Each has so many steps, among which the step's index then counts."""
        step = self._step
        self.side, step.index = let("side", step.index // steps), let("own", step.index % steps)

    def own_part(self, array: Array, stride: Int) -> Array:
        return array.from_(let("own", self.side.astype("int64") * stride))

    def count(self) -> None:
        """Each digit's entries in each tile."""
        self.take_side(self._job.tiles)
        for digit in self._digits():
            self._counters[digit] = 0
        for _ in self._places():
            pass
        for digit in self._digits():
            self._counts[self._count_of(digit)] = self._counters[digit]

    def scan(self) -> None:
        """In place of each count, its digit's entries in earlier tiles."""
        step, tiles = self._step, self._job.tiles
        counts, running = self._counts.from_(let("own", step.index * tiles)), Variable("running", 0)
        for turn in loop("turn", 0, tiles, step.lanes):
            tile = let("tile", turn + step.lane)
            before, total = across_lanes(step, let("count", tirx.if_then_else(tile < tiles, counts[tile], 0)))
            with when(tile < tiles):
                counts[tile] = running.value + before
            running.value += total
        with when(step.lane == 0):
            self._totals[step.index] = running.value

    def move(self) -> Expr:
        """Whether the lane has met an index out of range."""
        self.take_side(self._job.tiles)
        start, moved = Variable("start", 0), self._written_by(self._turn)
        for digit in self._digits():
            before, total = across_lanes(
                self._step, let("total", self._totals[(self.side << self._job.bits) + digit])
            )
            self._counters[digit] = start.value + before + self._counts[self._count_of(digit)]
            start.value += total
        for _, pair, place in self._places():
            moved[place] = pair
        return tirx.NE(self._faults.value, 0)

    def find_starts(self, starts: Array) -> None:
        step, pairs = self._step, self._written_by(self._turn)
        for row in _own_stretch(step, step.index, _STRETCH, self._nodes + 1):
            starts[row], least = 0, let("least", row.astype("int64") << _PLACE_BITS)
            with when(self._entries > 0), when(pairs[0] < least):
                starts[row] = step.owner(pairs, self._entries, least - 1) + 1

    def list_entries(self, tile: Expr, columns: Array) -> None:
        """Their columns, and after all those their places."""
        pairs = self._written_by(self._turn)
        for position in _own_stretch(self._step, tile, self._job.tile, self._entries):
            entry = let(
                "entry", (pairs[position] & ir.const((1 << _PLACE_BITS) - 1, "int64")).astype("int32")
            )
            columns[position] = self._end(entry, self.side).astype("int32")
            columns[self._entries + position] = entry

    def __getitem__(self, entry: Expr) -> Expr:
        """The pair, for `stable_places`. The first pass makes it, with the row `nodes` if it is dropped."""
        edges, pair = self._edges, Variable("pair", 0, "int64")
        with when(self._turn == 0):
            source, target = (self._end(entry, which) for which in (0, 1))
            is_amiss = let(
                "is_amiss", tirx.any(source < 0, source >= edges.cols, target < 0, target >= edges.rows)
            )
            is_dropped = tirx.any(
                is_amiss, tirx.all(entry < edges.count, edges.drops_loops != 0, source == target)
            )
            row = tirx.Select(
                is_dropped, self._nodes, tirx.Select(self.side == 0, target, source).astype("int32")
            )
            pair.value = row.astype("int64") << _PLACE_BITS | entry.astype("int64")
            self._faults.value |= is_amiss.astype("int32")
        with otherwise():
            pair.value = self._written_by(self._turn - 1)[entry]
        return pair.value

    def _end(self, entry: Expr, which: Int) -> Expr:
        """As `Edges.end`, for the added self-loops too."""
        edges = self._edges
        of_loop = (entry - edges.count).astype(edges.ends.dtype)
        return let("end", tirx.if_then_else(entry < edges.count, edges.end(entry, which), of_loop))

    def _written_by(self, turn: Expr) -> Array:
        return self._pairs.from_(
            let("own", ((turn & 1) * self._job.sides + self.side).astype("int64") * self._entries)
        )

    def _digits(self) -> Iterator[Expr]:
        return loop("digit", self._step.lane, 1 << self._job.bits, self._step.lanes)

    def _count_of(self, digit: Expr) -> Expr:
        return ((self.side << self._job.bits) + digit) * self._job.tiles + self._step.index

    def _places(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        job, shift = self._job, (_PLACE_BITS + self._turn * self._job.bits).astype("int64")
        return stable_places(self._step, self, self._counters, job.tile, self._entries, shift, job.bits)


def _own_stretch(step: Step, number: Expr, length: Int, end: Int) -> Iterator[Expr]:
    """The lane's numbers in that stretch."""
    return loop(
        "place", let("first", number * length + step.lane), tirx.min((number + 1) * length, end), step.lanes
    )

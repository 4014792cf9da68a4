"""The rows of a sparse product in bins, as a table of blocks that one launch works through.

A bin's rows have the same accumulator and team. With blocks of 8 threads, and row 2 in two shares:

    row  team      rows   2  0 3  1
    0    4
    1    4         block  first_job  jobs  team  share
    2    8, 8      0      0          1     8     0 of 2
    3    4         1      0          1     8     1 of 2
                   2      1          2     4
                   3      3          1     4

Packing is a stable counting sort, so neighbours stay together: they read the same rows of B. Bins are few
but their keys are wide, so each gets its counters, one for each tile of rows, from a small hash table.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm import ir
from sdtvm.analysis.product_rows import RowFigures
from sdtvm.formats.format import ceil_log2
from sdtvm.formats.spgemm.demands import ASKED, Phases, demands
from sdtvm.formats.spgemm.sizing import LEAST_LANES, Sizing
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.matrix import Indices
from sdtvm.parallel import Step, Vector, across_lanes, beside, empty, gather, kernel, mix, zeros
from sdtvm.parallel.sort import stable_places
from sdtvm.parallel.traced import Traced
from sdtvm.programs.spgemm_packing import Bins

if TYPE_CHECKING:
    from tvm.ir import Expr

_OF_FIRST_ROW = (
    "accumulator",
    "team_log2",
    "lanes_log2",
    "step_log2",
    "is_even",
    "copies",
    "shares",
    "total_copies",
)
_FIELDS = (*_OF_FIRST_ROW, "first_job", "jobs", "table_log2", "share", "workspace")
BLOCK = np.dtype([(name, np.int32) for name in _FIELDS])
LEAST_ROOM = 8  # words for each thread: the smallest team can then hold a word's mask, rank and a few sums

_SLOT_BITS = 9
_SLOTS = 1 << _SLOT_BITS
# After the hash table's slots: rows that have shares; rows whose bin found no slot, and that therefore get a
# block each; rows that are left out; and two more counters for the first kind.
_HASHED = _SHARED = _SLOTS - 5
_ALONE, _LEFT_OUT, _SHARED_BLOCKS, _SHARED_WORDS = range(_SHARED + 1, _SLOTS)
_JOBS_BITS = 11  # at the low end of a key, for the rows that a block holds
_LEAST_TILE, _MOST_TILES, _MOST_CPU_TILES = 64, 512, 16
_MOST_PHASES = 2
_BLOCKS, _JOBS, _ROOM, _SHARED_END, _WORDS, _TOTALS = range(6)


def bin_rows(
    figures: RowFigures, accumulators: Phases, sizing: Sizing, is_left_out: Vector | None = None
) -> list[Bins]:
    """For each phase. The longest jobs come first."""
    asked, phases, rows = demands(figures, accumulators, sizing), len(accumulators), len(figures.lows)
    tile = max(-(-rows // (_MOST_CPU_TILES if isinstance(asked, np.ndarray) else _MOST_TILES)), _LEAST_TILE)
    tiles, slots, sizes = -(-rows // tile), empty(asked, phases * rows), zeros(asked, _MOST_PHASES * _SLOTS)
    table = zeros(asked, _MOST_PHASES * _TOTALS + phases * (2 + tiles) * _SLOTS, np.int64)
    threads = sizing.threads, sizing.threads_log2, sizing.is_gpu
    _count_bins(rows, asked, is_left_out, *threads, phases, rows, tile, tiles, slots, table, sizes)
    _scan_bins(phases * _SLOTS, table, sizes, tiles)
    totals = np.asarray(table[: phases * _TOTALS]).reshape(phases, _TOTALS).tolist()

    jobs, blocks = (
        empty(asked, phases * rows),
        zeros(asked, sum(own[_BLOCKS] for own in totals) * len(_FIELDS)),
    )
    _fill_bins(phases * tiles, asked, slots, table, sizes, rows, tile, tiles, jobs, blocks)
    packed, blocks, first = [], blocks.view(BLOCK), 0
    for phase, (count, job_count, room, shared_end, words) in enumerate(totals):
        own = jobs[phase * rows : phase * rows + job_count], blocks[first : (first := first + count)]
        bins = Bins(*own, (0, count) if count else (0,), _room_words(room, sizing), words)
        is_within = words <= sizing.most_workspace
        packed.append(bins if is_within else _in_slices(bins, shared_end, sizing.most_workspace))
    return packed


class _Table:
    """In a step, what is counted for one phase."""

    def __init__(self, table: Array, sizes: Array, phase: Int, tiles: Int) -> None:
        self.totals, self.sizes = table.from_(phase * _TOTALS), sizes.from_(phase * _SLOTS)
        self.keys = table.from_(let("keys", _MOST_PHASES * _TOTALS + phase * (2 + tiles) * _SLOTS))
        self.starts = self.keys.from_(_SLOTS).view("starts", "int32")
        """Each slot's first job and block."""
        self.counts = self.keys.from_(2 * _SLOTS)
        """For each tile and slot."""


def with_empty_rows(bins: Bins, like: Bins, rows: Indices, threads: int) -> Bins:
    """On the host, with blocks for these rows at the end of the last launch. `like` holds one empty row."""
    jobs = threads >> int(like.blocks["team_log2"][0])
    blocks = np.concatenate([bins.blocks, np.broadcast_to(like.blocks, -(-len(rows) // jobs))])
    added = blocks[len(bins.blocks) :]
    added["first_job"] = np.arange(len(bins.rows), len(bins.rows) + len(rows), jobs)
    added["jobs"] = np.minimum(len(bins.rows) + len(rows) - added["first_job"], jobs)
    cuts = 0, *bins.cuts[1:-1], len(blocks)
    room_words = max(bins.room_words, like.room_words)
    return Bins(np.concatenate([bins.rows, rows]), blocks, cuts, room_words, bins.workspace_words)


def _room_words(needed: int, sizing: Sizing) -> int:
    """The room of one thread: no more than some row asks for, since L1 gets the rest of shared memory."""
    most = sizing.room // sizing.threads if sizing.is_gpu else sizing.room
    least = LEAST_ROOM if sizing.is_gpu else LEAST_LANES * LEAST_ROOM
    unit = sizing.alignment(sizing.value_words)
    return min(-(-max(needed, least) // unit) * unit, most)


def _in_slices(bins: Bins, shared_end: int, limit: int) -> Bins:
    """Cut the blocks into launches whose rows fit the workspace. The few that need any come first."""
    shared = np.asarray(bins.blocks[:shared_end]).copy()
    firsts = np.flatnonzero(shared["share"] == 0)
    bounds = np.array([*shared["workspace"][firsts].tolist(), bins.workspace_words], np.int64)
    needs = (bounds[1:] - bounds[:-1]) & 0xFFFFFFFF
    ends, places, cuts = np.cumsum(needs), np.zeros_like(needs), [0]
    while (start := cuts[-1]) < len(needs):
        taken = ends[start] - needs[start]
        stop = max(int(np.searchsorted(ends, taken + limit, "right")), start + 1)
        places[start:stop] = ends[start:stop] - needs[start:stop] - taken
        cuts.append(stop)
    shared["workspace"] = np.repeat(places, shared["shares"][firsts])
    gather(beside(bins.rows, shared.view(np.int32)), None, out=bins.blocks.view(np.int32))
    launches = *firsts[cuts[:-1]].tolist(), len(bins.blocks)
    return replace(bins, cuts=launches, workspace_words=int((places + needs).max()))


def _asked_by(asked: Array, row: Expr) -> dict[str, Expr]:
    own = asked.from_(let("own", row.astype("int64") * len(ASKED)))
    return {name: own[field] for field, name in enumerate(ASKED)}


def _key(asked: dict[str, Any], threads: Any, threads_log2: Any) -> Any:
    """Equal for rows that can share a block, and lower for those that should start earlier. Never 0."""
    jobs = threads >> asked["team_log2"]
    digits = [
        (asked["accumulator"], 64),
        (asked["step_log2"], 16),
        (asked["lanes_log2"], 8),
        (asked["is_even"], 2),
        (ceil_log2(asked["copies"] + 1), 16),
    ]
    kind: Any = 0
    for digit, base in digits:
        kind = kind * base + digit
    by_weight = 31 - ceil_log2(asked["products"])
    by_kind = ((threads_log2 - asked["team_log2"]) << 20) + kind
    return (np.where(jobs > 1, by_kind, by_weight) << _JOBS_BITS) + np.clip(jobs, 1, (1 << _JOBS_BITS) - 1)


def _slot_of(step: Step, keys: Array, key: Expr, slot: Variable) -> None:
    slot.value = (mix(key) >> 40).astype("int32") % _HASHED
    tries = Variable("tries", _HASHED)
    with as_long_as(tries.value > 0):
        held = Variable("held", keys[slot.value])
        with when(held.value == 0):
            held.value = step.claim(keys, slot.value, 0, key)
        with when(tirx.any(held.value == 0, held.value == key)):
            tries.value = 0
        with otherwise():
            tries.value -= 1
            slot.value = tirx.Select(tries.value > 0, (slot.value + 1) % _HASHED, _ALONE)


@kernel(tallies=("sizes",))
def _count_bins(
    step: Step,
    asked: Array,
    is_left_out: Array | None,
    threads: Int,
    threads_log2: Int,
    is_gpu: Int,
    phases: Int,
    rows: Int,
    tile: Int,
    tiles: Int,
    slots: Array,
    table: Array,
    sizes: Array,
) -> None:
    for phase in loop("phase", 0, phases):
        job, counted = (
            let("job", phase.astype("int64") * rows + step.index),
            _Table(table, sizes, phase, tiles),
        )
        own = {name: let(name, load) for name, load in _asked_by(asked, job).items()}
        of_tile, slot = counted.counts.from_(step.index // tile * _SLOTS), Variable("slot", _LEFT_OUT)
        with when(is_left_out is None or is_left_out[step.index] == 0):
            with when(tirx.any(own["shares"] > 1, own["workspace"] > 0)):
                slot.value = _SHARED
                step.add(counted.sizes, _SHARED_BLOCKS, own["shares"])
                step.add(of_tile, _SHARED_BLOCKS, own["shares"])
                step.add(of_tile, _SHARED_WORDS, own["workspace"])
            with otherwise():
                traced = {name: Traced(figure) for name, figure in own.items()}
                _slot_of(step, counted.keys, _key(traced, Traced(threads), Traced(threads_log2)).expr, slot)
            room = ((own["room"] - 1) >> (own["team_log2"] * is_gpu)) + 1
            step.maximum(counted.totals.from_(_ROOM).view("room", "int32"), 0, room)
        slots[job] = slot.value
        step.add(counted.sizes, slot.value)
        step.add(of_tile, slot.value)


def _order_of(keys: Array, slot: Expr) -> tuple[Expr, Expr]:
    """The key of any slot, and the rows that one of its blocks holds."""
    first_or_last = tirx.Select(slot == _SHARED, ir.const(0, "int64"), (slot.astype("int64") << 40))
    key = let("key", tirx.Select(slot < _HASHED, keys[slot], first_or_last))
    return key, let("jobs", tirx.max((key & ((1 << _JOBS_BITS) - 1)).astype("int32"), 1))


@kernel(in_warps=True)
def _scan_bins(step: Step, table: Array, sizes: Array, tiles: Int) -> None:
    """For each slot: its first job and block, and in place of each tile's count, the sum before it."""
    slot, counted = let("slot", step.index % _SLOTS), _Table(table, sizes, step.index // _SLOTS, tiles)
    keys, sizes, starts, counts = counted.keys, counted.sizes, counted.starts, counted.counts
    with when(tirx.any(sizes[slot] > 0, slot >= _LEFT_OUT)):
        running = Variable("running", 0, "int64")
        for turn in loop("turn", 0, tiles, step.lanes):
            is_tile, place = turn + step.lane < tiles, let("place", (turn + step.lane) * _SLOTS + slot)
            count = let("count", tirx.if_then_else(is_tile, counts[place], ir.const(0, "int64")))
            before, whole = across_lanes(step, count)
            with when(is_tile):
                counts[place] = running.value + before
            running.value += whole

        key, jobs, blocks = _order_of(keys, slot)[0], Variable("jobs", 0), Variable("blocks", 0)
        for other in loop("other", step.lane, _LEFT_OUT, step.lanes):
            other_key, held = _order_of(keys, other)
            size = let("size", tirx.Select(other_key < key, sizes[other], 0))
            jobs.value += size
            blocks.value += tirx.Select(other == _SHARED, 0, (size - 1) // held + 1)
        first_job, first_block = (across_lanes(step, own.value)[1] for own in (jobs, blocks))
        with when(step.lane == 0):
            starts[2 * slot], starts[2 * slot + 1] = first_job, first_block + sizes[_SHARED_BLOCKS]
            with when(slot == _SHARED_WORDS):
                found = {_JOBS: first_job, _BLOCKS: starts[2 * slot + 1], _SHARED_END: sizes[_SHARED_BLOCKS]}
                for field, total in (found | {_WORDS: running.value}).items():
                    counted.totals[field] = total.astype("int64")


@kernel(in_warps=True)
def _fill_bins(
    step: Step,
    asked: Array,
    slots: Array,
    table: Array,
    sizes: Array,
    rows: Int,
    tile: Int,
    tiles: Int,
    jobs: Array,
    blocks: Array,
) -> None:
    phase, step.index = let("phase", step.index // tiles), let("own_tile", step.index % tiles)
    counted, first = _Table(table, sizes, phase, tiles), let("first", phase.astype("int64") * rows)
    asked, slots, jobs = asked.from_(first * len(ASKED)), slots.from_(first), jobs.from_(first)
    blocks, of_tile = _block_at(blocks, table[_BLOCKS] * phase), counted.counts.from_(step.index * _SLOTS)
    with when(counted.totals[_SHARED_END] > 0):
        _fill_shared(step, asked, slots, of_tile, tile, rows, jobs, blocks)
    for row, slot, place in stable_places(step, slots, of_tile, tile, rows, 0, _SLOT_BITS):
        with when(tirx.all(slot != _SHARED, slot != _LEFT_OUT)):
            rank, held = let("rank", place.astype("int32")), _order_of(counted.keys, slot)[1]
            job, own = let("job", counted.starts[2 * slot] + rank), _asked_by(asked, row)
            block = _block_at(blocks, counted.starts[2 * slot + 1] + rank // held)
            jobs[job] = row
            step.maximum(block, _FIELDS.index("table_log2"), own["table_log2"])
            with when(rank % held == 0):
                _write_block(block, own, first_job=job, jobs=tirx.min(held, counted.sizes[slot] - rank))


def _fill_shared(
    step: Step, asked: Array, slots: Array, of_tile: Array, tile: Int, rows: Int, jobs: Array, blocks: Array
) -> None:
    """Their jobs, blocks and workspace are laid end to end. The last may wrap round, for `_in_slices`."""
    first = let("first", step.index * tile)
    size, counters = let("size", tirx.min(tile, rows - first)), (_SHARED, _SHARED_BLOCKS, _SHARED_WORDS)
    running = [Variable("running", of_tile[counter].astype("uint32")) for counter in counters]
    for turn in loop("turn", 0, size, step.lanes):
        row = let("row", first + tirx.min(turn + step.lane, size - 1))
        is_shared = let("is_shared", tirx.all(turn + step.lane < size, slots[row] == _SHARED))
        own, places = _asked_by(asked, row), []
        for total, amount in zip(running, (1, own["shares"], own["workspace"]), strict=True):
            before, whole = across_lanes(step, tirx.Select(is_shared, amount, 0).astype("uint32"))
            places.append(let("place", (total.value + before).astype("int32")))
            total.value += whole
        job, first_block, workspace = places
        with when(is_shared):
            jobs[job] = row
            for share in loop("share", 0, own["shares"]):
                given = {"table_log2": own["table_log2"], "share": share, "workspace": workspace}
                _write_block(_block_at(blocks, first_block + share), own, first_job=job, jobs=1, **given)


def _block_at(blocks: Array, place: Expr) -> Array:
    return blocks.from_(let("block", place.astype("int64") * len(_FIELDS)))


def _write_block(block: Array, asked: dict[str, Expr], **given: Int) -> None:
    for name, value in ({name: asked[name] for name in _OF_FIRST_ROW} | given).items():
        block[_FIELDS.index(name)] = value

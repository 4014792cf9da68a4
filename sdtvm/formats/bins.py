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
from sdtvm.formats.demands import ASKED
from sdtvm.formats.format import ceil_log2
from sdtvm.formats.sizing import LEAST_LANES, Sizing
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
_BLOCKS, _JOBS, _ROOM, _SHARED_END, _WORDS, _TOTALS = range(6)


def pack_bins(asked: Vector, sizing: Sizing, is_left_out: Vector | None = None) -> Bins:
    """From the rows' `demands`. The longest jobs come first."""
    rows, most = len(asked) // len(ASKED), _MOST_CPU_TILES if isinstance(asked, np.ndarray) else _MOST_TILES
    tile = max(-(-rows // most), _LEAST_TILE)
    tiles, slots, totals = -(-rows // tile), empty(asked, rows), zeros(asked, 2 * _TOTALS)
    keys, counts = zeros(asked, _SLOTS, np.int64), zeros(asked, tiles * _SLOTS, np.int64)
    sizes = zeros(asked, _SLOTS)
    starts, threads = empty(asked, 2 * _SLOTS), (sizing.threads, sizing.threads_log2, sizing.is_gpu)
    _count_bins(rows, asked, is_left_out, *threads, tile, slots, keys, sizes, counts, totals)
    _scan_bins(_SLOTS, keys, sizes, counts, tiles, starts, totals)
    found = np.asarray(totals).view(np.int64).tolist()

    jobs, blocks = empty(asked, found[_JOBS]), zeros(asked, found[_BLOCKS] * len(_FIELDS))
    layout = tile, rows, found[_SHARED_END]
    _fill_bins(tiles, asked, slots, keys, sizes, counts, starts, *layout, jobs, blocks)
    cuts = (0, found[_BLOCKS]) if found[_BLOCKS] else (0,)
    bins = Bins(jobs, blocks.view(BLOCK), cuts, _room_words(found[_ROOM], sizing), found[_WORDS])
    if found[_WORDS] > sizing.most_workspace:
        return _in_slices(bins, found[_SHARED_END], sizing.most_workspace)
    return bins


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
    return min((max(needed, least) + 1) & ~1, most)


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
    tile: Int,
    slots: Array,
    keys: Array,
    sizes: Array,
    counts: Array,
    totals: Array,
) -> None:
    own = {name: let(name, load) for name, load in _asked_by(asked, step.index).items()}
    of_tile, slot = counts.from_(let("first", step.index // tile * _SLOTS)), Variable("slot", _LEFT_OUT)
    with when(is_left_out is None or is_left_out[step.index] == 0):
        with when(tirx.any(own["shares"] > 1, own["workspace"] > 0)):
            slot.value = _SHARED
            step.add(sizes, _SHARED_BLOCKS, own["shares"])
            step.add(of_tile, _SHARED_BLOCKS, own["shares"])
            step.add(of_tile, _SHARED_WORDS, own["workspace"])
        with otherwise():
            traced = {name: Traced(figure) for name, figure in own.items()}
            _slot_of(step, keys, _key(traced, Traced(threads), Traced(threads_log2)).expr, slot)
        step.maximum(totals, 2 * _ROOM, ((own["room"] - 1) >> (own["team_log2"] * is_gpu)) + 1)
    slots[step.index] = slot.value
    step.add(sizes, slot.value)
    step.add(of_tile, slot.value)


def _order_of(keys: Array, slot: Expr) -> tuple[Expr, Expr]:
    """The key of any slot, and the rows that one of its blocks holds."""
    first_or_last = tirx.Select(slot == _SHARED, ir.const(0, "int64"), (slot.astype("int64") << 40))
    key = let("key", tirx.Select(slot < _HASHED, keys[slot], first_or_last))
    return key, let("jobs", tirx.max((key & ((1 << _JOBS_BITS) - 1)).astype("int32"), 1))


@kernel(in_warps=True)
def _scan_bins(
    step: Step, keys: Array, sizes: Array, counts: Array, tiles: Int, starts: Array, totals: Array
) -> None:
    """For each slot: its first job and block, and in place of each tile's count, the sum before it."""
    slot, wide = step.index, totals.view("wide", "int64")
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
                    wide[field] = total.astype("int64")


@kernel(in_warps=True)
def _fill_bins(
    step: Step,
    asked: Array,
    slots: Array,
    keys: Array,
    sizes: Array,
    counts: Array,
    starts: Array,
    tile: Int,
    rows: Int,
    shared_end: Int,
    jobs: Array,
    blocks: Array,
) -> None:
    of_tile = counts.from_(step.index * _SLOTS)

    with when(shared_end > 0):
        _fill_shared(step, asked, slots, of_tile, tile, rows, jobs, blocks)
    for row, slot, place in stable_places(step, slots, of_tile, tile, rows, 0, _SLOT_BITS):
        with when(tirx.all(slot != _SHARED, slot != _LEFT_OUT)):
            rank, held = let("rank", place.astype("int32")), _order_of(keys, slot)[1]
            job, block = (
                let("job", starts[2 * slot] + rank),
                _block_at(blocks, starts[2 * slot + 1] + rank // held),
            )
            jobs[job] = row
            step.maximum(block, _FIELDS.index("table_log2"), _asked_by(asked, row)["table_log2"])
            with when(rank % held == 0):
                _write_block(
                    block, _asked_by(asked, row), first_job=job, jobs=tirx.min(held, sizes[slot] - rank)
                )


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

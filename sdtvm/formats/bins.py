"""The rows of a sparse product in bins, as a table of blocks that one launch works through.

A bin's rows have the same accumulator and team. With blocks of 8 threads, and row 2 in two shares:

    row  team      rows   2  0 3  1
    0    4
    1    4         block  first_job  jobs  team  share
    2    8, 8      0      0          1     8     0 of 2
    3    4         1      0          1     8     1 of 2
                   2      1          2     4
                   3      3          1     4
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from sdtvm.formats.format import ceil_log2
from sdtvm.formats.sizing import LEAST_LANES, Demand, Sizing, table_log2
from sdtvm.matrix import Indices
from sdtvm.matrix.product import RowAnalysis
from sdtvm.programs.spgemm_packing import Bins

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
BLOCK = np.dtype(
    [(name, np.int32) for name in (*_OF_FIRST_ROW, "first_job", "jobs", "table_log2", "share", "workspace")]
)
LEAST_ROOM = 8  # words for each thread: the smallest team can then hold a word's mask, rank and a few sums

Asked = dict[str, NDArray[np.signedinteger]]


def pack_bins(analysis: RowAnalysis, parts: Sequence[tuple[Indices, Demand]], sizing: Sizing) -> Bins:
    """`parts` gives the rows of each accumulator, with their demand. The longest jobs come first."""
    rows = np.concatenate([members for members, _ in parts])
    asked = {field.name: _for_all_rows(field.name, parts) for field in fields(Demand)}
    asked["accumulator"] = np.repeat(
        np.arange(len(parts), dtype=np.int32), [len(members) for members, _ in parts]
    )
    bins = _bin_numbers(asked, analysis.products[rows], sizing)
    order = np.argsort(bins, kind="stable")  # neighbours stay together, since they read the same rows of B
    rows = rows[order]

    first_jobs = _first_jobs(bins[order], sizing.threads >> asked["team_log2"][order])
    leaders = order[first_jobs]
    blocks = np.zeros(len(first_jobs), BLOCK)
    for name in _OF_FIRST_ROW:
        blocks[name] = asked[name][leaders]
    blocks["first_job"], blocks["jobs"] = first_jobs, np.diff(first_jobs, append=len(rows))
    blocks["table_log2"] = np.maximum.reduceat(table_log2(analysis)[rows], first_jobs)
    blocks["workspace"], cuts, workspace = _slices(asked["workspace"][leaders], sizing.most_workspace)

    starts = np.concatenate([[0], np.cumsum(blocks["shares"])])
    blocks = np.repeat(blocks, blocks["shares"])
    blocks["share"] = np.arange(len(blocks)) - np.repeat(starts[:-1], np.diff(starts))
    return Bins(rows, blocks, tuple(map(int, starts[cuts])), _room_words(asked, sizing), workspace)


def with_empty_rows(bins: Bins, like: Bins, rows: Indices, threads: int) -> Bins:
    """With blocks for these rows at the end of the last launch. `like` holds a single empty row."""
    jobs = threads >> int(like.blocks["team_log2"][0])
    blocks = np.concatenate([bins.blocks, np.broadcast_to(like.blocks, -(-len(rows) // jobs))])
    added = blocks[len(bins.blocks) :]
    added["first_job"] = np.arange(len(bins.rows), len(bins.rows) + len(rows), jobs)
    added["jobs"] = np.minimum(len(bins.rows) + len(rows) - added["first_job"], jobs)
    cuts = 0, *bins.cuts[1:-1], len(blocks)
    room_words = max(bins.room_words, like.room_words)
    return Bins(np.concatenate([bins.rows, rows]), blocks, cuts, room_words, bins.workspace_words)


def _for_all_rows(name: str, parts: Sequence[tuple[Indices, Demand]]) -> NDArray[np.signedinteger]:
    asked = [np.broadcast_to(getattr(demand, name), len(members)) for members, demand in parts]
    return np.concatenate(asked, dtype=np.int64 if name in ("room", "workspace") else np.int16)


def _bin_numbers(asked: Asked, products: NDArray[np.int64], sizing: Sizing) -> NDArray[np.int32]:
    """Equal for rows that can share a block, and lower for those that should start earlier."""
    has_block = asked["team_log2"] == sizing.threads_log2
    digits = [
        (asked["shares"] == 1, 2),
        (sizing.threads_log2 - asked["team_log2"], 16),
        (has_block * (31 - ceil_log2(products // asked["shares"])), 32),
        (asked["accumulator"], 64),
        (asked["step_log2"], 16),
        (asked["is_even"], 2),
        (ceil_log2(asked["copies"] + 1), 16),
    ]
    numbers = np.zeros(len(products), np.int32)
    for digit, base in digits:
        numbers *= base
        numbers += digit
    return numbers


def _first_jobs(bins: NDArray[np.int32], jobs_per_block: NDArray[np.signedinteger]) -> NDArray[np.intp]:
    """Where each block starts among the sorted rows."""
    bin_starts = np.flatnonzero(np.diff(bins, prepend=-1))
    in_bin = np.arange(len(bins)) - np.repeat(bin_starts, np.diff(bin_starts, append=len(bins)))
    return np.flatnonzero((in_bin & (jobs_per_block - 1)) == 0)


def _slices(needs: NDArray[np.signedinteger], limit: int) -> tuple[NDArray, list[int], int]:
    """Cut the blocks into slices whose rows fit the workspace together. Each slice is a launch.

    Returns each block's place in the workspace, the slices' bounds, and the workspace that they need.
    """
    ends, places, cuts = np.cumsum(needs), np.zeros_like(needs), [0]
    while cuts[-1] < len(needs):
        start = cuts[-1]
        taken = ends[start] - needs[start]
        stop = max(int(np.searchsorted(ends, taken + limit, "right")), start + 1)
        places[start:stop] = ends[start:stop] - needs[start:stop] - taken
        cuts.append(stop)
    return places, cuts, int((places + needs).max(initial=0))


def _room_words(asked: Asked, sizing: Sizing) -> int:
    """The room of one thread: no more than some row asks for, since L1 gets the rest of shared memory."""
    most, needs = sizing.room, asked["room"]
    if sizing.is_gpu:
        most, needs = most // sizing.threads, -(-needs >> asked["team_log2"])
    least = LEAST_ROOM if sizing.is_gpu else LEAST_LANES * LEAST_ROOM
    return min((max(int(needs.max(initial=0)), least) + 1) & ~1, most)

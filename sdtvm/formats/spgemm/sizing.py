"""How many threads, and how much fast memory, each row of a sparse product gets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.formats.format import ceil_log2
from sdtvm.plan import WARP_LOG2, floor_log2, require_count

PerRow = NDArray[np.integer] | int

RULES = (
    "products_per_thread",
    "masks_per_thread",
    "merged_products",
    "sweep",
    "slack",
    "compression",
    "wide_from",
    "share_products",
)
"""The fields of Sizing that are a plan's settings of the same name."""

LEAST_LANES = 4
"""Fewer threads on a row of B would use a small part of each 32-byte sector that they load."""

_LEAST_LOG2 = floor_log2(LEAST_LANES)
_FEW_PRODUCTS = 24  # for a thread; with fewer, setting up the row takes longer than its products
_DEALING_STEPS = 6  # what it costs a group to deal out steps evenly, in steps
_MOST_SHARES = 256  # beyond this the last share to arrive takes longer than the others save
_COUNTER_WORDS = 2


@dataclass(frozen=True)
class Demand:
    """What some rows ask of the blocks that run them."""

    room: PerRow
    """Words of fast memory. A row that asks for more than its team has takes several passes."""
    team_log2: PerRow = 0
    lanes_log2: PerRow = 0
    step_log2: PerRow = 0
    """The entries of a row of B that a group of lanes takes at once."""
    is_even: PerRow = 0
    """Whether its rows of B are so alike in length that their steps need not be dealt out."""
    copies: PerRow = 0
    """Of the sums in fast memory; 0 for one that is added to by atomics."""
    shares: PerRow = 1
    total_copies: PerRow = 1
    workspace: PerRow = 0
    """Words in which the shares meet. Always even."""


class _Walk(NamedTuple):
    """The fields of Demand that say how a team walks B."""

    lanes_log2: Counts
    step_log2: Counts
    is_even: Counts


@dataclass(frozen=True)
class Sizing:
    """A plan's settings, as the rules that bin the rows."""

    is_gpu: bool
    threads: int
    """Of a GPU block. On a CPU, the rows of a block."""
    room: int
    """The words of fast memory that a block has."""
    value_words: int
    batch: int
    is_deterministic: bool
    most_workspace: int
    """In words."""
    products_per_thread: int = 16
    masks_per_thread: int = 16
    merged_products: int = 0
    """The most products of a row that one thread merges."""
    sweep: int = 0
    """The words of a window that are worth clearing and reading for each mask that falls in it.

    With 0, a row takes the first finder that holds it.
    """
    slack: int = 1
    """How many times its work's threads a row may take for the memory of a quicker accumulator."""
    compression: int = 1
    """The products expected for each entry of C. A row with fewer takes several passes."""
    wide_from: int = 1 << 30
    """The mean length of a row's rows of B from which a warp takes a whole batch from one of them."""
    share_products: int = 1 << 16
    """The products of a block, in rows that have several."""
    total_words: int = 2
    """Of a sum in the workspace, which has double precision. A row's counter there takes as many."""

    def __post_init__(self) -> None:
        for name in RULES:
            least = 0 if name in ("merged_products", "sweep") else 1
            require_count(name, getattr(self, name), least, most=1 << 30)

    @staticmethod
    def alignment(value_words: int) -> int:
        """In words, of each thread's room, so that it can hold values."""
        return max(value_words, 2)

    @cached_property
    def threads_log2(self) -> int:
        return floor_log2(self.threads)

    @cached_property
    def batch_log2(self) -> int:
        return floor_log2(self.batch)

    def expected_columns(self, rows: RowAnalysis) -> Counts:
        return np.minimum(rows.products // self.compression + 1, np.maximum(rows.column_bound, 1))

    def can_sweep(self, words: Counts, rows: RowAnalysis, least: int = 0) -> NDArray[np.bool_]:
        """Whether to clear and read this many words for each row. `least` serves where `sweep` is lower."""
        return words <= np.maximum(self.sweep, least) * (rows.mask_products + 8)

    def can_afford(self, room: Counts, rows: RowAnalysis) -> NDArray[np.bool_]:
        """Whether the team that each row's values deserve has this room, or one within `slack` has."""
        if not self.is_gpu:
            return room <= self.room
        team = self.slack << self._team_for_values(rows)
        return room <= np.minimum(team, self.threads) * (self.room // self.threads)

    def for_columns(self, rows: RowAnalysis, room: Counts) -> Demand:
        work = _work(rows.mask_products, rows)
        if not self.is_gpu:
            return self._on_cpu(work, room)
        team_log2 = np.maximum(self._team_for(work, self.masks_per_thread), self._team_holding(room))
        return Demand(room, team_log2, *self._walk(rows.mask_products, rows.longest_masks, rows, team_log2))

    def for_values(self, rows: RowAnalysis, directory: Counts, slots: Counts) -> Demand:
        work, sums = _work(rows.products, rows), np.maximum(slots, 1) * self.value_words
        if not self.is_gpu:
            return self._on_cpu(work, directory + sums)
        shares, total_copies = self._value_shares(work, rows)
        workspace = np.where(shares > 1, self.total_words * (1 + total_copies * rows.column_bound), 0)
        team_log2 = np.maximum(self._team_for_values(rows), self._team_holding(directory + sums))
        team_log2 = np.where(shares > 1, self.threads_log2, team_log2)
        # A hub's lanes take a whole row of B in one step, so that each meets the same few columns again.
        least_lanes = (
            ((shares > 1) & (not self.is_deterministic)) * rows.products // np.maximum(rows.entries, 1)
        )
        walk = self._walk(rows.products, rows.longest, rows, team_log2, least_lanes)

        groups = 1 << (team_log2 - walk.lanes_log2)
        fitting = (((self.room // self.threads) << team_log2) - directory) // sums
        if self.is_deterministic:
            copies = np.minimum(groups, 1 << (ceil_log2(np.maximum(fitting, 1) + 1) - 1))
        else:  # copies must be cleared and added up, which has to cost less than the atomics would
            pays = (groups <= fitting) & (groups * self.expected_columns(rows) * shares <= rows.products)
            copies = groups * (pays | (groups == 1))
        room = directory + sums * np.maximum(copies, 1)
        return Demand(room, team_log2, *walk, copies, shares, total_copies, workspace)

    def column_shares(self, rows: RowAnalysis) -> Counts:
        shares = self._shares(_work(rows.mask_products, rows), rows.window_words, rows)
        return np.where(self.is_gpu & (self.column_workspace(rows) <= self.most_workspace), shares, 1)

    def column_workspace(self, rows: RowAnalysis) -> Counts:
        return _COUNTER_WORDS + ((rows.window_words + 1) & ~1)

    def _walk(
        self, products: Counts, longest: Counts, rows: RowAnalysis, team_log2: Counts, least_lanes: PerRow = 0
    ) -> _Walk:
        lanes_log2 = np.maximum(_lanes_log2(products, rows), np.minimum(ceil_log2(least_lanes), WARP_LOG2))
        lanes_log2 = np.minimum(lanes_log2, team_log2)
        is_wide = (lanes_log2 == WARP_LOG2) & (products >= self.wide_from * np.maximum(rows.entries, 1))
        step_log2 = lanes_log2 + self.batch_log2 * is_wide
        groups_log2 = team_log2 - lanes_log2
        # A group's steps, if each of its rows of B took as many as the longest, and if they were dealt out.
        plain = -(-rows.entries >> groups_log2) * -(-longest >> step_log2)
        dealt = ((products >> step_log2) + rows.entries // 2) >> groups_log2
        return _Walk(lanes_log2, step_log2, (plain <= dealt * 9 // 8 + _DEALING_STEPS).astype(np.int64))

    def _value_shares(self, work: Counts, rows: RowAnalysis) -> tuple[Counts, Counts]:
        """The shares of each row that the workspace has room for, and the copies of its totals."""
        shares = self._shares(work, rows.column_bound, rows)
        fitting = (self.most_workspace // self.total_words - 1) // np.maximum(rows.column_bound, 1)
        if self.is_deterministic:
            shares = np.maximum(np.minimum(shares, fitting), 1)
            return shares, shares
        return np.where(fitting > 0, shares, 1), np.ones_like(shares)

    def _shares(self, work: Counts, overhead: Counts, rows: RowAnalysis) -> Counts:
        """Each share goes over the whole row's columns once, so it gets at least half as many products."""
        shares = work // np.maximum(overhead // 2, self.share_products)
        return np.clip(np.minimum(shares, rows.entries), 1, _MOST_SHARES)

    def _on_cpu(self, work: Counts, room: Counts) -> Demand:
        """One thread does a block's rows in turn. A heavy row is a block of its own."""
        return Demand(room, np.where(work > self.share_products, self.threads_log2, 0))

    def _team_for(self, work: Counts, per_thread: int) -> Counts:
        return np.clip(ceil_log2(work // per_thread), _LEAST_LOG2, self.threads_log2).astype(np.int64)

    def _team_for_values(self, rows: RowAnalysis) -> Counts:
        """Enough threads to take a row of B in one step, if that still leaves each a few products."""
        work = _work(rows.products, rows)
        for_lanes = np.minimum(_lanes_log2(rows.products, rows), self._team_for(work, _FEW_PRODUCTS))
        return np.maximum(self._team_for(work, self.products_per_thread), for_lanes)

    def _team_holding(self, room: Counts) -> Counts:
        return np.minimum(ceil_log2(-(-room // (self.room // self.threads))), self.threads_log2)


def table_log2(rows: RowAnalysis) -> Counts:
    """The size of a hash table that each row's words leave at least a fifth empty."""
    return np.maximum(ceil_log2(rows.word_bound * 5 // 4 + 1), 1).astype(np.int64)


def _work(products: Counts, rows: RowAnalysis) -> Counts:
    """In products. Looking up a row of B costs about two."""
    return products + 2 * rows.entries


def _lanes_log2(products: Counts, rows: RowAnalysis) -> Counts:
    """About as many lanes as the rows of B are long."""
    most_of_a_row = products * 3 // (4 * np.maximum(rows.entries, 1))
    return np.clip(ceil_log2(most_of_a_row), _LEAST_LOG2, WARP_LOG2).astype(np.int64)

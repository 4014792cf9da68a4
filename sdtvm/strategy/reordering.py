"""The host's side of reordering: a strategy is handed the matrix with similar rows together."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.analysis.block_samples import reuse
from sdtvm.formats.format import offsets
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.matrix.similarity import order_by_similarity
from sdtvm.plan import Plan
from sdtvm.programs.packing import Packing
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.row_wise import Strategy
from sdtvm.task import Task

_LEAST_GAIN = 1.2  # in reuse; less would not repay the scattered stores
_HEIGHTS = (8, 256)  # the rows that share registers, and those that share a cache


def as_ordered(task: Task, reorder: bool) -> Task:
    return replace(task, pattern=_reordered(task.pattern.on_host)[0]) if reorder else task


def as_seen_by(strategy: BaseStrategy, task: Task) -> Task:
    return task if strategy.packs_on_device else task.on_host


def reordering_gains(task: Task) -> bool:
    """Whether neighbouring rows would share clearly more of X."""
    return any(_gain(task.pattern.on_host, height) >= _LEAST_GAIN for height in _HEIGHTS)


def pack_in_order(strategy: Strategy, pattern: Pattern, plan: Plan) -> Packing:
    if not plan.reorder:
        return strategy.pack(pattern if strategy.packs_on_device else pattern.on_host, plan)
    ordered, row_order = _reordered(pattern.on_host)
    return replace(strategy.pack(ordered, plan), row_order=row_order)


def _gain(pattern: Pattern, height: int) -> float:
    return reuse(_reordered(pattern)[0], height) / reuse(pattern, height)


@per_pattern
def _reordered(pattern: Pattern) -> tuple[Pattern, Indices]:
    """The pattern's `order` still leads to the caller's values."""
    rows = order_by_similarity(pattern)
    entries = pattern.entries_of(rows)
    places = entries if pattern.order is None else pattern.order[entries]
    return Pattern(pattern.shape, offsets(pattern.lengths[rows]), pattern.indices[entries], places), rows

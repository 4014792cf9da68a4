"""Reordering as a strategy meets it: it is handed the matrix with similar rows, and columns, together."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.analysis.block_samples import reuse
from sdtvm.analysis.clustering.ordering import Ordering, cluster
from sdtvm.analysis.permuting import permute_columns, take_rows
from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.plan import Plan
from sdtvm.programs.packing import Packing
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.row_wise import Strategy
from sdtvm.task import AttentionTask, SddmmTask, Task

_LEAST_GAIN = 1.2  # in reuse; less would not repay the scattered stores
_HEIGHTS = (8, 256)  # the rows that share registers, and those that share a cache
_LARGE_ENTRIES = 1 << 22  # with fewer, the launch that copies X would cost too large a share of the call
_COLUMN_ENTRIES = 6, 128  # the least and the most that the mean column needs


def as_ordered(task: Task, reorder: bool) -> Task:
    if not reorder:
        return task
    pattern, ordering = _reordered(task.pattern, may_move_columns(task))
    return replace(task, pattern=pattern, copies_x=ordering.columns is not None)


def as_seen_by(strategy: BaseStrategy, task: Task) -> Task:
    return task if strategy.packs_on_device else task.on_host


def reordering_gains(task: Task) -> bool:
    """Whether neighbouring rows would share clearly more of X, or a row's columns lie clearly closer."""
    ordered = as_ordered(task, True)
    gains = (reuse(ordered.pattern, height) / reuse(task.pattern, height) for height in _HEIGHTS)
    return ordered.copies_x or any(gain >= _LEAST_GAIN for gain in gains)


def pack_in_order(strategy: Strategy, task: Task, plan: Plan) -> Packing:
    packing = strategy.pack(as_seen_by(strategy, as_ordered(task, plan.reorder)).pattern, plan)
    if not plan.reorder:
        return packing
    rows, columns = _reordered(task.pattern, may_move_columns(task))[1]
    return replace(packing, row_order=rows, column_order=columns)


def may_move_columns(task: Task) -> bool:
    """A wider row of X costs more to copy and gains less from its neighbours, so it needs an entry a byte."""
    pattern, (least, most) = task.pattern, _COLUMN_ENTRIES
    is_large = pattern.nnz >= max(_LARGE_ENTRIES, min(max(task.row_bytes, least), most) * pattern.cols)
    return is_large and not isinstance(task, SddmmTask | AttentionTask)


def permuted(pattern: Pattern, ordering: Ordering) -> Pattern:
    ordered = take_rows(pattern, ordering.rows)
    return ordered if ordering.columns is None else permute_columns(ordered, ordering.columns)


@per_pattern
def _reordered(pattern: Pattern, moves_columns: bool) -> tuple[Pattern, Ordering]:
    ordering = cluster(pattern, moves_columns)
    return permuted(pattern, ordering), ordering

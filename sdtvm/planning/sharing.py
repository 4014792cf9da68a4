"""Plans for several widths that read one packed matrix."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.cost_model.space import Branch
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.strategy.loader import find, is_built_in
from sdtvm.strategy.reordering import may_move_columns
from sdtvm.task import Task

_LEAST_THREADS, _MOST_THREADS = 128, 512  # of a block; beyond them a kernel loses more than a few percent


def packs_alike(task: Task, plan: Plan, other: Plan, other_width: int) -> bool:
    """A user's strategy may pack by anything in its plan, and the width decides whether columns move."""
    own, theirs = ((p.strategy, p.representation, p.schedule.slots, p.reorder) for p in (plan, other))
    if plan.reorder and may_move_columns(task) != may_move_columns(replace(task, k=other_width)):
        return False
    return own == theirs and is_built_in(plan.strategy) and find(plan.strategy).packs_on_device


def plan_packing_as(task: Task, other: Plan, other_width: int) -> Plan | None:
    """The first of its strategy's plans for this task that still suits a GPU with the other's packing."""
    if not packs_alike(task, other, other, other_width):
        return None
    space, slots = TaskSpace(task), other.schedule.slots
    for plan in space.offered(Branch.of(other)):
        adapted = replace(
            plan, representation=other.representation, schedule=replace(plan.schedule, slots=slots)
        )
        if _LEAST_THREADS <= adapted.schedule.threads <= _MOST_THREADS and space.fits(adapted):
            return adapted
    return None

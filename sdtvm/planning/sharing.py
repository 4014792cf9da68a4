"""Plans for several widths that read one packed matrix."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.cost_model.space import Branch
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.strategy.loader import find, is_built_in
from sdtvm.task import Task

_LEAST_THREADS, _MOST_THREADS = 128, 512  # of a block; beyond them a kernel loses more than a few percent


def packs_alike(first: Plan, second: Plan) -> bool:
    """A user's strategy may pack by anything in its plan."""
    own, theirs = (
        (plan.strategy, plan.representation, plan.schedule.slots, plan.reorder) for plan in (first, second)
    )
    return own == theirs and is_built_in(first.strategy) and find(first.strategy).packs_on_device


def plan_packing_as(other: Plan, task: Task) -> Plan | None:
    """The first of its strategy's plans for this task that still suits a GPU with the other's packing."""
    if not packs_alike(other, other):
        return None
    space, slots = TaskSpace(task), other.schedule.slots
    for plan in space.offered(Branch.of(other)):
        adapted = replace(
            plan, representation=other.representation, schedule=replace(plan.schedule, slots=slots)
        )
        if _LEAST_THREADS <= adapted.schedule.threads <= _MOST_THREADS and space.fits(adapted):
            return adapted
    return None

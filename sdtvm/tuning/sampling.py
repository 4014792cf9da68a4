"""Which of a task's plans are timed for training. The loss cares for the leaders, so those get the most."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping

from sdtvm.cost_model.space import FIRST_PLANS, Branch
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.strategy.loader import find

_LEADERS = 3  # the most branches of each order that get more plans
_CLOSE = 1.25  # times the fastest one's time, beyond which a branch gets none


def all_plans(space: TaskSpace) -> list[Plan]:
    return _fitting(space, (plan for branch in _branches(space) for plan in space.offered(branch)))


def first_plans(space: TaskSpace, is_large: bool) -> list[Plan]:
    """One of each branch. A large matrix is spared those that would be packed on the host."""
    branches = (own for own in _branches(space) if not is_large or find(own.strategy).packs_on_device)
    firsts = (next(filter(space.fits, space.first_offered(branch)), None) for branch in branches)
    return list(filter(None, firsts))


def leaders_plans(space: TaskSpace, seconds: Mapping[Plan, float], others: int) -> list[Plan]:
    """Of the fastest branches, the plans that an untuned build weighs, and so many others at random.

    Most builds do not reorder, so those that do not have leaders of their own.
    """
    chance, chosen = random.Random(str(space.task.features)), []
    for reorder in (False, True):
        rivals = sorted((plan for plan in seconds if plan.reorder <= reorder), key=seconds.__getitem__)
        close = (plan for plan in rivals[:_LEADERS] if seconds[plan] <= _CLOSE * seconds[rivals[0]])
        for branch in (Branch.of(plan) for plan in close if plan.reorder == reorder):
            offered = list(space.offered(branch))
            firsts, later = offered[:FIRST_PLANS], offered[FIRST_PLANS:]
            chosen += firsts + chance.sample(later, min(others, len(later)))
    return _fitting(space, chosen)


def _branches(space: TaskSpace) -> list[Branch]:
    return [*space.branches(False), *space.branches(True)]


def _fitting(space: TaskSpace, plans: Iterable[Plan]) -> list[Plan]:
    """Likely winners first."""
    return sorted(filter(space.fits, plans), key=lambda plan: space.offered(Branch.of(plan))[plan])

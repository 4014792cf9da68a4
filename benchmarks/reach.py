"""How near the best plan each way of searching comes, on families that the models have not seen.

The searches are replayed on stored measurements, which hold the time of every plan of a task, or of a sample.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from statistics import geometric_mean

from sdtvm.compiler.machine_code import Resources, is_worth_timing
from sdtvm.cost_model.measurements import MeasuredTask
from sdtvm.cost_model.ranking import CostModel
from sdtvm.cost_model.space import Branch, Space
from sdtvm.cost_model.training import train
from sdtvm.cost_model.weights import Weights
from sdtvm.plan import Plan
from sdtvm.planning.planner import LEADERS, Planner
from sdtvm.tuning.search import Search, round_size

TRIALS = (1, 4, 16, 64)

_SHUFFLES = 20

Propose = Callable[[dict[Plan, float], int], Iterable[Plan]]
"""Given the times so far, so many further plans."""


@dataclass
class Score:
    """One task. Speeds are shares of that of the best plan that was timed."""

    matrix: str
    family: str
    operator: str
    options: dict[str, object]
    device: str
    is_exhaustive: bool
    speeds: dict[str, list[float]]
    """For each method, after each number of TRIALS."""
    best_is_leader: bool
    """Whether the best plan's strategy is among the energy model's first three."""
    leaders_speed: float
    """Of the best plan of those three."""


def left_out(tasks: Sequence[MeasuredTask], by_device: bool = False) -> Iterator[Score]:
    """The tasks of each family, or of each device, under models trained on all the others."""
    group = attrgetter("limits.model" if by_device else "family")
    for name in sorted(set(map(group, tasks))):
        weights = train([task for task in tasks if group(task) != name])
        yield from (score(task, weights) for task in tasks if group(task) == name)


def score(task: MeasuredTask, weights: Weights) -> Score:
    shuffles = (
        _in_order(random.Random(n).sample([*task.timings], len(task.timings))) for n in range(_SHUFFLES)
    )
    methods = {
        "heuristic": _in_order(_by_promise(task)),
        "energy model": _searching(Planner(task, weights, _OwnOrder())),
        "XGBoost": _greedy(Planner(task, weights)),
        "both": _searching(Planner(task, weights)),
    }
    speeds = {"random": list(map(geometric_mean, zip(*(_replay(task, s) for s in shuffles), strict=True)))}
    speeds |= {name: _replay(task, propose) for name, propose in methods.items()}
    ranking = Planner(task, weights).energies(reordered=True)
    leaders = list(dict.fromkeys(branch.strategy for branch in ranking))[:LEADERS]
    reached = max(task.branch_speed(branch) for branch in ranking if branch.strategy in leaders)
    names = task.matrix, task.family, task.operator, dict(task.options), task.limits.model, task.is_exhaustive
    return Score(*names, speeds, task.best.strategy in leaders, reached)


def _replay(task: MeasuredTask, propose: Propose) -> list[float]:
    """As in a session, a twin or a plan that spills much costs no trial, whatever the method."""
    numbers = {plan: number for number, plan in enumerate(task.timings)}
    seconds: dict[Plan, float] = {}
    codes: set[int] = set()
    while len(seconds) < TRIALS[-1] and (plans := list(propose(seconds, round_size(len(seconds))))):
        for plan in plans:
            timing = task.timings[plan]
            code = numbers[plan] if timing.twin is None else timing.twin
            needs = Resources(timing.registers, timing.spill_bytes)
            if not seconds or (code not in codes and is_worth_timing(plan, needs, task.limits)):
                seconds[plan] = timing.microseconds / 1e6
                codes.add(code)
    return [max(map(task.speed, islice(seconds, trials))) for trials in TRIALS]


def _in_order(plans: Iterable[Plan]) -> Propose:
    left = iter(plans)
    return lambda _, count: islice(left, count)


def _by_promise(task: MeasuredTask) -> list[Plan]:
    """The strategies take turns in proportion to their promise. Reordered plans begin two turns later."""
    turns = {
        plan: place / max(promise, 1e-9) + 2 * branch.reorder
        for branch, promise in task.promises.items()
        for place, plan in enumerate(task.offered(branch), 1)
    }
    return sorted(turns, key=turns.__getitem__)


class _OwnOrder(CostModel):
    """No model: each strategy's own order, and none of them favoured."""

    def predict(self, space: Space, plans: Sequence[Plan]) -> list[float]:
        return [-space.offered(Branch.of(plan)).get(plan, 1000) for plan in plans]


def _searching(planner: Planner) -> Propose:
    search = Search(planner)

    def propose(seconds: dict[Plan, float], count: int) -> list[Plan]:
        for plan, time in seconds.items():
            search.tell(plan, time)
        return search.propose(count)

    return propose


def _greedy(planner: Planner) -> Propose:
    """The highest scores over all strategies, as the trees learn."""
    space, model = planner.space, planner.cost_model
    left = [plan for branch in planner.energies(reordered=True) for plan in space.offered(branch)]

    def propose(seconds: dict[Plan, float], count: int) -> list[Plan]:
        model.update(space, seconds)
        left[:] = model.ranked(space, left)
        return [left.pop(0) for _ in left[:count]]

    return propose

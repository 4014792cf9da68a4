"""Listing the plans that fit a task."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from sdtvm.errors import InputTypeError, Refusal
from sdtvm.plan import Plan
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.loader import find, strategies
from sdtvm.strategy.reordering import as_ordered, reordering_gains, reordering_promise
from sdtvm.task import SpgemmTask, Task

# Ordering the rows takes longer than the rest of a build, so it waits, and the longer for a larger matrix.
_REORDERING_TURN, _ENTRIES_PER_TURN = 2, 3_000_000


@dataclass(frozen=True)
class _Branch:
    plans: Iterator[Plan]
    first_turn: float
    promise: Callable[[], float]
    """Asked only once the branch has given a plan."""


def valid_plans(task: Task) -> Iterator[Plan]:
    """Every plan that fits, best guess first. If there is none, a Refusal gives each strategy's reason."""
    reasons: dict[str, str] = {}
    branches = [] if task.reorder else _branches(task, reasons, reorder=False)
    reordered = None
    if task.reorder is not False and not isinstance(task, SpgemmTask):
        turn = _REORDERING_TURN + task.pattern.nnz / _ENTRIES_PER_TURN
        reordered = _Branch(_reordered_plans(task, reasons), turn, partial(reordering_promise, task))
    found = False
    for plan in _in_turns(branches, late=reordered):
        found = True
        yield plan
    if not found:
        raise Refusal("no plan fits: " + "; ".join(f"{name}: {reason}" for name, reason in reasons.items()))


def _branches(task: Task, reasons: dict[str, str], reorder: bool) -> list[_Branch]:
    """Strategies that the user names take equal turns, whatever their promise."""
    if task.strategies is None:
        seen = as_ordered(task, reorder)
        promises = {strategy: strategy.promise(seen) for strategy in strategies() if strategy.serves(task)}
    else:
        promises = {_serving(task, name): 1.0 for name in task.strategies}
    return [
        _Branch(_fitting(task, strategy, reorder, reasons), 1 / promise, partial(float, promise))
        for strategy, promise in promises.items()
        if promise > 0
    ]


def _reordered_plans(task: Task, reasons: dict[str, str]) -> Iterator[Plan]:
    if task.reorder or reordering_gains(task):
        yield from _in_turns(_branches(task, reasons, reorder=True))


def _in_turns(branches: list[_Branch], late: _Branch | None = None) -> Iterator[Plan]:
    """A branch's plans come 1 / promise apart, so that the branches take turns in proportion.

    The `late` branch joins only once the others have given a plan, or have none.
    """
    queue = [(branch.first_turn, place, branch) for place, branch in enumerate(branches)]
    heapq.heapify(queue)
    has_given = False
    while queue or late:
        if late and (has_given or not queue):
            heapq.heappush(queue, (late.first_turn, len(branches), late))
            late = None
        turn, place, branch = heapq.heappop(queue)
        if (plan := next(branch.plans, None)) is not None:
            has_given = True
            yield plan
            heapq.heappush(queue, (turn + 1 / branch.promise(), place, branch))


def _fitting(task: Task, strategy: BaseStrategy, reorder: bool, reasons: dict[str, str]) -> Iterator[Plan]:
    """The strategy's distinct plans that fit. Its first refusal is noted in `reasons`."""
    try:
        offered = dict.fromkeys(
            replace(plan, reorder=reorder) for plan in strategy.plans(as_ordered(task, reorder))
        )
    except Refusal as refusal:
        reasons.setdefault(strategy.name, str(refusal))
        return
    for plan in offered:
        try:
            require_fit(task, plan)
        except Refusal as refusal:
            reasons.setdefault(strategy.name, str(refusal))
        else:
            yield plan


def first_plan(task: Task) -> Plan:
    return next(valid_plans(task))


def require_fit(task: Task, plan: Plan) -> None:
    """Raise Refusal, before anything is packed, unless the plan fits the machine and the memory."""
    if not isinstance(plan, Plan):
        raise InputTypeError(
            f"plan must be an sdtvm.Plan, not {type(plan).__name__}; take one from sdtvm.plans"
        )
    strategy = _serving(task, plan.strategy)
    if task.strategies is not None and plan.strategy not in task.strategies:
        raise Refusal(f"the plan is {plan.strategy}'s, which strategy= rules out; leave one of them out")
    if task.reorder is not None and plan.reorder != task.reorder:
        raise Refusal(f"the plan has reorder={plan.reorder}, unlike the option; leave one of them out")
    if plan.reorder and isinstance(task, SpgemmTask):
        raise Refusal("spgemm keeps its rows in order; take a plan from sdtvm.plans")
    if task.deterministic and not strategy.is_deterministic(plan):
        raise Refusal(f"{plan} does not repeat bit for bit; allow that with deterministic=False")
    if not task.assume_finite and strategy.needs_finite(plan):
        raise Refusal(f"{plan} multiplies filled-in zeros; allow that with assume_finite=True")
    if not task.is_sum_product and strategy.needs_finite(plan):
        raise Refusal(f"{plan} fills in zeros, which would be terms of their own in {task.operator.name}")
    if task.dtype.name == "float32" and not task.allows_tf32 and strategy.needs_tf32(plan):
        raise Refusal(f'{plan} rounds float32 to TF32; allow that with precision="tf32"')
    try:
        strategy.require_fit(as_ordered(task, plan.reorder), plan)
    except (AttributeError, TypeError) as error:
        raise Refusal(f"{plan} lacks the settings that {plan.strategy} takes ({error})") from error


def _serving(task: Task, name: str) -> BaseStrategy:
    strategy = find(name)
    if not strategy.serves(task):
        raise Refusal(f"{name} is no strategy for {task.operator.name}; take a plan from sdtvm.plans")
    return strategy

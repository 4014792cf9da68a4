"""The plans of a live task."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.cost_model.space import Branch, Space
from sdtvm.errors import InputTypeError, Refusal
from sdtvm.matrix.features import Features
from sdtvm.plan import Plan
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.loader import find, strategies
from sdtvm.strategy.reordering import as_ordered, reordering_gains
from sdtvm.task import SpgemmTask, Task


class TaskSpace(Space):
    def __init__(self, task: Task) -> None:
        self.task, self.limits = task, task.limits
        if isinstance(task, SpgemmTask):
            self.operator = "spgemm values" if task.mode == "values" else "spgemm"
        else:
            self.operator = "spmv" if task.k == 1 else "spmm"
        self.reasons: dict[Branch, str] = {}
        """For each branch that has refused, or that has a plan which does not fit, the first reason."""
        self._views: dict[bool, Task] = {}
        self._promises: dict[Branch, float] = {}
        self._offered: dict[Branch, dict[Plan, int]] = {}
        self._fits: dict[Plan, bool] = {}

    def branches(self, reorder: bool) -> list[Branch]:
        task = self.task
        if task.reorder not in (None, reorder):
            return []
        if reorder and (isinstance(task, SpgemmTask) or not (task.reorder or reordering_gains(task))):
            return []
        if task.strategies is not None:
            return [Branch(_serving(task, name).name, reorder) for name in dict.fromkeys(task.strategies)]
        return [Branch(strategy.name, reorder) for strategy in strategies() if strategy.serves(task)]

    def features(self, reorder: bool) -> Features:
        return self._view(reorder).features

    def promise(self, branch: Branch) -> float:
        if branch not in self._promises:
            self._promises[branch] = find(branch.strategy).promise(self._view(branch.reorder))
        return self._promises[branch]

    def offered(self, branch: Branch) -> dict[Plan, int]:
        if branch not in self._offered:
            self._offered[branch] = {plan: place for place, plan in enumerate(self._ask(branch))}
        return self._offered[branch]

    def fits(self, plan: Plan) -> bool:
        if plan not in self._fits:
            try:
                require_fit(self.task, plan)
                self._fits[plan] = True
            except Refusal as refusal:
                self.reasons.setdefault(Branch.of(plan), str(refusal))
                self._fits[plan] = False
        return self._fits[plan]

    def refusal(self) -> Refusal:
        """For a task that no plan fits."""
        return Refusal("no plan fits: " + "; ".join(f"{b}: {reason}" for b, reason in self.reasons.items()))

    def _ask(self, branch: Branch) -> list[Plan]:
        try:
            plans = find(branch.strategy).plans(self._view(branch.reorder))
            return list(dict.fromkeys(replace(plan, reorder=branch.reorder) for plan in plans))
        except Refusal as refusal:
            self.reasons.setdefault(branch, str(refusal))
            return []

    def _view(self, reorder: bool) -> Task:
        if reorder not in self._views:
            self._views[reorder] = as_ordered(self.task, reorder)
        return self._views[reorder]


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

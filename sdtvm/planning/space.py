"""The plans of a live task."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sdtvm.analysis.features import Features
from sdtvm.cost_model.space import FIRST_PLANS, Branch, Space
from sdtvm.errors import Refusal
from sdtvm.plan import Plan
from sdtvm.planning.few_calls import can_repay_clustering
from sdtvm.planning.fit import require_fit, serving
from sdtvm.strategy.base import LONG_SHOT, BaseStrategy
from sdtvm.strategy.loader import find, is_built_in, strategies
from sdtvm.strategy.reordering import as_ordered, as_seen_by, reordering_gains
from sdtvm.task import SpgemmTask, Task


class TaskSpace(Space):
    def __init__(self, task: Task) -> None:
        self.task, self.limits = task, task.limits
        if isinstance(task, SpgemmTask):
            self.operator = "spgemm values" if task.mode == "values" else "spgemm"
        else:
            self.operator = "spmv" if task.k == 1 else "spmm"
        self._reasons: dict[Branch, str] = {}
        """For each branch that has refused, or that has a plan which does not fit, the first reason."""
        self._views: dict[bool, Task] = {}
        self._promises: dict[Branch, float] = {}
        self._offered: dict[Branch, dict[Plan, int]] = {}
        self._first_offered: dict[Branch, dict[Plan, int]] = {}
        self._fits: dict[Plan, bool] = {}

    def branches(self, reorder: bool) -> list[Branch]:
        return list(filter(self.is_wanted, self.candidates(reorder)))

    def candidates(self, reorder: bool) -> list[Branch]:
        task = self.task
        if task.reorder not in (None, reorder):
            return []
        if reorder and (isinstance(task, SpgemmTask) or not (task.reorder or self._reordering_gains())):
            return []
        if task.strategies is not None:
            return [Branch(serving(task, name).name, reorder) for name in dict.fromkeys(task.strategies)]
        return [Branch(strategy.name, reorder) for strategy in strategies() if strategy.serves(task)]

    def is_wanted(self, branch: Branch) -> bool:
        return self.task.strategies is not None or self.promise(branch) > 0

    def may_override(self, branch: Branch) -> bool:
        return not is_built_in(branch.strategy)

    def features(self, reorder: bool) -> Features:
        return self._view(reorder).features

    def promise(self, branch: Branch) -> float:
        if branch not in self._promises:
            view, promise = self._view(branch.reorder), 0.0
            with _NotingRefusal(branch, self._reasons):
                strategy = find(branch.strategy)
                promise = (
                    LONG_SHOT if self._is_too_slow(strategy) else strategy.promise(as_seen_by(strategy, view))
                )
            self._promises[branch] = promise
        return self._promises[branch]

    def offered(self, branch: Branch) -> dict[Plan, int]:
        if branch not in self._offered:
            self._offered[branch] = self._ask(branch)
        return self._offered[branch]

    def first_offered(self, branch: Branch) -> dict[Plan, int]:
        if branch not in self._first_offered:
            self._first_offered[branch] = self._ask(branch, FIRST_PLANS)
        return self._first_offered[branch]

    def fits(self, plan: Plan) -> bool:
        if plan not in self._fits:
            fits = False
            with _NotingRefusal(Branch.of(plan), self._reasons):
                require_fit(self.task, plan)
                fits = True
            self._fits[plan] = fits
        return self._fits[plan]

    def repays_clustering(self) -> bool:
        return can_repay_clustering(self.task)

    def is_costly(self, branch: Branch) -> bool:
        return branch.reorder or find(branch.strategy).sorts_entries

    def is_unproven(self, branch: Branch) -> bool:
        return self.task.strategies is None and find(branch.strategy).is_model_written

    def reason(self, branch: Branch) -> str:
        """Why a branch has no plan."""
        return self._reasons.get(branch, "it offers no plan")

    def refusal(self) -> Refusal:
        branches = self.branches(False) or self.branches(True)
        return Refusal("no plan fits: " + "; ".join(f"{b.strategy}: {self.reason(b)}" for b in branches))

    def _ask(self, branch: Branch, most: int | None = None) -> dict[Plan, int]:
        with _NotingRefusal(branch, self._reasons):
            if self._is_too_slow(strategy := find(branch.strategy)):
                pattern = self.task.pattern
                raise Refusal(
                    f"it would analyse {pattern.rows:,} rows for {pattern.nnz:,} entries; "
                    f'to try it anyway, pass strategy="{strategy.name}" to sdtvm.build'
                )
            plans: dict[Plan, int] = {}
            for plan in strategy.plans(as_seen_by(strategy, self._view(branch.reorder))):
                own = plan if plan.reorder == branch.reorder else replace(plan, reorder=branch.reorder)
                if plans.setdefault(own, len(plans)) + 1 == most:
                    break
            return plans
        return {}

    def _is_too_slow(self, strategy: BaseStrategy) -> bool:
        """Whether to spare a hypersparse matrix a strategy that goes through every row for each plan.

        One that the caller has named or loaded is wanted whatever it costs.
        """
        if not self.task.pattern.is_hypersparse or strategy.skips_empty_rows:
            return False
        return self.task.strategies is None and is_built_in(strategy.name)

    def _reordering_gains(self) -> bool:
        """Writing the empty rows is most of a hypersparse product, and reordering only scatters them."""
        return not self.task.pattern.is_hypersparse and reordering_gains(self.task)

    def _view(self, reorder: bool) -> Task:
        if reorder not in self._views:
            self._views[reorder] = as_ordered(self.task, reorder)
        return self._views[reorder]


@dataclass(frozen=True)
class _NotingRefusal:
    """A refusal ends the block. A model wrote its strategy for one task, so any error of that counts.

    Not a `contextmanager`: from Python 3.12 on, one that swallows an exception leaves it in a cycle,
    which keeps every caller's arrays and kernels until the next garbage collection.
    """

    branch: Branch
    reasons: dict[Branch, str]

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Refusal):
            self.reasons.setdefault(self.branch, str(error))
        elif isinstance(error, Exception) and find(self.branch.strategy).is_model_written:
            self.reasons.setdefault(self.branch, f"it raised {error!r}")
        else:
            return False
        return True

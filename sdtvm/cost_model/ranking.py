"""The cost model: which plans of a task are fastest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdtvm.cost_model.encoding import as_table, describe_plans
from sdtvm.cost_model.space import Branch, Space
from sdtvm.cost_model.weights import Weights
from sdtvm.errors import InputError
from sdtvm.plan import Plan

TEMPERATURE = 0.1
"""A point of score stands for this difference in the logarithm of a plan's speed."""

_PLACE_STEP = 0.1  # of score, from one plan of an unknown strategy to its next
_SLOWEST = 0.4  # of the best speed: the trees were not taught to tell slower plans apart
_DRIFT, _NOISE = 4.0, 0.1  # variances of a score: how far the trees may be off for a task, and a timing


class CostModel(ABC):
    """Ranks a task's plans. `space` has the task's `features(reorder)` and the device's `limits`."""

    @abstractmethod
    def predict(self, space: Space, plans: Sequence[Plan]) -> ArrayLike:
        """A score for each plan: the higher, the faster."""

    def update(self, space: Space, seconds: Mapping[Plan, float]) -> None:  # noqa: B027
        """Learn from all of the task's correct trials so far."""

    def ranked(self, space: Space, plans: Sequence[Plan]) -> list[Plan]:
        """The fastest first."""
        scores = np.asarray(self.predict(space, plans) if plans else [], float)
        if scores.shape != (len(plans),):
            raise InputError(
                f"a cost model must give {len(plans)} scores, not an array of shape {scores.shape}"
            )
        return [plans[number] for number in np.argsort(-scores, kind="stable")]


@dataclass
class _TaskState:
    """What is known of one task."""

    leaves: dict[Plan, NDArray[np.int32]] = field(default_factory=dict)
    corrections: NDArray[np.float64] | None = None
    """To each leaf's value."""


class TreeModel(CostModel):
    """XGBoost's trees. A session keeps their splits, and refits their leaves to what it measures."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._states = weights, dict[Space, _TaskState]()

    def predict(self, space: Space, plans: Sequence[Plan]) -> NDArray[np.float64]:
        """A strategy that the trees have not seen keeps its own order, level with the best of the others."""
        leaves, corrections = self._leaves(space, plans), self._state(space).corrections
        values = (
            self._weights.forest.values if corrections is None else self._weights.forest.values + corrections
        )
        scores = values.take(leaves).sum(axis=1, dtype=np.float64)
        is_known = np.array(list(map(self._knows, plans)), bool)
        top = max(scores[is_known], default=0)
        for number in np.flatnonzero(~is_known).tolist():
            offered = space.offered(Branch.of(plans[number]))
            scores[number] = top - _PLACE_STEP * offered.get(plans[number], len(offered))
        return scores

    def update(self, space: Space, seconds: Mapping[Plan, float]) -> None:
        """Ridge regression on the leaves that the plans reach, solved with one unknown for each plan."""
        plans, values = list(filter(self._knows, seconds)), self._weights.forest.values
        if len(plans) < 2:
            return
        leaves, times = self._leaves(space, plans), np.array([seconds[plan] for plan in plans])
        errors = np.log(np.maximum(times.min() / times, _SLOWEST)) / TEMPERATURE - values[leaves].sum(axis=1)
        per_leaf = _DRIFT / leaves.shape[1]
        shared = np.array([np.count_nonzero(leaves == own, axis=1) for own in leaves])
        # The large constant absorbs what all errors have in common, which does not change a ranking.
        pulls = np.linalg.solve(per_leaf * shared + 1e3 + _NOISE * np.eye(len(plans)), errors)
        corrections = np.bincount(leaves.ravel(), np.repeat(pulls, leaves.shape[1]), len(values))
        self._state(space).corrections = per_leaf * corrections

    def _knows(self, plan: Plan) -> bool:
        return f"strategy={plan.strategy}" in self._weights.columns

    def _state(self, space: Space) -> _TaskState:
        return self._states.setdefault(space, _TaskState())

    def _leaves(self, space: Space, plans: Sequence[Plan]) -> NDArray[np.int32]:
        forest, known = self._weights.forest, self._state(space).leaves
        new = [plan for plan in plans if plan not in known]
        table = as_table(describe_plans(space, new, self._weights.scale), self._weights.columns)
        known.update(zip(new, forest.leaves(table), strict=True))
        return np.array([known[plan] for plan in plans], np.int32).reshape(len(plans), len(forest.roots))

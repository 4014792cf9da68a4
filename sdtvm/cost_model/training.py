"""Fitting both models to measurements.

Both minimise one listwise ranking loss (ListNet's): within a task, the cross-entropy between the
softmax of the scores and the softmax of the logarithms of the speeds. It cares for the leaders only.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sdtvm.analysis.features import NAMES
from sdtvm.cost_model.encoding import as_table, describe_plans
from sdtvm.cost_model.energy import DEGREE, LEVELS, EnergyModel, expand
from sdtvm.cost_model.forest import Forest
from sdtvm.cost_model.measurements import MeasuredTask
from sdtvm.cost_model.ranking import TEMPERATURE
from sdtvm.cost_model.scale import Scale, rescaled
from sdtvm.cost_model.weights import Weights
from sdtvm.errors import Error, InputError

_WEIGHT_DECAY, _BIAS_DECAY = 1.0, 0.1
_CLOSE = 0.8  # of the best speed: at which a plan has about a tenth of its weight in the loss
_TREES = 200
_BOOSTING = {
    "grow_policy": "lossguide",
    "max_depth": 12,
    "max_leaves": 150,  # more would pick no better, and make a larger file
    "eta": 0.12,
    "min_child_weight": 0.08,
    "lambda": 1.0,
    "colsample_bynode": 0.08,
    "max_bin": 32,
    "base_score": 0,
}


def train(tasks: Sequence[MeasuredTask]) -> Weights:
    """Times are compared only within a task, so CPUs of several kinds may have measured them."""
    if len(kinds := sorted({task.limits.arch if task.limits.is_gpu else "a CPU" for task in tasks})) > 1:
        raise InputError(f"the measurements are of {' and '.join(kinds)}; train for one at a time")
    # It is no dependency, since its two distributions, xgboost and xgboost-cpu, overwrite each other.
    if not find_spec("xgboost"):
        raise Error("training needs XGBoost, which is not installed; pip install xgboost-cpu")
    scale, lists = Scale.of(tasks[0].limits), [*tasks, *filter(None, map(_runners_up, tasks))]
    energy = {
        operator: _fit_energy([task for task in lists if task.operator == operator], scale)
        for operator in sorted({task.operator for task in tasks})
    }
    devices = " and ".join(sorted({task.limits.model for task in tasks}))
    return Weights(f"{len(tasks)} tasks on {devices}", energy, *_fit_forest(lists, scale), scale)


def _runners_up(task: MeasuredTask) -> MeasuredTask | None:
    """The task without a strategy that wins by far, and so hides the order of the others from the loss.

    That order matters wherever the winner is ruled out, as `wgmma` is on other GPUs.
    """
    winner = task.best.strategy
    others = {plan: timing for plan, timing in task.timings.items() if plan.strategy != winner}
    if not others or max(map(task.speed, others)) > _CLOSE:
        return None
    promises = {branch: promise for branch, promise in task.promises.items() if branch.strategy != winner}
    return replace(task, timings=others, promises=promises)


@dataclass(frozen=True)
class _Lists:
    """The candidates of all tasks, one task after another."""

    tasks: NDArray[np.intp]
    speeds: NDArray[np.float64]

    @staticmethod
    def of(speeds: Sequence[Sequence[float]]) -> _Lists:
        return _Lists(np.repeat(np.arange(len(speeds)), list(map(len, speeds))), np.concatenate(speeds))

    def loss(self, scores: NDArray) -> tuple[float, NDArray, NDArray]:
        """With its first and second derivatives by each score."""
        wanted, got = self._softmax(np.log(self.speeds) / TEMPERATURE), self._softmax(scores)
        return -wanted @ np.log(got + 1e-300), got - wanted, got * (1 - got)

    def _softmax(self, scores: NDArray) -> NDArray:
        starts = np.flatnonzero(np.diff(self.tasks, prepend=-1))
        powers = np.exp(scores - np.maximum.reduceat(scores, starts)[self.tasks], dtype=np.float64)
        return powers / np.bincount(self.tasks, powers)[self.tasks]


def _fit_energy(tasks: Sequence[MeasuredTask], scale: Scale) -> EnergyModel:
    """A branch is as fast as its best plan, and has the features of the rows in its own order."""
    branches = [(task, branch) for task in tasks for branch in task.promises]
    lists = _Lists.of([[task.branch_speed(branch) for branch in task.promises] for task in tasks])
    strategies, chosen = np.unique([branch.strategy for _, branch in branches], return_inverse=True)
    as_given = (rescaled(task.features(False), task.limits, scale) for task in tasks)
    quantiles = np.quantile([[features[name] for name in NAMES] for features in as_given], LEVELS, 0).T
    as_seen = [rescaled(task.features(branch.reorder), task.limits, scale) for task, branch in branches]
    expanded = expand(quantiles, as_seen)
    inputs = np.c_[expanded.reshape(len(branches), -1), np.ones(len(branches))]
    decay = np.r_[np.full(len(NAMES) * DEGREE, _WEIGHT_DECAY), _BIAS_DECAY][:, None]
    is_chosen = np.eye(len(strategies))[chosen]

    def objective(flat: NDArray) -> tuple[float, NDArray]:
        table = flat.reshape(len(decay), -1)
        loss, slopes, _ = lists.loss(-(inputs @ table * is_chosen).sum(axis=1))
        gradient = decay * table - inputs.T @ (slopes[:, None] * is_chosen)
        return loss + (decay * table**2).sum() / 2, gradient.ravel()

    start = np.zeros(len(decay) * len(strategies))
    table = minimize(objective, start, jac=True, method="L-BFGS-B").x.reshape(len(decay), -1)
    return EnergyModel(strategies, quantiles, table[:-1].reshape(len(NAMES), DEGREE, -1), table[-1])


def _fit_forest(tasks: Sequence[MeasuredTask], scale: Scale) -> tuple[list[str], Forest]:
    import xgboost

    rows = [row for task in tasks for row in describe_plans(task, list(task.timings), scale)]
    columns = sorted(set().union(*rows))
    lists = _Lists.of([list(map(task.speed, task.timings)) for task in tasks])
    booster = xgboost.train(
        _BOOSTING, xgboost.DMatrix(as_table(rows, columns)), _TREES, obj=lambda y, _: lists.loss(y)[1:]
    )
    return columns, Forest.of(booster)

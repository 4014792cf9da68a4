"""The energy model: which strategies suit a task. The lower the energy, the better.

    E(s | x) = bias[s] + sum over the features j of h_j(x_j) . weights[j, :, s]

Each operator has a model of its own. A term reads one feature, so its share of a ranking can be shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.features import NAMES, Features

LEVELS = np.linspace(0, 1, 9)
DEGREE = 2


def expand(quantiles: NDArray, features: Sequence[Features]) -> NDArray[np.float64]:
    """h: Legendre polynomials in a feature's rank among the tasks trained on.

    They average about 0 over those tasks, and stay bounded for a matrix unlike any of them.
    """
    numbers = np.array([[named[name] for name in NAMES] for named in features]).reshape(-1, len(NAMES))
    ranks = 2 * _levels(numbers, quantiles) - 1
    return np.stack([ranks, 1.5 * ranks**2 - 0.5], axis=-1)


def _levels(numbers: NDArray, quantiles: NDArray) -> NDArray[np.float64]:
    """`np.interp` from each feature's quantiles to LEVELS, for all features at once."""
    low, high = quantiles[:, :-1], quantiles[:, 1:]
    is_past = numbers[..., None] >= high
    shares = (numbers[..., None] - low) / np.where(high > low, high - low, np.inf)
    return np.where(is_past, 1, np.maximum(shares, 0)).sum(axis=-1) / (len(LEVELS) - 1)


@dataclass(frozen=True, eq=False)
class EnergyModel:
    strategies: NDArray[np.str_]
    quantiles: NDArray[np.float64]
    """Of each feature, at LEVELS."""
    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    def energies(self, features: Features) -> dict[str, float]:
        return self._by_strategy(self.bias + self._terms(features).sum(axis=0))

    def terms(self, features: Features) -> dict[str, dict[str, float]]:
        """What each feature adds to each strategy's energy."""
        return dict(zip(NAMES, map(self._by_strategy, self._terms(features)), strict=True))

    def _terms(self, features: Features) -> NDArray[np.float64]:
        return np.einsum("jh,jhs->js", expand(self.quantiles, [features])[0], self.weights)

    def _by_strategy(self, numbers: NDArray[np.float64]) -> dict[str, float]:
        return dict(zip(self.strategies.tolist(), numbers.tolist(), strict=True))

"""The tuning curve's geometry, in percent of the plot's width and height, from its top left corner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from sdtvm.planning.trials import Trial

_MARGIN = 1.12  # a factor of time, kept free above the slowest trial and below the fastest
_MOST_TICKS = 7
_FINEST = (1, 1.2, 1.5, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)  # no gap is as wide as both margins
_MANTISSAS = (_FINEST, (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float | None]]
    """For each trial. One that failed has no height."""
    best_so_far: list[tuple[float, float]]
    """The corners of a staircase."""
    time_ticks: list[tuple[float, float]]
    """A height, and its seconds."""
    trial_ticks: list[tuple[float, int]]


def curve(trials: Sequence[Trial]) -> Curve:
    """Time is on a logarithmic scale. One trial at least must have succeeded."""
    times = [trial.seconds for trial in trials if trial.seconds]
    low, high = min(times) / _MARGIN, max(times) * _MARGIN

    def across(number: int) -> float:
        return round(100 * (number - 0.5) / len(trials), 2)

    def down(seconds: float) -> float:
        return round(100 * math.log(high / seconds) / math.log(high / low), 2)

    points = [(across(n), trial.seconds and down(trial.seconds)) for n, trial in enumerate(trials, 1)]
    corners: list[tuple[float, float]] = []
    for trial, (x, y) in zip(trials, points, strict=True):
        if y is not None and trial.can_win and (not corners or y > corners[-1][1]):
            corners += [(x, corners[-1][1]), (x, y)] if corners else [(x, y)]
    steps = (mantissa * 10**power for power in count() for mantissa in (1, 2, 5))
    step = next(step for step in steps if len(trials) <= step * (_MOST_TICKS + 1))
    return Curve(
        points,
        [*corners, (100, corners[-1][1])],
        [(down(seconds), seconds) for seconds in _round_times(low, high)],
        [(across(n), n) for n in range(step, len(trials) + 1, step)],
    )


def _round_times(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in _MANTISSAS:
        times = [time for power in powers for m in mantissas if low <= (time := m * 10.0**power) <= high]
        if len(times) <= _MOST_TICKS:
            break
    return times

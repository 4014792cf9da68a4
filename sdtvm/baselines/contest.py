"""Timing the opponents of a product with dense operands, and checking their answers against sdtvm's."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from sdtvm.baselines import timing
from sdtvm.baselines.opponent import Disagreement, Failure, Opponent, Scores
from sdtvm.baselines.sides import CpuSide, GpuSide

DIFFERS = "its product differs from sdtvm's"
# float16 holds it. NaN would condemn an algorithm that multiplies the old output by a beta of 0.
_POISON = 30_000


def face_all(
    scores: Scores, opponents: Iterable[Opponent | Failure], product: Any, side: GpuSide | CpuSide
) -> None:
    for opponent in opponents:
        outcome = opponent if isinstance(opponent, Failure) else face(scores, opponent, product, side)
        if outcome is not None:
            scores.failures[outcome.name] = outcome.reason


def face(scores: Scores, opponent: Opponent, product: Any, side: GpuSide | CpuSide) -> Failure | None:
    """Add the opponent's times to the scores, unless it fails or disagrees with sdtvm's checked product."""
    name = opponent.name
    try:
        microseconds = checked_time(opponent, product, side)
        if opponent.is_reference:
            scores.references[name] = microseconds
            return None
        interleaved = scores.interleaved and timing.interleaved_us(opponent.run, microseconds)
        cold = scores.cold and timing.cold_us(opponent.run)
    except RuntimeError as error:  # Some algorithms run, but cannot be captured in a graph.
        return Failure.of(name, error)
    scores.opponents[name], scores.preprocessing_seconds[name] = microseconds, opponent.preprocessing_seconds
    if interleaved is not None:
        scores.opponents_interleaved[name] = interleaved
    if cold is not None:
        scores.opponents_cold[name] = cold
    if opponent.default:
        scores.default = name
    return None


def checked_time(opponent: Opponent, product: Any, side: GpuSide | CpuSide) -> float:
    """Raises RuntimeError if the opponent fails, or gives another product."""
    microseconds = side.time(opponent.run, lambda: poison(opponent.result()))
    if rows := side.differing_rows(opponent.result(), product):
        raise RuntimeError(f"{DIFFERS} in {rows:,} of {len(product):,} rows")
    return microseconds


def own_time(kernel: Any, X: Any, Y: Any, product: Any, side: GpuSide | CpuSide) -> float:
    """Of one of sdtvm's kernels, whose timed calls are held to the same check."""
    microseconds = side.time(call_of(kernel, X, Y), partial(poison, Y))
    if rows := side.differing_own_rows(Y, product):
        raise Disagreement(f"the timed calls of {kernel.plan} are wrong in {rows:,} rows")
    return microseconds


def poison(output: Any) -> None:
    """Otherwise a contender that writes nothing would pass with the answer of the one before it."""
    output[...] = _POISON


def require_agreement(scores: Scores, task: str) -> None:
    """One opponent may be wrong. If all that ran disagree, sdtvm is."""
    if not scores.opponents and any(reason.startswith(DIFFERS) for reason in scores.failures.values()):
        raise Disagreement(f"no opponent agrees with sdtvm on {task}: {scores.failures}")


def call_of(kernel: Any, X: Any, Y: Any) -> timing.Run:
    inputs = X if isinstance(X, tuple) else (X,)
    return lambda: kernel(*inputs, out=Y)

"""Timing the baselines of a product with dense operands, and checking their answers against sdtvm's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Baseline, Disagreement, Failure, Timings
from sdtvm.baselines.fixtures import Fixture
from sdtvm.errors import DeviceError

DIFFERS = "its product differs from sdtvm's"
# float16 holds it. NaN would fail an algorithm that multiplies the old output by a beta of 0.
_POISON = 30_000


def time_baselines(
    timings: Timings, baselines: Iterable[Baseline | Failure], product: Any, fixture: Fixture
) -> None:
    for baseline in baselines:
        outcome = (
            baseline if isinstance(baseline, Failure) else time_baseline(timings, baseline, product, fixture)
        )
        if outcome is not None:
            timings.failures[outcome.name] = outcome.reason


def time_baseline(timings: Timings, baseline: Baseline, product: Any, fixture: Fixture) -> Failure | None:
    """Add the baseline's times to the timings, unless it fails or disagrees with sdtvm's checked product."""
    return add_times(timings, baseline, partial(checked_time, baseline, product, fixture))


def add_times(timings: Timings, baseline: Baseline, time_and_check: Callable[[], float]) -> Failure | None:
    """Time it in every way that sdtvm was timed."""
    name = baseline.name
    try:
        microseconds = time_and_check()
        if baseline.is_reference:
            timings.references[name] = microseconds
            return None
        interleaved = timings.interleaved and timing.interleaved_us(baseline.run, microseconds)
    except (RuntimeError, DeviceError) as error:  # Some algorithms run, but cannot be captured in a graph.
        return Failure.of(name, error)
    timings.opponents[name] = microseconds
    timings.preprocessing_seconds[name] = baseline.preprocessing_seconds
    if interleaved is not None:
        timings.opponents_interleaved[name] = interleaved
    if baseline.default:
        timings.default = name
    return None


def checked_time(baseline: Baseline, product: Any, fixture: Fixture) -> float:
    """Raises RuntimeError if the baseline fails, or gives another product."""
    microseconds = fixture.time(baseline.run, lambda: poison(baseline.result()))
    if rows := fixture.differing_rows(baseline.result(), product):
        raise RuntimeError(f"{DIFFERS} in {rows:,} of {len(product):,} rows")
    return microseconds


def own_time(kernel: Any, X: Any, Y: Any, product: Any, fixture: Fixture) -> float:
    """Of one of sdtvm's kernels, whose timed calls are held to the same check."""
    microseconds = fixture.time(call_of(kernel, X, Y), partial(poison, Y))
    if rows := fixture.differing_own_rows(Y, product):
        raise Disagreement(f"the timed calls of {kernel.plan} are wrong in {rows:,} rows")
    return microseconds


def poison(output: Any) -> None:
    """Otherwise an implementation that writes nothing would pass with the answer of the one before it."""
    output[...] = _POISON


def require_agreement(timings: Timings, task: str) -> None:
    """One baseline may be wrong. If all that ran disagree, sdtvm is."""
    if not timings.opponents and any(reason.startswith(DIFFERS) for reason in timings.failures.values()):
        raise Disagreement(f"no baseline agrees with sdtvm on {task}: {timings.failures}")


def call_of(kernel: Any, X: Any, Y: Any) -> timing.Run:
    inputs = X if isinstance(X, tuple) else (X,)
    return lambda: kernel(*inputs, out=Y)

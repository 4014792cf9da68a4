"""One task of the benchmark: tune it, check it, and time it beside every opponent."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from scipy.sparse import csr_array

from benchmarks import timing
from benchmarks.bandwidth import moved_bytes
from benchmarks.numerics import Numerics
from benchmarks.opponent import Failure, Opponent
from benchmarks.sides import CpuSide, GpuSide, SddmmSide, side_for
from sdtvm.kernel import kernel_for
from sdtvm.session import Session
from sdtvm.target import Target
from sdtvm.tuning.choice import Choice
from sdtvm.tuning.parts import Builder, Runner
from sdtvm.tuning.tuner import Budget, Tuner

_DIFFERS = "its product differs from sdtvm's"


@dataclass
class Result:
    """One matrix at one width. Times are in microseconds unless their names say otherwise."""

    suite: str
    matrix: str
    nnz: int
    k: int
    plan: str
    tuned: float
    untuned: float
    tune_seconds: float
    build_seconds: float
    bytes_over_csr: float
    trials: list[tuple[str, float | str | None]]
    """Each plan, with its time in the tuner or its error."""
    opponents: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    default: str = ""
    cold: float | None = None
    opponents_cold: dict[str, float] = field(default_factory=dict)
    python_call: float | None = None
    references: dict[str, float] = field(default_factory=dict)
    moved_bytes: int = 0
    """The least that the tuned kernel reads and writes, if it is a row-wise one."""

    @property
    def best(self) -> float:
        return min(self.opponents.values())

    @property
    def verdict(self) -> str:
        return f"{self.best / self.tuned:.2f}x" if self.opponents else "no opponent"


@dataclass(frozen=True)
class Contest:
    """Runs tasks on one target, with one pool of compilers and one measuring process for all."""

    target: Target
    numerics: Numerics
    builder: Builder
    runner: Runner

    def run(
        self, suite: str, name: str, A: csr_array, widths: Iterable[int], max_trials: int
    ) -> Iterator[Result]:
        numerics = self.numerics
        op = "sddmm" if suite == "sddmm" else None
        side = SddmmSide(A, numerics, False) if op else side_for(A, numerics, self.target, suite == "weights")
        for k in widths:
            start = time.perf_counter()
            task, values = numerics.task(A, k, self.target, op)
            session = Session(task, values)
            Tuner(self.builder, self.runner).run([session], Budget(max_trials))
            tuned_at = time.perf_counter()
            tuned = session.build()
            built_at = time.perf_counter()
            first = session.trials[0].plan
            untuned = tuned if first == session.best else kernel_for(task, values, Choice.given(task, first))

            X, Y, opponents = side.operands(k)
            product = _call(tuned, X, None)()
            result = Result(
                suite,
                name,
                A.nnz,
                k,
                session.best.to_json(),
                tuned=side.time(_call(tuned, X, Y)),
                untuned=side.time(_call(untuned, X, Y)),
                tune_seconds=tuned_at - start,
                build_seconds=built_at - tuned_at,
                bytes_over_csr=tuned.nbytes / task.csr_bytes,
                trials=[
                    (t.plan.to_json(), t.seconds * 1e6 if t.seconds else t.error) for t in session.trials
                ],
                moved_bytes=0 if op else moved_bytes(tuned, k),
            )
            if self.target.is_gpu:
                result.cold = timing.cold_us(_call(tuned, X, Y))
                result.python_call = timing.call_us(
                    _call(tuned, X, Y), calls=int(min(200, 1 + 5000 / result.tuned))
                )
            for opponent in opponents:
                outcome = opponent if isinstance(opponent, Failure) else face(result, opponent, product, side)
                if outcome is not None:
                    result.failures[outcome.name] = outcome.reason
            require_agreement(result)
            yield result


def face(result: Result, opponent: Opponent, product: Any, side: GpuSide | CpuSide) -> Failure | None:
    """Add the opponent's times to the result, unless it fails or disagrees with sdtvm's checked product."""
    name, needs_cold = opponent.name, result.cold is not None and not opponent.is_reference
    try:
        microseconds = checked_time(opponent, product, side)
        if needs_cold:
            result.opponents_cold[name] = timing.cold_us(opponent.run)
    except RuntimeError as error:  # Some algorithms run, but cannot be captured in a graph.
        return Failure.of(name, error)
    (result.references if opponent.is_reference else result.opponents)[name] = microseconds
    if opponent.default:
        result.default = name
    return None


def checked_time(opponent: Opponent, product: Any, side: GpuSide | CpuSide) -> float:
    """Raises RuntimeError if the opponent fails, or gives another product."""
    microseconds = side.time(opponent.run)
    if rows := side.differing_rows(opponent.result(), product):
        raise RuntimeError(f"{_DIFFERS} in {rows:,} of {len(product):,} rows")
    return microseconds


def require_agreement(result: Result) -> None:
    """One opponent may be wrong. If all that ran disagree, sdtvm is, and the run must not go on."""
    if not result.opponents and any(reason.startswith(_DIFFERS) for reason in result.failures.values()):
        raise RuntimeError(
            f"no opponent agrees with sdtvm on {result.matrix} at k={result.k}: {result.failures}"
        )


def _call(kernel: Any, X: Any, Y: Any) -> timing.Run:
    inputs = X if isinstance(X, tuple) else (X,)
    return lambda: kernel(*inputs, out=Y)

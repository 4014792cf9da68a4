"""One task of the benchmark: tune it, check it, and time it beside every baseline."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import Harness
from benchmarks.left_out import pick_untuned
from benchmarks.results import Timed, timed
from benchmarks.suite import Loader
from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Timings
from sdtvm.baselines.dense_comparison import call_of, own_time, require_agreement, time_baselines
from sdtvm.baselines.fixtures import SddmmFixture, fixture_for
from sdtvm.baselines.numerics import Numerics
from sdtvm.cost_model.weights import Weights
from sdtvm.kernel.recipe import kernel_for
from sdtvm.machine.target import Target


@dataclass
class Result(Timings):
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
    trials: list[Timed]
    untuned_build_seconds: float
    """From SciPy's matrix to a kernel, with the choice of its plan. Its binaries are cached."""
    untuned_interleaved: float | None = None
    shipped: float | None = None
    """Untuned, by models that were trained on this matrix. The other plans' models never saw its family."""
    python_call: float | None = None

    @property
    def verdict(self) -> str:
        return f"{self.best / self.tuned:.2f}x" if self.opponents else "no baseline"


@dataclass(frozen=True)
class SpeedComparison:
    """The tasks of one suite on one target."""

    suite: str
    target: Target
    numerics: Numerics
    max_trials: int

    def run(self, name: str, load: Loader, k: int, left_out: Path | None, harness: Harness) -> Result:
        """`left_out` holds the weights to plan and tune with, if the usual ones have seen the matrix."""
        A, weights, is_sddmm = load(), Weights.load(left_out) if left_out else None, self.suite == "sddmm"
        op = "sddmm" if is_sddmm else None
        session, tuned, tune_seconds, build_seconds = harness.tune(
            *self.numerics.task(A, k, self.target, op), self.max_trials, weights
        )
        with harness.lock.hold():
            start = harness.lock.clock()
            task, values = self.numerics.task(A, k, self.target, op)  # afresh, with no analysis remembered
            untuned = kernel_for(task, values, pick_untuned(task, weights))
            untuned_build_seconds = harness.lock.clock() - start
            shipped = kernel_for(task, values, pick_untuned(task, None)) if weights else None
            fixture = (
                SddmmFixture(A, self.numerics, False)
                if is_sddmm
                else fixture_for(A, self.numerics, self.target, is_weights=self.suite.startswith("weights"))
            )
            X, Y, baselines = fixture.operands(k)
            product, call = call_of(tuned, X, None)(), call_of(tuned, X, Y)
            fixture.time(call)  # the first timing under the lock is off

            def time(kernel: Any) -> float:
                return own_time(kernel, X, Y, product, fixture)

            result = Result(
                self.suite,
                name,
                A.nnz,
                k,
                session.best.to_json(),
                tuned=time(tuned),
                untuned=time(untuned),
                shipped=time(shipped) if shipped else None,
                tune_seconds=tune_seconds,
                build_seconds=build_seconds,
                untuned_build_seconds=untuned_build_seconds,
                bytes_over_csr=tuned.nbytes / task.csr_bytes,
                trials=list(map(timed, session.trials)),
            )
            if self.target.is_gpu:
                result.interleaved = timing.interleaved_us(call, result.tuned)
                result.untuned_interleaved = timing.interleaved_us(call_of(untuned, X, Y), result.untuned)
                result.python_call = timing.brief_call_us(call, result.tuned)
            time_baselines(result, baselines, product, fixture)
        require_agreement(result, f"{name} at k={k}")
        return result

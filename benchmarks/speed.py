"""One task of the benchmark: tune it, check it, and time it beside every opponent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from scipy.sparse import csr_array

from benchmarks.nvmath_product import nvmath_product
from benchmarks.results import Timed, timed
from benchmarks.rig import Rig
from benchmarks.suite import Loader
from sdtvm.bench import timing
from sdtvm.bench.bandwidth import moved_bytes
from sdtvm.bench.contest import call_of, face_all, require_agreement
from sdtvm.bench.numerics import Numerics
from sdtvm.bench.opponent import Scores
from sdtvm.bench.sides import CpuSide, GpuSide, SddmmSide, side_for
from sdtvm.kernel import kernel_for
from sdtvm.target import Target
from sdtvm.tuning.choice import Choice


@dataclass
class Result(Scores):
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
    python_call: float | None = None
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
    """The tasks of one suite on one target."""

    suite: str
    target: Target
    numerics: Numerics
    max_trials: int

    def run(self, name: str, load: Loader, widths: Iterable[int], rig: Rig) -> list[Result]:
        A, is_weights = load(), self.suite == "weights"
        with rig.turns.take():
            side = (
                SddmmSide(A, self.numerics, False)
                if self.suite == "sddmm"
                else side_for(A, self.numerics, self.target, is_weights)
            )
        return [self._run_task(name, A, k, side, rig) for k in widths]

    def _run_task(self, name: str, A: csr_array, k: int, side: GpuSide | CpuSide, rig: Rig) -> Result:
        task, values = self.numerics.task(A, k, self.target, "sddmm" if self.suite == "sddmm" else None)
        session, tuned, tune_seconds, build_seconds = rig.tune(task, values, self.max_trials)
        first = session.trials[0].plan
        untuned = tuned if first == session.best else kernel_for(task, values, Choice.given(task, first))
        with rig.turns.take():
            X, Y, opponents = side.operands(k)
            product, call = call_of(tuned, X, None)(), call_of(tuned, X, Y)
            side.time(call)  # the first timing of a turn is off
            result = Result(
                self.suite,
                name,
                A.nnz,
                k,
                session.best.to_json(),
                tuned=side.time(call),
                untuned=side.time(call_of(untuned, X, Y)),
                tune_seconds=tune_seconds,
                build_seconds=build_seconds,
                bytes_over_csr=tuned.nbytes / task.csr_bytes,
                trials=list(map(timed, session.trials)),
                moved_bytes=0 if self.suite == "sddmm" else moved_bytes(tuned, k),
            )
            if self.target.is_gpu:
                result.cold = timing.cold_us(call)
                result.python_call = timing.brief_call_us(call, result.tuned)
                if self.suite == "real":
                    opponents = chain(opponents, nvmath_product(A, X, Y))
            face_all(result, opponents, product, side)
        require_agreement(result, f"{name} at k={k}")
        return result

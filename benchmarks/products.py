"""One sparse product of the benchmark, in the two comparisons that give both sides the same head start."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import sdtvm
from benchmarks.harness import Harness
from benchmarks.left_out import pick_untuned
from benchmarks.results import Timed, timed
from benchmarks.suite import Loader
from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Disagreement, Timings
from sdtvm.baselines.spgemm_comparison import (
    are_alike,
    first_product_us,
    matmul_us,
    on_device,
    time_cusparse,
    time_scipy,
    values_us,
)
from sdtvm.cost_model.weights import Weights
from sdtvm.kernel.recipe import kernel_for
from sdtvm.machine.target import Target
from sdtvm.task import make_task


@dataclass
class Call(Timings):
    """Times are in microseconds unless their names say otherwise."""

    plan: str
    untuned: float
    peak_bytes: int
    """A, B, C and everything else on the device."""


@dataclass
class FirstCall(Call):
    """`untuned` is the time of `matmul`. The plan and the peak are those of `build` and its first call."""

    built: float


@dataclass
class ValuesCall(Call):
    tuned: float
    tune_seconds: float
    build_seconds: float
    untuned_build_seconds: float
    workspace_bytes: int
    trials: list[Timed] = field(default_factory=list)


@dataclass
class ProductResult:
    matrix: str
    products: int = 0
    entries: int = 0
    first: FirstCall | None = None
    """The first product with its analysis, from matrices on the device. Nothing is tuned for it."""
    values: ValuesCall | None = None
    """New values in a known structure. The CPU has no baseline for that."""
    refusal: str = ""

    @staticmethod
    def from_json(fields: dict[str, Any]) -> ProductResult:
        first, values = fields["first"], fields["values"]
        calls: dict[str, Any] = {
            "first": first and FirstCall(**first),
            "values": values and ValuesCall(**values),
        }
        return ProductResult(**fields | calls)

    @property
    def verdict(self) -> str:
        return f"refused: {self.refusal}" if self.refusal else "done"


@dataclass(frozen=True)
class SpgemmComparison:
    target: Target
    max_trials: int

    def run(self, name: str, load: Loader, left_out: Path | None, harness: Harness) -> ProductResult:
        """`left_out` holds the weights to plan and tune with, if the usual ones have seen the matrix."""
        A, weights = load(), Weights.load(left_out) if left_out else None
        B = A if A.shape[0] == A.shape[1] else csr_array(A.T)
        start = harness.lock.clock()
        try:
            first, entries = self._first_product(A, B, weights, harness)
        except sdtvm.Refusal as refusal:
            return ProductResult(name, refusal=f"{refusal} (after {harness.lock.clock() - start:.2f} s)")
        products = int(np.diff(B.indptr)[A.indices].sum(dtype=np.int64))
        values = self._new_values(A, B, weights, harness) if self.target.is_gpu else None
        return ProductResult(name, products, entries, first, values)

    def _first_product(
        self, A: csr_array, B: csr_array, weights: Weights | None, harness: Harness
    ) -> tuple[FirstCall, int]:
        """With the entries of C."""
        with harness.lock.hold():
            left, right = on_device(A, B, self.target)
            task, values = make_task("spgemm", left, B=right, target=self.target)
            kernel = kernel_for(task, values, pick_untuned(task, weights))
            C = sdtvm.matmul(left, right)  # both fill the cache of binaries
            if not are_alike(C, kernel()):
                raise Disagreement(f"matmul and {kernel.plan} disagree")
            peak_bytes = kernel.nbytes + kernel.workspace_bytes + C.nbytes
            call = FirstCall(
                kernel.plan.to_json(),
                untuned=matmul_us(left, right, self.target),
                built=first_product_us(task, left, right, partial(pick_untuned, weights=weights)),
                peak_bytes=peak_bytes,
            )
            del kernel, task, values, left, right  # cuSPARSE may need their memory
            if self.target.is_gpu:
                time_cusparse(call, "whole", A, B, C)
            else:
                time_scipy(call, A, B, C)
        return call, C.nnz

    def _new_values(
        self, A: csr_array, B: csr_array, weights: Weights | None, harness: Harness
    ) -> ValuesCall:
        left, right = on_device(A, B, self.target)
        new_task = partial(make_task, "spgemm", left, B=right, target=self.target, mode="values")
        session, tuned, tune_seconds, build_seconds = harness.tune(*new_task(), self.max_trials, weights)
        with harness.lock.hold():
            start = harness.lock.clock()
            task, values = new_task()  # afresh, with no analysis remembered
            untuned = kernel_for(task, values, pick_untuned(task, weights))
            untuned_build_seconds = harness.lock.clock() - start
            C, other = tuned(), untuned()
            values_us(tuned, C)  # the first timing under the lock is off
            call = ValuesCall(
                session.best.to_json(),
                tuned=values_us(tuned, C),
                untuned=values_us(untuned, other),
                peak_bytes=tuned.nbytes + tuned.workspace_bytes + C.nbytes,
                tune_seconds=tune_seconds,
                build_seconds=build_seconds,
                untuned_build_seconds=untuned_build_seconds,
                workspace_bytes=tuned.workspace_bytes,
                trials=list(map(timed, session.trials)),
            )
            if not are_alike(C, other):
                raise Disagreement(f"{tuned.plan} and {untuned.plan} disagree")
            del untuned, other  # cuSPARSE may need their memory
            call.interleaved = timing.interleaved_us(partial(tuned, out=C), call.tuned)
            time_cusparse(call, "values", A, B, C)
        return call

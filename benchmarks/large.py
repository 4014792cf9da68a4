"""Untuned kernels of the large matrices beside cuSPARSE: set-up, and calls with and without weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sdtvm
from benchmarks.aggregators import as_torch_csr
from benchmarks.harness import Harness
from benchmarks.report import mean_gain, ratio, row_table, table, width_title, worst_gain
from benchmarks.results import Row
from benchmarks.set_up import first_result_seconds
from benchmarks.suite import Loader, kept
from sdtvm.baselines.baseline import Timings
from sdtvm.baselines.dense_comparison import own_time, require_agreement, time_baselines
from sdtvm.baselines.fixtures import GpuFixture
from sdtvm.baselines.numerics import Numerics
from sdtvm.compiler.binaries import PlanBinaries
from sdtvm.compiler.packing import tuned_binaries
from sdtvm.cost_model.space import Branch
from sdtvm.plan import Plan
from sdtvm.planning.untuned import untuned_pick
from sdtvm.task import make_task


@dataclass
class Width(Timings):
    """One task. Times are in microseconds unless their names say otherwise."""

    k: int
    plan: str
    weighted: float
    unweighted: float
    """With every value 1. cuSPARSE does the same work for that."""
    set_up_seconds: float
    """From the matrix on the GPU to the first result, with binaries cached."""
    bound: tuple[str, float] | None = None
    """The busiest unit, and the percentage of its peak that the kernel reaches."""


@dataclass(frozen=True)
class LargeResult:
    matrix: str
    nnz: int
    widths: list[Width]

    @property
    def verdict(self) -> str:
        return " ".join(f"{own.best / own.weighted:.2f}x" for own in self.widths)


@dataclass(frozen=True)
class LargeComparison:
    numerics: Numerics
    widths: Sequence[int]
    folder: Path
    """It keeps the matrices."""

    def file_of(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def run(self, name: str, load: Loader, harness: Harness) -> LargeResult:
        A = kept(self.file_of(name), load)
        with harness.lock.hold():
            on_gpu, fixture = as_torch_csr(A, "cuda"), GpuFixture(A, self.numerics, is_weights=False)
        return LargeResult(name, A.nnz, [self._width(on_gpu, fixture, k, harness) for k in self.widths])

    def _width(self, A: Any, fixture: GpuFixture, k: int, harness: Harness) -> Width:
        op, options = "spmv" if k == 1 else "spmm", dict[str, Any](k=k, dtype=self.numerics.dtype)
        with harness.lock.hold():
            task = make_task(op, A, **options)[0]
            plan = untuned_pick(task)[0]
            binaries, (name,) = PlanBinaries(task, plan), tuned_binaries(task, plan)
            del task
        binaries[name]  # compiled while another process has the GPU
        with harness.lock.hold():
            return _measure(partial(sdtvm.build, op, **options), A, fixture, k)


def _measure(build: Callable[..., Any], A: Any, fixture: GpuFixture, k: int) -> Width:
    X, Y, baselines = fixture.operands(k)
    ones = torch.sparse_csr_tensor(A.crow_indices(), A.col_indices(), torch.ones_like(A.values()), A.shape)
    unweighted = own_time(build(ones), X, Y, ones.to(X.dtype) @ X, fixture)
    set_up_seconds, kernel = first_result_seconds(partial(build, A), X, turns=1), build(A)
    weighted = own_time(kernel, X, Y, product := kernel(X), fixture)
    width = Width(k, kernel.plan.to_json(), weighted, unweighted, set_up_seconds)
    time_baselines(width, baselines, product, fixture)
    require_agreement(width, f"k={k}")
    return width


def large_rows(results: Sequence[LargeResult]) -> list[Row]:
    return [_row(result, own) for result in results for own in result.widths]


def _row(result: LargeResult, own: Width) -> Row:
    plan, (unit, percent) = Plan.from_json(own.plan), own.bound or ("", None)
    return {
        "matrix": result.matrix,
        "entries": str(result.nnz),
        "k": str(own.k),
        "strategy": str(Branch.of(plan)),
        "us": f"{own.weighted:.1f}",
        "speedup": ratio(own.best / own.weighted),
        "unweighted_speedup": ratio(own.best / own.unweighted),
        "best_baseline": own.best_name,
        "set_up_ms": f"{own.set_up_seconds * 1e3:.0f}",
        "busiest_unit": unit,
        "percent_of_its_peak": f"{percent:.0f}" if percent else "",
    }


def large_report(results: Sequence[LargeResult]) -> str:
    """The speed-ups by matrix and width, and then each task's row."""
    if not results:
        return ""
    gains = {result.matrix: [own.best / own.weighted for own in result.widths] for result in results}

    def lines() -> Iterator[list[str]]:
        yield from ([name, *(f"{ratio(gain)}x" for gain in own)] for name, own in gains.items())
        for title, summarise in (("Mean", mean_gain), ("Worst", worst_gain)):
            yield [title, *map(summarise, zip(*gains.values(), strict=True))]

    header = ["Matrix", *(width_title(own.k) for own in results[0].widths)]
    mean = mean_gain([gain for own in gains.values() for gain in own])
    return f"{table(header, lines())}\n\nThe mean of all is {mean}.\n\n{row_table(large_rows(results))}\n"

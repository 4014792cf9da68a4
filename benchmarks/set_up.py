"""The whole job from a matrix on the GPU, with binaries cached: set-up and then so many calls."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import sdtvm
from benchmarks.aggregators import as_torch_csr
from benchmarks.report import row_table
from benchmarks.results import Row
from sdtvm.baselines.baseline import Baseline, Timings
from sdtvm.baselines.dense_comparison import own_time, require_agreement, time_baselines
from sdtvm.baselines.fixtures import GpuFixture
from sdtvm.baselines.numerics import Numerics

USUAL, ONCE = "build", "build with calls=1"
_TURNS = 5
_CALLS = np.unique(np.geomspace(1, 1e6, 61).round())


@dataclass(frozen=True)
class Job:
    """Of one matrix. Each way has its seconds to the first result, and those of every further call."""

    matrix: str
    entries: int
    strategy: str
    ways: dict[str, tuple[float, float]]
    cusparse: dict[str, tuple[float, float]]
    """Its algorithms that read CSR as it is."""
    rebind_seconds: float

    def seconds(self, way: str, calls: Any) -> Any:
        """Any other name than those of `ways` is cuSPARSE, with its best algorithm for that many calls."""
        options = [self.ways[way]] if way in self.ways else self.cusparse.values()
        return np.min([first + (calls - 1) * each for first, each in options], axis=0)

    def calls_to_lead(self, way: str) -> float:
        """From which on it stays ahead of cuSPARSE."""
        calls = np.unique(np.geomspace(1, 1e7, 701).round())
        behind = np.flatnonzero(self.seconds(way, calls) > self.seconds("cuSPARSE", calls))
        return np.append(calls, np.inf)[behind.max(initial=-1) + 1]


def measure(name: str, A: csr_array, k: int) -> Job:
    fixture, on_gpu = GpuFixture(A, Numerics(), is_weights=False), as_torch_csr(A, "cuda")
    X, Y, baselines = fixture.operands(k)
    build = partial(sdtvm.build, "spmv" if k == 1 else "spmm", on_gpu, k=k)
    builders: dict[str, Callable[[], Any]] = {USUAL: build, ONCE: partial(build, calls=1)}
    kernels = {way: make() for way, make in builders.items()}
    product, timings = kernels[USUAL](X), Timings()
    on_csr = (own for own in baselines if isinstance(own, Baseline) and own.name.startswith(("CSR", "ALG")))
    time_baselines(timings, on_csr, product, fixture)
    require_agreement(timings, name)
    ways = {
        way: (first_result_seconds(builders[way], X), own_time(kernel, X, Y, product, fixture) / 1e6)
        for way, kernel in kernels.items()
    }
    cusparse = {
        algorithm: (timings.preprocessing_seconds[algorithm] + us / 1e6, us / 1e6)
        for algorithm, us in timings.opponents.items()
    }
    rebinding = first_result_seconds(partial(kernels[USUAL].rebind, on_gpu), X)
    return Job(name, A.nnz, kernels[USUAL].plan.strategy, ways, cusparse, rebinding)


def first_result_seconds(make: Callable[[], Any], X: Any, turns: int = _TURNS) -> float:
    samples = []
    for _ in range(turns):
        torch.cuda.synchronize()
        start = time.perf_counter()
        (kernel := make())(X)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
        del kernel
    return statistics.median(samples)


def set_up_rows(jobs: Sequence[Job]) -> list[Row]:
    """With the median of each figure last."""
    figures: dict[str, Callable[[Job], float]] = {
        "build_ms": lambda job: job.ways[USUAL][0] * 1e3,
        "rebind_ms": lambda job: job.rebind_seconds * 1e3,
        "call_us": lambda job: job.ways[USUAL][1] * 1e6,
        "calls_to_lead": lambda job: job.calls_to_lead(USUAL),
        "once_build_ms": lambda job: job.ways[ONCE][0] * 1e3,
        "once_call_us": lambda job: job.ways[ONCE][1] * 1e6,
        "cusparse_first_ms": lambda job: job.seconds("cuSPARSE", 1) * 1e3,
        "cusparse_best_call_us": lambda job: min(each for _, each in job.cusparse.values()) * 1e6,
    }
    rows = [
        {"matrix": job.matrix, "entries": str(job.entries), "strategy": job.strategy}
        | {name: f"{figure(job):.4g}" for name, figure in figures.items()}
        for job in jobs
    ]
    medians = {name: f"{statistics.median(map(figure, jobs)):.4g}" for name, figure in figures.items()}
    return [*rows, {"matrix": "median"} | medians]


def set_up_report(jobs: Sequence[Job]) -> str:
    return row_table(set_up_rows(jobs)) + "\n"


def plot_total_time(jobs: Sequence[Job], baseline: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for way, colour in ((USUAL, "#1f62b5"), (ONCE, "#e08a1e"), (baseline, "black")):
        mean = np.exp(np.mean([np.log(job.seconds(way, _CALLS)) for job in jobs], axis=0))
        axes.loglog(_CALLS, mean * 1e3, color=colour, label=way)
    axes.set(xlabel="Calls", ylabel="Set-up and all calls, in ms (geometric mean)", xlim=(1, _CALLS[-1]))
    axes.grid(lw=0.4)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sdtvm"}):
        figure.savefig(path, metadata={"Date": None})

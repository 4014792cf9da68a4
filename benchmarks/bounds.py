"""What bounds each kernel of the large suite, by Nsight Compute. It leaves clocks and caches alone."""

from __future__ import annotations

import csv
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import torch
from scipy.sparse import csr_array, load_npz

import sdtvm
from benchmarks.aggregators import as_torch_csr
from benchmarks.large import LargeComparison, LargeResult
from sdtvm.programs.row_wise import GATHER_ROWS

_UNITS = {
    f"{counter}.avg.pct_of_peak_sustained_elapsed": unit
    for counter, unit in (
        ("gpu__dram_throughput", "memory"),
        ("lts__throughput", "L2"),
        ("l1tex__throughput", "L1 and shared memory"),
        ("sm__issue_active", "instruction issue"),
    )
}


def with_bounds(comparison: LargeComparison, results: Sequence[LargeResult]) -> list[LargeResult]:
    tasks = {str(comparison.file_of(own.matrix)): [(w.k, w.plan) for w in own.widths] for own in results}
    command = ["ncu", "--csv", "--clock-control", "none", "--cache-control", "none"]
    command += ["--profile-from-start", "off", "--metrics", ",".join(_UNITS)]
    command += [sys.executable, "-m", __name__, comparison.numerics.dtype, json.dumps(tasks)]
    bounds = iter(busiest_units(subprocess.check_output(command, text=True)))
    return [replace(own, widths=[replace(w, bound=next(bounds)) for w in own.widths]) for own in results]


def busiest_units(output: str) -> list[tuple[str, float]]:
    """For each product, with the percentage of its peak. A copy of X is left out."""
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    of_products = (row for row in rows if GATHER_ROWS not in row["Kernel Name"])
    return [
        max(((_UNITS[row["Metric Name"]], float(row["Metric Value"])) for row in own), key=itemgetter(1))
        for _, own in groupby(of_products, itemgetter("ID"))
    ]


def _call_each(dtype: str, tasks: dict[str, list[tuple[int, str]]]) -> None:
    for file, widths in tasks.items():
        A = as_torch_csr(csr_array(load_npz(file)), "cuda")
        for k, plan in widths:
            f = sdtvm.build(
                "spmv" if k == 1 else "spmm", A, k=k, dtype=dtype, plan=sdtvm.Plan.from_json(plan)
            )
            Y = f(X := torch.rand(A.shape[1], k, dtype=getattr(torch, dtype), device="cuda").squeeze(1))
            with torch.cuda.profiler.profile():
                f(X, out=Y)
                torch.cuda.synchronize()


if __name__ == "__main__":
    _call_each(sys.argv[1], json.loads(sys.argv[2]))

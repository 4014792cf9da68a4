"""What `sdtvm.distributed.SparseMM` costs over `sdtvm.torch.SparseMM`, where one rank holds all the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
import torch.distributed as dist

import sdtvm.distributed
import sdtvm.torch
from benchmarks.aggregators import as_torch_csr
from benchmarks.harness import Harness
from benchmarks.report import row_table
from benchmarks.results import Row
from benchmarks.suite import Loader
from sdtvm.baselines import timing

_TURNS, _CALLS = 7, 10


@dataclass(frozen=True)
class Overhead:
    matrix: str
    times: dict[int, list[float]]
    """For each width, a call's wall time in microseconds: of the plain module, and of the distributed."""

    @property
    def ratios(self) -> list[float]:
        return [divided / plain for plain, divided in self.times.values()]

    @property
    def verdict(self) -> str:
        return " ".join(f"{own - 1:+.1%}" for own in self.ratios)


def overhead(
    name: str, load: Loader, widths: Sequence[int], harness: Harness, device: str = "cuda"
) -> Overhead:
    """The calls are recorded for a backward pass, which is the same code on both sides. They take turns."""
    A, times, on_gpu = load(), {}, device == "cuda"
    with harness.lock.hold():
        dist.init_process_group("nccl" if on_gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
        try:
            matrix = as_torch_csr(A, device)
            modules = sdtvm.torch.SparseMM(matrix), sdtvm.distributed.SparseMM(matrix, own_columns=A.shape[1])
            for k in widths:
                X = torch.randn(A.shape[1], k, device=device, requires_grad=True)
                if not torch.equal(*(module(X) for module in modules)):
                    raise sdtvm.Error(f"the two modules give different products for {name}")
                calls = [partial(module.__call__, X) for module in modules]
                turns = [[timing.call_us(call, _CALLS, on_gpu) for call in calls] for _ in range(_TURNS)]
                times[k] = list(map(median, zip(*turns, strict=True)))
        finally:
            dist.destroy_process_group()
    return Overhead(name, times)


def overhead_rows(results: Sequence[Overhead]) -> list[Row]:
    return [
        {"matrix": own.matrix, "k": str(k), "torch_us": f"{plain:.1f}", "distributed_us": f"{divided:.1f}"}
        for own in results
        for k, (plain, divided) in own.times.items()
    ]


def overhead_report(results: Sequence[Overhead]) -> str:
    if not (ratios := [ratio for own in results for ratio in own.ratios]):
        return ""
    summary = f"One rank costs {median(ratios) - 1:+.1%} in the median, and {max(ratios) - 1:+.1%} at worst."
    return f"{summary}\n\n{row_table(overhead_rows(results))}\n"

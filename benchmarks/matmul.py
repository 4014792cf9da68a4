"""One product with its checks, beside `A @ X` in torch on a GPU and in SciPy on the CPU."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import sdtvm
from benchmarks.results import Row

_LEAST_TURNS = 5


def matmul_rows(name: str, A: csr_array, k: int, on_gpu: bool, seconds: float = 0.04) -> Iterator[Row]:
    """A row for each width of index. torch makes 64-bit ones by default, and SciPy 32-bit ones."""
    X = np.random.default_rng(0).uniform(-1, 1, (A.shape[1], k)).astype(A.dtype)
    expected, slack = A.astype(np.float64) @ X, 1e-4 * (abs(A) @ abs(X))
    for index in ("int32", "int64") if on_gpu else ("int32",):
        left, right, wait = _on_gpu(A, X, index) if on_gpu else (A, X, lambda: None)
        calls = partial(sdtvm.matmul, left, right), partial(left.__matmul__, right)
        for call in calls:
            if not np.all(np.abs(np.asarray(call().cpu() if on_gpu else call()) - expected) <= slack):
                raise sdtvm.Error(f"{call.func.__qualname__} gives a wrong product for {name}")
        own, theirs = _medians(calls, wait, seconds)
        figures = {"sdtvm_us": f"{own * 1e6:.1f}", "baseline_us": f"{theirs * 1e6:.1f}"}
        yield {
            "name": name,
            "entries": str(A.nnz),
            "indices": index,
            **figures,
            "ratio": f"{theirs / own:.2f}",
        }


def matmul_summary(rows: Sequence[Row], baseline: str) -> str:
    lines = []
    for index in dict.fromkeys(row["indices"] for row in rows):
        own = (row for row in rows if row["indices"] == index)
        ratios = [float(row["baseline_us"]) / float(row["sdtvm_us"]) for row in own]
        wins = sum(ratio > 1 for ratio in ratios)
        lines.append(
            f"With {index} indices: {geometric_mean(ratios):.2f}x {baseline} in the geometric mean, "
            f"{min(ratios):.2f}x at worst, and faster on {wins} of {len(ratios)}.\n"
        )
    return "".join(lines)


def _on_gpu(A: csr_array, X: np.ndarray, index: str) -> tuple[Any, Any, Callable[[], None]]:
    torch = import_module("torch")
    arrays = (
        torch.from_numpy(own).cuda() for own in (A.indptr.astype(index), A.indices.astype(index), A.data)
    )
    matrix = torch.sparse_csr_tensor(*arrays, A.shape, check_invariants=False)
    return matrix, torch.from_numpy(X).cuda(), torch.cuda.current_stream().synchronize


def _medians(calls: Sequence[Callable[[], object]], wait: Callable[[], None], seconds: float) -> list[float]:
    """By the wall clock, from an idle device to the finished result. The calls take turns."""
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < _LEAST_TURNS or time.perf_counter() < deadline:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            wait()
            own.append(time.perf_counter() - start)
    return list(map(median, times))

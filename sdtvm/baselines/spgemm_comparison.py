"""Timing a product of two sparse matrices and its baselines, and checking their answers against sdtvm's."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Baseline, Disagreement, Failure, Timings
from sdtvm.baselines.dense_comparison import DIFFERS, add_times, poison, require_agreement
from sdtvm.baselines.fixtures import CpuFixture
from sdtvm.baselines.numerics import AGREEMENT, COMPARED, largest
from sdtvm.eager.sparse import sparse_product
from sdtvm.kernel import SpgemmKernel
from sdtvm.kernel.recipe import kernel_for
from sdtvm.machine.devices import open_device
from sdtvm.machine.target import Target
from sdtvm.planning.choice import Choice
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.task import Task, with_matrices

_FIRST_PRODUCTS = 3


def on_device(A: csr_array, B: csr_array, target: Target) -> tuple[Any, Any]:
    """Where the baselines start from: torch's matrices on a GPU, and SciPy's on the CPU."""
    if not target.is_gpu:
        return A, B
    torch = import_module("torch")

    def upload(M: csr_array) -> Any:
        arrays = M.indptr.astype(np.int32, copy=False), M.indices.astype(np.int32, copy=False), M.data
        tensors = (torch.as_tensor(array, device="cuda") for array in arrays)
        with warnings.catch_warnings(action="ignore"):  # that torch's CSR is in beta
            return torch.sparse_csr_tensor(*tensors, M.shape, check_invariants=False)

    return (left := upload(A)), left if B is A else upload(B)


def matmul_us(A: Any, B: Any, target: Target) -> float:
    """Wall time of `matmul`, by the baselines' own clock. The binaries should be cached."""
    return (timing.whole_us if target.is_gpu else CpuFixture.time)(partial(sparse_product, A, B))


def first_product_us(task: Task, A: Any, B: Any, choose: Callable[[Task], Choice]) -> float:
    """Wall time from the matrices to a finished C: the analysis, the build and the first call.

    The baselines analyse their matrices in every product, so sdtvm must too. The binaries should be cached.
    """
    device = open_device(task.target, task.device)

    def microseconds() -> float:
        device.synchronize()
        start = time.perf_counter()
        fresh, values = with_matrices(task, A, None if B is A else B)  # of which no analysis is remembered
        kernel = kernel_for(fresh, values, choose(fresh))
        _held = kernel()  # so that freeing it is not timed
        device.synchronize()
        return (time.perf_counter() - start) * 1e6

    return statistics.median(microseconds() for _ in range(_FIRST_PRODUCTS))


def values_us(kernel: SpgemmKernel, C: SparseMatrix) -> float:
    """Of the values alone, on a GPU. Those that it leaves in C are the timed calls'."""
    return timing.graph_us(partial(kernel, out=C), partial(poison, _arrays(C)[2]))


def are_alike(C: SparseMatrix, other: SparseMatrix) -> bool:
    return _has_arrays(C, *_arrays(other))


def time_scipy(timings: Timings, A: csr_array, B: csr_array, C: SparseMatrix) -> None:
    def multiply() -> csr_array:
        product = A @ B
        product.sort_indices()
        return product

    timings.default = "SciPy"
    timings.opponents[timings.default] = CpuFixture.time(multiply)
    # SciPy drops entries that cancel, so the two are compared as matrices.
    ours = csr_array((C.data, C.indices, C.indptr), shape=C.shape)
    slack = AGREEMENT * largest(C.data) if C.nnz else 0
    cuts = np.searchsorted(ours.indptr, np.arange(COMPARED, C.nnz, COMPARED))
    for first, stop in pairwise(np.unique([0, *cuts, A.shape[0]])):
        if not abs(A[first:stop] @ B - ours[first:stop]).max() <= slack:
            raise Disagreement("sdtvm and SciPy disagree")


def time_cusparse(timings: Timings, mode: str, A: csr_array, B: csr_array, C: SparseMatrix) -> None:
    import torch

    from sdtvm.baselines import cusparse, cusparse_spgemm

    held_before = torch.cuda.memory_allocated()
    left = cusparse.DeviceMatrix(A)
    right = left if B is A else cusparse.DeviceMatrix(B)
    implementations: Callable[..., Any] = (
        cusparse_spgemm.whole if mode == "whole" else cusparse_spgemm.values_only
    )
    with closing(implementations(left, right)) as baselines:
        for baseline in baselines:
            peak_bytes = torch.cuda.max_memory_allocated() - held_before
            if (
                failure := baseline
                if isinstance(baseline, Failure)
                else add_times(timings, baseline, partial(_checked_time, mode, baseline, C))
            ):
                timings.failures[failure.name] = failure.reason
            else:
                timings.opponents_peak_bytes[baseline.name] = peak_bytes
    require_agreement(timings, "this product")


def _checked_time(mode: str, baseline: Baseline, C: SparseMatrix) -> float:
    """As `checked_time`. A whole product allocates its C, but the pool hands it the last one's memory."""

    def poison_values() -> None:
        poison(baseline.result()[2])

    if mode == "values":
        microseconds = timing.graph_us(baseline.run, poison_values)
    else:
        poison_values()
        microseconds = timing.whole_us(baseline.run)
    if not _has_arrays(C, *baseline.result()):
        raise RuntimeError(DIFFERS)
    return microseconds


def _arrays(C: SparseMatrix) -> list[Any]:
    """As NumPy's on the CPU, and as torch's on a GPU."""
    arrays = [C.indptr, C.indices, C.data]
    return arrays if isinstance(C.data, np.ndarray) else list(map(import_module("torch").from_dlpack, arrays))


def _has_arrays(C: SparseMatrix, indptr: Any, indices: Any, data: Any) -> bool:
    own_indptr, own_indices, own_data = _arrays(C)
    if len(indices) != C.nnz or not ((own_indptr == indptr).all() and (own_indices == indices).all()):
        return False
    return not C.nnz or bool(abs(own_data - data).max() <= AGREEMENT * abs(data).max())

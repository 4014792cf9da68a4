"""Timing a product of two sparse matrices and its opponents, and checking their answers against sdtvm's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sdtvm.bench import timing
from sdtvm.bench.numerics import AGREEMENT
from sdtvm.bench.opponent import Disagreement, Failure, Opponent, Scores
from sdtvm.bench.sides import CpuSide
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.runtime.spgemm_kernel import RuntimeSpgemm


def product_us(kernel: RuntimeSpgemm, mode: str, is_gpu: bool) -> float:
    """The time of the "whole" call or of the "values" alone, by the clock that its opponents get."""
    if mode == "values":
        C = kernel()
        return timing.graph_us(lambda: kernel(out=C))
    return timing.whole_us(kernel) if is_gpu else CpuSide.time(kernel)


def are_alike(C: SparseMatrix, other: SparseMatrix) -> bool:
    return _has_arrays(C, *_arrays(other))


def face_scipy(scores: Scores, A: csr_array, B: csr_array, C: SparseMatrix) -> None:
    def multiply() -> csr_array:
        product = A @ B
        product.sort_indices()
        return product

    scores.default = "SciPy"
    scores.opponents[scores.default] = CpuSide.time(multiply)
    # SciPy drops entries that cancel, so the two are compared as matrices.
    if not abs(multiply() - C.to_scipy()).max() <= AGREEMENT * abs(C.data).max(initial=0):
        raise Disagreement("sdtvm and SciPy disagree")


def face_cusparse(scores: Scores, mode: str, A: csr_array, B: csr_array, C: SparseMatrix) -> None:
    import torch

    from sdtvm.bench import cusparse, cusparse_spgemm

    held_before = torch.cuda.memory_allocated()
    left = cusparse.DeviceMatrix(A)
    right = left if B is A else cusparse.DeviceMatrix(B)
    contenders: Callable[..., Any] = cusparse_spgemm.whole if mode == "whole" else cusparse_spgemm.values_only
    opponents: Iterator[Opponent | Failure]
    with closing(contenders(left, right)) as opponents:
        for opponent in opponents:
            if isinstance(opponent, Failure):
                scores.failures[opponent.name] = opponent.reason
                continue
            scores.opponents_peak_bytes[opponent.name] = torch.cuda.max_memory_allocated() - held_before
            if mode == "values":
                scores.opponents[opponent.name] = timing.graph_us(opponent.run)
                scores.opponents_cold[opponent.name] = timing.cold_us(opponent.run)
            else:
                scores.opponents[opponent.name] = timing.whole_us(opponent.run)
            if opponent.default:
                scores.default = opponent.name
            if not _has_arrays(C, *opponent.result()):
                raise Disagreement(f"sdtvm and {opponent.name} disagree")


def _arrays(C: SparseMatrix) -> list[Any]:
    """As NumPy's on the CPU, and as torch's on a GPU."""
    arrays = [C.indptr, C.indices, C.data]
    return arrays if isinstance(C.data, np.ndarray) else list(map(import_module("torch").from_dlpack, arrays))


def _has_arrays(C: SparseMatrix, indptr: Any, indices: Any, data: Any) -> bool:
    own_indptr, own_indices, own_data = _arrays(C)
    if len(indices) != C.nnz or not ((own_indptr == indptr).all() and (own_indices == indices).all()):
        return False
    return not C.nnz or bool(abs(own_data - data).max() <= AGREEMENT * abs(data).max())

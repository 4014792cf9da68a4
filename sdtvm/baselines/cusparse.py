"""cuSPARSE's products, called directly: torch and CuPy neither preprocess nor offer every algorithm.

In float32, Blocked-ELL is a baseline only where TF32 is allowed: its kernels all round their inputs to that.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array

from sdtvm.baselines import cusparse_library
from sdtvm.baselines.baseline import WEIGHT_BLOCKS, Baseline, Failure, Unsupported, attempt, check_operands
from sdtvm.baselines.cusparse_formats import pack_blocked_ell, pack_blocks, pack_coordinates, pack_sliced_ell
from sdtvm.baselines.cusparse_library import (
    NON_TRANSPOSE,
    TRANSPOSE,
    Packed,
    alpha_and_beta,
    compute_type,
    describe_dense,
    describe_sparse,
    prepared,
    prepared_spmv_op,
)
from sdtvm.matrix.dtypes import COMPLEX, FULL

BLOCK_SIZES = (2, 3, 4, 5, 6, 8, 16)
"""Every side of sdtvm's own `bsr`, and the tensor cores'."""
SPARE_ROWS = max(*BLOCK_SIZES, *WEIGHT_BLOCKS)

# From cusparse.h.
_SPMV_CSR = {"ALG_DEFAULT": 0, "CSR_ALG1": 2, "CSR_ALG2": 3}
SPMM_CSR = {"ALG_DEFAULT": 0, "CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}
_SPMV_COO = {"COO_ALG1": 1, "COO_ALG2": 4}
_SPMM_COO = {"COO_ALG1": 1, "COO_ALG2": 2, "COO_ALG3": 3, "COO_ALG4": 5}
_SPMV_OP = {"SPMVOP_ALG1": 1, "SPMVOP_ALG2": 2}
_SPMV_SELL_ALG1, _SPMV_BSR_ALG1 = 5, 6
_SPMM_BLOCKED_ELL_ALG1, _SPMM_BSR_ALG1 = 13, 14
_SDDMM_ALG_DEFAULT = 0


@dataclass(frozen=True)
class Candidate:
    name: str
    algorithm: int
    pack: Callable[[], Packed | None]
    """Gives the matrix in the algorithm's format, or None if that would be mostly padding."""
    is_spmv_op: bool = False

    def set_up(self, X: torch.Tensor, Y: torch.Tensor, cleanup: ExitStack) -> Baseline | None:
        if (packed := self.pack()) is None:
            return None
        return _set_up(self.name, partial(_prepare, self, packed, X, Y), Y, cleanup)


def version() -> str:
    """The loaded library's version, such as "12.9.8"."""
    return ".".join(map(str, cusparse_library.version()))


def operand(rows: int, k: int | None, dtype: torch.dtype, device: str = "cuda") -> torch.Tensor:
    """A zeroed X or Y, a vector if `k` is None, followed in its storage by spare rows for blocks."""
    width = () if k is None else (k,)
    return torch.zeros((rows + SPARE_ROWS, *width), dtype=dtype, device=device)[:rows]


class DeviceMatrix:
    """A CSR matrix with sorted, duplicate-free indices, uploaded once for all algorithms and widths.

    The algorithms can share its arrays because preprocessing writes only the buffer and the descriptor.
    """

    def __init__(self, A: csr_array, device: str = "cuda", dtype: torch.dtype | None = None) -> None:
        """With `dtype`, the values are rounded to it."""
        if A.dtype.name not in FULL + COMPLEX:
            raise ValueError(f"expected a float32, float64 or complex matrix, got {A.dtype}")
        arrays = A.indptr.astype(np.int32, copy=False), A.indices.astype(np.int32, copy=False), A.data
        offsets, columns, values = (torch.as_tensor(array, device=device) for array in arrays)
        self.csr = Packed(
            "Csr", A.shape, (*A.shape, A.nnz), offsets, columns, values.to(dtype or values.dtype)
        )

    def baselines(
        self, X: torch.Tensor, Y: torch.Tensor, allows_tf32: bool = False, is_weights: bool = False
    ) -> Iterator[Baseline | Failure]:
        """Set up each algorithm for Y = A @ X in turn, and free it when resumed.

        Each `run` enqueues on torch's current stream, allocates nothing, and can be captured in a CUDA
        graph, which must not be replayed after this generator resumes.

        Where A's shape is no multiple of the block, a blocked format reads zeros past X's last row and
        writes zeros past Y's. It relies on both being leading views of storage with `SPARE_ROWS` more zeroed
        rows that nothing else uses, as `operand` makes them, and is a `Failure` where such rows are missing.

        Pruned weights also meet the larger blocks that they are made of.
        """
        csr = self.csr
        check_operands(csr.shape, csr.values.dtype, X, Y)
        if not all(dense.is_contiguous() and dense.device == csr.values.device for dense in (X, Y)):
            raise ValueError(f"expected X and Y row-major, contiguous and on {csr.values.device}")
        for candidate in self.candidates(X.ndim, allows_tf32, is_weights):
            yield from attempt(candidate.name, partial(candidate.set_up, X, Y))

    def sddmm_baselines(
        self, U: torch.Tensor, V: torch.Tensor, E: torch.Tensor
    ) -> Iterator[Baseline | Failure]:
        """As `baselines`, for U @ V.T at A's entries, whose values it leaves out.

        There is one algorithm, and two ways to describe the same memory of V to it.
        """
        result = replace(self.csr, values=E)
        for name, op, right in (("ALG_DEFAULT", TRANSPOSE, V), ("column-major", NON_TRANSPOSE, V.T)):
            yield from attempt(name, partial(_set_up, name, partial(_prepare_sddmm, op, U, right, result), E))

    def candidates(self, ndim: int, allows_tf32: bool, is_weights: bool) -> Iterator[Candidate]:
        csr, is_vector = self.csr, ndim == 1
        for name, algorithm in (_SPMV_CSR if is_vector else SPMM_CSR).items():
            yield Candidate(name, algorithm, lambda: csr)
        if is_vector:
            for name, algorithm in _SPMV_OP.items():
                yield Candidate(name, algorithm, lambda: csr, is_spmv_op=True)
            yield Candidate("SELL_ALG1", _SPMV_SELL_ALG1, partial(pack_sliced_ell, csr))
        for name, algorithm in (_SPMV_COO if is_vector else _SPMM_COO).items():
            yield Candidate(name, algorithm, partial(pack_coordinates, csr))
        sizes = sorted({*BLOCK_SIZES, *WEIGHT_BLOCKS}) if is_weights else BLOCK_SIZES
        algorithm = _SPMV_BSR_ALG1 if is_vector else _SPMM_BSR_ALG1
        for size in sizes:
            yield Candidate(f"BSR_{size}x{size}", algorithm, partial(pack_blocks, csr, size))
        if not is_vector and (allows_tf32 or csr.values.element_size() == 2):
            for size in sizes:
                if size.bit_count() == 1:  # Its tensor cores want powers of two.
                    pack = partial(pack_blocked_ell, csr, size)
                    yield Candidate(f"BLOCKED_ELL_{size}x{size}", _SPMM_BLOCKED_ELL_ALG1, pack)


def _set_up(
    name: str, prepare: Callable[[ExitStack], Callable[[], None]], result: torch.Tensor, cleanup: ExitStack
) -> Baseline:
    """Prepare twice. The first time loads the kernels, which belongs in neither a capture nor a timing."""
    with ExitStack() as rehearsal:
        prepare(rehearsal)()  # Some refusals come only with the first run.
    start = time.perf_counter()
    run = prepare(cleanup)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    run()  # An algorithm may leave part of its analysis to the first call.
    return Baseline(name, run, lambda: result, default=name == "ALG_DEFAULT", preprocessing_seconds=seconds)


def _prepare(
    candidate: Candidate, A: Packed, X: torch.Tensor, Y: torch.Tensor, cleanup: ExitStack
) -> Callable[[], None]:
    """Describe the operands, preprocess, and return the product alone."""
    a = describe_sparse(A, cleanup)
    x = describe_dense(_extend(X, A.shape[1]), cleanup)
    y = describe_dense(_extend(Y, A.shape[0]), cleanup)
    if candidate.is_spmv_op:
        return prepared_spmv_op(a, x, y, candidate.algorithm, A, cleanup)
    product, transposes = ("SpMV", [NON_TRANSPOSE]) if X.ndim == 1 else ("SpMM", [NON_TRANSPOSE] * 2)
    alpha, beta = alpha_and_beta(X.dtype)
    operands = alpha, a, x, beta, y, compute_type(X.dtype)
    return prepared(product, (*transposes, *operands, candidate.algorithm), A, cleanup)


def _prepare_sddmm(
    op: int, U: torch.Tensor, V: torch.Tensor, E: Packed, cleanup: ExitStack
) -> Callable[[], None]:
    (alpha, beta), (u, v) = alpha_and_beta(U.dtype), (describe_dense(dense, cleanup) for dense in (U, V))
    operands = alpha, u, v, beta, describe_sparse(E, cleanup), compute_type(U.dtype)
    return prepared("SDDMM", (NON_TRANSPOSE, op, *operands, _SDDMM_ALG_DEFAULT), E, cleanup)


def _extend(dense: torch.Tensor, rows: int) -> torch.Tensor:
    """View `dense` with as many of its spare rows as make `rows`."""
    if rows == len(dense):
        return dense
    k = dense[0].numel()
    if (dense.storage_offset() + rows * k) * dense.element_size() <= dense.untyped_storage().nbytes():
        extended = dense.as_strided((rows * k,), (1,)).view(rows, *dense.shape[1:])
        if not extended[len(dense) :].any():
            return extended
    raise Unsupported(
        f"whole blocks need {rows - len(dense)} spare zeroed rows; allocate X and Y with operand()"
    )

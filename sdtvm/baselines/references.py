"""What users of pruned weights run in place of a sparse library. These are no baselines, only references."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from sdtvm.baselines.baseline import Baseline, Failure
from sdtvm.baselines.cusparse_library import Packed, entry_rows


def references(
    csr: Packed, X: torch.Tensor, Y: torch.Tensor, allows_tf32: bool
) -> Iterator[Baseline | Failure]:
    """Dense cuBLAS, then PyTorch's semi-structured product if the matrix is 2:4 in half precision."""
    settings = torch.backends.cuda.matmul
    allowed_before, settings.allow_tf32 = settings.allow_tf32, allows_tf32
    try:
        dense = _scaled_dense if X.element_size() == 1 else _dense
        for name, set_up in (("dense", dense), ("semi_structured", _semi_structured)):
            try:
                outcome = set_up(name, to_dense(csr).to(X.dtype), X, Y)
            except Exception as error:  # torch's prototypes raise many kinds
                yield Failure.of(name, error)
            else:
                if outcome is not None:
                    yield outcome
    finally:
        settings.allow_tf32 = allowed_before


def to_dense(csr: Packed) -> torch.Tensor:
    dense = csr.values.new_zeros(csr.shape)
    dense[entry_rows(csr), csr.columns.long()] = csr.values
    return dense


def is_two_four(dense: torch.Tensor) -> bool:
    return dense.shape[1] % 4 == 0 and bool(((dense.view(-1, 4) != 0).sum(dim=1) <= 2).all())


def _dense(name: str, A: torch.Tensor, X: torch.Tensor, Y: torch.Tensor) -> Baseline:
    def run() -> None:
        torch.matmul(A, X, out=Y)

    run()  # cuBLAS cannot make its handle during a capture.
    return Baseline(name, run, lambda: Y, is_reference=True)


def _scaled_dense(name: str, A: torch.Tensor, X: torch.Tensor, Y: torch.Tensor) -> Baseline:
    """In FP8, with its more exact totals. It takes X only column by column, and that copy is not timed."""
    by_columns, one = X.T.contiguous().T, Y.new_ones(())

    def run() -> None:
        torch._scaled_mm(A, by_columns, one, one, out_dtype=Y.dtype, use_fast_accum=False, out=Y)

    run()
    return Baseline(name, run, lambda: Y, is_reference=True)


def _semi_structured(name: str, A: torch.Tensor, X: torch.Tensor, Y: torch.Tensor) -> Baseline | None:
    """It takes no `out=`. In a graph, allocating its result costs no time."""
    if A.element_size() != 2 or not is_two_four(A):
        return None
    compressed, columns = torch.sparse.to_sparse_semi_structured(A), X.view(len(X), -1)
    product = torch.mm(compressed, columns)  # Nor can cuSPARSELt.

    def run() -> None:
        nonlocal product
        product = torch.mm(compressed, columns)

    return Baseline(name, run, lambda: product.reshape(Y.shape), is_reference=True)

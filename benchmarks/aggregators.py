"""The implementations of the GCN benchmark: each one's `A @ X`, with a gradient for X."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

from sdtvm.baselines import timing
from sdtvm.baselines.cusparse import SPMM_CSR, DeviceMatrix
from sdtvm.baselines.cusparse_library import (
    NON_TRANSPOSE,
    Packed,
    alpha_and_beta,
    compute_type,
    describe_dense,
    describe_sparse,
    load_library,
    prepared,
)
from sdtvm.matrix.grouping import expand
from sdtvm.torch import SparseMM

Aggregate = Callable[[Tensor], Tensor]


def by_sdtvm(A: csr_array | Tensor, device: str, hidden: int, trials: int) -> Aggregate:
    return SparseMM(A, k=hidden, trials=trials).to(device)


def by_torch_sparse(A: csr_array, device: str) -> Aggregate:
    matrix = as_torch_csr(A, device)
    return lambda X: torch.sparse.mm(matrix, X)


def as_torch_csr(A: csr_array, device: str) -> Tensor:
    """With 32-bit indices, the fastest and smallest of torch's layouts."""
    csr = DeviceMatrix(A, device).csr
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the layout is in beta
        return torch.sparse_csr_tensor(csr.offsets, csr.columns, csr.values, A.shape)


def by_pyg_messages(A: csr_array, device: str) -> Aggregate:
    """As PyG's layers do with a plain `edge_index`: a message for each edge, then a scatter."""
    (edge_index, weights), layer = _edges(A, device), import_module("torch_geometric.nn").SimpleConv("sum")
    return lambda X: layer(X, edge_index, weights)


def by_pyg_edge_index(A: csr_array, device: str) -> Aggregate:
    """PyG's `EdgeIndex`, which keeps the matrix in CSR and in CSC."""
    edge_index, weights = _edges(A, device)
    sorted_edges = import_module("torch_geometric").EdgeIndex(
        edge_index, sparse_size=A.shape, sort_order="col"
    )
    sorted_edges.fill_cache_()
    return lambda X: sorted_edges.matmul(X, weights, transpose=True)


def _edges(A: csr_array, device: str) -> tuple[Tensor, Tensor]:
    ends = [torch.as_tensor(array, device=device).long() for array in (A.indices, expand(A.indptr))]
    return torch.stack(ends), torch.as_tensor(A.data, device=device)


def by_cusparse(A: csr_array, widths: Iterable[int], cleanup: ExitStack) -> Aggregate:
    """With A's transpose stored too, and for each the fastest algorithm at each width, preprocessed."""
    matrices = [DeviceMatrix(side).csr for side in (A, csr_array(A.T))]
    products = {k: [_fastest(csr, k, cleanup) for csr in matrices] for k in widths}

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, X: Tensor) -> Tensor:
            return products[X.shape[1]][0](X)

        @staticmethod
        def backward(_: Any, gradient: Tensor) -> Tensor:
            return products[gradient.shape[1]][1](gradient)

    return Product.apply


def _fastest(csr: Packed, k: int, cleanup: ExitStack) -> Aggregate:
    X = csr.values.new_zeros(csr.shape[1], k)

    def microseconds(algorithm: int) -> float:
        with ExitStack() as trial:
            product = _product(csr, X, algorithm, trial)
            return timing.graph_us(lambda: product(X))

    return _product(csr, X, min(SPMM_CSR.values(), key=microseconds), cleanup)


def _product(csr: Packed, example: Tensor, algorithm: int, cleanup: ExitStack) -> Aggregate:
    shape, (alpha, beta) = (csr.shape[0], example.shape[1]), alpha_and_beta(example.dtype)
    first_result = example.new_zeros(shape)
    a, x, y = (
        describe_sparse(csr, cleanup),
        describe_dense(example, cleanup),
        describe_dense(first_result, cleanup),
    )
    arguments = NON_TRANSPOSE, NON_TRANSPOSE, alpha, a, x, beta, y, compute_type(example.dtype), algorithm
    run, point = prepared("SpMM", arguments, csr, cleanup), load_library().cusparseDnMatSetValues
    run()  # Kernels are better loaded outside a capture.

    def product(X: Tensor) -> Tensor:
        X, Y = X.contiguous(), X.new_empty(shape)
        point(x, X.data_ptr())
        point(y, Y.data_ptr())
        run()
        return Y

    return product

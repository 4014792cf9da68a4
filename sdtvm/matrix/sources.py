"""Taking the entries out of SciPy's, CuPy's and torch's sparse matrices.

Each reads the matrix's own arrays. The libraries' conversions are avoided, because they may merge
repeats, sort the caller's arrays in place, or read out of bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError, InputTypeError
from sdtvm.matrix import layouts
from sdtvm.matrix.checks import REBUILD, check_size, checked_shape
from sdtvm.matrix.layouts import Entries, Shape


def scipy_entries(A: Any, to_host: Callable[[Any], NDArray] = np.asarray) -> Entries:
    shape = checked_shape(A.shape)
    match A.format:
        case "csr":
            return layouts.from_csr(shape, *map(to_host, (A.indptr, A.indices, A.data)))
        case "csc":
            return layouts.from_csc(shape, *map(to_host, (A.indptr, A.indices, A.data)))
        case "bsr":
            return layouts.from_bsr(shape, *map(to_host, (A.indptr, A.indices, A.data)))
        case "coo":
            return layouts.from_coo(shape, *map(to_host, (A.row, A.col, A.data)))
        case "dia":
            return layouts.from_dia(shape, *map(to_host, (A.offsets, A.data)))
        case "lil":
            return _lil_entries(shape, A)
        case "dok":
            return _dok_entries(shape, A)
    raise InputTypeError(f"the sparse format {A.format!r} is not supported; pass A.tocsr()")


def cupy_entries(A: Any) -> Entries:
    # CuPy's matrices name their arrays as SciPy's do.
    return scipy_entries(A, to_host=lambda array: array.get())


def torch_entries(A: Any) -> Entries:
    """Values follow `values()`, flattened for blocks, or `_values()` for an uncoalesced tensor."""
    if A.dense_dim():
        raise InputError(
            f"expected a 2-D sparse matrix, got a hybrid tensor of shape {tuple(A.shape)} with "
            f"{A.dense_dim()} dense dimensions; pass A.to_dense().to_sparse() of a 2-D tensor"
        )
    if A.dim() > 2:
        raise InputError(
            f"expected a 2-D matrix, got a batched tensor of shape {tuple(A.shape)}; "
            "pass one matrix at a time, such as A[0]"
        )
    if A.is_meta:
        raise InputError("a tensor on the meta device holds no entries; pass one on the CPU or a GPU")
    shape = checked_shape(A.shape)
    A = A.detach()
    layout = str(A.layout).removeprefix("torch.sparse_")
    if layout == "coo":
        row, col = tensor_to_host(A._indices())
        return layouts.from_coo(shape, row, col, tensor_to_host(A._values()))
    if layout in ("csr", "bsr"):
        arrays = (A.crow_indices(), A.col_indices(), A.values())
        from_layout = layouts.from_csr if layout == "csr" else layouts.from_bsr
    else:
        arrays = (A.ccol_indices(), A.row_indices(), A.values())
        from_layout = layouts.from_csc if layout == "csc" else layouts.from_bsc
    return from_layout(shape, *map(tensor_to_host, arrays))


def tensor_to_host(tensor: Any) -> NDArray:
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16 or float8
        tensor = tensor.cpu().float()
    return tensor.numpy(force=True)


def _lil_entries(shape: Shape, A: Any) -> Entries:
    lengths, value_counts = (np.fromiter(map(len, lists), np.int64) for lists in (A.rows, A.data))
    if not len(lengths) == len(value_counts) == shape[0]:
        raise InputError(
            f"rows has {len(lengths)} lists and data has {len(value_counts)}, for {shape[0]} rows; {REBUILD}"
        )
    if (lengths != value_counts).any():
        row = int(np.argmax(lengths != value_counts))
        raise InputError(f"row {row} has {lengths[row]} indices but {value_counts[row]} values; {REBUILD}")
    check_size(int(lengths.sum()), "entries")
    # Inferring the indices' dtype lets the checks see a stray float, which int64 would truncate.
    indices = np.array(list(chain.from_iterable(A.rows))) if lengths.any() else np.empty(0, np.int32)
    values = np.fromiter(chain.from_iterable(A.data), A.dtype)
    return layouts.from_csr(shape, np.concatenate([[0], np.cumsum(lengths)]), indices, values)


def _dok_entries(shape: Shape, A: Any) -> Entries:
    check_size(A.nnz, "entries")
    row, col = np.array(list(A.keys())).T if A.nnz else np.empty((2, 0), np.int32)
    return layouts.from_coo(shape, row, col, np.fromiter(A.values(), A.dtype))

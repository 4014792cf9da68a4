"""The short way to `A @ X`, for a CSR matrix and an X of one library that need no copy."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from sdtvm.eager.product import Csr, device_at, multiply
from sdtvm.matrix.dtypes import STORED, dtype_name
from sdtvm.runtime.libraries import CuPy, Library, NumPy, Torch, library_for
from sdtvm.runtime.signature import MAX_SIZE

_scipys_arrays = attrgetter("indptr", "indices", "data")


def product_in_place(A: Any, X: Any) -> Any:
    """None if the operands are any others, or have a fault."""
    kinds: tuple[Any, Any] = type(A), type(X)
    if (source := _source(*kinds)) is None or (arrays := source[0](A)) is None:
        return None
    (indptr, indices, values), shape, given = arrays, A.shape, X.shape
    if not type(indptr) is type(indices) is type(values) is type(X):
        return None
    route = _route(source[1], source[2](X), X.dtype, indptr.dtype, indices.dtype)
    if route is None or len(shape) != 2 or len(given) not in (1, 2) or len(entries := indices.shape) != 1:
        return None
    (rows, cols), (device, library, pointers, columns, widths) = shape, route
    if given[0] != cols or indptr.shape != (rows + 1,) or values.shape != entries:
        return None
    addresses = pointers.address(indptr), columns.address(indices), library.address(values)
    if None in addresses or (x := library.address(X)) is None or max(rows, *entries, *given) > MAX_SIZE:
        return None
    return multiply(device, library, Csr(rows, cols, entries[0], addresses, widths), X, x)


@cache
def _source(
    matrix: type, dense: type
) -> tuple[Callable[[Any], Any], type[Library], Callable[[Any], int | None]] | None:
    """For these types: what gives A's arrays if it is CSR, their library, and what gives X's GPU."""
    if matrix is dense is getattr(sys.modules.get("torch"), "Tensor", None):
        return _torchs_arrays, Torch, lambda X: X.get_device() if X.is_cuda else None
    for sparse, arrays, library, gpu_of in (
        ("scipy.sparse", "numpy", NumPy, lambda _: None),
        ("cupyx.scipy.sparse", "cupy", CuPy, attrgetter("data.device_id")),
    ):
        kinds = (getattr(sys.modules.get(sparse), name, None) for name in ("csr_array", "csr_matrix"))
        if matrix in kinds and dense is getattr(sys.modules.get(arrays), "ndarray", None):
            return _scipys_arrays, library, gpu_of
    return None


def _torchs_arrays(A: Any) -> tuple[Any, Any, Any] | None:
    is_csr = A.layout is sys.modules["torch"].sparse_csr
    return (A.crow_indices(), A.col_indices(), A.values()) if is_csr else None


@cache
def _route(library: type[Library], gpu: int | None, dtype: Any, *index_dtypes: Any) -> tuple[Any, ...] | None:
    """The device, the library as it sees values, pointers and indices, and the bytes of the latter two."""
    name, *index_names = map(dtype_name, (dtype, *index_dtypes))
    if name not in STORED or not {"int32", "int64"}.issuperset(index_names):
        return None
    libraries = [library_for(library, own, gpu) for own in (name, *index_names)]
    return device_at(gpu), *libraries, tuple(own.dtype.itemsize for own in libraries[1:])

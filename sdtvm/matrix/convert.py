"""From a caller's sparse matrix to the form that the compiler sees."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import scipy.sparse

from sdtvm.errors import InputTypeError
from sdtvm.matrix.csr import Matrix
from sdtvm.matrix.dtypes import cast, cast_exactly, is_whole, require_numbers, value_dtype
from sdtvm.matrix.layouts import Entries
from sdtvm.matrix.sources import cupy_entries, scipy_entries, torch_entries


def as_matrix(A: Any, dtype: Any = None, rounds_integers: bool = True) -> Matrix:
    """A checked, private copy of a SciPy, torch or CuPy sparse matrix.

    Entries are grouped by row and otherwise left alone: unsorted and repeated entries and stored
    zeros stay. The values keep the order of `A.data` (torch: `A.values()`) for CSR, CSC and COO,
    and that of `A.tocoo()` for the other formats.

    `dtype` is given as a string or in NumPy's or torch's terms. It defaults to A's;
    integers and booleans become float32. An integer is rounded only to a dtype that is given,
    and only with `rounds_integers`.
    """
    pattern, values = entries_of(A)
    is_exact = is_whole(values.dtype) and (dtype is None or not rounds_integers)
    return Matrix(pattern, (cast_exactly if is_exact else cast)(values, value_dtype(A.dtype, dtype)))


def entries_of(A: Any) -> Entries:
    """Its values keep their dtype."""
    take_entries = _source_of(A)
    require_numbers(A.dtype)
    return take_entries(A)


def _source_of(A: Any) -> Callable[[Any], Entries]:
    if scipy.sparse.issparse(A):
        return scipy_entries
    # A library that was never imported cannot have made A, and importing it would take seconds.
    torch, cupy_sparse = sys.modules.get("torch"), sys.modules.get("cupyx.scipy.sparse")
    if cupy_sparse is not None and cupy_sparse.issparse(A):
        return cupy_entries
    remedy = "scipy.sparse.csr_array(A)"
    if torch is not None and isinstance(A, torch.Tensor):
        if str(A.layout).startswith("torch.sparse_"):
            return torch_entries
        remedy += " or A.to_sparse_csr()"
    if _may_be_edges(A):
        remedy = (
            "it to sdtvm.torch.SparseMM.from_edge_index if it is an edge_index, or make a COO matrix of its "
            f"two rows; if it is the matrix itself, pass {remedy}"
        )
    kind = f"a dense {type(A).__name__}" if hasattr(A, "__dlpack__") else type(A).__name__
    raise InputTypeError(f"expected a SciPy, torch or CuPy sparse matrix, got {kind}; pass {remedy}")


def _may_be_edges(A: Any) -> bool:
    shape = tuple(getattr(A, "shape", ()))
    return len(shape) == 2 and shape[0] == 2 and is_whole(getattr(A, "dtype", None))

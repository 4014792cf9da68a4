"""A matrix's entries on the host, with rows and columns of up to 64 bits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.checks import check_values, checked_indptr, integer_vector, require_in_range
from sdtvm.matrix.convert import entries_of
from sdtvm.matrix.csr import MAX_INDEX
from sdtvm.matrix.dtypes import require_numbers
from sdtvm.matrix.grouping import coordinates, expand
from sdtvm.matrix.sources import tensor_to_host


class Coordinates(NamedTuple):
    """They are checked, and the arrays may be the caller's."""

    shape: tuple[int, int]
    row: NDArray[np.integer]
    col: NDArray[np.integer]
    values: NDArray

    def where(self, chosen: NDArray[np.bool_]) -> Coordinates:
        return Coordinates(self.shape, self.row[chosen], self.col[chosen], self.values[chosen])


def is_past_32_bits(A: Any) -> bool:
    return len(shape := getattr(A, "shape", ())) == 2 and max(shape) > MAX_INDEX


def coordinates_of(A: Any) -> Coordinates:
    """In the order of `entries_of`."""
    if not is_past_32_bits(A):
        pattern, values = entries_of(A)
        return Coordinates(pattern.shape, *coordinates(pattern), values)
    (rows, cols), (row, col, values) = map(int, A.shape), _wide_arrays(A)
    require_numbers(A.dtype)
    for name, indices, size in (("row", row, rows), ("column", col, cols)):
        check_values(values, integer_vector(indices, name), name)
        require_in_range(indices, name, size, name)
    return Coordinates((rows, cols), row, col, values)


def _wide_arrays(A: Any) -> tuple[NDArray, ...]:
    match getattr(A, "format", None) or str(getattr(A, "layout", None)):
        case "coo":
            return A.row, A.col, A.data
        case "torch.sparse_coo":
            return *tensor_to_host(A._indices()), tensor_to_host(A._values())
        case "csr":
            return _rows_of(A.indptr, A.shape[0], len(A.indices)), A.indices, A.data
        case "torch.sparse_csr":
            indptr, col, values = map(tensor_to_host, (A.crow_indices(), A.col_indices(), A.values()))
            return _rows_of(indptr, A.shape[0], len(col)), col, values
    raise InputError(f"a matrix of shape {tuple(A.shape)} must be SciPy's or torch's CSR or COO; convert it")


def _rows_of(indptr: NDArray, rows: int, entries: int) -> NDArray:
    return expand(checked_indptr(indptr, rows, "row", entries))

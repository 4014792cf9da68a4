"""Taking new values for a kernel's matrix: as a sparse matrix in any order, or as an array in entry order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.export.container import Manifest
from sdtvm.matrix.csr import Matrix
from sdtvm.matrix.dtypes import cast, cast_exactly
from sdtvm.matrix.entry_order import EntryOrder
from sdtvm.matrix.origin import Origin
from sdtvm.runtime.library_state import require_no_gradient
from sdtvm.runtime.sparse_matrix import SparseMatrix


def is_sparse(values: Any) -> bool:
    return (
        isinstance(values, SparseMatrix)
        or hasattr(values, "tocoo")
        or str(getattr(values, "layout", "")).startswith("torch.sparse_")
    )


class NewValues:
    """For one of a kernel's matrices."""

    def __init__(
        self,
        find_order: Callable[[], EntryOrder | None],
        dtype: np.dtype,
        may_round: bool = False,
        origin: Origin | None = None,
    ) -> None:
        """Finding the order sorts the pattern, so it waits until needed. An export may hold none."""
        self._order, self._dtype, self.may_round, self.origin = cache(find_order), dtype, may_round, origin

    @staticmethod
    def from_manifest(fields: Manifest | None, dtype: np.dtype) -> NewValues:
        if fields is None:
            return NewValues(lambda: None, dtype)
        order = EntryOrder(tuple(fields["shape"]), fields["nnz"], fields["digest"], fields["places"])
        return NewValues(lambda: order, dtype, fields["may_round"])

    def manifest(self) -> Manifest:
        return vars(self._order()) | {"may_round": self.may_round}

    def for_update(self, role: str, values: Any) -> Any:
        """Beside an update from the host, reading the caller's indices costs little."""
        is_on_host = isinstance(values, np.ndarray) or getattr(values, "is_cpu", False)
        return self._in_entry_order(role, values, reads_indices=is_on_host)

    def for_call(self, values: Any) -> Any:
        return self._in_entry_order("values", values, reads_indices=False)

    def _in_entry_order(self, role: str, values: Any, reads_indices: bool) -> Any:
        """A sparse matrix's values on the host, or the array itself if its order is not in doubt."""
        if is_sparse(values):
            return self._of_matrix(role, values, self._order())
        if (origin := self.origin) and origin.change(reads_indices):
            if values is getattr(A := origin.matrix(), "data", None):  # which is in whatever order A has
                return self._of_matrix(f"the matrix that owns {role}", A, origin.order)
            origin.require_order(role)
        return values

    def _of_matrix(self, role: str, A: Any, order: EntryOrder | None) -> NDArray:
        from sdtvm.matrix.convert import entries_of  # here, since a loaded export needs no SciPy

        if order is None:
            raise InputError(
                f"this export does not hold its entry order, so {role} cannot be a sparse matrix; "
                "export it again, or pass an array in entry order"
            )
        require_no_gradient(role, A)
        pattern, values = entries_of(A.to_scipy() if isinstance(A, SparseMatrix) else A)
        values = (cast if self.may_round else cast_exactly)(values, self._dtype)
        return order.values_of(Matrix(pattern, values), role)

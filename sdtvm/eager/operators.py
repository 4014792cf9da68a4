"""`@` with a sparse matrix on at least one side."""

from __future__ import annotations

from functools import partial
from typing import Any

from sdtvm.eager.dense import dense_product
from sdtvm.eager.sparse import sparse_product
from sdtvm.kernel.as_matrix import from_the_left
from sdtvm.kernel.new_values import is_sparse


def product(left: Any, right: Any) -> Any:
    if not is_sparse(right):
        return dense_product(left, right)
    if is_sparse(left):
        return sparse_product(left, right)
    return from_the_left(left, right.shape, partial(dense_product, right, is_transposed=True))

"""The dtype in which a product of two integer matrices is exact."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from sdtvm.errors import InputError
from sdtvm.matrix.csr import Matrix
from sdtvm.matrix.dtypes import FULL, exact_up_to, rounding_remedy


def exact_dtype(A: Matrix, B: Matrix, dtype: np.dtype | None = None) -> np.dtype:
    """The narrowest in which no sum is rounded, in any order of its terms. Or `dtype`, if that is enough."""
    allowed = list(map(np.dtype, FULL)) if dtype is None else [dtype]
    bound = _rough_bound(A) * _rough_bound(B)
    if bound >= exact_up_to(allowed[0]):
        bound = float((_magnitudes(A) @ _magnitudes(B).max(axis=1).toarray()).max())
    for candidate in allowed:
        if bound < exact_up_to(candidate):
            return candidate
    raise InputError(
        f"the product of these integer matrices may reach {bound:,.0f}, and {allowed[-1]} is exact only "
        f"up to {exact_up_to(allowed[-1]):,}; " + rounding_remedy(allowed[-1], allowed[-1] != np.float64)
    )


def _rough_bound(A: Matrix) -> float:
    """On the sum of a row's magnitudes."""
    return float(np.abs(A.values).max(initial=0)) * A.pattern.bare().max_length


def _magnitudes(A: Matrix) -> csr_array:
    """With repeats added up."""
    pattern, values = A.pattern, np.abs(A.values)
    arrays = values if pattern.order is None else values[pattern.order], pattern.indices, pattern.indptr
    magnitudes = csr_array(arrays, pattern.shape, copy=True)
    magnitudes.sum_duplicates()
    return magnitudes

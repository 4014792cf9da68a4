"""What a run lets every implementation do to the numbers, and how closely their products must then agree."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import norm

from sdtvm.errors import InputError
from sdtvm.machine.target import Target
from sdtvm.matrix.dtypes import COMPLEX, FP8, HALF, NARROW, is_complex
from sdtvm.task import Task, make_task

DTYPES = ("float32", *NARROW, "float64", *COMPLEX)

AGREEMENT = 1e-3  # of the largest element: far above float32's rounding, far below a wrong row
COMPARED = 1 << 20  # elements at a time: their differences stay small beside a large product
_ROUNDINGS = 16  # room for a library that stores a long row's partial sums in 16 bits
_TF32_EPS = 2.0**-10


@dataclass(frozen=True)
class Numerics:
    """sdtvm's options of the same names."""

    dtype: str = "float32"
    precision: str | None = None
    assume_finite: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise InputError(f"the benchmark has no dtype {self.dtype!r}; choose one of {', '.join(DTYPES)}")

    @property
    def is_half(self) -> bool:
        return self.baseline_dtype in HALF

    @property
    def baseline_dtype(self) -> str:
        """cuSPARSE has no FP8, so it gets the same numbers in float16."""
        return "float16" if self.dtype == FP8 else self.dtype

    @property
    def allows_tf32(self) -> bool:
        return self.precision == "tf32"

    @property
    def eps(self) -> float:
        """The precision of the numbers if it is less than float32's, and otherwise 0."""
        return (
            float(ml_dtypes.finfo(self.baseline_dtype).eps) if self.is_half else _TF32_EPS * self.allows_tf32
        )

    def label(self, name: str) -> str:
        """`name`, followed by whatever is not the default: "real_float16_finite"."""
        words = name, self.dtype != "float32" and self.dtype, self.precision, self.assume_finite and "finite"
        return "_".join(word for word in words if word)

    def matrix(self, A: csr_array) -> csr_array:
        """For a complex dtype, a real matrix gets its own values in reverse as imaginary parts."""
        if self.dtype not in COMPLEX or A.dtype.kind == "c":
            return A
        return csr_array((A.data + 1j * A.data[::-1], A.indices, A.indptr), shape=A.shape)

    def task(self, A: csr_array, k: int, target: Target, op: str | None = None) -> tuple[Task, Any]:
        """By default SpMV if `k` is 1 and otherwise SpMM; and A's values in the dtype."""
        return make_task(
            op or ("spmv" if k == 1 else "spmm"), self.matrix(A), k=k, target=target, **asdict(self)
        )

    def row_slack(self, A: csr_array) -> NDArray[np.float32]:
        """How far rounding to less than float32 may move each row of A @ X, for X uniform in [-1, 1).

        A row's elements, and so the errors of a wrong row, are about 0.6 of its norm in A. Slack in
        proportion to the largest element instead would hide a wrong short row beside a long one.
        """
        if not self.eps:  # the norm would copy A twice
            return np.zeros(A.shape[0], np.float32)
        return (_ROUNDINGS * self.eps * norm(A, axis=1)).astype(np.float32)


def differing_samples(theirs: Any, ours: Any, eps: float) -> int:
    """As `differing_rows`, for the entries of two sampled products. Each is rounded a few times at most."""
    return differing_rows(theirs, ours, 2 * eps * largest(ours).reshape(1))


def differing_rows(theirs: Any, ours: Any, row_slack: Any) -> int:
    """In how many rows two products disagree. All are arrays or all tensors, and `ours` is no half."""
    theirs, ours = theirs.reshape(len(ours), -1), ours.reshape(len(ours), -1)
    slack, step = AGREEMENT * largest(ours) + row_slack[:, None], max(COMPARED // ours.shape[1], 1)
    differing = 0
    for first in range(0, len(ours), step):
        some = slice(first, first + step)
        allowed = slack[some] if len(slack) > 1 else slack
        is_close = abs(theirs[some] - ours[some]) <= allowed  # which NaN is not
        differing += int((~is_close).any(1).sum())
    return differing


def largest(values: Any) -> Any:
    """The largest magnitude, found without a copy if they are real."""
    return abs(values).max() if is_complex(values.dtype) else max(values.max(), -values.min())

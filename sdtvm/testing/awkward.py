"""Awkward matrices, on which the conformance suite tries every strategy, and tuning every proposal.

Values are small integers, so that products are exact.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray


def whole_numbers(shape: Any, dtype: DTypeLike = np.float32, seed: Any = 0) -> NDArray:
    """Never zero, so that a dropped or doubled entry always shows."""
    numbers = np.array([-3, -2, -1, 1, 2, 3], dtype)
    if numbers.dtype.kind == "c":
        numbers = np.add.outer(numbers, 1j * numbers).ravel()
    return np.random.default_rng(seed).choice(numbers, shape)


def fractions(shape: Any, dtype: DTypeLike, seed: Any = 5) -> NDArray:
    """Between -1 and 1, in each part."""
    random = np.random.default_rng(seed)
    reals = random.uniform(-1, 1, shape)
    return (reals + 1j * random.uniform(-1, 1, shape) if np.dtype(dtype).kind == "c" else reals).astype(dtype)


def with_lengths(lengths: Any, cols: int, seed: int = 0) -> sp.csr_array:
    """CSR with these row lengths. Columns are drawn freely, so they are unsorted and may repeat."""
    indptr = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    indices = np.random.default_rng(seed).integers(0, max(cols, 1), indptr[-1])
    A = sp.csr_array((whole_numbers(indptr[-1], seed=seed), indices, indptr), shape=(len(lengths), cols))
    for array in (A.data, A.indices, A.indptr):  # or SciPy might tidy them in place
        array.flags.writeable = False
    return A


def shuffled(A: sp.sparray) -> sp.coo_array:
    """The same entries as COO, in no order."""
    coo = A.tocoo()
    order = np.random.default_rng(2).permutation(coo.nnz)
    return sp.coo_array((coo.data[order], (coo.row[order], coo.col[order])), shape=A.shape)


@cache
def mixed() -> sp.csr_array:
    """Empty, short, medium and long rows: every part of a hybrid has some."""
    rng = np.random.default_rng(3)
    lengths = np.concatenate([rng.integers(0, 8, 150), rng.integers(8, 70, 40), [300, 1100, 9000]])
    return with_lengths(rng.permutation(lengths), 97)


@cache
def even() -> sp.csr_array:
    return with_lengths(np.random.default_rng(4).integers(9, 14, 150), 97)


@cache
def structured() -> sp.csr_array:
    """Stretches of rows with each structure that some strategy looks for, and rows with none.

    Neither side is a multiple of any block, and blocks reach the last column.
    """
    rng, cols = np.random.default_rng(6), 131

    def blocks(rows: int, count: int, density: float) -> NDArray[np.bool_]:
        chosen = rng.permuted(np.tile(np.arange(11) < count, (rows // 12, 1)), axis=1)
        return np.kron(chosen, np.ones((12, 12), bool))[:, :cols] & (rng.random((rows, cols)) < density)

    diagonals = (
        sum(np.eye(72, cols, offset) for offset in (-5, -1, 0, 1, 2, 7, 70)) * rng.random((72, cols)) > 0.1
    )
    plain = [diagonals, blocks(72, 4, 1), blocks(48, 4, 0.9), blocks(24, 3, 0.4)]
    twice = sp.csr_array(blocks(24, 2, 1))
    stretches = [
        *((np.count_nonzero(dense, axis=1), np.nonzero(dense)[1]) for dense in plain),
        (2 * np.diff(twice.indptr), np.repeat(twice.indices, 2)),
        ([0, 3, 4200, 17, 1, 300, 0, 2], rng.integers(0, cols, 4523)),
        ([12] * 3, np.tile(np.arange(cols - 12, cols), 3)),
    ]
    lengths, indices = map(np.concatenate, zip(*stretches, strict=True))
    A = with_lengths(lengths, cols)
    A.indices = indices.astype(A.indptr.dtype)
    A.indices.flags.writeable = False
    return A


def _stored_zeros() -> sp.csr_array:
    A = even().copy()
    A.data[::3] = 0
    return A


def _lying_flags() -> sp.csr_array:
    A = even().copy()
    A.has_sorted_indices = A.has_canonical_format = True
    return A


def _far_apart() -> sp.csr_array:
    """Columns beyond 65,535, close together within a slice."""
    A = with_lengths([6] * 300, 50)
    return sp.csr_array((A.data, A.indices + 70_000, A.indptr), shape=(300, 70_050))


AWKWARD: dict[str, Callable[[], sp.sparray]] = {
    "no entries": lambda: with_lengths([0] * 9, 5),
    "no rows": lambda: with_lengths([], 5),
    "no columns": lambda: with_lengths([0] * 9, 0),
    "nothing at all": lambda: with_lengths([], 0),
    "one entry": lambda: with_lengths([1], 1),
    "empty rows at both ends": lambda: with_lengths([0] * 70 + [3, 0, 5] + [0] * 70, 11),
    "one column, repeated": lambda: with_lengths([40, 1, 7], 1),
    "lengths round powers of two": lambda: with_lengths(
        [2**p + d for p in range(11) for d in (-1, 0, 1)], 64
    ),
    "stored zeros": _stored_zeros,
    "flags that lie": _lying_flags,
    "high columns": _far_apart,
    "mixed rows": mixed,
    "mixed rows, shuffled": lambda: shuffled(mixed()),
    "structured": structured,
    "structured, shuffled": lambda: shuffled(structured()),
    "one full block": lambda: sp.csr_array(whole_numbers((12, 12))),
    "even rows, by column": lambda: even().tocsc(),
}

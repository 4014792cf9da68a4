"""Awkward pairs of matrices, which do for sparse products what `awkward` does for the other operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from sdtvm.testing.awkward import shuffled, whole_numbers, with_lengths

Pair = Sequence[sp.sparray]


MOST_COLUMNS = 2**31 - 1


def with_rows(rows: Sequence[Any], cols: int, seed: int = 0) -> sp.csr_array:
    """CSR whose rows hold these columns, in this order."""
    indptr = np.cumsum([0, *map(len, rows)])
    indices = np.concatenate([[], *rows]).astype(np.int64)
    return sp.csr_array((whole_numbers(indptr[-1], seed=seed), indices, indptr), shape=(len(rows), cols))


def distinct(lengths: Sequence[int], cols: int, seed: int = 0) -> sp.csr_array:
    """CSR with these row lengths, unsorted. Nothing repeats, so the lengths are also the canonical ones."""
    rng = np.random.default_rng(seed)
    return with_rows([rng.choice(cols, length, replace=False) for length in lengths], cols, seed)


def with_values(A: sp.sparray, values: ArrayLike) -> sp.sparray:
    changed = A.copy()
    changed.data = np.array(values)
    return changed


@cache
def uneven_pair() -> Pair:
    """Rectangular, unsorted and with repeats. Rows of either matrix are empty, short or long."""
    A = with_lengths([2, 0, 1, 45, 3, 4, 0, 9, 1, 2, 17, 3], 30, seed=1)
    return A, with_lengths([3, 0, 1, 2, 5, 7, 0, 4, 2, 40] * 2 + [2] * 9 + [130], 400, seed=2)


@cache
def square() -> sp.csr_array:
    return with_lengths([3, 0, 6, 1, 4, 2, 9, 3, 0, 5, 2, 4], 12, seed=3)


def _stored_zeros() -> Pair:
    return [with_values(M, M.data * (np.arange(M.nnz) % 3 > 0)) for M in (square(), square())]


def _lying_flags() -> Pair:
    A = square().copy()
    A.has_sorted_indices = A.has_canonical_format = True
    return A, A


def _cancelling() -> Pair:
    """Row 0 of the product cancels between two rows of B, and row 1 between two repeats in A."""
    A = with_values(with_rows([[0, 1], [2, 2], [0]], 3), np.array([1, -1, 2, -2, 1], np.float32))
    return A, with_values(with_rows([range(20), range(20), [3, 30]], 31), np.ones(42, np.float32))


def _last_columns() -> Pair:
    B = distinct([3, 40, 0, 9, 70], 70)
    high = sp.csr_array((B.data, B.indices + (MOST_COLUMNS - 70), B.indptr), shape=(5, MOST_COLUMNS))
    return with_rows([[0], [4, 1, 3], [2], [0, 3]], 5), high


AWKWARD_PAIRS: dict[str, Callable[[], Pair]] = {
    "no entries": lambda: (with_lengths([0] * 9, 5), with_lengths([0] * 5, 7)),
    "no entries in A": lambda: (with_lengths([0] * 3, 12), square()),
    "no entries in B": lambda: (square(), with_lengths([0] * 12, 7)),
    "no rows": lambda: (with_lengths([], 12), square()),
    "no columns": lambda: (square(), with_lengths([0] * 12, 0)),
    "nothing in between": lambda: (with_lengths([0] * 3, 0), with_lengths([], 4)),
    "nothing at all": lambda: (with_lengths([], 0), with_lengths([], 0)),
    "one entry": lambda: (with_lengths([1], 1), with_lengths([1], 1)),
    "inner product": lambda: (distinct([150], 150), with_lengths([1] * 150, 1)),
    "outer product": lambda: (with_lengths([1] * 5, 1), distinct([33], 33)),
    "one place, repeated": lambda: (with_lengths([40, 1, 7], 1), with_lengths([50], 1)),
    "empty rows at both ends": lambda: (with_lengths([0] * 35 + [3, 0, 5] + [0] * 35, 12), square()),
    "entries that name empty rows": lambda: (
        with_rows([[0], [0, 2, 4], [0, 1, 2], range(9), [3, 8]], 9),
        with_rows([[], [70, 90], [], [64], [], [], [], [], []], 99),
    ),
    "columns at the edges of words": lambda: (
        with_rows([[0], [1], [2], [0, 1, 2, 3], [3]], 4),
        with_rows([[31, 32], [0, 63, 64], range(32, 96), [1023, 1024]], 1025),
    ),
    "the last columns": _last_columns,
    "stored zeros": _stored_zeros,
    "flags that lie": _lying_flags,
    "entries that cancel": _cancelling,
    "uneven rows": uneven_pair,
    "shuffled, times by column": lambda: (shuffled(square()), square().tocsc()),
    "by column, times shuffled": lambda: (square().tocsc(), shuffled(square())),
}

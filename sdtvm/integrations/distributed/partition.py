"""Ordering a pattern's rows so that, cut into equal runs, few columns are named by more than one run.

Clustering proposes the orders. It looks at neighbours, and leaves ragged cuts, which recursive bisection
then smooths: each half gets a sign, the signs diffuse through the columns, and the rows are cut again at
their weighted median. So the halves stay even, whatever the diffusion does.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.analysis.clustering.communities import communities_of, signatures_of
from sdtvm.analysis.clustering.forest import preorder
from sdtvm.analysis.clustering.incidence import SLOTS, sample_columns
from sdtvm.analysis.clustering.merging import merge_rows
from sdtvm.analysis.clustering.sketches import MOST_ROWS
from sdtvm.matrix import MAX_INDEX, Pattern

Integers = NDArray[np.integer]

_ROUNDS, _STEPS = 3, 4  # of cutting, and of diffusion before each: more give a mesh flatter cuts, slowly


def cuts(weights: NDArray, parts: int) -> NDArray[np.int64]:
    """The bounds of runs of about equal weight."""
    middles = weights.cumsum() - weights / 2
    return np.append(np.searchsorted(middles, np.arange(parts) * weights.sum() / parts), len(weights))


def partition(S: csr_array, weights: NDArray, parts: int) -> tuple[Integers, NDArray[np.int64]]:
    """The rows of a matrix of ones in a new order, and the bounds of the parts in that."""
    S = _without_unused_columns(S)

    def cost(runs: list[Integers]) -> int:
        return sum(int(_named_columns(S[rows]).sum()) for rows in runs)

    orders = (np.split(order, cuts(weights[order], parts)[1:-1]) for order in _proposed_orders(S))
    order = np.concatenate(runs := min(orders, key=cost))
    runs = min(runs, list(_bisected(S[order], weights[order], order, parts)), key=cost)
    return np.concatenate(runs), np.cumsum([0, *map(len, runs)])


def _proposed_orders(S: csr_array) -> Iterator[Integers]:
    """As it is; as merging leaves it, for meshes; and that by community, for graphs."""
    yield np.arange(S.shape[0])
    filled, empty = (np.flatnonzero(chosen) for chosen in (np.diff(S.indptr) > 0, np.diff(S.indptr) == 0))
    if not 0 < len(filled) <= MOST_ROWS:
        return
    starts = np.append(S.indptr[filled], S.nnz).astype(np.int32)
    pattern = Pattern((len(filled), S.shape[1]), starts, S.indices.astype(np.int32, copy=False))
    signatures = (
        signatures_of(pattern, sample_columns(pattern)) if pattern.cols * SLOTS <= MAX_INDEX else None
    )
    merged = preorder(merge_rows(pattern, signatures))
    yield np.append(filled[merged], empty)
    if signatures is not None:
        yield np.append(filled[merged[communities_of(signatures)[merged].argsort(kind="stable")]], empty)


def _bisected(S: csr_array, weights: NDArray, rows: Integers, parts: int) -> Iterator[Integers]:
    """Each part keeps the order that clustering gave its rows."""
    if parts == 1:
        yield rows
        return
    S, order, lower = _without_unused_columns(S), np.arange(len(rows)), parts // 2
    row_lengths, column_lengths = np.maximum(S.sum(axis=1), 1), S.sum(axis=0)
    for _ in range(_ROUNDS):
        signs = np.ones(len(rows), np.float32)
        signs[order[: cuts(weights[order], parts)[lower]]] = -1
        for _ in range(_STEPS):
            signs = S @ (S.T @ signs / column_lengths) / row_lengths
        order = order[signs[order].argsort(kind="stable")]
    halves = map(np.sort, np.split(order, [cuts(weights[order], parts)[lower]]))
    for half, count in zip(halves, (lower, parts - lower), strict=True):
        yield from _bisected(S[half], weights[half], rows[half], count)


def _named_columns(S: csr_array) -> NDArray[np.bool_]:
    named = np.zeros(S.shape[1], np.bool_)
    named[S.indices] = True
    return named


def _without_unused_columns(S: csr_array) -> csr_array:
    numbers = np.cumsum(named := _named_columns(S), dtype=S.indices.dtype) - 1
    return csr_array((S.data, numbers[S.indices], S.indptr), shape=(S.shape[0], np.count_nonzero(named)))

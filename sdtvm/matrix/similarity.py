"""Putting rows that share columns side by side."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse  # which loads csgraph when it is first used: that would slow every start
from scipy.sparse import csr_array

from sdtvm.matrix.csr import MAX_INDEX, Indices, Pattern
from sdtvm.matrix.grouping import changes, expand

Integers = NDArray[np.integer]

GOLDEN = 0x9E3779B1  # A prime close to 2**32 over the golden ratio, so its multiples spread evenly.
_STRETCH_ENTRIES = 1 << 16
# What thinning leaves at least: in all, in the mean row, and of the columns. More find fainter likeness.
_ORDERED_ENTRIES, _ORDERED_LENGTH, _ORDERED_COLUMNS = 1 << 22, 64, 1024
_JUDGED_ENTRIES, _JUDGED_COLUMNS = 400_000, 8  # Fewer are quicker, but let one long column pick the order.
_HEIGHTS = (4, 8, 64, 1024)  # Orders are judged as much by sharing in registers as by sharing in caches.
_TOLERANCE = 1.05  # The growth in loads at the least height that a gain at the others may cost.
_DIFFUSION_ROUNDS = 3  # More find fainter communities, at two sparse products each.
_DIFFUSION_MIN_LENGTH = 16  # Shorter rows make diffusion dearer for each entry, and seldom gain from it.


def order_by_similarity(pattern: Pattern) -> Indices:
    """A permutation of the rows that puts those which share columns next to each other.

    One search grows a forest over the rows. The order with the most reuse is kept, from the given one and:
    each tree level by level, for meshes; each tree branch by branch, for chains and road maps;
    and each community level by level, for graphs in which a single tree soon reaches everything.
    """
    given, pattern = np.arange(pattern.rows, dtype=np.int32), _thinned(pattern)
    # SciPy's searches number their edges in 32 bits.
    if not pattern.nnz or 2 * (pattern.nnz + pattern.rows) > MAX_INDEX:
        return given
    filled, empty = given[pattern.lengths > 0], given[pattern.lengths == 0]
    # Numbering only the columns in use keeps the work on a very wide matrix in proportion to its entries.
    is_wide = pattern.cols > pattern.nnz
    columns = np.unique_inverse(pattern.indices)[1].astype(np.int32) if is_wide else pattern.indices
    indptr = pattern.indptr[changes(pattern.indptr)]
    A = csr_array((np.ones(pattern.nnz, np.bool_), columns, indptr))

    rows, parents = _grow_forest(A)
    by_branch = _preorder(parents)
    trees = np.empty_like(rows)
    trees[by_branch] = np.cumsum(parents[by_branch] < 0)
    walks = [_argsort(trees), by_branch]
    if A.nnz >= _DIFFUSION_MIN_LENGTH * len(rows):
        walks.append(_argsort(_communities(A)[rows]))
    rows = filled[rows]
    orders = [given, *(np.concatenate([rows[walk], empty]) for walk in walks)]
    return _best_order(pattern, orders)


def _thinned(pattern: Pattern) -> Pattern:
    """Of a large matrix with long rows, a sample of the columns. Rows that shared many still share some."""
    share = max(_ORDERED_ENTRIES, _ORDERED_LENGTH * pattern.rows) / max(pattern.nnz, 1)
    if share >= 0.5 or share * pattern.cols < _ORDERED_COLUMNS:
        return pattern
    lengths, indices = [], []
    for starts, columns in _stretches(pattern):
        kept = np.flatnonzero(scramble(columns) < int(share * 2**32))
        lengths.append(np.diff(np.searchsorted(kept, starts)))
        indices.append(columns[kept])
    indptr = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32)
    return Pattern(pattern.shape, indptr, np.concatenate(indices))


def _stretches(pattern: Pattern) -> Iterator[tuple[Indices, Indices]]:
    """Consecutive rows, few enough for temporary arrays to stay in the cache: their starts and columns."""
    cuts = np.flatnonzero(np.diff(pattern.indptr[:-1] // _STRETCH_ENTRIES)) + 1
    for first, end in pairwise([0, *cuts, pattern.rows]):
        starts = pattern.indptr[first : end + 1]
        yield starts - starts[0], pattern.indices[starts[0] : starts[-1]]


def _best_order(pattern: Pattern, orders: list[Indices]) -> Indices:
    """The order with the least product of loads at `_HEIGHTS`, within `_TOLERANCE` of the first."""
    # Sampling columns, not groups, judges every order on the same entries, so that the errors cancel.
    share = max(_JUDGED_ENTRIES / pattern.nnz, _JUDGED_COLUMNS / pattern.cols)
    entries = np.flatnonzero(scramble(pattern.indices) < int(share * 2**32))
    rows, columns = expand(pattern.indptr)[entries], pattern.indices[entries].astype(np.int64)
    loads, places = np.empty((len(orders), len(_HEIGHTS))), np.empty_like(orders[0])
    for order, counts in zip(orders, loads, strict=True):
        places[order] = np.arange(pattern.rows, dtype=np.int32)
        keys = np.sort(columns << 32 | places[rows])
        counts[:] = [np.count_nonzero(changes(keys // height)) for height in _HEIGHTS]
    return orders[np.where(loads[:, 0] <= _TOLERANCE * loads[0, 0], loads.prod(axis=1), np.inf).argmin()]


def _grow_forest(A: csr_array) -> tuple[Indices, Indices]:
    """The rows, breadth first through shared columns, and each one's parent as a place in that order, or -1.

    The search runs along a chain of extra vertices, each of which offers one row as a new root. So it
    reaches every component, and divides a large mesh among compact trees.
    """
    (rows, cols), by_column = A.shape, A.tocsc()
    steps, chain = np.arange(rows), rows + cols
    offers = np.column_stack([steps * GOLDEN % rows, chain + np.roll(steps, -1)]).ravel()
    targets = np.concatenate([A.indices + rows, by_column.indices, offers], dtype=np.int32)
    starts = [A.indptr, A.nnz + by_column.indptr[1:], 2 * (A.nnz + steps + 1)]
    visited, sources = sparse.csgraph.breadth_first_order(
        _graph(np.concatenate(starts, dtype=np.int32), targets), chain
    )
    order = visited[visited < rows]
    via = sources[order]
    # Of the rows that one column reached, those with the same MinHash probably share more.
    min_hashes = np.minimum.reduceat(scramble(A.indices), A.indptr[:-1])
    order = order[np.argsort(np.cumsum(changes(via)) << 32 | min_hashes[order], kind="stable")]
    places, is_child = np.empty_like(order), via < chain
    places[order] = steps
    parents = np.full_like(order, -1)
    parents[is_child] = places[sources[via[is_child]]]
    return order, parents


def _preorder(parents: Indices) -> Indices:
    """A forest's vertices depth first, where vertex 0 is a root."""
    # SciPy rescans a vertex's edges on every return to it, so each has just two: first child, next sibling.
    links = np.zeros((len(parents), 2), np.int32)
    vertices = _argsort(parents + 1)
    is_eldest = changes(parents[vertices])
    first_children = vertices[is_eldest][1:]
    links[parents[first_children], 0] = first_children
    links[vertices[:-1], 1] = np.where(is_eldest[1:], 0, vertices[1:])
    starts = np.arange(0, links.size + 1, 2, dtype=np.int32)
    return sparse.csgraph.depth_first_order(_graph(starts, links.ravel()), 0, return_predecessors=False)


def _communities(A: csr_array) -> NDArray[np.uint8]:
    """A byte for each row. Random bits, averaged through shared columns, come to agree in a community."""
    row_sizes = np.diff(A.indptr).astype(np.float32)[:, None]
    column_sizes = np.maximum(A.T @ np.ones_like(row_sizes), 1)
    noise = scramble(np.arange(A.shape[0])).astype(np.uint8)
    signals = np.unpackbits(noise).reshape(-1, 8).astype(np.float32)
    for _ in range(_DIFFUSION_ROUNDS):
        signals = A @ (A.T @ signals / column_sizes) / row_sizes
    return np.packbits(signals > (signals * row_sizes).sum(axis=0, dtype=np.float64) / A.nnz)


def _graph(starts: Indices, targets: Indices) -> csr_array:
    return csr_array((np.broadcast_to(1.0, len(targets)), targets, starts), shape=(len(starts) - 1,) * 2)


def _argsort(keys: Integers) -> Indices:
    """A stable argsort of keys in [0, 2**32), several times faster than NumPy's."""
    return np.sort(keys.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)).astype(np.int32)


def scramble(keys: Integers) -> NDArray[np.uint32]:
    """A hash of each."""
    mixed = ~keys.astype(np.uint32)  # Otherwise 0 would hash to 0.
    for _ in range(2):
        mixed *= np.uint32(GOLDEN)
        mixed ^= mixed >> 15
    return mixed

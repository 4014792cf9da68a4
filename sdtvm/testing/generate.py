"""Generated matrices, for training and for benchmarks.

Each is float32 CSR with sorted, duplicate-free int32 indices and seeded random values in [-1, 1).
"""

from __future__ import annotations

from functools import reduce
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import bsr_array, coo_array, csr_array, diags_array, kronsum, vstack
from scipy.spatial import KDTree
from scipy.special import ndtri

from sdtvm.matrix.grouping import changes

Integers = NDArray[np.integer]

_PATTERN_SEED, _VALUE_SEED = 0, 1
_RMAT_PERCENTAGES = (57, 19, 19, 5)  # Graph500's, for the quadrants in reading order.


def stencil(side: int = 100) -> csr_array:
    """The 27-point stencil on a cubic grid."""
    points, steps = side**3, np.arange(-1, 2, dtype=np.int32)
    neighbours = np.arange(side)[:, None] + steps
    along_axis = (neighbours >= 0) & (neighbours < side)
    inside = np.kron(np.kron(along_axis, along_axis), along_axis)
    shifts = ((steps[:, None, None] * side + steps[:, None]) * side + steps).ravel()
    columns = np.arange(points, dtype=np.int32)[:, None] + shifts
    return with_values(_offsets(inside.sum(axis=1)), columns[inside], points)


def star_stencil(*sides: int) -> csr_array:
    """Each point of a grid with its two neighbours along each axis, as in a Laplacian."""
    lines = (diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side)) for side in sides)
    grid = coo_array(reduce(kronsum, lines))
    return _of_entries(grid.row, grid.col, grid.shape)


def block_stencil(side: int, unknowns: int = 3) -> csr_array:
    """The stencil with several unknowns at each point, as in a FEM system: every entry is a dense block."""
    points = stencil(side)
    return _of_blocks(points.indptr, points.indices, points.shape[1], unknowns)


def block_sparse(shape: tuple[int, int], block: int, percent: int) -> csr_array:
    """Dense square blocks at random places. Each row keeps as many, so Blocked-ELL needs no padding."""
    if shape[0] % block or shape[1] % block:
        raise ValueError(f"blocks of {block} do not divide the shape {shape}")
    block_rows, block_cols = shape[0] // block, shape[1] // block
    kept = max(round(block_cols * percent / 100), 1)
    shuffled = np.random.default_rng(_PATTERN_SEED).random((block_rows, block_cols)).argsort()
    return _of_blocks(
        np.arange(block_rows + 1) * kept, np.sort(shuffled[:, :kept]).ravel(), block_cols, block
    )


def two_four(shape: tuple[int, int]) -> csr_array:
    """Two entries, at random, in every four adjacent columns."""
    rows, cols = shape
    if cols % 4:
        raise ValueError(f"2:4 needs a multiple of four columns, got {cols}")
    pairs = np.array(list(combinations(range(4), 2)), np.int32)
    columns = np.random.default_rng(_PATTERN_SEED).choice(pairs, (rows, cols // 4))
    columns += np.arange(0, cols, 4, dtype=np.int32)[:, None]
    return with_values(np.arange(rows + 1) * (cols // 2), columns.ravel(), cols)


def rmat(scale: int = 20, edge_factor: int = 16) -> csr_array:
    """A directed R-MAT graph with Graph500's parameters and shuffled vertices; repeated edges are merged."""
    rng, vertices = np.random.default_rng(_PATTERN_SEED), 1 << scale
    # An edge is row << scale | column. A table of outcomes settles three of its levels with each draw.
    quadrants = np.repeat([0, 1, 1 << scale, 1 << scale | 1], _RMAT_PERCENTAGES)
    edges = np.zeros(edge_factor * vertices, np.int64)
    for level in range(0, scale, 3):
        outcomes = np.zeros(1, np.int64)
        for bit in range(level, min(level + 3, scale)):
            outcomes = (outcomes[:, None] | quadrants << bit).ravel()
        edges |= outcomes[rng.integers(len(outcomes), size=len(edges))]
    labels = rng.permutation(vertices)
    edges = labels[edges >> scale] << scale | labels[edges & (vertices - 1)]
    edges.sort()
    edges = edges[changes(edges)]
    indptr = np.searchsorted(edges, np.arange(vertices + 1) << scale)
    return with_values(indptr, edges & (vertices - 1), vertices)


def community_graph(
    vertices: int = 232_965, mean_degree: int = 492, max_degree: int = 21_657, communities: int = 41
) -> csr_array:
    """A directed graph with, by default, the size, degrees and number of communities of Reddit's.

    Degrees are log-normal. A row picks columns in proportion to their degrees, about three in four
    from its own community. Communities are scattered, so only a reordering finds their locality.
    """
    spread, share_inside = 1.1, 0.75
    rng = np.random.default_rng(_PATTERN_SEED)
    weights = rng.permutation(np.exp(spread * ndtri((np.arange(vertices) + 0.5) / vertices)))
    degrees = np.rint(weights * mean_degree / weights.mean()).clip(1, min(max_degree, vertices)).astype(int)
    membership = rng.integers(communities, size=vertices)
    indptr = _offsets(degrees)
    indices = np.empty(indptr[-1], np.int32)
    for community in np.unique(membership):
        inside = degrees * (membership == community)
        chances = share_inside * inside / inside.sum() + (1 - share_inside) * degrees / degrees.sum()
        # Each column fills a share of this table equal to its chance, which inverts the distribution.
        shares = np.diff(np.rint(chances.cumsum() * 8 * vertices).astype(int), prepend=0)
        table = np.repeat(np.arange(vertices, dtype=np.int32), shares)
        members = np.flatnonzero(inside)
        # Batches small enough for their temporaries to stay in cache.
        for rows in np.array_split(members, min(len(members), 1 + inside.sum() // 50_000)):
            lengths = degrees[rows]
            rank = np.arange(lengths.sum()) - np.repeat(_offsets(lengths)[:-1], lengths)
            columns = _draw_increasing(rng, table, lengths, rank, vertices)
            indices[np.repeat(indptr[rows], lengths) + rank] = columns
    return with_values(indptr, indices, vertices)


def tiled(A: csr_array, min_bytes: int) -> csr_array:
    """The fewest copies of A's pattern along the diagonal whose CSR arrays exceed `min_bytes`."""
    rows, cols = A.shape
    copies = min_bytes // (8 * A.nnz + 4 * rows) + 1
    indices = (np.arange(copies)[:, None] * cols + A.indices).ravel()
    return with_values(_offsets(np.tile(np.diff(A.indptr), copies)), indices, copies * cols)


def mesh(vertices: int, neighbours: int, unknowns: int = 1) -> csr_array:
    """Random points in a cube, each joined to its nearest. Points that are close have close numbers."""
    points = np.random.default_rng(_PATTERN_SEED).random((vertices, 3))
    points = points[KDTree(points).indices]
    nearest = KDTree(points).query(points, neighbours)[1]
    A = _of_entries(np.repeat(np.arange(vertices), neighbours), nearest.ravel(), (vertices, vertices))
    A = csr_array(abs(A) + abs(A.T))
    return _of_blocks(A.indptr, A.indices, vertices, unknowns)


def scattered(shape: tuple[int, int], mean_length: float, spread: float = 0, band: float = 1) -> csr_array:
    """Log-normal row lengths, and columns at random within a `band` of the width about the diagonal."""
    rng, (rows, cols) = np.random.default_rng(_PATTERN_SEED), shape
    weights = np.exp(spread * rng.standard_normal(rows))
    row = np.repeat(np.arange(rows), rng.poisson(weights * mean_length / weights.mean()).clip(0, cols))
    columns = (row / rows + band * (rng.random(len(row)) - 0.5)) % 1 * cols
    return _of_entries(row, columns.astype(np.int64) % cols, shape)


def bordered(A: csr_array, rows: int, share: float) -> csr_array:
    """With more rows below, each with a `share` of the columns, as a circuit's rails or an LP's budgets."""
    border = scattered((rows, A.shape[1]), share * A.shape[1], spread=0.5)
    whole = vstack([A, border], format="csr")
    return with_values(whole.indptr, whole.indices, A.shape[1])


def shuffled(A: csr_array) -> csr_array:
    """The rows in a random order."""
    return A[np.random.default_rng(_PATTERN_SEED).permutation(A.shape[0])]


def renumbered(A: csr_array) -> csr_array:
    """A square matrix with its vertices numbered at random, which moves rows and columns alike."""
    order = np.random.default_rng(_PATTERN_SEED).permutation(A.shape[0])
    moved = A[order][:, order]
    moved.sort_indices()
    return with_values(moved.indptr, moved.indices, A.shape[1])


def _of_entries(rows: Integers, columns: Integers, shape: tuple[int, int]) -> csr_array:
    A = csr_array((np.ones(len(rows), np.bool_), (rows, columns)), shape=shape)
    A.sum_duplicates()
    return with_values(A.indptr, A.indices, shape[1])


def _draw_increasing(
    rng: np.random.Generator, table: Integers, lengths: Integers, rank: Integers, cols: int
) -> Integers:
    """Draw strictly increasing columns for each row from a sorted table, without sorting.

    The entry of each `rank` comes from that one of its row's equal parts of the table.
    """
    place = (rank + rng.random(len(rank))) * np.repeat(len(table) / lengths, lengths)
    drawn = table.take(place.astype(int), mode="clip")
    # Columns increase strictly where column - rank never falls, so a running maximum moves each repeat
    # to the next free column. Lifting each row above the one before restarts that maximum.
    slack = np.minimum(drawn - rank, np.repeat(cols - lengths, lengths))
    lift = np.repeat(np.arange(len(lengths)) * cols, lengths)
    return np.maximum.accumulate(slack + lift) - lift + rank


def _of_blocks(indptr: Integers, indices: Integers, block_cols: int, block: int) -> csr_array:
    """The pattern with each entry grown into a dense square."""
    shape = (len(indptr) - 1) * block, block_cols * block
    A = bsr_array((np.ones((len(indices), block, block), np.int8), indices, indptr), shape=shape).tocsr()
    return with_values(A.indptr, A.indices, A.shape[1])


def _offsets(lengths: Integers) -> Integers:
    return np.concatenate([[0], lengths.cumsum()])


def with_values(indptr: Integers, indices: Integers, cols: int) -> csr_array:
    if max(cols, len(indices)) > np.iinfo(np.int32).max:
        raise ValueError(f"{cols} columns and {len(indices)} entries do not fit 32-bit indices")
    values = np.random.default_rng(_VALUE_SEED).random(len(indices), dtype=np.float32)
    values *= 2
    values -= 1
    arrays = values, indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return csr_array(arrays, shape=(len(indptr) - 1, cols))

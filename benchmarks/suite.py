"""The benchmark's matrices, as loaders, so that only one need be in memory at a time.

Every matrix is float32 CSR with sorted, duplicate-free int32 indices and seeded random values in [-1, 1).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import bsr_array, csr_array
from scipy.special import ndtri

from sdtvm.matrix import read_matrix

Loader = Callable[[], csr_array]
Integers = NDArray[np.integer]

WEIGHT_BLOCKS = (16, 32, 64)

_WEIGHT_SHAPES, _WEIGHT_PERCENTS = ((4096, 4096), (8192, 2048)), (10, 25)
_PATTERN_SEED, _VALUE_SEED = 0, 1
_TILE_MIN_ENTRIES, _TILED_BYTES = 100_000, 200_000_000
_RMAT_PERCENTAGES = (57, 19, 19, 5)  # Graph500's, for the quadrants in reading order.


def folder(path: str | Path) -> dict[str, Loader]:
    """The .npz, .mtx and .mtx.gz files of a folder, by name without the suffix."""
    matches = ((re.fullmatch(r"(.+)\.(npz|mtx|mtx\.gz)", file.name), file) for file in Path(path).iterdir())
    files = sorted((match[1], file) for match, file in matches if match)
    return {name: partial(_read, file) for name, file in files}


def large(
    tile_from: Mapping[str, Loader], min_entries: int = _TILE_MIN_ENTRIES, tiled_bytes: int = _TILED_BYTES
) -> dict[str, Loader]:
    """Matrices too large for a GPU's L2: three generated, and two of `tile_from` tiled past `tiled_bytes`.

    The two have the most even and the most uneven row lengths among those with `min_entries` or more.
    Choosing them loads each of `tile_from` once.
    """
    generated: dict[str, Loader] = {"stencil27": stencil, "rmat20": rmat, "reddit_like": community_graph}
    return generated | _tiled_extremes(tile_from, min_entries, tiled_bytes)


def large_products(
    tile_from: Mapping[str, Loader], min_entries: int = _TILE_MIN_ENTRIES, tiled_bytes: int = _TILED_BYTES
) -> dict[str, Loader]:
    """`large` for A @ A, or A @ A.T where A is not square: the same but for two smaller graphs.

    The squares of `large`'s graphs have about 9 and 26 billion entries, past 32-bit indices. Those of
    these have about 160 and 210 million. The community graph keeps Reddit's ratio of greatest to mean degree.
    """
    generated: dict[str, Loader] = {
        "stencil27": stencil,
        "rmat16": partial(rmat, scale=16),
        "community100k_deg32": partial(community_graph, vertices=100_000, mean_degree=32, max_degree=1400),
    }
    return generated | _tiled_extremes(tile_from, min_entries, tiled_bytes)


def weights() -> dict[str, Loader]:
    """Layers of a network, pruned by blocks or to the 2:4 pattern."""
    loaders: dict[str, Loader] = {}
    for shape in _WEIGHT_SHAPES:
        size = f"{shape[0]}x{shape[1]}"
        for block, percent in product(WEIGHT_BLOCKS, _WEIGHT_PERCENTS):
            loaders[f"blocks{block}_keep{percent}_{size}"] = partial(block_sparse, shape, block, percent)
        loaders[f"two_four_{size}"] = partial(two_four, shape)
    return loaders | {"two_four_8192x8192": partial(two_four, (8192, 8192))}  # too large for L2


def stencil(side: int = 100) -> csr_array:
    """The 27-point stencil on a cubic grid."""
    points, steps = side**3, np.arange(-1, 2, dtype=np.int32)
    neighbours = np.arange(side)[:, None] + steps
    along_axis = (neighbours >= 0) & (neighbours < side)
    inside = np.kron(np.kron(along_axis, along_axis), along_axis)
    shifts = ((steps[:, None, None] * side + steps[:, None]) * side + steps).ravel()
    columns = np.arange(points, dtype=np.int32)[:, None] + shifts
    return _with_values(_offsets(inside.sum(axis=1)), columns[inside], points)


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
    return _with_values(np.arange(rows + 1) * (cols // 2), columns.ravel(), cols)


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
    edges = edges[np.append(True, edges[1:] != edges[:-1])]
    indptr = np.searchsorted(edges, np.arange(vertices + 1) << scale)
    return _with_values(indptr, edges & (vertices - 1), vertices)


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
    return _with_values(indptr, indices, vertices)


def tiled(A: csr_array, min_bytes: int) -> csr_array:
    """The fewest copies of A's pattern along the diagonal whose CSR arrays exceed `min_bytes`."""
    rows, cols = A.shape
    copies = min_bytes // (8 * A.nnz + 4 * rows) + 1
    indices = (np.arange(copies)[:, None] * cols + A.indices).ravel()
    return _with_values(_offsets(np.tile(np.diff(A.indptr), copies)), indices, copies * cols)


def tiled_graph(nnz: int) -> csr_array:
    """About `nnz` entries: copies of one power-law graph, so that every size has the same rows."""
    return tiled(rmat(scale=12, edge_factor=16), min_bytes=8 * nnz)


def _tiled_extremes(tile_from: Mapping[str, Loader], min_entries: int, tiled_bytes: int) -> dict[str, Loader]:
    unevenness = {}
    for name, load in tile_from.items():
        lengths = np.diff(load().indptr)
        if lengths.sum() >= min_entries:
            unevenness[name] = lengths.std() / lengths.mean()
    ranked = sorted(unevenness, key=unevenness.__getitem__)

    def load_tiled(name: str) -> csr_array:
        return tiled(tile_from[name](), tiled_bytes)

    return {f"tiled_{name}": partial(load_tiled, name) for name in ranked[:1] + ranked[-1:]}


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
    return _with_values(A.indptr, A.indices, A.shape[1])


def _read(path: Path) -> csr_array:
    A = csr_array(read_matrix(path, "float32"))
    A.sum_duplicates()
    return _with_values(A.indptr, A.indices, A.shape[1])


def _offsets(lengths: Integers) -> Integers:
    return np.append(0, lengths.cumsum())


def _with_values(indptr: Integers, indices: Integers, cols: int) -> csr_array:
    if max(cols, len(indices)) > np.iinfo(np.int32).max:
        raise ValueError(f"{cols} columns and {len(indices)} entries do not fit 32-bit indices")
    values = np.random.default_rng(_VALUE_SEED).random(len(indices), dtype=np.float32)
    values *= 2
    values -= 1
    arrays = values, indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return csr_array(arrays, shape=(len(indptr) - 1, cols))

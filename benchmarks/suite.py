"""The benchmark's matrices, as loaders, so that only one need be in memory at a time.

Every matrix is float32 CSR with sorted, duplicate-free int32 indices and seeded random values in [-1, 1).
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, load_npz, save_npz

from sdtvm.baselines.baseline import WEIGHT_BLOCKS
from sdtvm.io.read import read_matrix
from sdtvm.testing.generate import (
    block_sparse,
    block_stencil,
    community_graph,
    mesh,
    renumbered,
    rmat,
    star_stencil,
    stencil,
    tiled,
    two_four,
    with_values,
)

Loader = Callable[[], csr_array]

_WEIGHT_SHAPES, _WEIGHT_PERCENTS = ((4096, 4096), (8192, 2048)), (10, 25)
_TILE_MIN_ENTRIES, _TILED_BYTES = 100_000, 200_000_000
_RENUMBERED_GRAPHS, _GRAPH_UNEVENNESS = 3, 0.75  # a mesh's rows are far more even


def folder(path: str | Path) -> dict[str, Loader]:
    """The .npz, .mtx and .mtx.gz files of a folder, by name without the suffix."""
    matches = ((re.fullmatch(r"(.+)\.(npz|mtx|mtx\.gz)", file.name), file) for file in Path(path).iterdir())
    files = sorted((match[1], file) for match, file in matches if match)
    return {name: partial(_read, file) for name, file in files}


def large(
    tile_from: Mapping[str, Loader], min_entries: int = _TILE_MIN_ENTRIES, tiled_bytes: int = _TILED_BYTES
) -> dict[str, Loader]:
    """Matrices too large for a GPU's L2: generated ones, and some of `tile_from` tiled past `tiled_bytes`.

    Of those with `min_entries` or more, the two with the most even and the most uneven row lengths are tiled.
    The largest graphs are tiled and then renumbered at random, which hides communities that nobody planted.
    Choosing them loads each of `tile_from` once.
    """
    generated: dict[str, Loader] = {
        **large_meshes(),
        "rmat20": rmat,
        "reddit_like": community_graph,
        # The vertices, the mean and greatest degrees, and the species or categories of the OGB graphs.
        "proteins_like": partial(community_graph, 132_534, 597, 7750, 8),
        "products_like": partial(community_graph, 2_449_029, 50, 17_481, 47),
    }
    sizes = _sizes(tile_from, min_entries)
    graphs = [name for name, own in sizes.items() if own.is_square and own.unevenness >= _GRAPH_UNEVENNESS]
    largest = sorted(graphs, key=lambda name: -sizes[name].entries)[:_RENUMBERED_GRAPHS]
    hidden = {f"renumbered_{name}": partial(_renumbered, tile_from[name], tiled_bytes) for name in largest}
    return generated | _tiled_extremes(tile_from, sizes, tiled_bytes) | hidden


def large_meshes() -> dict[str, Loader]:
    return {
        "stencil27": stencil,
        "stencil27x3": partial(block_stencil, 64),
        "mesh_renumbered": _renumbered_mesh,
    }


def cpu_meshes() -> dict[str, Loader]:
    """Of about 200,000 rows."""
    stencils = {"stencil5": partial(star_stencil, 448, 448), "stencil7": partial(star_stencil, 58, 58, 59)}
    return {**stencils, "stencil27": partial(stencil, 58), "mesh": partial(mesh, 200_000, 12)}


def large_products(
    tile_from: Mapping[str, Loader], min_entries: int = _TILE_MIN_ENTRIES, tiled_bytes: int = _TILED_BYTES
) -> dict[str, Loader]:
    """For A @ A, or A @ A.T where A is not square: `large`'s stencil and tiled matrices, and two graphs.

    The squares of `large`'s graphs have about 9 and 26 billion entries, past 32-bit indices. Those of
    these have about 160 and 210 million. The community graph keeps Reddit's ratio of greatest to mean degree.
    """
    generated: dict[str, Loader] = {
        "stencil27": stencil,
        "rmat16": partial(rmat, scale=16),
        "community100k_deg32": partial(community_graph, vertices=100_000, mean_degree=32, max_degree=1400),
    }
    return generated | _tiled_extremes(tile_from, _sizes(tile_from, min_entries), tiled_bytes)


def weights() -> dict[str, Loader]:
    """Layers of a network, pruned by blocks or to the 2:4 pattern."""
    loaders: dict[str, Loader] = {}
    for shape in _WEIGHT_SHAPES:
        size = f"{shape[0]}x{shape[1]}"
        for block, percent in product(WEIGHT_BLOCKS, _WEIGHT_PERCENTS):
            loaders[f"blocks{block}_keep{percent}_{size}"] = partial(block_sparse, shape, block, percent)
        loaders[f"two_four_{size}"] = partial(two_four, shape)
    return loaders | {"two_four_8192x8192": partial(two_four, (8192, 8192))}  # too large for L2


def tiled_graph(nnz: int) -> csr_array:
    """About `nnz` entries: copies of one power-law graph, so that every size has the same rows."""
    return tiled(rmat(scale=12, edge_factor=16), min_bytes=8 * nnz)


def kept(file: Path, load: Loader) -> csr_array:
    """A large matrix takes longer to generate than to measure, so its file serves the later runs."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        save_npz(unfinished := file.with_suffix(f".{os.getpid()}.npz"), load(), compressed=False)
        unfinished.rename(file)
    return csr_array(load_npz(file))


class _Size(NamedTuple):
    entries: int
    unevenness: float
    """The standard deviation of the row lengths over their mean."""
    is_square: bool


def _sizes(loaders: Mapping[str, Loader], min_entries: int) -> dict[str, _Size]:
    sizes = {}
    for name, load in loaders.items():
        if (A := load()).nnz >= min_entries:
            lengths = np.diff(A.indptr)
            sizes[name] = _Size(A.nnz, lengths.std() / lengths.mean(), A.shape[0] == A.shape[1])
    return sizes


def _tiled_extremes(
    tile_from: Mapping[str, Loader], sizes: Mapping[str, _Size], tiled_bytes: int
) -> dict[str, Loader]:
    ranked = sorted(sizes, key=lambda name: sizes[name].unevenness)
    return {
        f"tiled_{name}": partial(_tiled, tile_from[name], tiled_bytes) for name in ranked[:1] + ranked[-1:]
    }


def _renumbered_mesh() -> csr_array:
    return renumbered(mesh(2_000_000, 20))


def _renumbered(load: Loader, min_bytes: int) -> csr_array:
    return renumbered(_tiled(load, min_bytes))


def _tiled(load: Loader, min_bytes: int) -> csr_array:
    return tiled(load(), min_bytes)


def _read(path: Path) -> csr_array:
    A = csr_array(read_matrix(path, "float32"))
    A.sum_duplicates()
    return with_values(A.indptr, A.indices, A.shape[1])

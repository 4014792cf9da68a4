"""The benchmark's matrices, as loaders, so that only one need be in memory at a time.

Every matrix is float32 CSR with sorted, duplicate-free int32 indices and seeded random values in [-1, 1).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from sdtvm.baselines.baseline import WEIGHT_BLOCKS
from sdtvm.io.read import read_matrix
from sdtvm.testing.generate import block_sparse, community_graph, rmat, stencil, tiled, two_four, with_values

Loader = Callable[[], csr_array]

_WEIGHT_SHAPES, _WEIGHT_PERCENTS = ((4096, 4096), (8192, 2048)), (10, 25)
_TILE_MIN_ENTRIES, _TILED_BYTES = 100_000, 200_000_000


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

    return {
        f"tiled_{name}": partial(_tiled, tile_from[name], tiled_bytes) for name in ranked[:1] + ranked[-1:]
    }


def _tiled(load: Loader, min_bytes: int) -> csr_array:
    return tiled(load(), min_bytes)


def _read(path: Path) -> csr_array:
    A = csr_array(read_matrix(path, "float32"))
    A.sum_duplicates()
    return with_values(A.indptr, A.indices, A.shape[1])

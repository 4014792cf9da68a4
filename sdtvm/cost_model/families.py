"""Generated families of matrices, which cover what a collection of real ones is likely to miss."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from scipy.sparse import csr_array

from sdtvm.testing.generate import (
    block_sparse,
    block_stencil,
    bordered,
    community_graph,
    mesh,
    renumbered,
    rmat,
    scattered,
    shuffled,
    star_stencil,
    stencil,
    tiled,
    two_four,
)

Loader = Callable[[], csr_array]

FAMILIES: dict[str, dict[str, Loader]] = {
    "stencils": {
        **{f"stencil{side}": partial(stencil, side) for side in (12, 30, 64)},
        "stencil14x4": partial(block_stencil, 14, 4),
        "stencil30x3": partial(block_stencil, 30, 3),
    },
    "meshes": {
        "mesh60k": partial(mesh, 60_000, 12),
        "mesh700k": partial(mesh, 700_000, 8),
        "mesh9kx2": partial(mesh, 9000, 14, 2),
        "mesh2kx6": partial(mesh, 2000, 10, 6),
        "mesh30k_shuffled": lambda: shuffled(mesh(30_000, 24)),
        "mesh6kx3_shuffled": lambda: shuffled(mesh(6000, 12, 3)),
    },
    "bands": {
        "band200k": partial(scattered, (200_000, 200_000), 3, band=1e-4),
        "band8k": partial(scattered, (8000, 8000), 90, 0.3, band=0.02),
        "band2m": partial(scattered, (2_000_000, 2_000_000), 4, 0.6, band=1e-3),
        "band50k": partial(scattered, (50_000, 50_000), 150, 0.2, band=0.02),
    },
    "random": {
        "random300": partial(scattered, (300, 300), 6),
        "random25k": partial(scattered, (25_000, 25_000), 16),
        "random_tall": partial(scattered, (300_000, 2000), 2.5),
        "random_hollow": partial(scattered, (400_000, 400_000), 0.3),
        "random_wide": partial(scattered, (96, 200_000), 5000),
        "random_dense": partial(scattered, (1200, 1200), 700),
    },
    "power_laws": {
        **{f"rmat{scale}": partial(rmat, scale) for scale in (10, 14, 16, 19)},
        "skewed": partial(scattered, (40_000, 100_000), 12, 2.5),
        "skewed_wide": partial(scattered, (3000, 1_500_000), 2500, 2),
    },
    "communities": {
        "community4k": partial(community_graph, 4000, 300, 2000, 8),
        "community20k": partial(community_graph, 20_000, 40, 1500, 60),
        "community90k": partial(community_graph, 90_000, 90, 4000, 41),
    },
    "grids": {
        "grid90x90": partial(star_stencil, 90, 90),
        "grid400x400": partial(star_stencil, 400, 400),
        "grid36x36x36": partial(star_stencil, 36, 36, 36),
        "paths150k": partial(mesh, 150_000, 3),
        "paths30k_renumbered": lambda: renumbered(mesh(30_000, 4)),
    },
    "bordered": {
        "rails": lambda: bordered(mesh(25_000, 5), 4, 0.4),
        "budgets": lambda: bordered(scattered((120_000, 70_000), 2, band=1e-3), 12, 0.1),
        "covering": lambda: bordered(scattered((6000, 150_000), 25, band=2e-4), 30, 0.15),
        "flows": lambda: bordered(scattered((60_000, 90_000), 3, 0.5, band=0.01), 300, 0.003),
    },
    "networks": {
        "citations": partial(community_graph, 12_000, 5, 300, 30),
        "friends": partial(community_graph, 50_000, 12, 2000, 200),
        "interactions": partial(scattered, (20_000, 30_000), 35, 1),
        "sites": lambda: tiled(rmat(9, 10), 14_000_000),
    },
    "pruned_layers": {
        f"layer{rows}x{cols}_{percent}": partial(scattered, (rows, cols), cols * percent / 100, 0.3)
        for rows, cols, percent in (
            (64, 576, 40),
            (256, 2304, 25),
            (512, 512, 10),
            (1000, 2048, 20),
            (1024, 256, 50),
            (768, 3072, 4),
        )
    },
    "pruned_blocks": {
        "blocks4": partial(block_sparse, (2048, 2048), 4, 10),
        "blocks16": partial(block_sparse, (3072, 2048), 16, 15),
        "blocks32": partial(block_sparse, (2048, 6144), 32, 20),
        "blocks64": partial(block_sparse, (6144, 3072), 64, 15),
        "two_four_small": partial(two_four, (1024, 1024)),
        "two_four_large": partial(two_four, (3072, 3072)),
    },
}

HALF_FAMILIES: dict[str, dict[str, Loader]] = {
    "two_four": {
        f"two_four{rows}x{cols}": partial(two_four, (rows, cols))
        for rows, cols in (
            (256, 4608),
            (768, 6144),
            (1536, 768),
            (2560, 1536),
            (7168, 1024),
            (6144, 3584),
            (11264, 3072),
        )
    },
    "large_blocks": {
        f"blocks{block}_{rows}x{cols}": partial(block_sparse, (rows, cols), block, percent)
        for rows, cols, block, percent in (
            (1024, 1536, 64, 50),
            (2560, 2048, 64, 20),
            (3072, 3072, 64, 30),
            (768, 8192, 128, 25),
            (9216, 1024, 64, 15),
            (2048, 2560, 32, 35),
            (7168, 3584, 64, 8),
            (5120, 2560, 32, 20),
            (4608, 4608, 16, 12),
        )
    },
}
"""Those that matter only on tensor cores, in half precision."""


def _hidden_copies(A: csr_array) -> csr_array:
    return renumbered(tiled(A, 160_000_000))


LARGE_FAMILIES: dict[str, dict[str, Loader]] = {
    "large_graphs": {
        "community100k_deg400": partial(community_graph, 100_000, 400, 9000, 15),
        "community200k_deg150": partial(community_graph, 200_000, 150, 9000, 100),
        "community1m_deg30": partial(community_graph, 1_000_000, 30, 5000, 25),
        "rmat21": partial(rmat, 21, 12),
        "random300k": partial(scattered, (300_000, 300_000), 70, 0.8),
        "ratings": partial(scattered, (400_000, 20_000), 60, 1.2),
    },
    "large_copies": {
        "dense_renumbered": lambda: _hidden_copies(community_graph(6000, 300, 2500, 3)),
        "sparse_renumbered": lambda: _hidden_copies(community_graph(30_000, 9, 3000, 200)),
        "rmat15_renumbered": lambda: _hidden_copies(rmat(15, 12)),
        "wide_tiled": lambda: tiled(scattered((3000, 80_000), 150, 2.2), 160_000_000),
        "pruned_tiled": lambda: tiled(scattered((768, 3072), 700, 0.2), 160_000_000),
    },
    "large_meshes": {
        "mesh700k_renumbered": lambda: renumbered(mesh(700_000, 24)),
        "mesh200kx3": partial(mesh, 200_000, 14, 3),
        "stencil40x4": partial(block_stencil, 40, 4),
        "stencil85": partial(stencil, 85),
        "stencil90_renumbered": lambda: renumbered(stencil(90)),
    },
}
"""Those that overflow a GPU's L2 several times."""

"""Shortest paths from several sources at once: Bellman-Ford as products in the min-plus algebra.

python -m examples.shortest_paths
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from tvm.script import tirx as T

import sdtvm
from examples.place import Place

MIN_PLUS = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)


def roads(towns: int, roads_per_town: int = 3) -> csr_array:
    """Entry (i, j) is the length of a one-way road from i to j."""
    random = np.random.default_rng(0)
    start, end = random.integers(towns, size=(2, towns * roads_per_town))
    return csr_array((random.integers(1, 100, len(start)), (start, end)), (towns, towns), np.float32)


def shortest_paths(lengths: csr_array, sources: list[int], place: Place) -> NDArray:
    """Element (i, s) is the distance from `sources[s]` to i, or inf. Lengths may be negative."""
    relax = sdtvm.build(
        MIN_PLUS, lengths.T, target=place.target, k=len(sources), epilogue=lambda y, known: T.min(y, known)
    )
    start = np.full((lengths.shape[0], len(sources)), np.inf, relax.dtype)
    start[sources, range(len(sources))] = 0

    distances = place.array(start)
    for _ in range(len(start)):
        distances, previous = relax(distances, known=distances), distances
        if (distances == previous).all():
            return place.to_host(distances)
    raise ValueError("a cycle has a negative length")


def main(towns: int = 100_000) -> None:
    sources = [0, 1, 2, 3]
    distances = shortest_paths(roads(towns), sources, Place.best())
    for source, column in zip(sources, distances.T, strict=True):
        reached = column[np.isfinite(column)]
        print(f"town {source} reaches {len(reached):,} towns, the farthest at {reached.max():.0f}")


if __name__ == "__main__":
    main()

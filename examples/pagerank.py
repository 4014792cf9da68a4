"""PageRank by power iteration, with one launch for each step's product, damping and jumps.

python -m examples.pagerank
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

import sdtvm
from examples.place import Place


def web(pages: int, links_per_page: int = 4) -> csr_array:
    """Entry (i, j) is a link from i to j. Pages with low numbers get most of them."""
    uniform = np.random.default_rng(0).random((2, pages * links_per_page))
    source, target = (pages * uniform ** [[1], [3]]).astype(int)
    return csr_array((np.ones(len(source)), (source, target)), shape=(pages, pages))


def pagerank(links: csr_array, place: Place, damping: float = 0.85, tolerance: float = 1e-10) -> NDArray:
    """A surfer follows a link with the probability `damping`. Else, or at a dead end, any page is next."""
    pages, degrees = links.shape[0], links.sum(axis=1)
    transitions = (diags_array(1 / np.where(degrees, degrees, 1)) @ links).T
    follow = sdtvm.build("spmv", transitions, target=place.target, epilogue="bias")

    dead_ends, rank = place.array(np.flatnonzero(degrees == 0)), place.array(np.full(pages, 1 / pages))
    while True:
        jumps = (1 - damping + damping * rank[dead_ends].sum(keepdims=True)) / pages
        rank, previous = follow(rank, alpha=damping, bias=jumps), rank
        if abs(rank - previous).sum() < tolerance:
            return place.to_host(rank)


def main(pages: int = 100_000) -> None:
    rank = pagerank(web(pages), Place.best())
    for page in np.argsort(-rank)[:5]:
        print(f"page {page}: {rank[page]:.6f}")


if __name__ == "__main__":
    main()

"""PageRank by power iteration, as one fused kernel: the products, the jumps and the test of convergence.

python -m examples.pagerank
"""

from typing import Any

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


@sdtvm.fuse
def power_iteration(transitions: Any, is_dead_end: Any, damping: Any, tolerance: Any) -> Any:
    """A surfer follows a link with the probability `damping`. Else, or at a dead end, any page is next."""
    pages = is_dead_end.size

    def step(rank: Any, stranded: Any) -> Any:
        following = damping * (transitions @ rank) + (1 - damping + damping * stranded) / pages
        sdtvm.break_if(abs(following - rank).sum() < tolerance, following)
        return following, is_dead_end @ following

    return sdtvm.repeat(step, np.ones_like(is_dead_end) / pages, is_dead_end.sum() / pages)


def pagerank(links: csr_array, place: Place, damping: float = 0.85, tolerance: float = 1e-10) -> NDArray:
    degrees = links.sum(axis=1)
    transitions = (diags_array(1 / np.where(degrees, degrees, 1)) @ links).T
    return place.to_host(power_iteration(transitions, place.array(degrees == 0), damping, tolerance))


def main(pages: int = 100_000) -> None:
    rank = pagerank(web(pages), Place.best())
    for page in np.argsort(-rank)[:5]:
        print(f"page {page}: {rank[page]:.6f}")


if __name__ == "__main__":
    main()

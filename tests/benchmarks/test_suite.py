import gzip
from functools import partial

import numpy as np
import pytest
from scipy import io, sparse

from benchmarks import suite
from sdtvm.testing.generate import rmat, stencil, tiled
from tests.support.generated import assert_canonical, assert_same_pattern, with_row_lengths

GENERATED = [
    "stencil27",
    "stencil27x3",
    "mesh_renumbered",
    "rmat20",
    "reddit_like",
    "proteins_like",
    "products_like",
]


def test_weights_are_what_their_names_say():
    loaders = suite.weights()
    assert len(loaders) == 15
    A = loaders["blocks64_keep25_8192x2048"]()
    assert (A.shape, A.nnz) == ((8192, 2048), 8192 * 2048 // 4)
    assert A.tobsr((64, 64)).nnz == A.nnz


def test_large_tiles_the_most_even_and_uneven_of_the_big_enough():
    lengths = {"middling": [4, 8], "uneven": [1, 1, 20], "small": [1, 1], "even": [6, 7]}
    loaders = {name: lambda rows=rows: with_row_lengths(rows) for name, rows in lengths.items()}
    matrices = suite.large(loaders, min_entries=10, tiled_bytes=1000)
    assert list(matrices) == [*GENERATED, "tiled_even", "tiled_uneven"]
    assert set(np.diff(matrices["tiled_even"]().indptr)) == {6, 7}
    assert list(suite.large(loaders)) == GENERATED


def test_large_hides_the_order_of_the_largest_square_and_uneven():
    loaders = {f"graph{scale}": partial(rmat, scale) for scale in (6, 9, 7, 8)}
    loaders |= {"mesh": partial(stencil, 12), "wide": lambda: rmat(11)[:1500]}
    matrices = suite.large(loaders, min_entries=10, tiled_bytes=200_000)
    assert [name for name in matrices if "renumbered_" in name] == [f"renumbered_graph{n}" for n in (9, 8, 7)]
    A, plain = matrices["renumbered_graph8"](), tiled(rmat(8), 200_000)
    assert_canonical(A)
    assert sorted(np.diff(A.indptr)) == sorted(np.diff(plain.indptr))
    assert np.count_nonzero(A.diagonal()) == np.count_nonzero(
        plain.diagonal()
    )  # rows and columns moved alike
    assert A[:256, 256:].nnz > plain[:256, 256:].nnz == 0


def test_large_products_share_the_stencil_and_the_tiled_matrices():
    loaders = {"even": lambda: with_row_lengths([6, 7]), "uneven": lambda: with_row_lengths([1, 1, 20])}
    large, products = (choose(loaders, 10, 1000) for choose in (suite.large, suite.large_products))
    assert list(products) == ["stencil27", "rmat16", "community100k_deg32", "tiled_even", "tiled_uneven"]
    assert products["stencil27"] is large["stencil27"]
    for name in ("tiled_even", "tiled_uneven"):
        assert (products[name]() != large[name]()).nnz == 0


@pytest.mark.parametrize("name", ["rmat16", "community100k_deg32"])
def test_squares_of_the_product_graphs_are_large_but_fit(name):
    A = suite.large_products({})[name]()
    # Taking rows evenly from a ranking by their work keeps the few heavy ones from deciding the estimate.
    work = (A != 0) @ np.diff(A.indptr)
    sample = np.argsort(work)[16::32]
    assert 150e6 < 32 * (A[sample] @ A).nnz < 400e6


def test_folder_reads_each_kind_of_file(tmp_path):
    A = with_row_lengths([7, 0, 9, 4])
    sparse.save_npz(tmp_path / "a.1.npz", A)
    io.mmwrite(tmp_path / "b.mtx", A)
    (tmp_path / "c.mtx.gz").write_bytes(gzip.compress((tmp_path / "b.mtx").read_bytes()))
    (tmp_path / "index.tsv").touch()
    loaders = suite.folder(tmp_path)
    assert list(loaders) == ["a.1", "b", "c"]
    for load in loaders.values():
        assert_canonical(load())
        assert_same_pattern(load(), A)

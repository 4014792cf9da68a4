import gzip

import numpy as np
import pytest
from scipy import io, sparse

from benchmarks import suite
from sdtvm.matrix import generate


def with_row_lengths(lengths):
    return sparse.csr_array(np.arange(max(lengths)) < np.array(lengths)[:, None], dtype=np.float32)


def assert_canonical(A):
    assert isinstance(A, sparse.csr_array)
    assert (A.dtype, A.indices.dtype, A.indptr.dtype) == (np.float32, np.int32, np.int32)
    A.check_format(full_check=True)
    assert A.has_canonical_format
    assert -1 <= A.data.min() < 0 < A.data.max() < 1


def assert_same_pattern(A, expected):
    np.testing.assert_array_equal(A.toarray() != 0, expected.toarray() != 0)


@pytest.mark.parametrize(
    "generate",
    [
        lambda: generate.stencil(2),
        lambda: generate.rmat(7),
        lambda: generate.community_graph(500, 20, 200, 4),
        lambda: generate.community_graph(30, 25, 1000, 50),
        lambda: generate.tiled(with_row_lengths([3, 0, 5]), 1000),
        lambda: generate.block_stencil(3),
        lambda: generate.block_sparse((32, 64), 8, 25),
        lambda: generate.two_four((5, 12)),
    ],
    ids=["stencil", "rmat", "communities", "full rows", "tiled", "block stencil", "block-sparse", "2:4"],
)
def test_generators_are_canonical_and_repeatable(generate):
    A = generate()
    assert_canonical(A)
    assert (generate() != A).nnz == 0


def test_stencil_joins_neighbours_along_all_three_axes():
    line = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(4, 4))
    assert_same_pattern(generate.stencil(4), sparse.kron(sparse.kron(line, line), line))


def test_block_stencil_grows_each_entry_into_a_block():
    assert_same_pattern(generate.block_stencil(4), sparse.kron(generate.stencil(4), np.ones((3, 3))))


def test_block_sparse_rows_keep_their_share_of_whole_blocks():
    entries = (
        (generate.block_sparse((64, 320), 16, 25).toarray() != 0).reshape(4, 16, 20, 16).sum(axis=(1, 3))
    )
    assert set(entries.ravel()) == {0, 256}
    assert (entries > 0).sum(axis=1).tolist() == [5] * 4
    assert len(np.unique(entries, axis=0)) == 4


def test_two_four_uses_every_pair_and_nothing_else():
    fours = (generate.two_four((16, 64)).toarray() != 0).reshape(-1, 4)
    assert np.unique(fours, axis=0).sum(axis=1).tolist() == [2] * 6


def test_weights_are_what_their_names_say():
    loaders = suite.weights()
    assert len(loaders) == 15
    A = loaders["blocks64_keep25_8192x2048"]()
    assert (A.shape, A.nnz) == ((8192, 2048), 8192 * 2048 // 4)
    assert A.tobsr((64, 64)).nnz == A.nnz


def test_rmat_is_skewed_in_rows_and_columns():
    A = generate.rmat(11, 8)
    assert A.shape == (2048, 2048)
    assert 0.75 * 8 * 2048 < A.nnz < 8 * 2048
    assert np.diff(A.indptr).max() > 30 * 8
    assert np.bincount(A.indices).max() > 30 * 8


def test_community_graph_has_its_degrees_and_communities():
    A = generate.community_graph(3000, 30, 500, 4)
    degrees = np.diff(A.indptr)
    assert degrees.mean() == pytest.approx(30, rel=0.05)
    assert degrees.max() == 500
    assert np.corrcoef(degrees, np.bincount(A.indices, minlength=3000))[0, 1] > 0.8
    # Each community gives the random walk one slowly decaying mode.
    walk = sparse.csr_array((np.repeat(1 / degrees, degrees), A.indices, A.indptr))
    modes = sparse.linalg.eigs(walk, k=5, tol=0.01, v0=degrees.astype(float), return_eigenvectors=False)
    assert (abs(modes) > 0.5).sum() == 4


def test_tiled_takes_the_fewest_copies_past_the_size():
    A = with_row_lengths([3, 0, 5])
    size = 8 * A.nnz + 4 * 3
    assert_same_pattern(generate.tiled(A, 3 * size), sparse.block_diag([A] * 4))


def test_large_tiles_the_most_even_and_uneven_of_the_big_enough():
    lengths = {"middling": [4, 8], "uneven": [1, 1, 20], "small": [1, 1], "even": [6, 7]}
    loaders = {name: lambda rows=rows: with_row_lengths(rows) for name, rows in lengths.items()}
    matrices = suite.large(loaders, min_entries=10, tiled_bytes=1000)
    assert list(matrices) == ["stencil27", "rmat20", "reddit_like", "tiled_even", "tiled_uneven"]
    assert set(np.diff(matrices["tiled_even"]().indptr)) == {6, 7}
    assert list(suite.large(loaders)) == ["stencil27", "rmat20", "reddit_like"]


def test_large_products_differ_from_large_in_the_graphs_alone():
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

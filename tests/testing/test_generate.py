import numpy as np
import pytest
from scipy import sparse

from sdtvm.testing import generate
from tests.support.generated import assert_canonical, assert_same_pattern, with_row_lengths


@pytest.mark.parametrize(
    "make",
    [
        lambda: generate.stencil(2),
        lambda: generate.rmat(7),
        lambda: generate.community_graph(500, 20, 200, 4),
        lambda: generate.community_graph(30, 25, 1000, 50),
        lambda: generate.tiled(with_row_lengths([3, 0, 5]), 1000),
        lambda: generate.block_stencil(3),
        lambda: generate.block_sparse((32, 64), 8, 25),
        lambda: generate.two_four((5, 12)),
        lambda: generate.mesh(200, 6, 2),
        lambda: generate.scattered((50, 400), 5, 1.5, band=0.1),
        lambda: generate.shuffled(generate.stencil(3)),
        lambda: generate.star_stencil(4, 3, 5),
        lambda: generate.bordered(generate.stencil(3), 2, 0.5),
    ],
    ids=[
        "stencil",
        "rmat",
        "communities",
        "full rows",
        "tiled",
        "block stencil",
        "block-sparse",
        "2:4",
        "mesh",
        "scattered",
        "shuffled",
        "star",
        "bordered",
    ],
)
def test_generators_are_canonical_and_repeatable(make):
    A = make()
    assert_canonical(A)
    assert (make() != A).nnz == 0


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

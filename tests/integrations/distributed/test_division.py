import gzip
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import torch

import sdtvm
from sdtvm import InputError
from sdtvm.distributed import Division, divide
from sdtvm.io import number_lines
from sdtvm.io.read import read_pieces
from sdtvm.testing import generate


def assert_true(division, A, source=None):
    """The ranks' rows make the renumbered matrix, and the report counts what they name."""
    A, ranks = sp.csr_array(A), len(division.entries)
    assert sorted(division.row_order) == list(range(A.shape[0]))
    assert sorted(division.column_order) == list(range(A.shape[1]))
    for rank in range(ranks):
        own = division.own_rows(A if source is None else source, rank)
        named = np.diff(np.searchsorted(np.unique(own.indices), division.column_bounds))
        assert division.received[rank].tolist() == (named * (np.arange(ranks) != rank)).tolist()
        assert (own.nnz, own.has_sorted_indices) == (division.entries[rank], True)
        assert not (own != A[division.rows(rank)][:, division.column_order]).nnz
        assert A.shape[0] != A.shape[1] or np.array_equal(division.rows(rank), division.columns(rank))


MATRICES = {
    "graph": lambda: generate.rmat(9, 4),
    "wide": lambda: generate.scattered((60, 500), 6, spread=1),
    "tall": lambda: generate.scattered((500, 30), 1),
    "no entries": lambda: sp.csr_array((9, 9)),
    "no rows": lambda: sp.csr_array((0, 4)),
    "no columns": lambda: sp.csr_array((4, 0)),
    "nothing": lambda: sp.csr_array((0, 0)),
    "fewer rows than ranks": lambda: sp.csr_array(np.ones((2, 2))),
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize(("ranks", "reorder"), [(1, True), (3, True), (8, True), (5, False)])
def test_the_report_is_true_and_the_entries_are_even(name, ranks, reorder):
    division = divide(A := MATRICES[name](), ranks, reorder=reorder)
    assert_true(division, A)
    assert division.entries.max() <= A.nnz / ranks + 2 * np.diff(A.indptr).max(initial=0)
    assert reorder or division.row_order.tolist() == list(range(A.shape[0]))
    assert len(str(division).splitlines()) == 1 + ranks


@pytest.mark.parametrize(("sample", "factor"), [(1 << 27, 1.6), (200_000, 2)], ids=["whole", "half"])
def test_a_renumbered_mesh_is_cut_almost_as_by_planes(sample, factor):
    A = generate.mesh(30_000, 12)  # which is numbered by the planes of a k-d tree
    by_planes, found = divide(A, 8, reorder=False), divide(generate.renumbered(A), 8, sample=sample)
    assert found.received.sum() < factor * by_planes.received.sum()


def test_scattered_communities_are_found():
    A = generate.renumbered(sp.block_diag([generate.scattered((500, 500), 12)] * 6, "csr"))
    assert divide(A, 3, reorder=False).received.sum() > 5000
    assert divide(A, 3).received.sum() == 0


def test_a_column_goes_to_a_rank_that_names_it():
    A = generate.shuffled(sp.block_diag([sp.csr_array(np.ones((10, 25)))] * 4, "csr"))
    division = divide(A, 4)
    assert (division.received.sum(), np.diff(division.column_bounds).tolist()) == (0, [25] * 4)
    shared = divide(sp.csr_array(np.ones((8, 4000))), 4)
    assert np.diff(shared.column_bounds) == pytest.approx(1000, rel=0.1)


def test_every_kind_of_source_gives_the_same_division(tmp_path, set_constants):
    set_constants(number_lines, CHUNK_CHARACTERS=500)
    A = sp.coo_array(generate.mesh(300, 4), dtype=np.float64)
    A = sp.coo_array(A + A.T)
    scipy.io.mmwrite(tmp_path / "a.mtx", A, symmetry="symmetric")
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress((tmp_path / "a.mtx").read_bytes()))
    sp.save_npz(tmp_path / "a.npz", A)
    parts = np.array_split(np.argsort(np.maximum(*A.coords)), 3)  # the first two have lesser shapes
    for number, own in enumerate(parts):
        table = np.column_stack([A.row[own], A.col[own], A.data[own]])
        np.savetxt(tmp_path / f"part{number}.txt", table, "%d %d %.17g", header="source target weight")

    def pieces():
        return (sp.coo_array((A.data[own], (A.row[own], A.col[own])), shape=A.shape) for own in parts)

    expected = divide(A, 3)
    files = [tmp_path / name for name in ("a.mtx", "a.mtx.gz", "a.npz")]
    for source in (*files, sorted(tmp_path.glob("part*")), pieces, torch.tensor(A.toarray()).to_sparse()):
        np.testing.assert_equal(vars(divide(source, 3)), vars(expected))
        assert_true(expected, A, source)


@pytest.mark.parametrize(
    "text",
    [
        "coordinate integer skew-symmetric\n3 3 2\n2 1 5\n3 2 -1\n",
        "coordinate complex hermitian\n2 2 2\n1 1 1 0\n1 2 1 2\n",
        "coordinate pattern general\n2 3 2\n1 3\n2 1\n",
        "coordinate real general\n3 3 0\n",
        "array real general\n2 2\n1\n0\n3\n4\n",
    ],
)
def test_a_file_in_pieces_is_what_read_matrix_reads(tmp_path, text):
    (file := tmp_path / "a.mtx").write_text("%%MatrixMarket matrix " + text)
    assert_true(divide(file, 2), sdtvm.read_matrix(file), file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("general\n3 3 5000000000\n1 1 1\n", "ends after 1 of 5000000000 entries"),
        ("general\n3 3 1\n4 1 1\n", "line 3 .* out of the range"),
        ("symmetric\n3 3 2\n2 1 1\n1 2 1\n", "both sides of the diagonal"),
    ],
)
def test_a_damaged_file_is_refused_in_pieces_too(tmp_path, text, message):
    (file := tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real " + text)
    with pytest.raises(InputError, match=f"cannot read .*a.mtx.*{message}"):
        list(read_pieces(file))


def test_no_step_holds_the_whole_matrix():
    rows, length, height = 8000, 500, 50

    def pieces():
        for first in range(0, rows, height):
            row = np.arange(first, first + height).repeat(length)
            col = (row + np.tile(np.arange(length), height)) % rows
            yield sp.coo_array((np.ones(len(row)), (row, col)), shape=(rows, rows))

    divide(pieces, 32, sample=20_000)  # compiles
    tracemalloc.start()
    own = divide(pieces, 32, sample=20_000).own_rows(pieces, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert own.nnz == pytest.approx(rows * length / 32, rel=0.02)
    assert peak < 4 * rows * length  # the bytes of its column indices alone


def test_a_division_is_stored_by_numpy(tmp_path):
    division = divide(A := MATRICES["wide"](), 3)
    np.savez(tmp_path / "division.npz", **vars(division))
    with np.load(tmp_path / "division.npz") as arrays:
        assert_true(Division(**arrays), A)


EYE = sp.eye_array(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: divide(EYE, 0), "ranks must be at least 1"),
        (lambda: divide(np.eye(4), 2), "sparse matrix"),
        (lambda: divide([], 2), "no piece"),
        (lambda: divide(iter([EYE]), 2), "read several times"),
        (lambda: divide(lambda once=iter([EYE]): once, 2), "at every call"),  # noqa: B008
        (lambda: divide([sp.eye_array(2, 5), sp.eye_array(3, 5)], 2), "not stacked"),
        (lambda: divide(sp.coo_array((1, 2**31)), 2), "2147483648 columns"),
        (lambda: divide(EYE, 2).rows(2), "rank must be at most 1"),
        (lambda: divide(EYE, 2).own_rows(sp.eye_array(5), 0), r"shape \(4, 4\), not \(5, 5\)"),
        (lambda: divide(EYE, 2).own_rows(sp.eye_array(3), 0), r"shape \(4, 4\), not \(3, 3\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

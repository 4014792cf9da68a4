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
from sdtvm.io import number_lines, pieces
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


@pytest.fixture(params=["whole", "in pieces"])
def is_streamed(request, set_constants):
    if request.param == "in pieces":
        set_constants(pieces, WHOLE_BYTES=0)
        set_constants(number_lines, CHUNK_CHARACTERS=5)
    return request.param == "in pieces"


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


def test_every_kind_of_source_gives_the_same_division(tmp_path, is_streamed):
    A = sp.coo_array(generate.mesh(100, 4), dtype=np.float64)
    A = sp.coo_array(A + A.T)
    scipy.io.mmwrite(tmp_path / "a.mtx", A, symmetry="symmetric")
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress((tmp_path / "a.mtx").read_bytes()))
    sp.save_npz(tmp_path / "a.npz", A)
    parts = np.array_split(np.argsort(np.maximum(*A.coords)), 3)  # the first two have lesser shapes
    for number, own in enumerate(parts):
        table = np.column_stack([A.row[own], A.col[own], A.data[own]])
        np.savetxt(tmp_path / f"part{number}.txt", table, "%d %d %.17g", header="source target weight")

    def generated():
        return (sp.coo_array((A.data[own], (A.row[own], A.col[own])), shape=A.shape) for own in parts)

    expected = divide(A, 3)
    files = [tmp_path / name for name in ("a.mtx", "a.mtx.gz", "a.npz")]
    for source in (*files, sorted(tmp_path.glob("part*")), generated, torch.tensor(A.toarray()).to_sparse()):
        np.testing.assert_equal(vars(divide(source, 3)), vars(expected))
        assert_true(expected, A, source)


BANNER = "%%MatrixMarket matrix "


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (BANNER + "coordinate integer skew-symmetric\n3 3 2\n2 1 5\n3 2 -1\n", None),
        (BANNER + "coordinate complex hermitian\n2 2 2\n1 1 1 0\n1 2 1 2\n", None),
        (BANNER + "coordinate pattern general\n2 3 3\n1 3\n2 1\n1 3\n", None),
        (BANNER + "coordinate real general\n3 3 0\n", None),
        (BANNER + "array real general\n2 2\n1\n0\n3\n4\n", None),
        ("# Undirected graph\n# Nodes: 7 Edges: 3\n0 1\n1 1\n2 4\n", None),
        ("dst,src,year\n0,1,2001\n# a remark\n\n\n3,1,2002\n0,1,2003\n", None),
        ("Source,Target,Type\n0,1,Undirected\n2,1,Directed\n1,0,Undirected\n", None),
        ("9 0 1 5\n9 4 2 7\n", (2, 1, 3)),
    ],
)
def test_a_file_is_what_read_matrix_reads(tmp_path, text, columns, is_streamed):
    (file := tmp_path / "a.txt").write_text(text)
    A, division = sdtvm.read_matrix(file, columns=columns), divide(file, 2, columns=columns)
    found = sp.vstack([division.own_rows(file, rank, columns=columns) for rank in range(2)])
    assert (found.nnz, found.dtype) == (A.nnz, A.dtype)
    assert not (found != A[division.row_order][:, division.column_order]).nnz


@pytest.mark.parametrize("is_streamed", ["in pieces"], indirect=True)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "coordinate real general\n3 3 5000000000\n1 1 1\n", "ends after 1 of 5000000000 entries"),
        (BANNER + "coordinate real general\n3 3 1\n4 1 1\n", "line 3 .* out of the range"),
        (BANNER + "coordinate real symmetric\n3 3 2\n2 1 1\n1 2 1\n", "both sides of the diagonal"),
        ("# Undirected graph\n0 1\n1 2\n2 3\n1 0\n", "both sides of the diagonal"),
        ("4 4 3\n0 1 5\n1 2 5\n3 2 5\n", "the sizes of the matrix"),
        ("0 1 1600000001\n1 2 1600000002\n", "seems to hold times"),
        ("# Nodes: 4 Edges: 9\n0 1\n1 2\n2 3", "declares 9 edges, and has 3"),
        (f"src dst weight\n0 1 {2**53 + 1}\n", "would round"),
    ],
)
def test_a_doubtful_file_is_refused_in_pieces_too(tmp_path, text, message, is_streamed):
    (file := tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=f"cannot read .*a.txt.*{message}"):
        divide(file, 2)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("dst,src\n0,1\n", "1,2\n", "has the source in column 1, .* has the source in column 0"),
        ("src,dst,year\n0,1,2001\n", "1,2,2002\n", "the weight in column 2"),
        ("# Undirected graph\n0 1\n", "1 2\n", "cannot be one of several parts"),
        (BANNER + "coordinate pattern general\n3 3 1\n1 2\n", "1 2\n", "the kind Matrix Market"),
    ],
)
def test_parts_that_lack_the_first_ones_head_are_refused(tmp_path, first, second, message):
    for file, text in zip(files := [tmp_path / "a.csv", tmp_path / "b.csv"], (first, second), strict=True):
        file.write_text(text)
    with pytest.raises(InputError, match=message):
        divide(files, 2)


def test_rectangular_pieces_are_added_up_once_their_shape_is_confirmed():
    A = MATRICES["wide"]()
    parts = [sp.csr_array(A.shape), sp.tril(A, 200), sp.triu(A, 201), sp.csr_array(A.shape)]
    assert_true(division := divide(parts, 3, shape=A.shape), A, parts)
    assert division.own_rows(parts, 0).dtype == np.float32


def test_no_step_holds_the_whole_matrix():
    rows, length, height = 8000, 500, 50

    def generated():
        for first in range(0, rows, height):
            row = np.arange(first, first + height).repeat(length)
            col = (row + np.tile(np.arange(length), height)) % rows
            yield sp.coo_array((np.ones(len(row)), (row, col)), shape=(rows, rows))

    divide(generated, 32, sample=20_000)  # compiles
    tracemalloc.start()
    own = divide(generated, 32, sample=20_000).own_rows(generated, 3)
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
        (lambda: divide([sp.eye_array(2, 4), sp.eye_array(2, 4, k=2)], 2), "not stacked"),
        (lambda: divide([sp.eye_array(2, 4)], 2, shape=(4, 4)), r"shape \(4, 4\), got one of shape \(2, 4\)"),
        (lambda: divide(sp.coo_array((1, 2**31)), 2), "2147483648 columns"),
        (lambda: divide(EYE, 2).rows(2), "rank must be at most 1"),
        (lambda: divide(EYE, 2).own_rows(sp.eye_array(5), 0), r"got one of shape \(5, 5\)"),
        (lambda: divide(EYE, 2).own_rows(sp.eye_array(3), 0), "4 entries, not 3"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

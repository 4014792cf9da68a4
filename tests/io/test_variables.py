"""Files that hold named matrices: MATLAB's, Octave's, and the .npz files of graph data sets."""

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError
from tests.support.files import BANNER, DENSE, SPARSE, mat, mat_73, npz, octave

each_version = pytest.mark.parametrize("save", [mat, mat_73])


def prefixed(separator="_", **matrices):
    parts = ("data", "indices", "indptr", "shape")
    arrays = {
        name + separator + part: getattr(A.tocsr(), part) for name, A in matrices.items() for part in parts
    }
    return npz(**arrays, labels=np.arange(3), names=np.array([{}], object))


def as_text(**matrices):
    def lines(A):
        return "".join(f"{i + 1} {j + 1} {A[i, j]}\n" for i, j in zip(*A.nonzero(), strict=True))

    return "".join(octave(name, shape=A.shape, lines=lines(A), count=A.nnz) for name, A in matrices.items())


@each_version
@pytest.mark.parametrize("container", [sp.csc_array, np.asarray])
@pytest.mark.parametrize("dense", [DENSE[:2], DENSE * (1 + 2j), DENSE != 0, np.zeros((2, 3))])
def test_matlab(read, save, container, dense):
    assert_array_equal(read("a.mat", save(A=container(dense), note="text", n=3.0)).toarray(), dense)


@each_version
@pytest.mark.parametrize("container", [sp.csc_array, np.asarray])
def test_a_sparse_vector_is_taken_only_where_there_is_no_matrix(read, save, container):
    b = sp.csc_array(DENSE[:, :1])
    assert_array_equal(read("a.mat", save(A=container(DENSE), b=b)).toarray(), DENSE)
    assert_array_equal(read("a.mat", save(b=b, n=3)).toarray(), b.toarray())


@each_version
def test_suitesparse_s_struct(read, save):
    content = save(Problem={"title": "text", "A": SPARSE, "Zeros": SPARSE * 2})
    assert_array_equal(read("a.mat", content).toarray(), DENSE, strict=True)
    assert_array_equal(read("a.mat", content, variable="Problem.Zeros").toarray(), 2 * DENSE)


@each_version
def test_a_stored_false_stays_false(read, save):
    A = sp.csc_array(([True, False, True], [0, 1, 2], [0, 1, 2, 3]))
    assert_array_equal(read("a.mat", save(A=A)).data, A.data, strict=True)


def test_logical_values_that_matlab_labels_as_doubles(read):
    content = mat(A=sp.csc_array(([True, False, True], [0, 1, 2], [0, 1, 2, 3])))
    assert content[-8:] == b"\2\0\3\0\1\0\1\0"
    assert read("a.mat", content[:-8] + b"\x09" + content[-7:]).data.tolist() == [True, False, True]


@pytest.mark.parametrize("save", [mat, mat_73, as_text, prefixed])
def test_one_of_several_is_named(read, save):
    content = save(network=SPARSE[:2], group=SPARSE[:, :2])
    assert_array_equal(read("a", content, variable="network").toarray(), DENSE[:2])
    assert_array_equal(read("a", content, variable="group").toarray(), DENSE[:, :2])
    with pytest.raises(InputError, match=r'2 matrices .*pass variable="(network|group)"'):
        read("a", content)
    with pytest.raises(InputError, match=r"no matrix named 'A', only .*'network'"):
        read("a", content, variable="A")


@pytest.mark.parametrize(("separator", "suffix"), [("_", ""), (".", "_matrix")])
def test_a_data_set_s_matrix_is_its_adjacency(read, separator, suffix):
    content = prefixed(separator, **{"attr" + suffix: 2 * SPARSE, "adj" + suffix: SPARSE})
    assert_array_equal(read("a.npz", content).toarray(), DENSE, strict=True)
    assert_array_equal(read("a.npz", content, variable="attr" + suffix).toarray(), 2 * DENSE)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (BANNER + "1 1 0\n", {"variable": "A"}, "leave out variable="),
        (BANNER + "1 1 0\n", {"columns": (1, 0)}, "leave out columns="),
        (npz(shape=(1, 1)), {"variable": "A"}, "leave out variable="),
        (mat(A=SPARSE), {"variable": 0}, "must be a name"),
    ],
    ids=["market", "columns", "npz", "number"],
)
def test_an_option_is_never_ignored(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read("a", content, **options)


def test_hdf5_is_followed_into_no_other_file(read, tmp_path):
    (tmp_path / "other.mat").write_bytes(mat_73(A=SPARSE))
    (tmp_path / "numbers").write_bytes(SPARSE.data.tobytes())

    def link(file):
        file["A"] = h5py.ExternalLink(tmp_path / "other.mat", "A")

    def store_outside(file):
        del file["A/data"]
        file["A"].create_dataset("data", (4,), float, external=[(tmp_path / "numbers", 0, 32)])

    with pytest.raises(InputError, match="0 matrices"):
        read("a.mat", mat_73(link))
    with pytest.raises(InputError, match="another file"):
        read("a.mat", mat_73(store_outside, A=SPARSE))


@pytest.mark.parametrize(("size", "message"), [(10**9, "expand to"), (10**12, "32-bit")])
def test_hdf5_that_claims_too_much(read, size, message):
    def claim(file):
        del file["A/ir"]
        file["A"].create_dataset("ir", (size,), np.uint64, chunks=(1000,))

    with pytest.raises(InputError, match=message):
        read("a.mat", mat_73(claim, A=SPARSE))

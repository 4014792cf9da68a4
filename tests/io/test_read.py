import bz2
import csv
import gzip
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError, InputTypeError
from sdtvm.io import number_lines
from sdtvm.io.read import read_matrix

BANNER = "%%MatrixMarket matrix "
REAL = "coordinate real general\n"
DENSE = np.array([[1, 0, 2, 0], [0, 0, 0, 3], [4, 5, 0, 0], [0, 6, 0, 7]])


@pytest.fixture
def market(tmp_path):
    def write(text, banner=BANNER):
        path = tmp_path / "a.mtx"
        path.write_bytes((banner + text).encode())
        return path

    return write


def assert_refused(path, message, dtype=None):
    with pytest.raises(InputError, match=message) as caught:
        read_matrix(path, dtype)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("container", [sp.coo_array, np.asarray])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("scale", [1, 0.1, 1 + 2j])
def test_what_scipy_writes(tmp_path, container, symmetry, scale):
    D = DENSE * scale
    D = {"general": D[:3], "symmetric": D + D.T, "skew-symmetric": D - D.T, "hermitian": D + D.conj().T}
    scipy.io.mmwrite(tmp_path / "a.mtx", container(D[symmetry]), symmetry=symmetry)
    A = read_matrix(str(tmp_path / "a.mtx"))
    assert isinstance(A, sp.csr_array)
    assert_array_equal(A.toarray(), D[symmetry], strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (REAL + "1 2 2\n1 1 1.5D2\n1 2 +2.5d-1\n", [[150, 0.25]]),
        (REAL + "1 2 2\n1 1 -Inf\n1 2 NaN\n", [[-np.inf, np.nan]]),
        (REAL + "1 1 1\n1 1 3 ", [[3]]),
        (REAL + "% café\n\n 1 2\t2\r\n% note\r\n\r\n  1 1 1\r\n \r\n1\t2\t2 % note\n\n", [[1, 2]]),
        ("Coordinate PATTERN Symmetric\n2 2 2\n1 1\n1 2\n", [[1, 1], [1, 0]]),
        ("coordinate real symmetric\n3 3 2\n2 1 4\n2 3 5\n", [[0, 4, 0], [4, 0, 5], [0, 5, 0]]),
        ("coordinate integer general\n1 1 1\n1 1 9007199254740993\n", np.array([[2**53 + 1]])),
        ("array real general\n0 3\n", np.zeros((0, 3))),
        ("array real skew-symmetric\n1 1\n", [[0]]),
    ],
)
def test_free_spelling(market, text, expected):
    assert_array_equal(read_matrix(market(text)).toarray(), expected)


@pytest.mark.parametrize("start", ["%MatrixMarket", "\n  %%matrixmarket", "\ufeff%%MatrixMarket"])
def test_lenient_banners(market, start):
    assert read_matrix(market(REAL + "1 1 1\n1 1 2\n", banner=start + " matrix ")).sum() == 2


def test_rows_are_sorted_repeats_summed_and_zeros_kept(market):
    A = read_matrix(market(REAL + "2 3 4\n2 3 1\n2 1 0\n1 2 5\n2 3 2\n"), "float32")
    assert (A.indptr.tolist(), A.indices.tolist(), A.data.tolist()) == ([0, 1, 3], [1, 0, 2], [5, 0, 3])
    assert (A.dtype, A.indices.dtype) == (np.float32, np.int32)


@pytest.mark.parametrize(
    "line", ["1 1 1,5", "1 1 2x", "1 1 1.0-100", "1 1.5 7", "1 1", "1 1 1 9", "1 1 1\0", "4294967297 1 1"]
)
def test_malformed_entries(market, line):
    assert_refused(market(REAL + f"2 2 2\n2 2 1\n{line}\n"), "line 4 is .*expected row")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REAL, "ends before the size line"),
        (REAL + "-2 2 0\n", "line 2"),
        (REAL + "2 2\n", "line 2"),
        (REAL + "2147483648 2 0\n", "2147483648 rows"),
        (REAL + "2 2 2147483648\n", "2147483648 entries"),
        (REAL + "2 2 2000000000\n1 1 1\n", "ends after 1 of 2000000000"),
        (REAL + "2 2 1\n1 1 1\n\n2 2 1\n", "line 5 .*only 1 entries"),
        (REAL + "2 2 1\n0 1 1\n", "line 3 .*row is out of the range 1 to 2"),
        (REAL + "3 2 1\n1 3 1\n", "line 3 .*column is out of the range 1 to 2"),
        ("coordinate real\n1 1 0\n", "banner such as"),
        ("coordinate quaternion general\n1 1 0\n", "field 'quaternion'"),
        ("coordinate integer general\n1 1 1\n1 1 1.5\n", "line 3"),
        ("coordinate real symmetric\n2 3 0\n", "must be square"),
        ("coordinate real symmetric\n2 2 2\n2 1 1\n1 2 1\n", r"both \(2, 1\) and \(1, 2\)"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 1\n", "line 3 .*zero diagonal"),
        ("array pattern general\n1 1\n", "cannot be a pattern"),
        ("array real symmetric\n2 2\n1\n2\n", "ends after 2 of 3"),
    ],
)
def test_broken_files(market, text, message):
    assert_refused(market(text), message)


def test_chunks_lose_no_entry_and_no_line(market, monkeypatch):
    monkeypatch.setattr(number_lines, "CHUNK_CHARACTERS", 20)
    body = REAL + "1 1 31\n" + "1 1 1.5\n%\n" * 30
    assert read_matrix(market(body + "1 1 5\n")).sum() == 50
    assert_refused(market(body + "1 1 bad\n"), "line 63 is '1 1 bad'")
    assert_refused(market(body + "1 2 1\n"), "line 63 is '1 2 1'")


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress)])
def test_compressed_files(tmp_path, suffix, compress):
    path, packed = tmp_path / f"a.mtx.{suffix}", compress(f"{BANNER}{REAL}1 1 1\n1 1 2\n".encode())
    path.write_bytes(packed)
    assert read_matrix(path).sum() == 2
    for damaged in (packed[:-9], packed[:12] + bytes(8) + packed[20:]):
        path.write_bytes(damaged)
        assert_refused(path, "whole and readable")


def test_conversions_lose_nothing_but_precision(market):
    assert read_matrix(market(REAL + "1 1 1\n1 1 2.0\n"), "int32").dtype == np.int32
    assert_refused(market(REAL + "1 1 1\n1 1 2.5\n"), "int32 cannot hold its value 2.5", "int32")
    assert_refused(market(REAL + "1 1 1\n1 1 1e300\n"), "too large for float32", "float32")
    path = market("coordinate complex general\n1 1 1\n1 1 1 2\n")
    assert_refused(path, "complex", "float32")
    assert_array_equal(read_matrix(path, "complex64").data, np.array([1 + 2j], "complex64"), strict=True)
    with pytest.raises(InputTypeError, match="float16"):
        read_matrix(path, "float16")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz(tmp_path, layout):
    dense = DENSE[:3].astype("float32")
    sp.save_npz(tmp_path / "a.npz", sp.coo_array(dense).asformat(layout))
    assert_array_equal(read_matrix(tmp_path / "a.npz").toarray(), dense, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [7]}, r"indices\[0\] is 7"),
        ({"indices": [0.5]}, "must hold integers"),
        ({"indptr": [0, 9]}, "past the 1 stored"),
        ({"shape": [2, -1]}, "negative"),
        ({"format": "ell"}, "'ell' is unknown"),
        ({"data": ["x"]}, "not numbers"),
        ({"data": np.array([1.0], object)}, "allow_pickle"),
    ],
)
def test_npz_with_bad_arrays(tmp_path, change, message):
    arrays = {"format": "csc", "shape": [2, 1], "indptr": [0, 1], "indices": [1], "data": [1.0]}
    np.savez(tmp_path / "a.npz", **arrays | change)
    assert_refused(tmp_path / "a.npz", message)


def test_npz_in_other_compressions(tmp_path):
    def repacked(method):
        with (
            zipfile.ZipFile(tmp_path / "a.npz") as old,
            zipfile.ZipFile(tmp_path / "b.npz", "w", method) as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name))
        return tmp_path / "b.npz"

    A = sp.random_array((300, 200), density=0.2, format="csr", rng=0)
    sp.save_npz(tmp_path / "a.npz", A)
    assert_array_equal(read_matrix(repacked(zipfile.ZIP_LZMA)).toarray(), A.toarray(), strict=True)
    assert_refused(repacked(zipfile.ZIP_BZIP2), "other than deflate and LZMA")
    content = repacked(zipfile.ZIP_LZMA).read_bytes()
    (tmp_path / "b.npz").write_bytes(content[:100] + bytes(50) + content[150:])
    assert_refused(tmp_path / "b.npz", "not a valid .npz")


def test_npz_without_a_matrix(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=DENSE)
    assert_refused(path, "no sparse matrix")
    path.write_bytes(path.read_bytes()[:50])
    assert_refused(path, "not a valid .npz")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.rua", "Harwell-Boeing"),
        ("a.mat", "MATLAB"),
        ("a.smtx", "DLMC"),
        ("a.tar.gz", "unpack"),
        ("a.bin", "unknown"),
        ("a.mtx", "banner"),
    ],
)
def test_the_suffix_tells_what_was_expected(tmp_path, name, message):
    (tmp_path / name).write_text("1 2\n")
    assert_refused(tmp_path / name, message)


def test_paths(tmp_path, market, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_matrix(f"~/{market(REAL + '2 3 0').name}").shape == (2, 3)
    with pytest.raises(InputError, match="must name a file"):
        read_matrix("a\0.mtx")
    assert_refused(tmp_path / "missing.mtx", "no such file")
    assert_refused(tmp_path, "is a folder")
    assert_refused(market("", banner=""), "is empty")
    assert read_matrix(market(REAL + "2 3 0\n").rename(tmp_path / "a.txt")).shape == (2, 3)
    with pytest.raises(InputTypeError, match="a string or a Path, not int"):
        read_matrix(0)


def samples():
    folder = os.environ.get("SDTVM_SAMPLE_FILES")
    if not folder:
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="SDTVM_SAMPLE_FILES is not set"))]
    rows = csv.DictReader(Path(folder, "index.tsv").read_text().splitlines(), delimiter="\t")
    return [pytest.param(Path(folder, row["file"]), row, id=row["file"]) for row in rows]


@pytest.mark.parametrize(("path", "row"), samples())
def test_public_samples(path, row):
    if row["reading"] == "refuse":
        assert_refused(path, "line|ends after")
    else:
        A = read_matrix(path)
        assert "{}x{}".format(*A.shape) == row["shape"]
        rounding = np.finfo(float).eps * abs(A).sum()  # where terms cancel, their order shows in the sum
        assert A.sum() == pytest.approx(complex(row["sum"]), rel=1e-12, abs=rounding)

"""Every kind of file that `read_matrix` takes: as written, as saved again by others, and damaged."""

import bz2
import gzip
import io
import lzma
import random
import struct
import zipfile
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import sdtvm
from sdtvm.errors import InputError
from sdtvm.io import archive, market, market_fast
from tests.support.files import BANNER, DENSE, EDGES, PATTERN, SPARSE, mat, mat_73, octave, tar, written

ENTRIES = "1 1 1.5\n1 3 -2\n2 3 3\n3 1 4\n"
MARKET = BANNER + "3 3 4\n" + ENTRIES
SMTX = "3, 3, 4\n0 2 3 4 \n0 2 2 0 \n"


def boeing(
    kind="RUA 3 3 4", form="(4E8.1)", pattern=" 1 3 3 5\n1312", values="1.5 4. -2. 3.", counts="3 1 1 1"
):
    return f"title\n{counts}\n{kind} 0\n(4I2) (4I1) {form}\n{pattern}\n{values}\n"


def zipped(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as bundle:
        bundle.writestr(name, content)
    return stream.getvalue()


TEXTS = {
    "a.mtx": (MARKET, DENSE),
    "array.mtx": ("%%MatrixMarket matrix array real general\n3 3\n1.5\n0\n4\n0\n0\n0\n-2\n3\n0\n", DENSE),
    "a.rua": (boeing(), DENSE),
    "a.smtx": (SMTX, PATTERN),
    "a.txt": ("# Directed graph\n" + EDGES, DENSE),
    "a.csv": ("source,target,weight\n" + EDGES.replace(" ", ","), DENSE),
    "out.a": ("% asym signed\n% 4 3 3\n" + ENTRIES, DENSE),
    "octave.txt": (octave(shape=(3, 3), lines=ENTRIES, count=4), DENSE),
}
FILES = {name: (text.encode(), expected) for name, (text, expected) in TEXTS.items()} | {
    "a.mat": (mat(Problem={"title": "t", "b": np.ones(3), "A": SPARSE, "Zeros": SPARSE * 2}), DENSE),
    "packed.mat": (mat(True, n=3, A=SPARSE, note="text"), DENSE),
    "dense.mat": (mat(D=DENSE, b=np.ones(3)), DENSE),
    "hdf5.mat": (mat_73(Problem={"title": "t", "A": SPARSE}), DENSE),
    "a.edgelist": (b"0 0 {'weight': 1.5}\n0 2 {'weight': -2}\n1 2 {'weight': 3}\n2 0 {'weight': 4}\n", DENSE),
    "a.npz": (written(sp.save_npz, SPARSE), DENSE),
    "a.tar": (tar({"a/a_b.mtx": "", "a/a.txt": "notes", "a/._a.mtx": "", "a/a.mtx": MARKET}), DENSE),
}


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".BZ2", bz2.compress)])
@pytest.mark.parametrize("name", FILES)
def test_plain_and_compressed(read, name, suffix, pack):
    content, expected = FILES[name]
    A = read(name + suffix, pack(content))
    assert_array_equal(A.toarray(), expected, strict=True)
    assert A.indices.dtype == A.indptr.dtype == np.int32


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        str.rstrip,
        str.upper,
        str.lower,
    ],
    ids=["mark", "utf-16", "crlf", "cr", "blank lines", "no last newline", "upper", "lower"],
)
@pytest.mark.parametrize("name", TEXTS)
def test_saved_another_way(read, name, save):
    text, expected = TEXTS[name]
    assert_array_equal(read(name, save(text)).toarray(), expected)


def test_plain_matrix_market_needs_no_strict_parser_and_agrees_with_it(read, monkeypatch):
    rng = np.random.default_rng(0)
    values = [*(rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200)), "-.5", "5.", "1E+2", "4e-320"]
    text = BANNER + f"1 300 {len(values)}\n" + "".join(f" 1\t{j} {v} \r\n" for j, v in enumerate(values, 1))
    with monkeypatch.context() as patch:
        patch.setattr(market_fast, "BLOCK_BYTES", 100)
        patch.delattr(market, "read_chunks")
        quick = read("a.mtx", text)
    assert_array_equal(quick.data, [float(value) for value in values])
    assert_array_equal(read("a.mtx", text + "% a comment is not plain\n").data, quick.data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (boeing(form="(4D7.1)", values="0.15D014.0D+00-2.D+000.3D 01"), DENSE),
        (boeing(form="(1P,2F5.1)", values=" 15.0 40.0\n-20.0 3.E0"), DENSE),
        (
            boeing(form="(1P4E9.1)", values="1.5+100 4.-100 -2.E0 3.E0").replace("title", ""),
            DENSE * [[1e100, 1, 1], [1, 1, 1], [1e-100, 1, 1]],
        ),
        (boeing(counts="4 1 1 1 1", form="(4E8.1) (4E8.1)\nF 1 0", values="1.5 4. -2. 3.\n9. 9. 9."), DENSE),
        (boeing(form="(2(1PF5.1))", values=" 15.0 40.0\n-20.0 3.E0\n 90.0\n 90.0"), DENSE),
        (boeing(form="(4E8.2)", values=" .15E 01 .40E+01-.20E+01 .30E+01"), DENSE),
        (boeing(form="(1X,2(1P,E8.1))", values="1.5E0 4.E0\n-2.E0 3.E0"), DENSE),
        (boeing("pua 3 3 4", "", values=""), PATTERN),
        (
            boeing("ira 4 3 4", "(4I2)", values="1 4 -2 3"),
            np.array([[1, 0, -2], [0, 0, 3], [4, 0, 0], [0, 0, 0]]),
        ),
        (boeing("RSA 2 2 2", pattern="1 3 3\n12", values="1. 2."), np.array([[1.0, 2], [2, 0]])),
        (boeing("RZA 2 2 1", pattern="1 2 2\n2", values="2."), np.array([[0.0, -2], [2, 0]])),
        (
            boeing("CHA 2 2 2", pattern="1 3 3\n12", values="1. 0. 2. 3."),
            np.array([[1, 2 - 3j], [2 + 3j, 0]]),
        ),
        (boeing("RUA 1 1 0", pattern="1 1", values=""), np.zeros((1, 1))),
    ],
)
def test_boeing(read, text, expected):
    np.testing.assert_allclose(read("no suffix", text).toarray(), expected, rtol=1e-15, strict=True)


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1), ("f8", 1e200), ("f4", 1), ("i4", 1000)])
def test_boeing_as_scipy_writes_it(tmp_path, dtype, scale):
    A = sp.csc_array((np.random.default_rng(0).normal(size=(30, 30)) * scale).astype(dtype))
    scipy.io.hb_write(tmp_path / "a.hb", A)
    found, digits = sdtvm.read_matrix(tmp_path / "a.hb").toarray(), 1e-7 if dtype == "f4" else 0
    np.testing.assert_allclose(found, A.toarray(), rtol=digits)


HUGE = 10**12
BROKEN = [
    ("a.mtx", BANNER + f"3 3 {HUGE}\n1 1 1\n", f"line 2 .*{HUGE} entries"),
    ("a.mtx", MARKET + "x\n", "line 7"),
    ("a.rua", boeing(f"RUA 3 3 {HUGE}"), f"line 3 .*{HUGE} entries"),
    ("a.rua", boeing("RUE 3 3 4"), "line 3 .*assemble"),
    ("a.rua", boeing("RSA 4 3 4"), "line 3 .*square"),
    ("a.rua", boeing("RSA 3 3 4"), r"both \(3, 1\) and \(1, 3\)"),
    ("a.rua", boeing("RZA 3 3 4"), "line 7 .*zero diagonal"),
    ("a.rua", boeing(form="(4Q8)"), "line 4 .*formats"),
    ("a.rua", boeing(pattern="1 3 2 5\n1312"), "line 5 .*rise from 1 to 5"),
    ("a.rua", boeing(pattern="1 3 3 5\n1412"), "line 6 .*range 1 to 3"),
    ("a.rua", boeing(form="(2E8.1)", values="1. 2.\n3. x"), "line 8"),
    ("a.rua", boeing(values="1 2 3 4"), "line 7 .*decimal point"),
    ("a.rua", boeing(form="(4F3.1)", values="1.5   -2.3.0"), "line 7"),
    ("a.rua", boeing(values=""), "ends after 0 of 1 lines of values"),
    ("a.smtx", f"3, 3, {HUGE}\n", f"line 1 .*{HUGE} entries"),
    ("a.smtx", SMTX.replace("2 3 4", "3 2 4"), "line 2 .*rise"),
    ("a.smtx", SMTX.replace("2 2 0", "2 3 0"), "line 3 .*column 3"),
    ("a.smtx", SMTX.replace("2 2 0", "2 2"), "line 3 .*found 3"),
    ("a.smtx", SMTX.replace("2 2 0", "2 2 -1"), "line 3 .*'-'"),
    ("a.smtx", SMTX + "1\n", "line 4"),
    ("a.txt", MARKET.removeprefix(BANNER), "line 1 .*banner"),
    ("a.mtx", BANNER + "% note\n3 3 2\n1 1 1\n", "1 of 2 entries, which line 3 declares"),
    ("a.mtx.xz", lzma.compress(MARKET.encode()), "compressed with xz; unpack"),
    ("a.zip", zipped("a.mtx", MARKET), r"zip archive of \['a.mtx'\]; unpack"),
    ("a.mat", mat(A=SPARSE, B=SPARSE), r"2 matrices \['A', 'B'\]"),
    ("a.mat", mat(note="text", n=3), "0 matrices"),
    ("a.mat", mat(A=SPARSE)[:-9], "cut short"),
    ("a.mat", b"MATLAB 7.3".ljust(124) + b"\x00\x02IM", "not a valid MATLAB 7.3"),
    ("a.mat", mat_73(A=SPARSE)[:-9], "not a valid MATLAB 7.3"),
    ("a.tar", tar({"x.mtx": MARKET, "y.mtx": MARKET}), "2 matrix files"),
    ("a.tar", tar({"a/a.mtx": MARKET.replace("-2", "x")}), "line 4"),
    ("a.tar", tar({"a/a.mtx": MARKET})[:540], "not a valid tar"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[f"{n}: {m}" for n, _, m in BROKEN])
def test_broken_files(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_what_expands_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(archive, "FREE_BYTES", 1 << 16)
    endless = BANNER.encode() + b"\n" * (1 << 22)
    deflated = zlib.compress(endless)
    files = {
        "a.mtx.gz": gzip.compress(endless),
        "a.mtx.bz2": bz2.compress(endless),
        "a.tar.gz": gzip.compress(tar({"a/a.mtx": endless.decode()})),
        "a.npz": written(np.savez_compressed, data=np.zeros(1 << 20)),
        "a.mat": mat() + struct.pack("<II", 15, len(deflated)) + deflated,
    }
    for name, content in files.items():
        with pytest.raises(InputError, match="expand to"):
            read(name, content)


def test_an_npz_array_that_claims_too_much(read):
    header = {"descr": "<f8", "fortran_order": False, "shape": (HUGE,)}
    content = zipped("shape.npy", written(np.lib.format.write_array_header_1_0, header))
    with pytest.raises(InputError, match=r"more memory|not a valid"):
        read("a.npz", content)


def damage(content, rng):
    damaged = bytearray(content.rstrip(b"\0"))
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(damaged) + 1)
        patch = rng.choice([b"", bytes([rng.randrange(256)]), bytes([rng.choice(b"019-+.eD ,\n\r\0")])])
        damaged[place : place + rng.choice([0, 1, 1, 1, 1, 8, len(damaged)])] = patch
    return bytes(damaged) + content[len(content.rstrip(b"\0")) :]


@pytest.mark.slow
@pytest.mark.parametrize(
    "pack", [bytes, lambda content: gzip.compress(content, mtime=0)], ids=["plain", "gzip"]
)
@pytest.mark.parametrize("name", FILES)
def test_damage_gives_a_sound_matrix_or_our_error(read, monkeypatch, name, pack):
    # A damaged size may still be a valid one, of a matrix that takes gigabytes.
    monkeypatch.setattr("sdtvm.matrix.checks.MAX_INDEX", 1 << 20)
    rng, content, refused = random.Random(name), pack(FILES[name][0]), 0
    for _ in range(150):
        try:
            read(name, damage(content, rng)).check_format(full_check=True)
        except sdtvm.Error:
            refused += 1
    assert refused

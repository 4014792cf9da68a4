"""What a file declares, of its size, symmetry, base or fill value, is obeyed or refused."""

import bz2
import io

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError
from tests.support.files import BANNER, DENSE, SPARSE, npz, octave, tar

PATH = [[0, 4, 0], [4, 0, 5], [0, 5, 0]]
KONECT = "% sym posweighted\n% 2 3 3\n1 2 4\n2 3 5\n"
COORDINATES = {"coords": SPARSE.tocoo().coords, "data": SPARSE.data, "shape": (3, 3)}
COMPRESSED = {"indptr": SPARSE.indptr, "indices": SPARSE.indices, "data": SPARSE.data, "shape": (3, 3)}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (KONECT, PATH),
        (bz2.compress(tar({"a/README.a": "", "a/meta.a": "", "a/out.a": KONECT})), PATH),
        ("% sym signed\n1,2,4\n3,2,5\n", PATH),
        ("% sym posweighted\n1 2 4\n2 1 4\n2 3 5\n3 2 5\n", PATH),
        ("% sym positive\n% 3 3 3\n1 2  3 1100000000\n2 1  1 1100000060\n2\t3 5 1100000090\n", PATH),
        ("% sym unweighted\n% 2 3 3\n1 1 \n1 2 \n", [[1, 1, 0], [1, 0, 0], [0, 0, 0]]),
        ("% asym unweighted\n1 2\n", [[0, 1], [0, 0]]),
        ("% bip unweighted\n1 2\n", [[0, 1]]),
        ("% bip weighted\n% 1 2 3\n1 2 4.5\n", [[0, 4.5, 0], [0, 0, 0]]),
        ("% sym unweighted\n% 0 1 1\n", [[0]]),
        ("# Undirected graph: a.txt\n0 1 4\n2 1 5\n", PATH),
        ("# Undirected graph\n0 1 4\n1 0 4\n2 1 5\n1 2 5\n", PATH),
        ("# Directed graph\n# Nodes: 3 Edges: 1\n0 1\n", [[0, 1, 0], [0, 0, 0], [0, 0, 0]]),
        ("# Nodes: 2 Edges: 1\n0 2\n", [[0, 0, 1], [0, 0, 0], [0, 0, 0]]),
        ("Source,Target,Type,Weight\n0,1,Undirected,4\n1,2,Directed,5\n2,1,Directed,5\n", PATH),
        ("Source,Target,Type,Weight\n0,1,Undirected,4\n1,0,Undirected,4\n2,1,Undirected,5\n", PATH),
        ("# Undirected graph\n0 1\n1 2\n1 0\n2 2\n", [[0, 1, 0], [1, 0, 1], [0, 1, 1]]),
        ("# Undirected graph\n# Nodes: 3 Edges: 4\n0 1 4\n2 1 5", PATH),
        ("# Name: karate\n# Type: Graph\n0 1\n", [[0, 1], [0, 0]]),
        ("# name: n\n# type: int32 scalar\n3\n" + "#\n" * 600 + octave(), [[5, 0, 0, 0], [0, 0, 7, 0]]),
        (octave(), [[5, 0, 0, 0], [0, 0, 7, 0]]),
        (octave(kind="sparse complex matrix", shape=(1, 2), lines="1 1 (5,-1)\n1 2 (0,2)\n"), [[5 - 1j, 2j]]),
        (octave(kind="sparse bool matrix", shape=(1, 2), lines="1 2 1\n", count=1), [[False, True]]),
        (octave(shape=(1, 2), lines="", count=0), [[0, 0]]),
        (BANNER.replace("real", "float") + "1 1 1\n1 1 2.5\n", [[2.5]]),
        (BANNER.replace("general", "symmetric as written by a.out") + "3 3 2\n2 1 4\n3 2 5\n", PATH),
        (BANNER.replace("general", "general(sic)") + "1 1 1\n1 1 2.5\n", [[2.5]]),
        (BANNER + "% 1 2 1\n1 1 2.5\n", [[2.5, 0]]),
        (BANNER + "%2 2 2\n% a note\n1 2 1\n2 1 7\n", [[0, 1], [7, 0]]),
        (BANNER.replace("real", "pattern") + "% 1 2 1\n1 2\n", [[0, 1]]),
        (BANNER + "% 2020 12 2\n1 2 1\n1 1 7\n", [[7, 0]]),
        (npz(**COORDINATES), DENSE),
        (npz(**COORDINATES, fill_value=0.0), DENSE),
        (npz(**COMPRESSED, compressed_axes=[1], format="gcxs", fill_value=0.0), DENSE),
        (npz(**COMPRESSED, compressed_axes=[0]), DENSE.T),
        (npz(**COMPRESSED | {"shape": (4, 3)}), np.vstack([DENSE, [0, 0, 0]])),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_obeyed(read, content, expected):
    assert_array_equal(read("a.txt", content).toarray(), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (KONECT.removesuffix("2 3 5\n"), "line 2 .*declares 2 edges, and the file has 1"),
        (KONECT.replace("2 3 5", "2 4 5"), "line 4 .*count from 1, and stay under 4"),
        ("% asym unweighted\n0 1\n", "line 2 .*count from 1"),
        ("% sym posweighted\n1 2 4\n2 1 5\n", r"both \(2, 1\) and \(1, 2\)"),
        ("% asym dynamic\n1 2 +1 5\n1 2 -1 6\n", r"line 1 .*pass columns=\(0, 1, 2\)"),
        ("# Undirected graph\n0 1 4\n1 0 5\n1 2 4\n2 1 4\n", r"both \(1, 0\) and \(0, 1\)"),
        ("Source,Target,Type,Weight\n0,1,Undirected,2\n1,0,Undirected,3\n", r"both \(1, 0\) and \(0, 1\)"),
        (BANNER.replace("real", "integer") + "% 2024 12 3\n5 5 3\n1 1 7\n2 2 8\n", "line 2 or line 3 could"),
        (BANNER + "% 2024 12 1\n5 5 3\n", "line 2 or line 3 could"),
        ("# Nodes: 20 Edges: 5\n0 1\n2 1", "line 1 .*declares 5 edges, and has 2"),
        ("# Undirected graph\n# Nodes: 20 Edges: 3\n0 1\n2 1", "line 2 .*declares 3 edges, and has 2"),
        (f"# Nodes: {2**40}\n0 1\n", "32-bit"),
        (octave(count=3), "line 1 .*declares 3 entries, and has 2"),
        (octave(shape=(2, 2)), "line 7 .*stay under 3"),
        ("# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n 0 1 5\n 1 2 7\n", "no sparse matrix"),
        (BANNER.replace("general", "general symmetric") + "1 1 0\n", "another symmetry or base"),
        (BANNER.replace("general", "general 0-based") + "1 1 0\n", "another symmetry or base"),
        (BANNER + "% 3 3 2\n3 3 2\n1 1 5\n", "ends after 1 of 2"),
        (npz(**COORDINATES, format="coo", fill_value=1.0), "fill value is 1.0"),
        (npz(**COORDINATES, fill_value=np.nan), "fill value is nan"),
        (npz(**COORDINATES | {"shape": (3, 3, 3)}), "2-D"),
        (npz(**COMPRESSED), "CSR or CSC"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read("a.txt", content)


def test_the_first_lines_of_a_snap_file_are_read_as_an_excerpt(read):
    with pytest.warns(UserWarning, match="declares 5 edges, and has 1"):
        assert_array_equal(read("a.txt", "# Nodes: 2 Edges: 5\n0 1\n").toarray(), [[0, 1], [0, 0]])


def test_the_changes_of_a_dynamic_graph_are_summed_if_asked(read):
    text = "% asym dynamic\n1 2 +1 5\n2 1 +1 5\n1 2 -1 6\n"
    assert_array_equal(read("out.a", text, columns=(0, 1, 2)).toarray(), [[0, 0], [1, 0]])


def boeing(kind, form, numbers):
    return f"title\n3 1 1 1\n{kind} 20 1 2 0\n(2I4) (2I4) {form}\n   1   3\n   1  12\n{numbers}"


def by_scipy(values):
    scipy.io.hb_write(text := io.StringIO(), sp.csc_array(np.array([values]).T))
    return text.getvalue()


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (boeing("RUA", "(2E12.2)", "    1.50e+00    9.25e-08"), "9.25e-08"),
        (boeing("RUA", "(2E12.2)", "1.50e+00 9.25e-08"), "9.25e-08"),
        (boeing("RUA", "(2D9.3)", "-.150D+01-.925D-07"), ".925D-07"),
        (boeing("RUA", "(1E12.2)", "    1.50E+00\n   9.25E-108"), "9.25E-108"),
        (boeing("RUA", "(2F8.3)", "   1.500   9.255"), "9.255"),
        (boeing("IUA", "(2I5)", "   15  925"), "925"),
        (boeing("PUA", "", "").rstrip(), "12"),
        *((by_scipy([1.5] * others + [9.25e-08]).rstrip(), "9.2500000000000001E-08") for others in range(5)),
        (BANNER + "3 1 3\n1 1 1.50e+00\n2 1 -2.00e+01\n3 1 9.25e-08", "9.25e-08"),
        ("0,1,1.50e+00\n1,2,2.00e+01\n2,0,9.25e-08", "9.25e-08"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_file_that_is_cut_inside_its_last_number(read, text, last):
    assert_array_equal(read("a.txt", text).data, read("a.txt", text + "\n").data)
    for lost in range(1, len(last)):
        with pytest.raises(InputError):
            read("a.txt", text[:-lost])

"""A matrix that is taken in on a GPU equals one that the host takes in, and is refused in the same words."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import sdtvm
from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.analysis.grouping import transpose
from sdtvm.analysis.intake import matrix_of
from sdtvm.analysis.lengths import row_lengths
from sdtvm.matrix import as_matrix
from sdtvm.matrix.dtypes import numpy_dtype
from tests.support.setup import Place

SOURCES = [
    ("emulated", "scipy"),
    ("emulated backwards", "scipy"),
    *(("real_gpu", own) for own in ("scipy", "torch", "cupy")),
]


@pytest.fixture(params=SOURCES, ids="-".join)
def source(request, monkeypatch):
    """A place, and a function that gives a SciPy matrix's arrays, unchecked, to a library."""
    place, library = Place.named(request.param[0], monkeypatch), request.param[1]
    return place, {"scipy": lambda A: A, "torch": to_torch, "cupy": to_cupy}[library]


def to_torch(A):
    torch = pytest.importorskip("torch")
    arrays = (np.array(A.coords), A.data) if A.format == "coo" else (A.indptr, A.indices, A.data)
    make = getattr(torch, f"sparse_{A.format}_tensor")
    return make(*(torch.tensor(own, device="cuda") for own in arrays), A.shape, check_invariants=False)


def to_cupy(A):
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    B = getattr(sparse, f"{A.format}_matrix")(A.shape, dtype=np.float32)
    for name in ("row", "col", "data") if A.format == "coo" else ("indptr", "indices", "data"):
        setattr(B, name, cupy.array(getattr(A, name)))
    return B


def example(layout, is_sorted=False, index=np.int32, dtype=np.float32, entries=900):
    """With repeats, and with empty rows and columns at both ends."""
    rng = np.random.default_rng(1)
    major, minor, values = (
        rng.integers(3, 290, entries),
        rng.integers(2, 40, entries),
        rng.integers(-9, 9, entries),
    )
    order = np.lexsort((minor * is_sorted, major)) if is_sorted or layout != "coo" else np.arange(entries)
    A = getattr(sp, f"{layout}_array")((45, 300) if layout == "csc" else (300, 45))
    A.data = values.astype(dtype)
    if layout == "coo":
        A.coords = major[order].astype(index), minor[order].astype(index)
    else:
        A.indptr, A.indices = (
            np.searchsorted(major[order], np.arange(301)).astype(index),
            minor[order].astype(index),
        )
    return A


def assert_same_pattern(found, expected):
    assert isinstance(found, DevicePattern)
    assert found.shape == expected.shape
    for own, theirs in zip(found.on_host.vectors, expected.vectors, strict=True):
        assert_array_equal(own, theirs, strict=True)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    ("is_sorted", "index", "entries"), [(True, np.int32, 900), (False, np.int64, 900), (True, np.int32, 0)]
)
def test_each_layout_and_its_transpose(source, layout, is_sorted, index, entries):
    (place, convert), A = source, example(layout, is_sorted, index, entries=entries)
    with place.downloads() as sizes:
        matrix = matrix_of(convert(A), None, gpu=place.gpu)
        transposed = transpose(matrix.pattern)
    assert sum(sizes) <= 32
    expected = as_matrix(A)
    assert_same_pattern(matrix.pattern, expected.pattern)
    assert_same_pattern(transposed, transpose(expected.pattern))
    assert_array_equal(np.asarray(matrix.values), expected.values, strict=True)
    assert matrix.was_sorted == is_sorted


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ("bool", None),
        ("int64", None),
        ("float64", "float32"),
        ("float32", "bfloat16"),
        ("float16", "float64"),
    ],
)
def test_values_are_converted_in_place(source, stored, wanted):
    (place, convert), A = source, example("csr", dtype=stored)
    if "float" in stored:
        A.data *= A.dtype.type(1.1)
        A.data[:3] = np.inf, -np.inf, np.nan
    with place.downloads() as sizes:
        values = matrix_of(convert(A), wanted, gpu=place.gpu).values
    assert sum(sizes) <= 32
    assert values.dtype == numpy_dtype(wanted or "float32")
    assert_array_equal(np.asarray(values, np.float64), as_matrix(A, wanted).values.astype(np.float64))


FAULTS = [
    ("csr", "indices", 17, 45),
    ("csr", "indices", 899, -1),
    ("csr", "indices", 0, 2**32 + 1),
    ("csc", "indices", 5, 45),
    ("csr", "indptr", 0, 1),
    ("csr", "indptr", 100, 0),
    ("csr", "indptr", 100, 2**40),
    ("csr", "indptr", 100, -(2**40)),
    ("csr", "indptr", 300, 901),
    ("coo", "row", 3, 300),
    ("coo", "col", 3, -2),
    ("csr", "data", 7, 2**24 + 1),
]


@pytest.mark.parametrize(("layout", "array", "position", "number"), FAULTS)
def test_a_fault_is_named_as_on_the_host(source, layout, array, position, number):
    (place, convert), A = source, example(layout, index=np.int64, dtype=np.int64)
    getattr(A, array)[position] = number
    with pytest.raises(sdtvm.InputError) as expected:
        as_matrix(A)
    with pytest.raises(sdtvm.InputError) as found:
        matrix_of(convert(A), None, gpu=place.gpu)
    assert str(found.value) == str(expected.value)


def test_a_value_that_would_overflow(source):
    (place, convert), A = source, example("csr")
    A.data[11] = -1e6
    with pytest.raises(sdtvm.InputError, match=r"value 11 is -1.*too large for float16"):
        matrix_of(convert(A), "float16", gpu=place.gpu)


def test_the_histogram_of_lengths(place):
    lengths = np.array([0, 0, 1, 256, 257, 288, 289, 511, 512, 513, 1024, 1025, 70_000, *[7] * 600])
    A = sp.csr_array((np.ones(lengths.sum()), np.zeros(lengths.sum(), int), np.cumsum([0, *lengths])))
    found = row_lengths(place.pattern(as_matrix(A).pattern))
    assert found.longest == 70_000
    for bound in (-1, 0, 6, 7, 256, 288, 512, 1024, 2**16, 2**17):
        assert found.rows_over(bound) == np.count_nonzero(lengths > bound)
        assert found.entries_over(bound) == lengths[lengths > bound].sum()

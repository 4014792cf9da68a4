"""Column-major tensors give the bits of row-major ones."""

import numpy as np
import pytest

from sdtvm.cli.kernels import convert
from sdtvm.testing.awkward import mixed
from tests.c_api.binding import Failure, extents
from tests.c_api.test_results import assert_same_bits, reals
from tests.stored.samples import FOLDERS, unpacked

pytestmark = pytest.mark.slow

A = mixed()
ROWS, COLS = A.shape


def by_columns(place, X, gap=0):
    """And the tensor of its memory, which has ones between the columns."""
    stored = np.pad(X, [(0, gap), (0, 0)], constant_values=1).T
    whole, tensor = place.put(stored), place.put(X)
    tensor.data, tensor.strides, tensor.whole = whole.data, extents([1, len(X) + gap]), whole
    return tensor, whole


@pytest.mark.parametrize("dtype", ["float32", "float64", "float8_e4m3fn", "complex128"])
def test_x_out_and_an_epilogues_operand(place, both, dtype):
    kernel, python = both("spmm", A, k=8, dtype=dtype, epilogue=lambda y, skip: y + skip)
    for k, gap, beta in ((8, 0, 0.0), (35, 3, 0.5), (8, 1, -1.0)):
        X = reals((COLS, k), dtype)
        old, skip = (reals((ROWS, k), python.result_dtype.name, seed) for seed in (1, 2))
        (x, _), (out, whole), (added, _) = (by_columns(place, own, gap) for own in (X, old, skip))
        kernel.multiply(x, out, 2, beta, skip=added)
        expected = python(X, out=old, alpha=2, beta=beta, skip=skip)
        assert_same_bits(place.get(whole), np.pad(expected, [(0, gap), (0, 0)], constant_values=1).T)


def test_the_factors_of_an_sddmm(place, both):
    (kernel, python), U, V = both("sddmm", A, k=8), reals((ROWS, 8)), reals((COLS, 8))
    out = place.put(np.zeros(A.nnz, np.float32))
    for u in (place.put(U), by_columns(place, U, 2)[0]):
        place.poison(out)
        kernel.sddmm(u, by_columns(place, V)[0], out)
        assert_same_bits(place.get(out), python(U, V))


def test_an_out_that_begins_in_the_last_column_of_x_is_refused(place, both):
    (kernel, _), (x, _) = both("spmm", A, k=8), by_columns(place, reals((COLS, 8)), 50)
    out = place.put(reals((ROWS, 8)))
    out.data = x.data + 4 * (7 * (COLS + 50) + COLS - 1)
    with pytest.raises(Failure, match="out overlaps X"):
        kernel.multiply(x, out)


def test_a_converted_export_says_that_it_lacks_the_code(backend, place, load, tmp_path):
    convert(path := unpacked(FOLDERS[0], backend, "mean", tmp_path), path)
    X, bias = reals((61, 8)), place.put(reals(8))
    with pytest.raises(Failure, match=r"ARGUMENT: X is column-major.*export the kernel again"):
        load(path).multiply(by_columns(place, X)[0], place.put(X), bias=bias)

"""Reading rounds or wraps no integer unasked."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError
from tests.support.files import BANNER, mat, npz

ODD = 2**53 + 1
INTEGERS = BANNER.replace("real", "integer")


def repeats(values):
    places = np.zeros(len(values), int)
    return npz(format="coo", shape=(1, 1), row=places, col=places, data=values)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (np.ones(300, np.uint8), None, np.int64(300)),
        (np.ones(300, np.uint8), "float32", np.float32(300)),
        (np.ones(200, np.uint8), None, np.uint8(200)),
        (np.int8([-100, -100]), None, np.int64(-200)),
        (np.int32([2**31 - 1, 1]), None, np.int64(2**31)),
        (np.int64([2**62, 2**62, -(2**62), 1]), None, np.int64(2**62 + 1)),
        (np.int64([2**62, 2**62]), "float64", np.float64(2**63)),
        (np.uint64([2**63, 1]), None, np.uint64(2**63 + 1)),
        (np.uint64([ODD]), "int64", np.int64(ODD)),
        (np.int64([ODD]), "uint64", np.uint64(ODD)),
        (np.ones(300, bool), "int16", np.int16(300)),
        (np.ones(300, bool), None, np.True_),
    ],
)
def test_repeats_add_up(read, values, dtype, expected):
    assert_array_equal(read("a.npz", repeats(values), dtype=dtype).data, np.array([expected]), strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.ones(300, np.uint8), "uint8"),
        (np.ones(300, bool), "int8"),
        (np.int64([2**62, 2**62]), None),
        (np.uint64([2**63, 2**63]), None),
        (np.int64([-1]), "uint64"),
    ],
)
def test_a_sum_that_does_not_fit(read, values, dtype):
    with pytest.raises(InputError, match=r'cannot hold.*pass dtype="float64"'):
        read("a.npz", repeats(values), dtype=dtype)


@pytest.mark.parametrize(
    "write",
    [
        lambda value: f"0 1 {value}\n",
        lambda value: f"0 1 {value - 1}\n0 1 1\n",
        lambda value: f"# a comment\n0 1 {{'weight': {value}}}\n",
        lambda value: f"% asym posweighted\n1 2 {value}\n",
        lambda value: mat(A=sp.csc_array([[value]])),
    ],
)
def test_untyped_integers_are_float64_where_that_is_exact(read, write):
    assert_array_equal(read("a.txt", write(5)).data, np.float64([5]), strict=True)
    assert_array_equal(read("a.txt", write(ODD)).data, np.int64([ODD]), strict=True)
    assert_array_equal(read("a.txt", write(ODD), dtype="float64").data, np.float64([2**53]), strict=True)


def test_the_least_integer_has_no_negative(read):
    with pytest.raises(InputError, match="cannot hold the negative"):
        read("a.mtx", INTEGERS.replace("general", "skew-symmetric") + f"2 2 1\n2 1 {-(2**63)}\n")

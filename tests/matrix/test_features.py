import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import sdtvm
from sdtvm.matrix import features
from sdtvm.testing import generate
from sdtvm.testing.awkward import AWKWARD


@pytest.mark.parametrize("name", AWKWARD)
def test_all_36_are_finite_for_every_operator(name):
    A = AWKWARD[name]()
    for op, options in (("spmv", {}), ("spmm", {"k": 0}), ("spgemm", {"B": A.T})):
        found = sdtvm.features(op, A, **options)
        assert len(found) == 36
        assert all(type(value) is float and 0 <= value < math.inf for value in found.values()), found


def test_each_is_documented_in_its_group():
    page = (Path(__file__).parents[2] / "docs" / "features.md").read_text()
    groups = [re.findall(r"^\| `(\w+)`", section, re.MULTILINE) for section in page.split("\n## ")[1:]]
    assert list(map(len, groups)) == [18, 8, 10]
    assert [name for group in groups for name in group] == list(features.NAMES)


def test_a_small_matrix_is_read_exactly():
    A = sparse.csr_array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 1]], dtype=np.float64)
    expected = {
        "entries": 7,
        "density": 7 / 16,
        "median_row_length": 2,
        "max_row_length": 3,
        "row_length_spread": np.std([2, 2, 0, 3]) / 1.75,
        "empty_row_share": 1 / 4,
        "bandwidth": (2 + 2 + 4) / 12,
        "equal_row_share": 4 / 7,
        "ell_fill": 7 / 12,
        "bsr_fill": 7 / 12,
        "panel_fill": 7 / 16,
        "products": 35,
        "output_bytes": 4 * 5 * 8,
    }
    found = sdtvm.features("spmm", A, k=5)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_sampling_still_sees_the_structure():
    stencil, graph = (sdtvm.features("spmv", A) for A in (generate.stencil(30), generate.rmat(15)))
    assert stencil["diagonal_fill"] > 0.85 > 0.05 > graph["diagonal_fill"]
    assert graph["column_skew"] > 5 * stencil["column_skew"]
    assert sdtvm.features("spmv", generate.block_stencil(12))["bsr_fill"] == 1


@pytest.mark.parametrize("A", [generate.stencil(16), generate.rmat(12)], ids=["stencil", "graph"])
def test_a_sparse_product_is_estimated_roughly(A):
    found, ones = sdtvm.features("spgemm", A), (A != 0).astype(np.int64)
    product = ones @ ones
    assert found["products"] == product.sum()
    assert found["compression"] == pytest.approx(product.sum() / product.nnz, rel=0.4)

import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import sdtvm
from sdtvm.analysis import features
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


def by_definition(A):
    """For a matrix that is sampled whole."""
    (rows, cols), A = A.shape, A.tocoo()
    row, col, lengths = A.row.astype(int), A.col.astype(int), np.bincount(A.row, minlength=A.shape[0])
    own = [sorted(col[row == number]) for number in np.unique(row)]
    diagonals, columns = (np.sort(np.unique_counts(keys).counts) for keys in (col - row, col))

    def per_block(height, width=1):
        return A.nnz / len({*zip(row // height, col // width, strict=True)})

    return {
        "median_row_length": np.median(lengths),
        "row_length_spread": lengths.std() / lengths.mean(),
        "bandwidth": np.mean([each[-1] - each[0] + 1 for each in own]) / cols,
        "diagonal_distance": abs(col - row * cols / rows).mean() / cols,
        "column_skew": columns @ (columns - 1) / (A.nnz * (A.nnz - 1)) * cols,
        "line_use": per_block(1, 32),
        "near_reuse": per_block(8),
        "far_reuse": per_block(192),
        "equal_row_share": sum(len(each) for each in own if own.count(each) > 1) / A.nnz,
        "sliced_ell_fill": A.nnz / 32 / np.maximum.reduceat(lengths, np.arange(0, rows, 32)).sum(),
        "diagonal_fill": min(diagonals[-31:] @ diagonals[-31:] / A.nnz / len(own), 1),
        "bsr_fill": min(max(per_block(side, side) / side**2 for side in (2, 3)), 1),
        "tile_fill": min(per_block(64) / 64, 1),
    }


def test_each_place_counts_by_the_definitions(place):
    half = sparse.random_array((250, 700), density=0.01, rng=0, format="csr")
    A = sparse.vstack([half, half[:90], sparse.eye_array(101, 700), half[:30]], format="csr")
    with place.downloads() as sizes:
        found, expected = sdtvm.features("spmv", A, target=place.target), by_definition(A)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert sum(sizes) < 4096


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(30_000, 30_000), (500, 5000), (2000, 90)])
def test_each_place_draws_the_same_sample(place, shape):
    A = sparse.random_array(shape, density=170_000 / shape[0] / shape[1], rng=0, format="csr")
    assert sdtvm.features("spmv", A, target=place.target) == sdtvm.features("spmv", A, target="llvm")

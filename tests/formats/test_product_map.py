"""Which rows a map of the products takes: its size follows the matrices', however many products there are."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.analysis.product import Product
from sdtvm.formats.spgemm.product_map import allowance, map_products
from sdtvm.matrix import as_matrix
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward_pairs import distinct
from tests.support.products import product_of

NO_LIMIT = 1 << 62


def map_of(A, B, limit=NO_LIMIT):
    return map_products(Product(as_matrix(A).pattern, as_matrix(B).pattern), 64, 8, limit)


def full(rows, cols):
    return sp.csr_array(np.ones((rows, cols), np.float32))


@pytest.mark.parametrize("c_bytes", [0, 1e3, 1e6, 1e8, 1e9, 1e11])
def test_the_allowance_leaves_the_shares_their_part_of_256_mb_beyond_c(c_bytes):
    assert 0 < allowance(c_bytes, 10**10, NO_LIMIT) <= min(c_bytes + 256e6 - (64 << 20), 2**32)
    assert allowance(c_bytes, 0, 500) == 500


@pytest.mark.parametrize("limit", [0, 3000, 20_000, 50_000])
def test_a_map_stays_within_its_limit(monkeypatch, limit):
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._CHUNK_PRODUCTS", 1000)
    A, B = distinct([10] * 300, 80), distinct([10] * 80, 500)
    assert map_of(A, B).is_mapped.all()
    some = map_of(A, B, limit)
    assert limit - 5000 < some.nbytes <= limit
    assert not some.is_mapped.all()


def test_rows_that_compress_too_well_are_left_out(monkeypatch):
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._CHUNK_PRODUCTS", 1000)
    A = sp.vstack([distinct([2] * 50, 400), full(3, 400), distinct([2] * 50, 400)])
    product_map = map_of(A, full(400, 40))
    assert np.flatnonzero(~product_map.is_mapped).tolist() == [50, 51, 52]


def test_a_hub_over_short_rows_is_mapped_though_it_has_few_entries_in_c():
    assert map_of(full(1, 60_000), distinct([4] * 60_000, 30)).is_mapped.all()


def test_the_allowance_follows_the_entries_of_c_and_not_the_windows(monkeypatch):
    """The windows are wide, so only mapping a chunk shows how few entries it has."""
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._CHUNK_PRODUCTS", 20_000)
    A, B = full(100, 400), sp.csr_array(sp.hstack([full(400, 19), sp.csr_array((400, 10**5)), full(400, 1)]))
    product_map = map_of(A, B)
    assert (
        0 < product_map.nbytes <= allowance(8 * product_of(A[:1], B).nnz * 100, 8 * (A.nnz + B.nnz), NO_LIMIT)
    )
    assert not product_map.is_mapped.all()


@pytest.mark.slow
def test_the_map_is_the_same_wherever_it_is_made(place):
    A, B = (as_matrix(M).pattern for M in (distinct([10, 0, 700] * 2, 800), distinct([3] * 800, 4)))
    expected, found = (
        map_products(Product(*patterns), 32, 800, NO_LIMIT)
        for patterns in ((A, B), map(place.pattern, (A, B)))
    )
    assert expected.workspace_words == found.workspace_words > 0
    np.testing.assert_equal({name: np.asarray(own) for name, own in found.arrays.items()}, expected.arrays)


def test_the_strategy_declines_a_product_that_it_could_hardly_map():
    task, _ = make_task("spgemm", full(300, 300), target="cuda -arch=sm_90", mode="values")
    with pytest.raises(sdtvm.Refusal, match=r"room to map only about \d+% of the products"):
        list(find("product_map").plans(task))

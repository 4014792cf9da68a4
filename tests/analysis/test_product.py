"""What the patterns say about a sparse product, against the same figures worked out row by row."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.canonical import canonical_values
from sdtvm.analysis.product import Product
from sdtvm.matrix import as_matrix
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, distinct, with_rows
from tests.support.products import product_of


def analyse(A, B):
    return Product(as_matrix(A).pattern, as_matrix(B).pattern)


def columns_by_row(M):
    coo = M.tocoo()
    return [set(coo.col[coo.row == row].tolist()) for row in range(M.shape[0])]


@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_masks_hold_each_rows_columns(name):
    A, B = AWKWARD_PAIRS[name]()
    masks = analyse(A, B).masks
    assert (masks.words.dtype, masks.masks.dtype, len(masks.indptr)) == (np.int32, np.uint32, B.shape[0] + 1)
    assert masks.masks.all()
    for row, columns in enumerate(columns_by_row(B)):
        own = slice(*masks.indptr[row : row + 2])
        pairs = zip(masks.words[own].tolist(), masks.masks[own].tolist(), strict=True)
        assert [32 * word + bit for word, mask in pairs for bit in range(32) if mask >> bit & 1] == sorted(
            columns
        )
        assert len(set(masks.words[own])) == len(masks.words[own])


@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_each_figure_of_each_row(name):
    A, B = AWKWARD_PAIRS[name]()
    rows, of_b = analyse(A, B).rows, columns_by_row(B)
    assert len(rows.products) == A.shape[0]
    for row, named in enumerate(columns_by_row(A)):
        lengths = [len(of_b[entry]) for entry in named]
        masks = [len({column // 32 for column in of_b[entry]}) for entry in named]
        reached = set().union(*(of_b[entry] for entry in named))
        low, high = min(reached, default=0), max(reached, default=-1)
        expected = {
            "entries": len(named),
            "products": sum(lengths),
            "mask_products": sum(masks),
            "longest": max(lengths, default=0),
            "longest_masks": max(masks, default=0),
            "low": low,
            "high": high,
            "window": high - low + 1,
            "window_words": high // 32 - low // 32 + 1,
        }
        assert {figure: getattr(rows, figure)[row] for figure in expected} == expected
        assert rows.column_bound[row] >= len(reached)
        assert rows.word_bound[row] >= len({column // 32 for column in reached})


@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_the_totals_are_those_of_the_rows(name):
    product = analyse(*AWKWARD_PAIRS[name]())
    rows, totals = product.rows, product.totals
    for figure in ("products", "mask_products", "longest", "window", "window_words", "column_bound"):
        assert getattr(totals, figure) == getattr(rows, figure).sum()
    for figure in ("products", "window", "column_bound"):
        assert getattr(totals, f"most_{figure}") == getattr(rows, figure).max(initial=0)
    assert totals.squared_products == rows.products @ rows.products


def test_rows_are_summed_once_though_several_steps_share_them(place):
    A, B = distinct([700, 0, 0, 3, 2500, 1], 3000), distinct([0, 2, 3] * 1000, 50)
    rows = Product(*(place.pattern(as_matrix(M).pattern) for M in (A, B))).rows
    np.testing.assert_array_equal(rows.products, (A != 0) @ np.diff(B.indptr))


def test_rows_that_overflow_a_small_block_are_told_by_the_size_of_their_values():
    totals = analyse(sp.eye_array(3), distinct([10, 7000, 13_000], 20_000)).totals
    assert (totals.overflowing(4), totals.overflowing(8)) == ((13_000, 13_000), (20_000, 13_000))


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_a_gpu_finds_what_the_host_does(place, name):
    A, B = map(as_matrix, AWKWARD_PAIRS[name]())
    expected, found = Product(A.pattern, B.pattern), Product(*map(place.pattern, (A.pattern, B.pattern)))

    def vectors(product):
        forms = [(*form.pattern.vectors, form.order, form.runs) for form in (product.A, product.B)]
        values = canonical_values(product.A, A.values)
        listed = *forms[0], *forms[1], *vars(product.masks).values(), *product.figures, values
        return [own if own is None else np.asarray(own) for own in listed]

    np.testing.assert_equal(vectors(found), vectors(expected))
    assert (found.totals, found.compression) == (expected.totals, expected.compression)


def test_some_rows_can_be_taken_out_of_an_analysis():
    rows = analyse(*AWKWARD_PAIRS["uneven rows"]()).rows
    whole = rows.window
    np.testing.assert_array_equal(rows.of(np.int32([3, 0])).window, whole[[3, 0]])


@pytest.mark.parametrize(
    ("A", "B", "expected"),
    [
        (with_rows([[], []], 2), sp.eye_array(2), 1),
        (sp.eye_array(50), distinct([7] * 50, 99), 1),
        (distinct([6] * 9, 20), distinct([5] * 20, 5), 6),
    ],
    ids=["no products", "nothing meets", "everything meets"],
)
def test_compression_is_exact_where_all_rows_are_alike(A, B, expected):
    assert analyse(A, B).compression == pytest.approx(expected)


def test_compression_weighs_rows_by_their_products():
    """Most rows do not compress, and most products lie in the few rows that do."""
    A, B = distinct([1] * 300 + [20] * 45, 20), distinct([20] * 20, 20)
    product = analyse(A, B)
    assert 0.5 < product.compression / (product.rows.products.sum() / product_of(A, B).nnz) < 2


def test_a_row_too_heavy_to_count_is_judged_by_its_window():
    A, B = distinct([1000], 1000), with_rows([range(0, 2000, 2)] * 1000, 2000)
    assert analyse(A, B).compression == pytest.approx(1e6 / 1999, rel=0.01)


@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_the_fewest_entries_are_never_too_many(name):
    A, B = AWKWARD_PAIRS[name]()
    product = analyse(A, B)
    assert product.rows.longest.sum() <= product.fewest_entries() <= product_of(A, B).nnz


def test_the_fewest_entries_see_past_the_longest_rows_of_b():
    A, B = distinct([40] * 30, 100), distinct([5] * 100, 10**6)
    assert product_of(A, B).nnz // 4 < analyse(A, B).fewest_entries() <= product_of(A, B).nnz

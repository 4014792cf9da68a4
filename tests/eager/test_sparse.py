"""One product of two sparse matrices, now."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.testing.awkward import mixed, with_lengths
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, distinct, uneven_pair
from tests.support.backends import has_gpu
from tests.support.products import assert_product, product_of


@pytest.fixture
def matmul(place, monkeypatch):
    """Host matrices would go to the CPU, so it is told where to work."""
    if place.gpu:
        monkeypatch.setattr("sdtvm.eager.sparse.device_at", lambda _: place.gpu)
    return sdtvm.matmul


def canonical(M, dtype=np.float32):
    M = sp.csr_array(M, dtype=dtype, copy=True)
    M.sum_duplicates()
    return M


def test_uneven_rows(matmul):
    A, B = uneven_pair()
    assert_product(matmul(A, B), product_of(A, B))
    assert_product(matmul(canonical(A), canonical(B)), product_of(A, B))


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD_PAIRS)
def test_awkward_pairs(matmul, name):
    A, B = AWKWARD_PAIRS[name]()
    assert_product(matmul(A, B), product_of(A, B))


@pytest.mark.slow
def test_a_hub_row_is_shared_among_blocks(matmul):
    A, B = canonical(distinct([3000, 2, 0, 2500], 3000)), canonical(distinct([5] * 3000, 9))
    assert_product(matmul(A, B), product_of(A, B))


@pytest.mark.slow
def test_float64_with_wide_indices(matmul):
    A = canonical(with_lengths([3, 0, 9, 1] * 10, 40), np.float64)
    A.indptr, A.indices = A.indptr.astype(np.int64), A.indices.astype(np.int64)
    assert_product(matmul(A, A), product_of(A, A), np.float64)


@pytest.mark.parametrize(
    ("array", "entry", "value", "message"),
    [
        ("indices", 3, 10**6, "B: .*1000000|B: .*1,000,000"),
        ("indices", 0, -1, "B: .*-1"),
        ("indptr", 2, 10**6, "B: "),
    ],
)
def test_a_fault_is_named(matmul, array, entry, value, message):
    A, B = map(canonical, uneven_pair())
    getattr(B, array)[entry] = value
    with pytest.raises(sdtvm.InputError, match=message):
        matmul(A, B)


@pytest.mark.parametrize("few_products", [0, pytest.param(1e9, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_reads_through_wild_indices_before_they_are_refused(matmul, monkeypatch, seed, few_products):
    monkeypatch.setattr("sdtvm.eager.sparse._FEW_PRODUCTS", few_products)
    random, factors = np.random.default_rng(seed), list(map(canonical, uneven_pair()))
    wild = getattr(factors[seed % 2], "indptr" if seed < 2 else "indices")
    wild[:] = random.choice([-(2**31), -1, 0, 5, 40, 2**31 - 1], len(wild))
    with pytest.raises(sdtvm.InputError):
        matmul(*factors)


@pytest.mark.slow
def test_merged_masks_give_the_same(matmul, monkeypatch):
    monkeypatch.setattr("sdtvm.eager.sparse._FEW_PRODUCTS", 0)
    A, B = map(canonical, uneven_pair())
    assert_product(matmul(A, B), product_of(A, B))


def test_shapes_and_dtypes_are_refused_as_a_build_refuses_them():
    A = canonical(mixed())
    with pytest.raises(sdtvm.InputError, match=r"pass B\.T"):
        sdtvm.matmul(A, A)
    with pytest.raises(sdtvm.InputTypeError, match="B is float64"):
        sdtvm.matmul(A, canonical(A.T, np.float64))


def test_integers_multiply_exactly():
    A = sp.csr_array(np.array([[4097, 0], [1, 4099]]))
    assert_product(sdtvm.matmul(A, A), product_of(A, A), np.float64)


@pytest.mark.slow
def test_either_factor_may_be_hypersparse(matmul, monkeypatch):
    monkeypatch.setattr("sdtvm.matrix.csr._HYPERSPARSE_ROWS", 1)
    A = canonical(with_lengths([0] * 200 + [4, 0, 3], 5))
    for left, right in ((A, canonical(A.T)), (canonical(A.T), A)):
        assert_product(matmul(left, right), product_of(left, right))


def test_a_chain_of_products_stays_where_it_is(matmul, place):
    R, A = canonical(distinct([4] * 40, 300)), canonical(distinct([5] * 300, 300))
    P = canonical(R.T)
    with place.downloads() as sizes:
        C = matmul(matmul(R, A), P)
    assert max(sizes, default=0) < 200
    assert_product(C, product_of(product_of(R, A), P))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_on_a_side_stream_the_factors_may_be_overwritten_at_once(library):
    if not has_gpu():
        pytest.skip("needs a GPU")
    A, own = canonical(distinct([60] * 2000, 2000)), pytest.importorskip(library)
    with own.cuda.stream(own.cuda.Stream()) if library == "torch" else own.cuda.Stream(non_blocking=True):
        if library == "torch":
            arrays = (
                own.as_tensor(array).cuda() for array in (A.indptr.astype(int), A.indices.astype(int), A.data)
            )
            values = (M := own.sparse_csr_tensor(*arrays, A.shape)).values()
        else:
            values = (M := pytest.importorskip("cupyx.scipy.sparse").csr_matrix(A)).data
        C = sdtvm.matmul(M, M)
        values[:] = 0
        doubled = own.from_dlpack(C.data) * 2
    expected = product_of(A, A)
    assert_product(C, expected)
    assert doubled.tolist() == (2 * expected.data).tolist()

"""Calling a sparse product: new values, `out`, and the memory of results."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdtvm
from sdtvm.machine.devices import open_device
from sdtvm.testing.awkward import shuffled, whole_numbers
from sdtvm.testing.awkward_pairs import distinct, square, uneven_pair, with_rows, with_values
from tests.support.backends import BACKENDS, stand_in
from tests.support.product_plans import small_plan
from tests.support.products import assert_product, poisoned, product_of

A, B = uneven_pair()
PRODUCT = product_of(A, B)

ORDERS = {
    "csr": lambda M: M,
    "coo": shuffled,
    "csc": lambda M: M.tocsc(),
    "canonical": lambda M: M.tocoo().tocsr(),
    "canonical, by column": lambda M: M.tocoo().tocsc(),
    "sorted with repeats": lambda M: M.sorted_indices(),
}


def build(backend, A, **options):
    return backend.build("spgemm", A, plan=small_plan(), **options)


def address_of(C):
    return C._lease.memory.values.address


@pytest.fixture
def g(backend):
    return build(backend, A, B=B)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", ORDERS)
def test_values_keep_the_callers_order(backend, order, dtype):
    left, right = ORDERS[order](A), ORDERS[order](B)
    g = build(backend, left, B=right, dtype=dtype)
    C = g()
    for seed, names in enumerate(["a", "b", "ab"], start=7):
        a, b = (whole_numbers(M.nnz, dtype, seed) for M in (left, right))
        g.update_values(a if "a" in names else None, b if "b" in names else None)
        left = with_values(left, a) if "a" in names else left
        right = with_values(right, b) if "b" in names else right
        assert g(out=poisoned(C)) is C
        assert_product(C, product_of(left, right), dtype, note=names)
    assert_product(g(), product_of(left, right), dtype)


def test_a_defaulted_b_follows_a_and_a_given_one_does_not(backend):
    S = shuffled(square())
    first, second = (with_values(S, whole_numbers(S.nnz, seed=seed)) for seed in (8, 9))
    defaulted, given = build(backend, S), build(backend, S, B=S)
    for g, expected in ((defaulted, product_of(first, first)), (given, product_of(first, S))):
        g.update_values(first.data)
        assert_product(g(), expected)
    defaulted.update_values(b=second.data)
    assert_product(defaulted(), product_of(first, second))
    defaulted.update_values(second.data, first.data)
    assert_product(defaulted(), product_of(second, first))


def test_later_values_fill_entries_that_had_cancelled(backend):
    left = with_values(with_rows([[0, 1]], 2), np.float32([1, -1]))
    g = build(backend, left, B=with_values(with_rows([[4], [4]], 5), np.float32([3, 3])))
    C = g()
    assert np.asarray(C.data).tolist() == [0]
    g.update_values(np.float32([1, 1]))
    assert np.asarray(g(out=C).data).tolist() == [6]


def test_values_may_be_strided_read_only_or_torchs(backend, g):
    torch, a, b = pytest.importorskip("torch"), -A.data, 2 * B.data
    frozen = np.repeat(a, 2)[::2]
    frozen.flags.writeable = False
    g.update_values(frozen, torch.tensor(b, device="cuda" if backend.target == "cuda" else "cpu"))
    frozen.base[:] = 0  # the kernel has its own copy
    assert_product(g(), product_of(with_values(A, a), with_values(B, b)))


def test_a_kernel_without_entries_takes_no_values(backend):
    g = build(backend, with_rows([[], []], 2))
    g.update_values(np.float32([]))
    assert g(out=g()).nnz == 0


@pytest.mark.parametrize(
    ("b", "error", "message"),
    [
        (B.data[1:], ValueError, rf"expects b of shape \({B.nnz},\), got \({B.nnz - 1},\).*order of B.data"),
        (B.data[:, None], ValueError, "expects b of shape"),
        (B.data.astype(np.float64), TypeError, "b is float64, and the kernel is float32"),
        (B[1:], ValueError, "b has another pattern than the kernel: its shape is"),
        (B.data.tolist(), TypeError, "b must be a dense NumPy, torch or CuPy array, not list"),
    ],
    ids=["short", "a column", "float64", "a matrix", "a list"],
)
def test_a_refused_update_changes_nothing(g, b, error, message):
    with pytest.raises(error, match=message) as caught:
        g.update_values(2 * A.data, b)
    assert isinstance(caught.value, sdtvm.InputError)
    assert_product(g(), PRODUCT)


def test_a_result_is_refused_as_values_unless_its_data_fits(backend, g):
    with pytest.raises(sdtvm.InputTypeError, match="got no values"):
        g.update_values()
    with pytest.raises(sdtvm.InputError, match="a has another pattern than the kernel"):
        g.update_values(g())
    with pytest.raises(sdtvm.InputError, match=rf"expects a of shape \({A.nnz},\), got \({PRODUCT.nnz},\)"):
        g.update_values(g().data)
    with pytest.raises(sdtvm.InputTypeError, match="a is int32"):
        g.update_values(g().indices)
    assert_product(g(), PRODUCT)


def test_the_galerkin_product_is_two_builds_and_follows_new_values(backend):
    P = distinct([1, 2, 2] * 4, 5)
    R, S = P.T, square()
    right = build(backend, S, B=P)
    SP = right()
    left = build(backend, R, B=SP)
    coarse = left()
    assert_product(coarse, product_of(R, product_of(S, P)))
    assert_product(build(backend, build(backend, R, B=S)(), B=P)(), product_of(product_of(R, S), P))

    changed = with_values(S, whole_numbers(S.nnz, seed=9))
    right.update_values(changed.data)
    left.update_values(b=right(out=SP).data)
    assert_product(left(out=poisoned(coarse)), product_of(R, product_of(changed, P)))


def test_out_may_come_from_another_kernel_with_the_same_structure(backend, g):
    C = backend.build("spgemm", shuffled(A), B=with_values(B, 2 * B.data), plan=small_plan("dense_band"))()
    for _ in range(2):  # the structures are compared only the first time
        assert g(out=poisoned(C)) is C
        assert_product(C, PRODUCT)
    assert g._pool.take(0) is None  # the structure that it was compared with is not kept


@pytest.mark.parametrize(
    ("rows", "cols", "dtype", "error", "message"),
    [
        ([[0], [1, 2]], 4, "float32", ValueError, r"another shape than the product: \(2, 4\), not \(2, 3\)"),
        ([[0], [1, 2]], 3, "float64", TypeError, "another dtype than the product: float64, not float32"),
        ([[0], [1]], 3, "float32", ValueError, "another structure than the product: 2 entries, not 3"),
        ([[0], [0, 2]], 3, "float32", ValueError, "its entries lie elsewhere"),
        ([[0, 1], [2]], 3, "float32", ValueError, "its entries lie elsewhere"),
    ],
    ids=["shape", "dtype", "count", "columns", "row pointers"],
)
def test_a_mismatched_out_is_refused_and_left_alone(backend, rows, cols, dtype, error, message):
    left, other = with_rows([[0], [1]], 2), with_rows(rows, cols, seed=4)
    g, C = build(backend, left, B=with_rows([[0], [1, 2]], 3)), build(backend, left, B=other, dtype=dtype)()
    for _ in range(2):
        with pytest.raises(error, match=message + ".*pass a result of this kernel"):
            g(out=C)
    assert_product(C, product_of(left, other), dtype)


def test_an_out_of_another_type_or_device_is_refused(backend, g):
    for out in (PRODUCT, np.zeros(PRODUCT.nnz, np.float32)):
        with pytest.raises(
            sdtvm.InputTypeError, match=f"must be an sdtvm.SparseMatrix, not {type(out).__name__}"
        ):
            g(out=out)
    if backend.target != "llvm":
        with pytest.MonkeyPatch.context() as patch:
            stand_in(patch, open_device)
            on_cpu = build(BACKENDS["cpu"], A, B=B)()
        with pytest.raises(sdtvm.InputError, match="another device than the product: the CPU, not GPU 0"):
            g(out=on_cpu)


@pytest.mark.parametrize("name", ["indptr", "indices", "data"])
def test_memory_is_used_again_only_when_no_view_of_it_is_left(g, name):
    C = g()
    first, view = address_of(C), getattr(C, name)
    view = view[1:] if isinstance(view, np.ndarray) else view
    held = np.array(view)
    del C
    g.update_values(2 * A.data)
    second = g()
    assert address_of(second) != first
    np.testing.assert_array_equal(view, held)
    del view
    third = g()
    assert address_of(third) == first
    for C in (second, third):
        assert_product(C, 2 * PRODUCT)


def test_a_result_outlives_its_kernel(backend):
    C = build(backend, A, B=B)()
    gc.collect()
    build(backend, with_values(A, -A.data), B=B)()
    assert_product(C, PRODUCT)


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_threads_share_a_kernel(name, monkeypatch):
    left, right = distinct([20] * 300, 300), distinct([20] * 300, 2000)
    g, expected = build(BACKENDS[name].activate(monkeypatch), left, B=right), product_of(left, right)

    def work(_):
        for _ in range(10):
            assert_product(C := g(), expected)
            assert_product(g(out=poisoned(C)), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("strategy", ["mixed_bins", pytest.param("product_map", marks=pytest.mark.slow)])
def test_a_chain_of_builds_brings_no_matrix_to_the_host(place, strategy):
    if not place.gpu:
        pytest.skip("the host is where it starts")
    R, middle, plan = distinct([4] * 300, 400), distinct([3] * 400, 400), small_plan(strategy)
    with place.downloads() as sizes:
        C = place.build("spgemm", place.build("spgemm", R, B=middle, plan=plan)(), B=R.T, plan=plan)()
    assert 0 < max(sizes) < 4 * 300
    assert_product(C, product_of(product_of(R, middle), R.T))


@pytest.mark.slow
def test_planning_a_product_brings_no_matrix_to_the_host(place):
    A = distinct([3] * 6000, 6000)
    with place.downloads() as sizes:
        place.build("spgemm", A, mode="values")
    assert max(sizes, default=0) < 4 * 6000

"""No value is rounded or misplaced unasked."""

import copy
import gc
import weakref
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import sdtvm
from tests.support import compare

assert_same = partial(compare.assert_same, dtype=np.float64)

SORTED = "sorted in place after the kernel was built"


def one(value, dtype=np.int64):
    return sp.csr_array(np.array([[value]], dtype))


def unsorted(rng=0):
    """As SciPy's own product leaves it. Its values are distinct integers."""
    A = sp.random_array((40, 40), density=0.1, rng=0, format="csr") + sp.eye_array(40)
    C = sp.csr_array(A @ A)
    C.data = np.random.default_rng(rng).permutation(C.nnz) + 1.0
    assert not C.copy().has_sorted_indices
    return C


def shuffled(A):
    A = A.copy().tocoo()
    order = np.random.default_rng(1).permutation(A.nnz)
    return sp.coo_array((A.data[order], (A.row[order], A.col[order])), A.shape)


def build(op, A, **options):
    return sdtvm.build(op, A, target="llvm", **options)


x = np.arange(40.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("A", "B", "dtype"),
    [
        ([[4097]], None, "float64"),
        ([[4095]], None, "float32"),
        ([[1, 1]], [[2**24 - 1], [2]], "float64"),  # each term fits, and their sum does not
        ([[2**23, 0], [0, 1]], [[1, 0], [0, 2**23]], "float32"),  # the large ones never meet
        ([[2**24 + 1]], [[-1]], "float64"),
    ],
)
def test_a_product_of_integers_is_exact(backend, A, B, dtype):
    C = backend.build("spgemm", sp.csr_array(A), B=B and sp.csr_array(B))().to_scipy()
    assert C.dtype == dtype
    assert C.toarray().tolist() == (np.array(A) @ np.array(B or A)).tolist()


def test_repeats_count_towards_a_products_size():
    B = sp.coo_array((np.full(4097, 4097), (np.zeros(4097, int),) * 2))
    assert build("spgemm", one(1), B=B)().data.item() == 4097**2


def test_a_product_past_float64_is_refused_and_its_remedy_works():
    with pytest.raises(sdtvm.InputError, match=r'exact only up to .*; to allow rounding .* dtype="float64"'):
        build("spgemm", one(2**30 + 1))
    assert build("spgemm", one(2**30 + 1), dtype="float64")().data.item() == float(2**30 + 1) ** 2


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm"])
def test_an_integer_that_float32_would_round_is_refused(op):
    with pytest.raises(sdtvm.InputError, match=r'16777217, which float32 would round; .*dtype="float64"'):
        build(op, one(2**24 + 1))


def test_the_remedies_for_a_large_integer_work_and_small_ones_need_none():
    assert build("spmv", one(2**24 + 1), dtype="float64")(np.ones(1)).item() == 2**24 + 1
    assert build("spmv", one(2**24 + 1), dtype="float32")(np.ones(1, "f")).item() == 2**24
    for value in (3, 2**24, 2**40):
        assert build("spmv", one(value))(np.ones(1, "f")).item() == value


@pytest.mark.parametrize(
    ("value", "dtype"), [(2**63 - 1, np.int64), (2**64 - 1, np.uint64), (2**53 + 1, int)]
)
def test_float64_is_not_advised_for_what_it_would_round_too(value, dtype):
    with pytest.raises(sdtvm.InputError, match="would round; to allow rounding"):
        build("spmv", one(value, dtype))


def test_integers_are_checked_in_b_and_by_rebind():
    with pytest.raises(sdtvm.InputError, match="B: value 0 is 16777217"):
        build("spgemm", one(1, "f"), B=one(2**24 + 1))
    with pytest.raises(sdtvm.InputError, match="16777217"):
        build("spmv", one(1)).rebind(one(2**24 + 1))
    with pytest.raises(sdtvm.InputError, match="may reach 16,785,409"):
        build("spgemm", one(1)).rebind(one(4097))
    with pytest.raises(sdtvm.InputTypeError, match="a holds integers"):
        build("spgemm", one(1)).update_values(one(4097))
    (g := build("spgemm", one(1), dtype="float64")).update_values(one(4097))
    assert g().data.item() == 4097**2
    assert build("spmv", one(1), dtype="float32").rebind(one(2**24 + 1))(np.ones(1, "f")).item() == 2**24


def test_torchs_integers_are_exact_or_refused():
    torch = pytest.importorskip("torch")
    A = torch.tensor([[2**24 + 1]]).to_sparse()
    assert sdtvm.torch.spmm(A, torch.ones(1, 1, dtype=torch.float64)).item() == 2**24 + 1
    assert sdtvm.torch.spgemm(torch.tensor([[4097]]).to_sparse()).values().item() == 4097**2
    module = sdtvm.torch.SparseMM(one(1))
    for call in (
        lambda: sdtvm.torch.spmm(A, torch.ones(1, 1)),
        lambda: sdtvm.torch.SparseMM(A),
        lambda: module.update_values(A.values()),
        lambda: module.update_values(A),
    ):
        with pytest.raises(sdtvm.InputError, match=r"16777217, which .*float32 would round"):
            call()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_an_update_takes_the_same_pattern_in_any_order(backend, layout):
    f, new = backend.build("spmv", shuffled(unsorted())), unsorted(1)
    given = new.tobsr((1, 1)) if layout == "bsr" else new.copy().asformat(layout)
    assert_same(f(x, values=given), new @ x)
    f.update_values(given)
    assert_same(f(x), new @ x)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_every_kind_of_kernel_takes_a_sparse_matrix(is_loaded, tmp_path):
    def kernel(op, A, transpose=False, **options):
        built = build(op, A, **options)
        built.export(tmp_path / op, **{"transpose": True} if transpose else {})
        return sdtvm.load(tmp_path / op) if is_loaded else built

    old, new = shuffled(unsorted())[:30], unsorted(1)[:30]
    f = kernel("spmv", old, transpose=True)
    f.T.update_values(new.T)
    assert_same(f(x), new @ x)
    f.update_values(2 * new)
    assert_same(f.T(x[:30]), 2 * new.T @ x[:30])

    h = kernel("sddmm", old := shuffled(old), k=1)
    h.update_values(new)
    assert_same(h(np.ones((30, 1)), np.ones((40, 1))), new.toarray()[old.row, old.col])

    g = kernel("spgemm", old, B=unsorted())
    g.update_values(new, shuffled(unsorted(2)))
    assert_same(g().to_scipy().toarray(), (new @ unsorted(2)).toarray())


def test_a_module_takes_a_sparse_matrix():
    torch = pytest.importorskip("torch")
    for trainable in (False, True):
        module = sdtvm.torch.SparseMM(C := unsorted(), trainable=trainable)
        C.sort_indices()
        X, values = torch.ones(40, 1, dtype=torch.float64), torch.tensor(C.data)
        for own in (module, copy.deepcopy(module)):
            for call in (
                partial(own.update_values, values),
                partial(own, X, values),
                partial(own.sddmm, X, X),
            ):
                with pytest.raises(sdtvm.InputError, match=SORTED):
                    call()
        module.load_state_dict(module.state_dict())
        module.update_values(torch.tensor(unsorted(1).toarray()).to_sparse())
        assert_same(module(torch.tensor(x)).detach().numpy(), unsorted(1) @ x)


def test_a_matrix_that_requires_a_gradient_gives_new_values_only_under_no_grad():
    torch = pytest.importorskip("torch")
    f, A = build("spmv", unsorted()), torch.tensor(unsorted(1).toarray()).to_sparse().requires_grad_()
    with pytest.raises(sdtvm.InputError, match=r"requires a gradient.*values\.detach\(\)"):
        f.update_values(A)
    with torch.no_grad():
        f.update_values(A)
    assert_same(f(x), unsorted(1) @ x)


def test_repeats_are_matched_in_their_order():
    h = build("sddmm", sp.coo_array(([0.0] * 3, ([0, 1, 0], [0, 0, 0]))), k=1)
    h.update_values(sp.coo_array(([5.0, 6.0, 7.0], ([1, 0, 0], [0, 0, 0]))))
    assert h(np.ones((2, 1)), np.ones((1, 1))).tolist() == [6, 5, 7]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (sp.eye_array(4), r"its shape is \(4, 4\), not \(3, 3\)"),
        (sp.eye_array(3, k=1), "it stores 2 entries, not 3"),
        (sp.csr_array(np.eye(3)[::-1]), "its entries lie elsewhere"),
        (0.1 * sp.eye_array(3), "0.1, which float32 would round"),
        (1j * sp.eye_array(3), "float32 would drop its imaginary parts"),
    ],
)
def test_an_update_that_is_refused_changes_nothing(other, cause):
    f = build("spmv", sp.eye_array(3, dtype="f"))
    with pytest.raises(sdtvm.InputError, match=cause):
        f.update_values(other)
    assert f(np.ones(3, "f")).tolist() == [1, 1, 1]


def test_a_dtype_that_was_named_rounds_updates_too():
    f = build("spmv", sp.eye_array(3), dtype="float16")
    f.update_values(0.1 * sp.eye_array(3))
    assert f(np.ones(3, "e"))[0] == np.float16(0.1)


def by_hand(C):
    first = C.indptr[np.argmax(np.diff(C.indptr) > 1)]
    for array in (C.indices, C.data):
        array[[first, first + 1]] = array[[first + 1, first]]


@pytest.mark.parametrize("sort", [abs, lambda C: spsolve(C, x), lambda C: C.T.sort_indices(), by_hand])
def test_a_matrix_that_was_sorted_in_place(sort):
    C = unsorted()
    f, g = build("spmv", C), build("spgemm", C)
    f.T  # noqa: B018
    sort(C)
    for kernel in (f, f.T, g):
        with pytest.raises(sdtvm.InputError, match=SORTED):
            kernel.update_values(2 * C.data)
    C.data *= 2
    for kernel in (f.T, g):
        kernel.update_values(C.data)
    assert_same(f(x), C @ x)
    assert_same(g().to_scipy().toarray(), (C @ C).toarray())


@pytest.mark.parametrize("make", [unsorted, lambda: shuffled(unsorted()), lambda: unsorted().T])
def test_calls_notice_it_too(make):
    C = make()
    f, h = build("spmv", C), build("sddmm", C, k=1)
    f(x, values=C.data)
    C.sum_duplicates()
    assert_same(f(x, values=C.data), C @ x)
    for call in (lambda: f(x, values=C.data.copy()), lambda: h(x[:, None], x[:, None])):
        with pytest.raises(sdtvm.InputError, match=SORTED):
            call()
    assert_same(f.rebind(C)(x, values=C.data.copy()), C @ x)


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_a_matrix_that_was_sorted_and_is_gone(layout):
    C = unsorted().asformat(layout)
    f, data = build("spmv", C), weakref.ref(C.data)
    C = abs(C)
    assert data() is None
    for call in (f.update_values, lambda values: f(x, values=values)):
        with pytest.raises(sdtvm.InputError, match=SORTED):
            call(C.data)


def test_a_later_change_of_pattern_does_not_hide_the_sorting():
    f = build("spmv", C := unsorted())
    values = abs(C).data
    C.data[0] = 0
    C.eliminate_zeros()
    with pytest.raises(sdtvm.InputError, match=SORTED):
        f.update_values(values)


def test_arrays_keep_their_order_where_the_matrix_no_longer_has_the_kernels_entries():
    repeated = sp.coo_array(([1.0, 2.0, 3.0], ([1, 0, 1], [0, 0, 0])))
    f, h = build("spmv", repeated), build("sddmm", C := unsorted(), k=1)
    repeated.sum_duplicates()
    f.update_values(np.array([10.0, 20.0, 30.0]))
    assert f(np.ones(1)).tolist() == [20, 40]
    C.indices[:] = 0
    assert_same(h(np.ones((40, 1)), np.ones((40, 1))), C.data)


@pytest.mark.slow
def test_a_view_that_is_gone_and_a_session():
    C = unsorted()
    f, session = build("spmv", C.T), sdtvm.tune("spmv", C, target="llvm", max_trials=1)
    C.sort_indices()
    for kernel in (f, session.build()):
        with pytest.raises(sdtvm.InputError, match=SORTED):
            kernel(x, values=2 * C.data)


def test_a_matrix_that_kept_its_order_takes_arrays_and_is_not_kept_alive():
    C = unsorted().sorted_indices().tocoo()
    C.has_canonical_format = False
    f = build("spmv", C)
    C.sum_duplicates()
    f.update_values(2 * C.data)
    assert_same(f(x), 2 * C @ x)
    data, C = weakref.ref(C.data), None
    gc.collect()
    assert data() is None


def test_real_gpu_matrix_that_cupy_sorted(gpu):
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    host = unsorted()
    C = sparse.csr_matrix(tuple(map(cupy.array, (host.data, host.indices, host.indptr))), host.shape)
    f = gpu.build("spmv", C)
    f.update_values(C.data)
    C.sort_indices()
    with pytest.raises(sdtvm.InputError, match=SORTED):
        f.update_values(2 * C.data)
    f.update_values(C.data)
    assert_same(f(x), host @ x)
    f.update_values(2 * C)
    assert_same(f(x), 2 * host @ x)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4"])
def test_a_big_endian_diagonal_matrix(dtype):
    A = sp.dia_array((np.array([[1, 2, 3]]), [0]), (3, 3))
    A.data = A.data.astype(dtype)
    f = build("spmv", A)
    assert f(np.ones(3, f.dtype)).tolist() == [1, 2, 3]


def test_remedies_lead_to_what_was_meant():
    with pytest.raises(sdtvm.InputTypeError, match=r"pass X.real and X.imag"):
        build("spmv", sp.eye_array(3))(np.ones(3, complex))
    with pytest.raises(sdtvm.InputTypeError, match=r"SparseMM.from_edge_index if it is an edge_index"):
        build("spmv", np.array([[0, 1, 2], [1, 2, 0]]))

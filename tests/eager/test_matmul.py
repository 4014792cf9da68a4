"""sdtvm.matmul with a dense right side."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.eager import product
from sdtvm.testing.awkward import AWKWARD, even, mixed, shuffled, with_lengths
from tests.support.compare import assert_same, reference, rounding
from tests.support.matrices import million_row, operand

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

slow = pytest.mark.slow


def assert_multiplies(library, A, k, index=np.int32, note=""):
    X = operand(A, k, A.dtype)
    Y = sdtvm.matmul(library.csr(A, index), given := library.dense(X))
    assert type(Y) is type(given)
    assert_same(library.host(Y), reference(A, X), A.dtype, note=note)


@pytest.mark.parametrize(
    ("k", "index"),
    [(32, np.int64), pytest.param(None, np.int32, marks=slow), pytest.param(7, np.int32, marks=slow)],
)
def test_awkward_matrices(library, k, index):
    for name, make in AWKWARD.items():
        if (A := make()).format == "csr":
            assert_multiplies(library, A, k, index, name)


@slow
@pytest.mark.parametrize("k", [0, 1, 3, 44, 47, 128, 300, 602])
def test_any_width(library, k):
    assert_multiplies(library, with_lengths([0, 3, 700, 17, 1, 40], 23), k)


@slow
def test_rows_of_any_lengths(library):
    rng = np.random.default_rng(0)
    for scale in (1, 10, 100, 1000):
        lengths = np.minimum(rng.pareto(1.2, 60) * scale, 5000).astype(int) * (rng.random(60) < 0.7)
        assert_multiplies(library, with_lengths(lengths, 50), 32)
    assert_multiplies(library, million_row(), None)


@slow
def test_reals_keep_their_precision_and_repeat_bit_for_bit(library):
    rng, A = np.random.default_rng(1), mixed().copy()
    A.data, X = rng.uniform(-1, 1, A.nnz), rng.uniform(-1, 1, (A.shape[1], 6))
    first, second = (library.host(sdtvm.matmul(library.csr(A), library.dense(X))) for _ in range(2))
    assert_same(first, reference(A, X), np.float64, rounding(A, X))
    assert first.tobytes() == second.tobytes()


def test_csr_is_read_in_place(library, monkeypatch):
    monkeypatch.setattr("sdtvm.api.dense_product", None)
    assert_multiplies(library, mixed(), 32, np.int64)


def test_new_sizes_compile_nothing(library):
    assert_multiplies(library, even(), 32, np.int64)
    compiled = product._product_launch.cache_info().misses, product._check_launch.cache_info().misses
    assert_multiplies(library, with_lengths([900, 2] * 40, 3000), 32, np.int64)
    assert compiled == (
        product._product_launch.cache_info().misses,
        product._check_launch.cache_info().misses,
    )


FAULTS = [
    ("indices", 5, 97, r"\[5\] is 97"),
    ("indices", -1, -1, r"\] is -1"),
    ("indices", 700, 1 << 30, r"\[700\] is 1073741824"),
    ("indices", 3, (1 << 32) + 1, r"\[3\] is 4294967297"),
    ("indptr", 0, -(1 << 30), r"\[0\] is -1073741824"),
    ("indptr", 40, 1 << 30, r"decreases: indptr\[41\]"),
    ("indptr", 40, -5, r"decreases: indptr\[40\]"),
    ("indptr", 40, 1 << 40, r"decreases: indptr\[41\]"),
    ("indptr", -1, 1 << 30, "past the"),
]


@pytest.mark.parametrize("index", [np.int64, pytest.param(np.int32, marks=slow)])
def test_a_fault_is_named_and_spoils_no_later_call(library, index):
    A = even()
    for name, place, number, message in FAULTS:
        if number <= np.iinfo(index).max:
            (array := getattr(A, name).astype(np.int64))[place] = number
            with pytest.raises(sdtvm.InputError, match=message):
                sdtvm.matmul(library.csr(A, index, **{name: array}), library.dense(operand(A, 32)))
            assert_multiplies(library, A, 32, index)


@slow
def test_strided_and_misaligned_operands(library):
    A, X = library.csr(mixed()), operand(mixed(), 32)
    misaligned = library.dense(np.concatenate([X.ravel()[:1], X.ravel()]))[1:].reshape(X.shape)
    for given in (misaligned, library.dense(X.T.copy()).T):
        assert_same(library.host(sdtvm.matmul(A, given)), reference(mixed(), X))


@slow
def test_other_matrices_are_converted_and_go_where_x_is(library):
    X, A = operand(mixed(), 32), mixed()
    product = sdtvm.build("spgemm", sp.eye_array(A.shape[0], dtype=np.float32), B=A)()
    for given in (A, shuffled(A), A.tocsc(), A.astype(np.int64), A.copy().tolil(), product):
        assert_same(library.host(sdtvm.matmul(given, library.dense(X))), reference(A, X))
    assert_same(sdtvm.matmul(library.csr(A), X), reference(A, X))


@slow
def test_threads_call_at_once(library):
    def multiply(seed):
        for turn in range(5):
            assert_multiplies(library, with_lengths([seed * 200, turn, 30] * 5, 40, seed), 32, np.int64)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(multiply, range(8)))


@pytest.mark.parametrize(
    ("A", "X", "message"),
    [
        (even(), np.ones((5, 97), np.float32), r"expects X of shape \(97,\) or \(97, k\).*pass X.T"),
        (even(), np.ones((97, 2, 2), np.float32), "one row for each column"),
        (even(), np.ones(97), "A is float32 and X is float64; convert X to float32"),
        (even(), [1.0] * 97, "must be a dense NumPy"),
        (np.eye(3), np.ones(3), "expected a SciPy, torch or CuPy sparse matrix"),
        (sp.csr_array([[2**24 + 1]]), np.ones(1, np.float32), "would round"),
    ],
)
def test_bad_operands_are_refused(A, X, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.matmul(A.copy(), X)


@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_a_gradient_is_not_dropped_silently(library):
    A, X = library.csr(even()), library.dense(operand(even(), 32))
    for operands in ((A.clone().requires_grad_(), X), (A, X.clone().requires_grad_())):
        with pytest.raises(sdtvm.InputError, match="requires a gradient"):
            sdtvm.matmul(*operands)
        with library.module.no_grad():
            assert library.module.equal(sdtvm.matmul(*operands), sdtvm.matmul(A, X))


@pytest.mark.parametrize("library", ["torch cuda"], indirect=True)
def test_it_runs_on_the_callers_stream_and_refuses_a_capture(library):
    torch, A, X = library.module, library.csr(mixed()), library.dense(operand(mixed(), 32))
    expected = sdtvm.matmul(A, X)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(X)
        torch.cuda._sleep(20_000_000)
        assert torch.equal(sdtvm.matmul(A, late.add_(X)), expected)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        X.add_(0)
        with pytest.raises(sdtvm.InputError, match="a CUDA graph cannot hold matmul"):
            sdtvm.matmul(A, X)


@slow
@pytest.mark.parametrize("library", ["scipy", "torch", "emulated", "torch cuda"], indirect=True)
def test_half_precision_is_added_up_in_float32(library):
    A = with_lengths([6000, 0, 3], 5).copy()
    A.data = np.ones(A.nnz, np.float16)  # in its own dtype the first sum would stop at 2048
    matrix = library.csr(A) if library.is_torch else A
    Y = library.host(sdtvm.matmul(matrix, library.dense(np.ones((5, 8), np.float16))))
    assert_same(Y, np.repeat([[6000], [0], [3]], 8, axis=1), np.float16)

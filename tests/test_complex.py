"""Complex kernels: conjugates, operands and refusals. The conformance suite runs each strategy."""

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.analysis.intake import matrix_of
from sdtvm.programs.packing import UNIFORM
from sdtvm.runtime.binary import Variant
from sdtvm.testing.awkward import even, shuffled, whole_numbers
from tests.support.compare import assert_same, reduced, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand, with_numbers
from tests.support.plans import varied_plans
from tests.support.products import assert_product, product_of

C64, C128 = np.complex64, np.complex128
A = with_numbers(even(), C128)
x, y = operand(A, None, C128), operand(A.T, None, C128)
places = pytest.mark.parametrize("gpu", [None, EmulatedGpu()], ids=["host", "gpu"])


@places
@pytest.mark.parametrize(
    ("given", "wanted"), [(C128, C128), (C128, C64), (C64, C128), ("f", C128), ("i", C64)]
)
def test_values_are_converted_where_they_lie(gpu, given, wanted):
    B = with_numbers(A, given)
    assert_same(np.asarray(matrix_of(B, wanted, gpu=gpu).values), B.data, wanted)


@places
def test_no_part_is_dropped_or_overflows(gpu):
    with pytest.raises(sdtvm.InputTypeError, match=r'float64 would drop its imag.*dtype="complex128"'):
        matrix_of(A, "float64", gpu=gpu)
    with pytest.raises(sdtvm.InputError, match=r"value 1 is .*too large for complex64"):
        matrix_of(sp.csr_array([[1, 1 + 1e39j]]), C64, gpu=gpu)


def test_the_conjugate_transpose_shares_values_and_memory(backend):
    B = shuffled(A)
    f, changed = backend.build("spmv", B), with_numbers(B, C128, seed=8)
    H = f.H
    assert (H.shape, H.H, H.conj(), H._executor) == (A.shape[::-1], f, f.T, f.T._executor)
    for _ in range(2):  # the second call takes the native path
        assert_same(H(y), reference(B.conj().T, y), C128)
        assert_same(H.T(x, alpha=1j), 1j * reference(B.conj(), x), C128)
    assert_same(H(y, values=changed.data), reference(changed.T, y), C128)
    f.update_values(changed.data)
    assert_same(H(y), reference(changed.conj().T, y), C128)
    for values in (B.data, B.T):
        H.update_values(values)
        assert_same(H(y), reference(B.T, y), C128)
        assert_same(f(x), reference(B.conj(), x), C128)
        f.update_values(changed)
    assert_same(H.rebind(A)(x), reference(A, x), C128)


def test_a_real_kernel_is_its_own_conjugate():
    f = sdtvm.build("spmv", even(), target="llvm")
    assert (f.conj(), f.H) == (f, f.T)
    with pytest.raises(sdtvm.InputTypeError, match=r"alpha must be a real number.*a complex dtype"):
        f(operand(A, None), alpha=1j)


@pytest.mark.parametrize("dtype", [C64, C128])
def test_a_real_scalar_makes_no_nan_of_inf(backend, dtype):
    f, out = (
        backend.build("spmv", sp.csr_array(np.ones((1, 2), dtype))),
        np.array([complex(1, np.inf)], dtype),
    )
    huge = np.full(2, complex(np.finfo(dtype).max, 1), dtype)
    assert f(huge)[0] == complex(np.inf, 2)
    assert f(np.ones(2, dtype), out=out, alpha=2 + 0j, beta=-1)[0] == complex(3, -np.inf)


@pytest.mark.slow
def test_an_export_of_either_conjugate(backend, tmp_path):
    if backend.is_emulated:
        pytest.skip("an export opens a real device")
    f = backend.build("spmv", A)
    for number, (kernel, matrix) in enumerate([(f, A), (f.conj(), A.conj())]):
        kernel.export(path := tmp_path / f"{number}.sdtvm", transpose=True)
        loaded = sdtvm.load(path)
        assert_same(loaded(x, alpha=1j), 1j * reference(matrix, x), C128)
        assert_same(loaded.H(y), reference(matrix.conj().T, y), C128)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "k"), [(C64, 8), (C128, 3)])
def test_a_mean_and_an_epilogue(backend, dtype, k):
    steps = ["row_scale", lambda y, by: T.if_then_else(y == 0, y, 2 * y / by - 1), "bias"]
    f, X = backend.build("spmm", A, k=k, dtype=dtype, reduce="mean", epilogue=steps), operand(A, k, dtype)
    # The square of the divisor would overflow.
    size = np.finfo(dtype).max ** 0.75
    scale, by, bias = (whole_numbers(n, dtype, seed) for seed, n in enumerate((A.shape[0], k, k)))
    mean = reduced(A, X, "mean") * scale[:, None]
    expected = np.where(mean == 0, 0, 2 * mean / by - 1) + bias
    Y = f(X, row_scale=scale * size, by=by * size, bias=bias)
    assert_same(Y, expected, dtype, slack=1000 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [C64, C128])
def test_equal_values_whose_real_part_is_zero(backend, dtype):
    B, X = A.astype(dtype), operand(A, 8, dtype)
    B.data[:] = 2j
    f = backend.build("spmm", B, k=8, plan=varied_plans("column_tiles", backend.target, 8, X.dtype.name)[0])
    assert UNIFORM in f._program.arguments
    assert_same(f.conj()(X), reference(B.conj(), X), dtype)


@pytest.mark.slow
def test_widths_other_than_the_tuned_one(backend):
    f = backend.build("spmm", A, k=8, dtype=C64, epilogue="bias")
    for k in (0, 3, 44):
        X, bias = operand(A, k, C64), whole_numbers(k, C64)
        assert_same(f(X, alpha=1j, bias=bias), 1j * reference(A, X) + bias, C64)


@pytest.mark.slow
def test_a_users_operator(backend):
    op = sdtvm.Operator(
        "squares", term=lambda a, x: (a - x) * (a - x) * 0.1, combine=lambda s, t: s + t, identity=0
    )
    coo, expected = A.tocoo(), np.zeros(A.shape[0], C128)
    np.add.at(expected, coo.row, (coo.data - x[coo.col]) ** 2)
    assert_same(backend.build(op, A)(x), expected / 10, C128, slack=1e-12)


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("spmm", {"reduce": "max"}, 'reduce="max" compares numbers'),
        ("spmm", {"reduce": "min"}, "no order"),
        ("spmm", {"epilogue": ["bias", "relu"]}, "relu has no meaning in complex128"),
        ("spmm", {"epilogue": lambda y: T.exp(y)}, "have no exp"),
        ("spmm", {"epilogue": lambda y: T.Select(y > 0, y, -y)}, "have no order"),
        ("spmm", {"epilogue": lambda y: y * T.float64(2), "dtype": C64}, "would drop an imaginary part"),
        ("spmm", {"epilogue": lambda y: 1j * y}, "pass 1j as an operand"),
        ("spmm", {"precision": "tf32"}, "the dtype is complex128"),
        ("spmm", {"strategy": "tensor_tiles"}, "not complex128"),
        (sdtvm.Operator("least", term=lambda a, x: a + x, combine=T.min, identity=np.inf), {}, "no order"),
        (sdtvm.Attention(heads=1, width=8), {}, "no order"),
    ],
)
def test_what_has_no_meaning_is_refused(op, options, cause):
    with pytest.raises(sdtvm.Error, match=cause):
        sdtvm.build(op, A, target="cuda -arch=sm_90", **options)


def test_operands_of_another_dtype_are_refused():
    f = sdtvm.build("spmv", A, target="llvm")
    with pytest.raises(sdtvm.InputTypeError, match=r"X is float64.*convert X to complex128$"):
        f(x.real)
    with pytest.raises(sdtvm.InputError, match=r"beta=1j scales the old contents"):
        f(x, beta=1j)
    with pytest.raises(sdtvm.InputError, match=r'complex64 would round; build with dtype="complex128"'):
        sdtvm.build("spmv", A.astype(C64), target="llvm").update_values(A * (1 + 0.1j))


def test_numpy_aligns_only_the_parts(backend):
    f, out = backend.build("spmv", A), np.zeros(2 * len(y) + 1)[1:].view(C128)
    shifted = np.hstack([0, x.view(float)])[1:].view(C128)
    assert shifted.ctypes.data % 16 == out.ctypes.data % 16 == 8
    for _ in range(2):
        assert_same(f(shifted, out=out), reference(A, x), C128)


def test_a_gpu_loads_a_number_at_once():
    source = sdtvm.build("spmv", A, target="cuda -arch=sm_90", strategy="row_split").source
    assert "*(double2*)(own_X + " in source
    assert "own_X[" not in source


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["column_tiles", "padded_bins", "balanced_panels"])
def test_a_first_plan_has_the_registers_that_it_needs(strategy):
    plan = varied_plans(strategy, "cuda -arch=sm_90", 1, "complex128")[0]
    f = sdtvm.build("spmv", A, target="cuda -arch=sm_90", plan=plan)
    assert " 0 bytes spill stores" in f._executor.binaries[Variant(1, 1).name].log


def test_lazily_conjugated_and_negated_tensors(backend):
    torch = pytest.importorskip("torch")
    device = "cuda" if backend.target == "cuda" else "cpu"
    f, X, expected = backend.build("spmv", A), torch.tensor(x, device=device), reference(A, x)
    f(X, out=f(X))
    for lazily in (torch.conj, torch._neg_view):
        given = lazily(lazily(X).clone())
        assert given.is_conj() or given.is_neg()
        out = lazily(torch.ones(len(y), dtype=X.dtype, device=device) * 1j)
        old = out.numpy(force=True).copy()
        assert_same(f(given).numpy(force=True), expected, C128)
        assert_same(f(X, out=out, beta=2).numpy(force=True), expected + 2 * old, C128)
        values = lazily(lazily(torch.tensor(A.data, device=device)).clone())
        assert_same(f(X, values=values).numpy(force=True), expected, C128)
        indices = (torch.tensor(own, device=device) for own in (A.indptr, A.indices))
        W = torch.sparse_csr_tensor(*indices, values, A.shape)
        assert_same(sdtvm.matmul(W, given).numpy(force=True), expected, C128)


@pytest.mark.parametrize(("dtype", "k"), [(C128, None), (C64, 6)])
def test_one_product(dtype, k):
    B, X = with_numbers(A, dtype), operand(A, k, dtype)
    for matrix in (B, B.tocsc(), with_numbers(A, np.int8)):
        assert_same(sdtvm.matmul(matrix, X), reference(matrix, X), dtype)
    with pytest.raises(sdtvm.InputTypeError, match=f"A is {B.dtype} and X is {X.real.dtype}"):
        sdtvm.matmul(B, X.real)
    with pytest.raises(sdtvm.InputTypeError, match=f"convert A to {X.dtype}"):
        sdtvm.matmul(even(), X)


@pytest.mark.slow
def test_set_up_where_the_matrix_lies(place):
    B = shuffled(A)
    f = place.build("spmv", B)
    assert_same(f.H(y), reference(B.conj().T, y), C128)
    assert_product(place.build("spgemm", B, B=A.T)(), product_of(B, A.T), C128)


def test_a_sparse_product_with_repeats_and_new_values(backend):
    B = with_numbers(shuffled(even().T), C128, seed=4)
    f = backend.build("spgemm", A, B=B)
    assert_product(f(), product_of(A, B), C128)
    f.update_values(b=1j * B.data)
    assert_product(f(), product_of(A, 1j * B), C128)
    assert_product(sdtvm.matmul(A, B.tocsr()), product_of(A, B), C128)
    with pytest.raises(sdtvm.InputTypeError, match="A is taken as complex64 and B is complex128"):
        backend.build("spgemm", A.astype(C64), B=B)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("spmv", {}),
        (
            "spmm",
            {"k": 4, "dtype": C64, "reduce": "mean", "epilogue": lambda y, bias: 0.1 * y * y + bias / y},
        ),
        ("sddmm", {"k": 4, "dtype": C64}),
        ("spgemm", {"B": A.T}),
    ],
)
def test_tuning_checks_and_accepts_each_plan(backend, op, options):
    if backend.is_emulated:
        pytest.skip("a measuring process opens a real device")
    session = sdtvm.tune(op, A, target=backend.target, max_trials=2, **options)
    assert [trial.error for trial in session.trials] == [None, None]

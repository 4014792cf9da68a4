"""The solvers, beside SciPy's."""

import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg as scipys

import sdtvm
from sdtvm.linalg import bicgstab, cg
from tests.support.fused import dominant, numbers

A, B = dominant(), numbers(150)
both = pytest.mark.parametrize("solve", [cg, bicgstab])
without_emulator = pytest.mark.parametrize("site", ["cpu", "real_gpu"], indirect=True)


def line(size):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")


def residual(matrix, x, b=B):
    return np.linalg.norm(matrix @ x - b) / np.linalg.norm(b)


@both
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_it_stops_at_scipys_iteration(site, solve, dtype):
    matrix, b = dominant(dtype=dtype, is_hermitian=solve is cg), numbers(150, dtype)
    expected, _ = getattr(scipys, solve.__name__)(matrix, b, rtol=1e-4)
    x, info = site.call(solve, matrix, b, rtol=1e-4)
    assert (info, type(info), x.dtype) == (0, int, dtype)
    assert np.allclose(x, expected, rtol=0, atol=1e-13)
    assert np.array_equal(x, site.call(solve, site.place.build("spmv", matrix), b, rtol=1e-4)[0])


@both
@without_emulator
@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("kind", ["jacobi", "matrix", "kernel", "operator"])
def test_preconditioners(site, solve, kind, is_large):
    if is_large:
        site.all_are_large()
    inverse = sp.diags_array(1 / A.diagonal(), format="csr")
    kernel = site.place.build("spmv", inverse)

    class Operator:
        matvec = staticmethod(kernel)

    M = {"jacobi": "jacobi", "matrix": inverse, "kernel": kernel, "operator": Operator()}[kind]
    wanted, _ = getattr(scipys, solve.__name__)(A, B, B, rtol=1e-9, M=inverse)
    for operator in (A, site.place.build("spmv", A).as_linear_operator()):
        x, info = site.call(solve, operator, B, B, rtol=1e-9, M=M)
        assert info == 0
        assert np.allclose(x, wanted, rtol=0, atol=1e-14)


def test_kernels_take_turns_with_the_fused_launches(site):
    site.all_are_large()
    x, info = site.call(cg, A, B, rtol=1e-3, M=site.place.build("spmv", sp.eye_array(150, format="csr")))
    assert info == 0
    assert np.allclose(x, scipys.cg(A, B, rtol=1e-3)[0], rtol=0, atol=1e-14)


@both
@without_emulator
def test_the_callback_sees_scipys_iterates(site, solve):
    seen, expected = [], []
    site.call(solve, A, B, callback=lambda x: seen.append(site.get(x)))
    getattr(scipys, solve.__name__)(A, B, callback=lambda x: expected.append(x.copy()))
    assert len(seen) == len(expected) > 2
    assert np.allclose(seen, expected, rtol=0, atol=1e-14)


@without_emulator
def test_a_callback_that_spoils_the_matrix_does_not_reach_the_solve(site):
    matrix = A.copy()
    x, _ = site.call(cg, matrix, B, callback=lambda _: matrix.indices.fill(2**31 - 1))
    assert residual(A, x) < 1e-5


@both
@without_emulator
def test_limits_and_tolerances(site, solve):
    for options in ({"maxiter": 2}, {"rtol": 0, "atol": 1e-2}, {"rtol": 2}, {"rtol": 0, "maxiter": 9}):
        x, info = site.call(solve, A, B, **options)
        expected, wanted = getattr(scipys, solve.__name__)(A, B, **options)
        assert info == wanted
        assert np.allclose(x, expected, rtol=0, atol=1e-13)


@both
@without_emulator
def test_a_zero_right_hand_side_gives_zero(site, solve):
    x, info = site.call(solve, A, 0 * B, B)
    assert (info, np.count_nonzero(x)) == (0, 0)
    assert site.call(solve, sp.csr_array((0, 0)), B[:0])[1] == 0


@both
@without_emulator
def test_an_exact_solution_meets_any_tolerance(site, solve):
    x, info = site.call(solve, sp.eye_array(150), B, rtol=0)
    assert (info, x.tolist()) == (0, B.tolist())


@both
@without_emulator
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_what_is_not_finite_ends_the_solve(site, solve, number):
    spoilt, b = A.copy(), B.copy()
    spoilt.data[7] = b[7] = number
    assert site.call(solve, spoilt, B, maxiter=10**15)[1] == -1
    assert site.call(solve, A, B, b, maxiter=10**15)[1] == -1
    with pytest.raises(sdtvm.InputError, match="b holds NaN or inf"):
        site.call(solve, A, b)


@without_emulator
def test_conjugate_gradients_needs_a_definite_matrix_of_either_sign(site):
    x, info = site.call(cg, -A, B)
    assert info == 0
    assert residual(-A, x) < 1e-5
    for matrix in (line(150) - sp.eye_array(150), sp.csr_array((150, 150))):
        x, info = site.call(cg, matrix, B, maxiter=10**15)
        assert (info, np.isfinite(x).all()) == (-2, True)


@without_emulator
def test_bicgstab_breaks_down_as_scipys_does(site):
    for rows, code in (([[0, 1.0], [-1, 0]], -11), ([[1, 0, 1.0], [1, 1, 0], [0, 1, 1]], -10)):
        matrix, b = sp.csr_array(rows), np.eye(len(rows))[0]
        assert site.call(bicgstab, matrix, b)[1] == scipys.bicgstab(matrix, b)[1] == code


@both
@without_emulator
def test_a_recurrence_that_converges_alone_is_no_success(site, solve):
    matrix, b = line(1000).astype("f"), numbers(1000, "f") + 1
    x, info = site.call(solve, matrix, b, rtol=1e-6)
    assert residual(matrix.astype(float), x, b) > 1e-3
    assert info != 0


def test_scipy_reports_that_as_a_success():
    assert scipys.cg(line(1000).astype("f"), numbers(1000, "f") + 1, rtol=1e-6)[1] == 0


@both
@without_emulator
@pytest.mark.parametrize(("side", "dtype", "rtol"), [(64, "f", 1e-5), (128, "d", 1e-12)])
def test_success_means_that_the_true_residual_meets_the_tolerance(site, solve, side, dtype, rtol):
    """The recurrence ends at a few times the tolerance. A restart reaches it, but only in float64."""
    matrix, b = sp.kronsum(line(side), line(side), format="csr").astype(dtype), np.ones(side**2, dtype)
    x, info = site.call(solve, matrix, b, rtol=rtol)
    left = residual(matrix.astype(float), x, b) / rtol
    assert (info == 0 and left < 1.05) if dtype == "d" else (info > 0 and 1 < left < 6)


@without_emulator
def test_restarts_share_maxiter(site):
    matrix, b, seen = sp.kronsum(line(64), line(64), format="csr").astype("f"), np.ones(4096, "f"), []
    _, whole = site.call(cg, matrix, b, callback=seen.append)
    assert whole == len(seen)
    assert site.call(cg, matrix, b, maxiter=whole - 1)[1] == whole - 1


@without_emulator
def test_a_zero_on_jacobis_diagonal_is_named(site):
    with pytest.raises(sdtvm.InputError, match="diagonal of A"):
        site.call(cg, A - sp.diags_array(A.diagonal() * (np.arange(150) == 99)), B, M="jacobi")


@without_emulator
@pytest.mark.parametrize("is_large", [False, True])
def test_ctrl_c_ends_a_long_solve(site, ctrl_c, is_large):
    """With no tolerance, this one would make five million iterations."""
    if is_large:
        site.all_are_large()
    kernel, b = site.place.build("spmv", line(500_000)), numbers(500_000)
    site.call(cg, kernel, b, maxiter=1)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        site.call(cg, kernel, b, rtol=0)
    assert site.call(cg, kernel, b, maxiter=3)[1] == 3


def test_arguments_as_scipy_takes_them():
    whole, b = (10 * A).astype(int), np.arange(150)
    for matrix, given, x0 in ((whole, list(b), "Mb"), (whole.toarray(), b[:, None], np.ones((150, 1)))):
        x, info = cg(matrix, given, x0, rtol=1e-10)
        assert (info, x.shape, x.dtype) == (0, (150,), np.float64)
        assert residual(whole, x, b) < 1e-10


def test_an_operator_that_holds_a_kernel_is_not_taken_for_it():
    kernel = sdtvm.build("spmv", A, target="llvm")

    class Shifted(type(kernel.as_linear_operator())):
        def matvec(self, x):
            return self.kernel @ x + 5 * x

    assert residual(A + 5 * sp.eye_array(150), cg(Shifted(kernel), B)[0]) < 1e-5


@pytest.mark.parametrize("scale", [1e-6, 0.01, 1, 1e6])
def test_no_tolerance_ends_with_the_best_answer(scale):
    x, info = cg(scale * A, B, rtol=0)
    assert 0 < info < 150
    assert residual(scale * A, x) < 1e-14


def test_torchs_operands():
    torch = pytest.importorskip("torch")
    dense, b = torch.tensor(A.toarray(), dtype=torch.float32), torch.tensor(B)
    x, info = cg(dense, b, rtol=0, atol=1e-9 * b.norm(), M="jacobi")
    assert info == 0
    assert residual(dense.numpy(), x.numpy()) < 1e-9
    for matrix, message in ((dense.to_sparse().requires_grad_(), "A.detach"), (A.toarray(), "alike")):
        with pytest.raises(sdtvm.InputError, match=message):
            cg(matrix, b)


class ShortDiagonal:
    matvec, diagonal = A.dot, staticmethod(lambda: np.ones(1))


def test_a_loaded_kernel_and_a_narrower_one_serve(tmp_path):
    narrow = A.astype("f")
    sdtvm.build("spmv", narrow, target="llvm").export(tmp_path / "a.sdtvm")
    for kernel in (sdtvm.build("spmv", narrow, target="llvm"), sdtvm.load(tmp_path / "a.sdtvm")):
        x, info = cg(kernel, B.astype("f"))
        assert (info, x.dtype) == (0, np.float32)
        assert residual(narrow, x) < 2e-5
    assert residual(narrow, cg(sdtvm.build("spmv", narrow, target="llvm"), B, rtol=1e-12)[0]) < 1e-12


def test_host_vectors_and_cupys_on_the_real_gpu(gpu):
    cupy, kernel = pytest.importorskip("cupy"), gpu.build("spmv", A)
    x, _ = cg(kernel, B, M=scipys.aslinearoperator(sp.eye_array(150)))
    with cupy.cuda.Stream(non_blocking=True):
        y, _ = cg(kernel, cupy.asarray(B), M="jacobi")
        assert max(residual(A, x), residual(A, y.get())) < 1e-5
    with pytest.raises(sdtvm.InputError, match="put both in one place"):
        cg(sdtvm.build("spmv", A, target="llvm"), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"A": "graph.mtx"}, "A must be a matrix"),
        ({"b": np.ones((150, 2))}, "solve for each column"),
        ({"b": 1e-200 * B}, "scale"),
        ({"x0": B[1:]}, "x0 has the shape"),
        ({"M": "ilu"}, "M must be None"),
        ({"M": abs}, "LinearOperator"),
        ({"A": scipys.aslinearoperator(A), "M": "jacobi"}, "no diagonal"),
        ({"M": scipys.LinearOperator(A.shape, lambda r: 1j * r, dtype=float)}, "is complex"),
        ({"A": ShortDiagonal(), "M": "jacobi"}, r"diagonal of A is a numpy array of shape \(1,\)"),
        ({"rtol": -1}, "rtol must be"),
        ({"atol": np.nan}, "atol must be"),
        ({"maxiter": 0}, "maxiter must be at least 1"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(sdtvm.InputError, match=message):
        cg(**{"A": A, "b": B} | options)


def test_a_kernel_with_an_epilogue_is_refused():
    with pytest.raises(sdtvm.InputError, match="plain product"):
        cg(sdtvm.build("spmv", A, target="llvm", epilogue="relu"), B)

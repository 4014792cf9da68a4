"""A kernel in SciPy's and CuPy's solvers."""

import math
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as scipy_solvers
from tvm.script import tirx as T

import sdtvm
from sdtvm.runtime.gpu import Gpu
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same

# SciPy's lsmr starts from 1e100, which it compares with float32 numbers.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast:RuntimeWarning:scipy")

ROWS, COLS = 120, 70
DTYPES = ["float32", "float64"]
TOLERANCE = {"float32": 1e-5, "float64": 1e-10}


def rectangle():
    """Small whole numbers, so that products are exact, on a diagonal that makes it well conditioned."""
    random = np.random.default_rng(0)
    dense = random.integers(-2, 3, (ROWS, COLS)) * (random.random((ROWS, COLS)) < 0.05)
    dense[range(COLS), range(COLS)] = [*[12] * (COLS - 3), 30, 40, 50]
    return sp.csr_array(dense.astype(np.float64))


def square():
    return rectangle()[:COLS]


def symmetric():
    """Positive definite, with three eigenvalues well above the rest."""
    return sp.csr_array(square() + square().T)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(1).integers(-4, 5, shape).astype(dtype)


@dataclass(frozen=True)
class Place:
    """Where the kernel runs, and the library that holds the vectors."""

    target: str
    arrays: ModuleType
    solvers: ModuleType

    def build(self, A, op="spmv", dtype="float32", **options):
        width = {"k": 4} if op == "spmm" else {}
        return sdtvm.build(op, A, target=self.target, dtype=dtype, **width, **options)

    def operator(self, *arguments, **options):
        return self.build(*arguments, **options).as_linear_operator()

    def to_host(self, result):
        assert type(result) is self.arrays.ndarray
        return result if self.arrays is np else result.get()


@pytest.fixture(params=["cpu", "real_gpu-scipy", "real_gpu-cupy"])
def place(request, monkeypatch):
    backend, _, library = request.param.partition("-")
    target = BACKENDS[backend].activate(monkeypatch).target
    if library == "cupy":
        return Place(target, pytest.importorskip("cupy"), import_module("cupyx.scipy.sparse.linalg"))
    return Place(target, np, scipy_solvers)


on_the_cpu = pytest.mark.parametrize("place", ["cpu"], indirect=True)
with_scipy = pytest.mark.parametrize("place", ["cpu", "real_gpu-scipy"], indirect=True)
with_cupy = pytest.mark.parametrize("place", ["real_gpu-cupy"], indirect=True)


def assert_close(got, expected, dtype):
    """A solver's tolerance bounds the residual, and the error may be some times that."""
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= 200 * TOLERANCE[dtype] * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["spmv", "spmm"])
@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres", "cgs"])
def test_a_system_is_solved(place, name, op, dtype):
    A, b = symmetric() if name in ("cg", "minres") else square(), numbers(COLS, dtype=dtype)
    tolerance = {"tol" if name == "minres" and place.arrays is not np else "rtol": TOLERANCE[dtype]}
    x, info = getattr(place.solvers, name)(place.operator(A, op, dtype), place.arrays.asarray(b), **tolerance)
    assert info == 0
    assert_close(place.to_host(x), np.linalg.solve(A.toarray(), b), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["spmv", "spmm"])
@pytest.mark.parametrize("name", ["lsqr", "lsmr"])
def test_least_squares(place, name, op, dtype):
    if name == "lsqr" and place.arrays is not np:
        pytest.skip("CuPy's lsqr factorises a matrix, and takes no operator")
    A, b, tolerance = rectangle(), numbers(ROWS, dtype=dtype), TOLERANCE[dtype] / 10
    solve = getattr(place.solvers, name)
    x, *_ = solve(place.operator(A, op, dtype), place.arrays.asarray(b), atol=tolerance, btol=tolerance)
    assert_close(place.to_host(x), np.linalg.lstsq(A.toarray(), b)[0], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_eigsh(place, op, dtype):
    A, start = symmetric(), place.arrays.ones(COLS, dtype)
    found = place.solvers.eigsh(place.operator(A, op, dtype), k=3, v0=start, tol=TOLERANCE[dtype])
    values, vectors = map(place.to_host, found)
    assert_close(np.sort(values), np.linalg.eigvalsh(A.toarray())[-3:], dtype)
    assert_close(A @ vectors, vectors * values, dtype)


@pytest.mark.parametrize("op", ["spmv", "spmm"])
@pytest.mark.parametrize("is_tall", [True, False], ids=["tall", "wide"])
def test_svds(place, op, is_tall):
    A = rectangle() if is_tall else rectangle().T
    U, values, Vt = map(place.to_host, place.solvers.svds(place.operator(A, op, "float64"), k=3, tol=1e-7))
    np.testing.assert_allclose(np.sort(values)[::-1], np.linalg.svd(A.toarray())[1][:3], rtol=1e-6)
    np.testing.assert_allclose(A @ Vt.T, U * values, atol=1e-4)


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_lobpcg(place, op):
    A, start = symmetric(), place.arrays.asarray(np.random.default_rng(2).random((COLS, 3)))
    values, _ = place.solvers.lobpcg(place.operator(A, op, "float64"), start, tol=1e-4, maxiter=60)
    expected = np.linalg.eigvalsh(A.toarray())[-3:]
    np.testing.assert_allclose(np.sort(place.to_host(values)), expected, rtol=1e-6)


def test_it_serves_as_a_preconditioner(place):
    A, b, steps = symmetric(), numbers(COLS, dtype="float64"), []
    operator, inverse = (
        place.operator(M, dtype="float64") for M in (A, sp.csr_array(np.linalg.inv(A.toarray())))
    )
    x, info = place.solvers.cg(operator, place.arrays.asarray(b), M=inverse, callback=steps.append)
    assert (info, len(steps)) == (0, 1)
    assert_close(A @ place.to_host(x), b, "float64")


@with_cupy
@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_nothing_leaves_the_device(place, monkeypatch, op):
    A, cupy = symmetric(), place.arrays
    kernel, b, values = place.build(A, op), cupy.asarray(numbers(COLS)), cupy.asarray(2 * A.data, "float32")
    operator = kernel.as_linear_operator()
    operator.rmatvec(b)  # building the transpose reads the values once
    kernel.update_values(values / 2)  # and packing the value maps reads their sizes
    for name in ("read_into", "write", "synchronize", "wait"):
        monkeypatch.setattr(Gpu, name, lambda *_, name=name: pytest.fail(f"sdtvm called Gpu.{name}"))
    kernel.update_values(values)
    for name in ("cg", "gmres", "lsmr"):
        x = getattr(place.solvers, name)(operator, b)[0]
        assert_close(2 * A @ place.to_host(x), numbers(COLS), "float32")
    assert_same(place.to_host(operator @ cupy.asarray(numbers(COLS, 3))), 2 * A @ numbers(COLS, 3))


@pytest.mark.parametrize("op", ["spmv", "spmm"])
@pytest.mark.parametrize("width", [(), (1,), (3,), (0,)], ids=str)
def test_every_product(place, op, width):
    A, X, Y = rectangle(), numbers(COLS, *width), numbers(ROWS, *width)
    operator, x, y = place.operator(A, op), place.arrays.asarray(X), place.arrays.asarray(Y)
    assert (operator.shape, operator.T.shape, operator.dtype) == (A.shape, A.T.shape, np.float32)
    forward = [operator @ x, operator * x, operator(x), operator.T.T @ x]
    backward = [operator.T @ y, operator.H @ y, (y.T @ operator).T]
    if width in ((), (1,)):
        forward.append(operator.matvec(x))
        backward.append(operator.rmatvec(y))
    if width:
        forward += [operator.matmat(x), operator.matmat(place.arrays.asfortranarray(x))]
        backward.append(operator.rmatmat(y))
    for results, expected in ((forward, A @ X), (backward, A.T @ Y)):
        for result in results:
            assert_same(place.to_host(result), expected)


def test_it_combines_with_other_operators(place):
    A, x = rectangle(), numbers(COLS)
    operator = place.solvers.aslinearoperator(place.operator(A))
    normal = operator.H @ operator
    assert_same(place.to_host((normal + normal).T @ place.arrays.asarray(x)), 2 * A.T @ (A @ x))


@on_the_cpu
def test_scipys_other_operands(place):
    A, x = rectangle(), numbers(COLS)
    operator = place.operator(A)
    assert_same(operator @ x.astype(int).tolist(), A @ x, np.float64)
    assert_same(operator.matvec(x[:, None].view(np.matrix)), A @ x[:, None])
    assert np.array_equal((2 * operator * 3) @ x, 6 * A @ x)
    assert scipy_solvers.LinearOperator(A.shape, operator.matvec).dtype == np.float32  # by probing with int8
    with pytest.raises(sdtvm.InputTypeError, match="dense NumPy, torch or CuPy array, got csr_array"):
        operator @ square()
    with pytest.raises(sdtvm.InputTypeError, match="object, which no kernel holds"):
        operator @ x.astype(object)
    with pytest.raises(sdtvm.InputTypeError, match="masked array"):
        operator @ np.ma.masked_less(x, 0)


def test_new_values_are_seen_by_both_sides(place):
    A, x, y = rectangle(), numbers(COLS), numbers(ROWS)
    kernel = place.build(A)
    operator = kernel.as_linear_operator()
    for factor in (2, 3):  # before the transpose is built, and after
        kernel.update_values(place.arrays.asarray(factor * A.data, "float32"))
        assert_same(place.to_host(operator @ place.arrays.asarray(x)), factor * A @ x)
        assert_same(place.to_host(operator.rmatvec(place.arrays.asarray(y))), factor * A.T @ y)


def test_a_loaded_export_needs_its_transpose_only_for_transposed_products(place, tmp_path):
    A, b = symmetric(), numbers(COLS)
    kernel, given = place.build(A), place.arrays.asarray(b)
    kernel.export(tmp_path / "alone")
    kernel.export(tmp_path / "both", transpose=True)
    alone, both = (sdtvm.load(tmp_path / name).as_linear_operator() for name in ("alone", "both"))
    for x in (place.solvers.cg(alone, given)[0], place.solvers.lsmr(both, given)[0]):
        assert_close(A @ place.to_host(x), b, "float32")
    for use in (lambda: place.solvers.lsmr(alone, given), lambda: alone.T, lambda: alone.H):
        with pytest.raises(
            sdtvm.InputError, match=r"no transpose; write it with export\(path, transpose=True"
        ):
            use()


@pytest.mark.parametrize(
    ("op", "width"), [("spmv", ()), ("spmv", (3,)), ("spmm", ()), ("spmm", (3,))], ids=str
)
@pytest.mark.parametrize("dtype", [*DTYPES, "complex64"])
def test_products_promote_as_numpys_do(place, op, width, dtype):
    A = rectangle() * (1 + 2j if dtype == "complex64" else 1)
    operator, dense = place.operator(A, op, dtype), A.toarray().astype(dtype)
    for given in ("bool", "int8", "uint16", "int32", "int64", "float16", *DTYPES, "complex64", "complex128"):
        X = abs(numbers(COLS, *width, dtype="float64"))
        X = X + 1j * X[::-1] if "complex" in given else X
        X = (X + 2.0**-30 * (given in ("float64", "complex128"))).astype(given)  # which float32 would lose
        np.testing.assert_array_equal(
            place.to_host(operator @ place.arrays.asarray(X)), dense @ X, strict=True
        )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_operators_adjoint_is_not_its_transpose(place, dtype):
    A, Y = rectangle() * (1 + 2j), numbers(ROWS, 2) + 1j * numbers(ROWS, 2, dtype="float64")[::-1]
    operator, y = place.operator(A, dtype=dtype), place.arrays.asarray(Y)
    for results, expected in (
        ([operator.H @ y, operator.rmatmat(y), operator.T.H.T @ y], A.conj().T @ Y),
        ([operator.T @ y, (y.T @ operator).T], A.T @ Y),
    ):
        for result in results:
            np.testing.assert_array_equal(place.to_host(result), expected, strict=True)


@with_scipy
def test_so_a_complex_right_hand_side_is_solved_for(place):
    A, b = square(), numbers(COLS, dtype="float64") * (1 + 2j) + 1j
    x, info = scipy_solvers.gmres(place.operator(A, dtype="float64"), b, rtol=1e-10)
    assert info == 0
    assert_close(A @ x, b, "float64")


@pytest.mark.parametrize(
    ("value", "given", "message"),
    [
        (2**53 + 1, "int64", "float64, which holds integers up to 9,007,199,254,740,992, .* int64 .*,993"),
        (-(2**63), "int64", "int64 operand reaches 9,223,372,036,854,775,808"),
    ],
)
def test_an_operand_that_would_be_rounded_is_refused(place, value, given, message):
    with pytest.raises(sdtvm.InputError, match=message):
        place.operator(rectangle()) @ place.arrays.asarray(np.full(COLS, value, given))


def test_a_loaded_export_cannot_widen_and_rounds_nothing(place, tmp_path):
    A, x = rectangle(), numbers(COLS, dtype="int64")
    place.build(A).export(tmp_path / "f")
    operator, put = sdtvm.load(tmp_path / "f").as_linear_operator(), place.arrays.asarray
    assert_same(place.to_host(operator @ put(x)), A @ x)
    assert_same(place.to_host(operator @ put(np.complex64(1j * x))), 1j * (A @ x), np.complex64)
    for given in (1.0 * x, 1j * x):
        with pytest.raises(sdtvm.InputTypeError, match=r'a loaded float32 kernel .* dtype="float64"'):
            operator @ put(given)
    with pytest.raises(sdtvm.InputError, match="float32, which holds integers up to 16,777,216"):
        operator @ put(x + 2**24)


@with_scipy
def test_a_float32_kernel_gives_a_solver_all_the_precision_of_its_vectors(place):
    A, b = symmetric(), np.ones(COLS)
    x, info = scipy_solvers.cg(place.operator(A), b, rtol=1e-13)
    assert info == 0
    assert np.linalg.norm(A @ x - b) < 1e-12


@with_scipy
@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_functions_that_make_float64_vectors_of_their_own(place, op):
    A, B = symmetric() / 64, square()
    operator, dense, b = place.operator(A, op), A.toarray(), numbers(COLS, dtype="float64")
    trace = operator.kernel.diagonal().sum(dtype=float)
    got = scipy_solvers.expm_multiply(operator, b, traceA=trace)
    np.testing.assert_allclose(got, scipy.linalg.expm(dense) @ b, atol=1e-10)
    assert scipy_solvers.onenormest(operator) == np.linalg.norm(dense, 1)
    values, nearest = np.linalg.eigvalsh(dense), scipy_solvers.eigsh(operator, k=2, sigma=1.1)[0]
    np.testing.assert_allclose(
        np.sort(nearest), np.sort(values[np.argsort(abs(values - 1.1))[:2]]), rtol=1e-4
    )
    singular = scipy_solvers.svds(operator - place.operator(B, op), k=2)[1]
    np.testing.assert_allclose(np.sort(singular)[::-1], np.linalg.svd(dense - B)[1][:2], rtol=1e-4)


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_solvers_take_the_kernel_itself(place, op):
    A, b, solvers = symmetric(), numbers(COLS, dtype="float64"), place.solvers
    f, given = place.build(A, op, "float64"), place.arrays.asarray(b)
    jacobi = place.build(sp.diags_array(1 / f.diagonal()), op, "float64")
    for x in (
        solvers.cg(f, given, M=jacobi, rtol=1e-10)[0],
        solvers.gmres(f, given, rtol=1e-10)[0],
        solvers.lsmr(f, given, atol=1e-12, btol=1e-12)[0],
    ):
        assert_close(A @ place.to_host(x), b, "float64")
    for values in (solvers.eigsh(f, k=3)[0], solvers.svds(f, k=3)[1]):
        np.testing.assert_allclose(np.sort(place.to_host(values)), np.linalg.eigvalsh(A.toarray())[-3:], 1e-6)


@pytest.mark.parametrize(
    ("method", "shape", "message"),
    [
        ("matvec", (5,), r"120x70 .* \(70,\) or \(70, 1\), got \(5,\); pass one row for each"),
        ("matvec", (70, 2), r"\(70,\) or \(70, 1\), got \(70, 2\); matvec takes one vector"),
        ("rmatvec", (70,), r"70x120 .* \(120,\) or \(120, 1\), got \(70,\); that fits its transpose"),
        ("matmat", (70,), r"\(70, k\), got \(70,\)"),
        ("rmatmat", (70, 2), r"\(120, k\), got \(70, 2\)"),
        ("dot", (70, 2, 2), r"\(70, k\), got \(70, 2, 2\)"),
    ],
)
def test_a_wrong_shape_is_named_beside_the_right_one(place, method, shape, message):
    with pytest.raises(sdtvm.InputError, match=message):
        getattr(place.operator(rectangle()), method)(place.arrays.zeros(shape, "float32"))


@with_cupy
def test_so_is_a_wrong_device(place):
    operator = sdtvm.build("spmv", symmetric(), target="llvm").as_linear_operator()
    with pytest.raises(sdtvm.InputError, match="is on GPU 0, and the kernel runs on the CPU"):
        place.solvers.cg(operator, place.arrays.ones(COLS))


@on_the_cpu
@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        (
            sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf),
            {},
            "min_plus",
        ),
        ("spmv", {"epilogue": "relu"}, "spmv kernel has .* an epilogue"),
        ("spmv", {"reduce": "max"}, 'a reduce other than "sum"'),
        ("spmv", {"reduce": "mean"}, 'a reduce other than "sum"'),
        ("spmv", {"dtype": "float16"}, "float32 or float64, and the kernel is float16"),
    ],
)
def test_a_kernel_that_no_solver_can_use_is_refused(place, tmp_path, op, options, message):
    (built := place.build(square(), op, **options)).export(tmp_path / "f", transpose=True)
    loaded = sdtvm.load(tmp_path / "f")
    for kernel in (built, built.T, loaded, loaded.T):
        with pytest.raises(sdtvm.InputError, match=message):
            kernel.as_linear_operator()
        with pytest.raises(sdtvm.InputError, match=message):
            scipy_solvers.cg(kernel, numbers(COLS))

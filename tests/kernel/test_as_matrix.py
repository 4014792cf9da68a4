"""A kernel and a sparse product's result in the place of a matrix."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.testing.awkward import mixed, shuffled, whole_numbers
from tests.support.compare import assert_same

A = shuffled(mixed())
DENSE, (ROWS, COLS) = A.toarray(), A.shape
FINE = 1 + 2.0**-30  # which float32 would round


@pytest.fixture(params=["cpu-numpy", "cpu-torch", "real_gpu-numpy", "real_gpu-torch", "real_gpu-cupy"])
def library(request):
    """A target, and the ways of an array to its library and back."""
    device, name = request.param.split("-")
    target, module = (
        "llvm" if device == "cpu" else request.getfixturevalue("gpu").target,
        pytest.importorskip(name),
    )
    if name == "torch":
        where = "cpu" if device == "cpu" else "cuda"
        return target, lambda X: module.tensor(X, device=where), lambda X: X.cpu().numpy()
    return target, module.array, getattr(module, "asnumpy", np.asarray)


@pytest.mark.parametrize("op", ["spmv", "spmm"])
def test_products_on_either_side(library, op):
    (_, put, get), f = library, sdtvm.build(op, A, target=library[0])
    for width in ((), (1,), (3,), (0,)):
        X, Y = whole_numbers((COLS, *width)), whole_numbers((*width, ROWS))
        for got, expected in ((f @ put(X), DENSE @ X), (put(Y) @ f, Y @ DENSE)):
            assert type(got) is type(put(X))
            assert_same(get(got), expected)


def test_an_spmv_kernel_multiplies_numpys_matrix_class():
    X = whole_numbers((COLS, 3))
    assert_same(sdtvm.build("spmv", A, target="llvm") @ X.view(np.matrix), DENSE @ X)


def test_matvec_promotes_any_librarys_vector(library):
    (target, put, get), x = library, whole_numbers(COLS, np.float64) * FINE
    f = sdtvm.build("spmv", A, target=target)
    for given in (x, x + 2j * x, np.int32(x)):
        np.testing.assert_array_equal(get(f.matvec(put(given))), DENSE @ given, strict=True)


def test_a_wrong_operand_on_the_left_is_named():
    f = sdtvm.build("spmm", A, target="llvm")
    for given, message in (
        (whole_numbers((ROWS, 2)), rf"\(k, {ROWS}\) .* got \({ROWS}, 2\); pass X.T"),
        (whole_numbers(5), "one column for each row"),
        (np.ones(ROWS), "X is float64, and the kernel is float32"),
        (sp.eye_array(ROWS), r"pass X.toarray\(\)"),
    ):
        with pytest.raises(sdtvm.InputError, match=message):
            given @ f
    with pytest.raises(sdtvm.InputError, match=r"pass X.to_scipy\(\).toarray\(\)"):
        f @ sdtvm.matmul(A.T, A)
    with pytest.raises(sdtvm.InputError, match=rf"\({COLS},\) or \({COLS}, k\), got \(5, 0\)"):
        sdtvm.build("spmv", A, target="llvm") @ whole_numbers((5, 0))


def test_the_diagonal_is_that_of_the_current_values(place):
    f = place.build("spmv", A * 1j, strategy="row_split")
    f.update_values(A * (2 + 1j))
    for kernel, dense in ((f, DENSE * (2 + 1j)), (f.H, DENSE.T * (2 - 1j))):
        for k in (0, 2, -7, 1000):
            assert_same(kernel.diagonal(k), dense.diagonal(k), np.complex64)


def test_a_diagonal_needs_a_whole_number_and_the_pattern(tmp_path):
    (f := sdtvm.build("spmv", A, target="llvm")).export(tmp_path / "f")
    with pytest.raises(sdtvm.InputTypeError, match="k must be an integer"):
        f.diagonal(0.5)
    with pytest.raises(sdtvm.InputError, match="a loaded kernel has no diagonal"):
        sdtvm.load(tmp_path / "f").diagonal()


@pytest.mark.parametrize("factor", [1, 1 + 1j])
def test_wider_kernels_follow_every_update_with_the_rounded_values(place, factor):
    dtype, x, y = np.result_type(np.float32, factor), whole_numbers(COLS, float), whole_numbers(ROWS, float)
    f = place.build("spmv", A * factor, dtype=dtype, strategy="row_split")
    for scale, update in (
        (1, lambda: None),
        (2, lambda: f.update_values(A.data * (2 * factor))),
        (3, lambda: f.T.update_values(A.T * (3 * factor))),
        (4, lambda: f.update_values(A * (np.float64(4 * FINE) * factor))),
    ):
        update()
        dense = DENSE * (scale * factor)
        np.testing.assert_array_equal(f.matvec(x * FINE), dense @ (x * FINE))
        np.testing.assert_array_equal(f.rmatvec(y * FINE), dense.conj().T @ (y * FINE))


def test_a_kernel_that_served_a_solver_goes_without_a_collection():
    f = sdtvm.build("spmv", A, target="llvm")
    f.as_linear_operator().rmatvec(f.matvec(np.ones(COLS)))
    gc.collect()  # what compiling has left
    held = [weakref.ref(own) for own in (f, f.T, f._wide)]
    del f
    assert [own() for own in held] == [None] * 3


def test_a_real_gpu_graph_holds_an_update_and_a_promoted_product(gpu):
    torch, f, x = pytest.importorskip("torch"), gpu.build("spmv", A), whole_numbers(COLS, float) * FINE
    given, values = torch.tensor(x, device="cuda"), torch.tensor(A.data, device="cuda")
    f.matvec(given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        f.update_values(values)
        y = f.matvec(given)
    values *= 3
    graph.replay()
    np.testing.assert_array_equal(y.cpu().numpy(), 3 * DENSE @ x)


def test_a_sparse_result_multiplies_dense_operands_on_either_side(library):
    (target, put, get), B = library, sp.csr_array(A.T)[:, :40]
    C, dense = sdtvm.build("spgemm", A, B=B, target=target)(), DENSE @ B
    for width in ((), (3,)):
        X, Y = whole_numbers((40, *width)), whole_numbers((*width, ROWS))
        for got, expected in ((C @ put(X), dense @ X), (put(Y) @ C, Y @ dense)):
            assert type(got) is type(put(X))
            assert_same(get(got), expected)
    with pytest.raises(sdtvm.InputError, match=rf"\(k, {ROWS}\) .* pass X.T"):
        put(whole_numbers((ROWS, 3))) @ C


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_and_sparse_ones(library):
    (target, put, _), S = library, sp.csr_array(np.sign(DENSE[:40, :40]))
    C, dense = sdtvm.build("spgemm", S, target=target)(), (S @ S).toarray()
    module = type(put(DENSE)).__module__.partition(".")[0]
    other = {"numpy": C.to_scipy, "torch": C.to_torch, "cupy": C.to_cupy}[module]()
    for got, expected in (
        (C @ S, dense @ S),
        (S @ C, S @ dense),
        *((own, dense @ dense) for own in (C @ C, C @ other, other @ C)),
    ):
        assert isinstance(got, sdtvm.SparseMatrix)
        assert_same(got.to_scipy().toarray(), expected)

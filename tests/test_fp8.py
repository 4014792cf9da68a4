"""float8_e4m3fn: conversions, operands and refusals. The conformance suite runs each strategy in it."""

import numpy as np
import pytest
import scipy.sparse as sp
from ml_dtypes import float8_e4m3fn as fp8

import sdtvm
from sdtvm.analysis.intake import matrix_of
from sdtvm.testing.awkward import even, whole_numbers
from tests.support.compare import assert_same, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand

FP8 = "float8_e4m3fn"
EVERY_NUMBER = np.arange(256, dtype=np.uint8).view(fp8)


def row_of(values):
    return sp.csr_array((values, np.arange(len(values)), [0, len(values)]))


@pytest.mark.parametrize("k", [1, *(pytest.param(k, marks=pytest.mark.slow) for k in (2, 4)), 32])
def test_every_number_is_widened_exactly(backend, k):
    X = EVERY_NUMBER.reshape(-1, k)
    Y = backend.build("spmm", sp.eye_array(len(X)), k=k, dtype=FP8)(X, alpha=1 / 3)
    np.testing.assert_array_equal(Y, X.astype(np.float32) * np.float32(1 / 3), strict=True)


def test_a_gpu_rounds_as_ml_dtypes_does():
    steps = EVERY_NUMBER[:127].astype(np.float32)
    ties = np.append((steps[1:] + steps[:-1]) / 2, np.float32(464))
    sizes = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties[:-1], 999), [np.nan]])
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    rounded = np.asarray(matrix_of(row_of(values), FP8, gpu=EmulatedGpu()).values)
    assert rounded.tobytes() == values.astype(fp8).tobytes()


@pytest.mark.parametrize("gpu", [None, EmulatedGpu()], ids=["host", "gpu"])
@pytest.mark.parametrize("value", [465.0, -1e30, np.inf, 1000])
def test_a_value_that_overflows_is_refused(gpu, value):
    with pytest.raises(sdtvm.InputError, match=f"value 1 is .*too large for {FP8}.*pass that as alpha"):
        matrix_of(row_of(np.array([1, value])), FP8, gpu=gpu)


@pytest.mark.slow
def test_values_the_transpose_an_epilogue_and_an_export(backend, tmp_path):
    A = even().tocsc()
    f = backend.build("spmm", A, k=8, dtype=FP8, epilogue=["bias", "relu"])
    assert (f.dtype, f.result_dtype) == (fp8, np.float32)
    f.update_values((-A.data).astype(fp8))
    f.export(path := tmp_path / "layer.sdtvm")
    X, bias, old = operand(A, 8), np.arange(8, dtype=np.float32) + 1000.5, whole_numbers((A.shape[0], 8))
    expected = np.maximum(-512 * reference(A, X) + 3 * old + bias, 0)
    for kernel in (f, f if backend.is_emulated else sdtvm.load(path)):
        assert_same(kernel(X.astype(fp8), out=old.astype(np.float32), alpha=512, beta=3, bias=bias), expected)
    x = operand(A.T, None)
    assert_same(backend.build("spmv", A, dtype=FP8).T(x.astype(fp8)), reference(A.T, x))


def test_a_torch_matrix_keeps_its_dtype_and_no_later_value_is_rounded_unasked(backend):
    torch = pytest.importorskip("torch")
    A = even()
    values = torch.tensor(A.data).to(torch.float8_e4m3fn)
    W = torch.sparse_csr_tensor(torch.tensor(A.indptr), torch.tensor(A.indices), values, A.shape)
    f, X = backend.build("spmm", W, k=8), torch.tensor(operand(A, 8)).to(torch.float8_e4m3fn)
    for Y in (f(X), f(X), f(X.T.contiguous().T), sdtvm.matmul(W, X)):
        assert_same(Y.numpy(), reference(A, operand(A, 8)))
    with pytest.raises(sdtvm.InputError, match=f"which {FP8} would round"):
        f.update_values(A * 1.01)
    with pytest.raises(sdtvm.InputTypeError, match=f"gradients, which {FP8} cannot hold"):
        sdtvm.torch.SparseMM(W)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_operands_are_used_in_place(library, monkeypatch):
    A, module = even(), pytest.importorskip(library)
    f = sdtvm.build("spmm", A, target="llvm", k=8, dtype=FP8, epilogue="bias")
    X, bias = operand(A, 8), module.ones(8, dtype=module.float32)
    given = X.astype(fp8) if module is np else module.tensor(X).to(module.float8_e4m3fn)
    out = f(given, bias=bias)
    with pytest.raises(sdtvm.InputTypeError, match=f"bias is {FP8}, and a kernel in {FP8} gives float32"):
        f(given, bias=given[0])
    monkeypatch.setattr(f._caller, "call", None)
    assert_same(np.asarray(f(given, bias=bias)), reference(A, X) + 1)
    assert_same(np.asarray(f(given, out=out, beta=-1.0, bias=bias)), np.zeros(out.shape))


@pytest.mark.parametrize(("op", "remedy"), [("spgemm", "float32"), ("sddmm", "float16")])
def test_other_operators_are_refused(op, remedy):
    with pytest.raises(sdtvm.InputTypeError, match=f'{op} .*{FP8}; pass dtype="{remedy}"'):
        sdtvm.build(op, sp.eye_array(3), target="llvm", dtype=FP8)

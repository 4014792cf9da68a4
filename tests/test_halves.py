"""float16 and bfloat16: conversions and operands. The conformance suite runs each strategy in them."""

import numpy as np
import pytest
import scipy.sparse as sp
from tvm import tirx
from tvm.script import tirx as T

import sdtvm
from sdtvm import ir
from sdtvm.codegen.narrow_floats import lower_narrow_floats
from sdtvm.machine.target import as_target
from sdtvm.testing.awkward import even
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def every_number(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def assert_same_numbers(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("alpha", [1.0, 1.5, 1 / 3, 2.0**-9])
def test_every_number_is_widened_exactly_and_rounded_to_nearest_even(backend, dtype, alpha):
    """1.5 makes ties and overflows, and 2**-9 denormals."""
    X = every_number(dtype).reshape(-1, 64)
    f = backend.build("spmm", sp.eye_array(len(X), dtype=np.float32), k=64, dtype=dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same_numbers(f(X, alpha=alpha), (X.astype(np.float32) * np.float32(alpha)).astype(dtype))


def test_the_total_is_scaled_before_it_is_rounded(backend, dtype):
    f = backend.build("spmv", sp.csr_array(np.full((1, 1024), 1024, np.float32)), dtype=dtype)
    assert_same(f(np.ones(1024, dtype), alpha=2.0**-20), np.ones(1), dtype)


def test_torch_operands(backend, dtype):
    torch = pytest.importorskip("torch")
    A, half = even(), getattr(torch, dtype)
    f = backend.build("spmm", torch.tensor(A.toarray()).to(half).to_sparse(), k=8)
    X = torch.tensor(operand(A, 8)).to(half)
    for given in (X, X, X.T.contiguous().T):  # the second call takes the short path
        Y = f(given)
        assert Y.dtype == half
        assert_same(Y.float().numpy(), reference(A, operand(A, 8)))
    with pytest.raises(
        sdtvm.InputTypeError, match=f'X is float32, and the kernel is {dtype}.*dtype="float32"'
    ):
        f(X.float())


def test_numpy_operands_are_used_in_place(dtype, monkeypatch):
    A = even()
    f = sdtvm.build("spmm", A, target="llvm", k=8, dtype=dtype)
    X = operand(A, 8).astype(dtype)
    out = f(X)
    monkeypatch.setattr(f._caller, "call", None)
    assert_same(f(X, out=out, beta=-1.0), np.zeros(out.shape), dtype)


def test_values_and_the_transpose(backend, dtype):
    A = even().tocsc()
    f = backend.build("spmv", A, dtype=dtype)
    f.update_values((-A.data).astype(dtype))
    x = operand(A.T, None)
    assert_same(f.T(x.astype(dtype)), -reference(A.T, x), dtype)


def test_half_arithmetic_is_refused_in_a_term_and_in_the_back_end(dtype):
    def term(a, x):
        return a * T.exp(x.astype(dtype))

    with pytest.raises(sdtvm.InputError, match=f"has a part in {dtype}"):
        sdtvm.Operator("rounded", term=term, combine=T.max, identity=-np.inf)
    half = ir.buffer("half", (1,), dtype)
    func = tirx.PrimFunc([half], tirx.BufferStore(half, half[0] + half[0], [0]))
    with pytest.raises(sdtvm.CompileError, match=f"only loads, converts and stores {dtype}"):
        lower_narrow_floats(func, as_target("llvm"))


def test_an_operand_of_another_library(dtype):
    """As JAX's. NumPy's DLPack has no bfloat16."""

    class Foreign:
        def __init__(self, array):
            self.dtype, self.__array__ = array.dtype, array.__array__
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    f = sdtvm.build("spmv", 2 * sp.eye_array(3), target="llvm", dtype=dtype)
    assert f(Foreign(np.array([1, 2, 3], f.dtype))).tolist() == [2, 4, 6]

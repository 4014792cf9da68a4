"""The epilogue: its forms, its operands and its errors. The conformance suite runs it in each strategy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import tvm
from tvm import tirx
from tvm.ir import IRModule
from tvm.script import tirx as T

import sdtvm
from sdtvm import ir, passes
from sdtvm.ops import SPMM, Epilogue
from sdtvm.testing.awkward import even, whole_numbers
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand

A = even()
X = operand(A, 8)
PRODUCT = reference(A, X)
ROWS = A.shape[0]


def test_the_pass_rewrites_both_stores_and_nothing_else():
    before = SPMM.prim_func()
    after = passes.fuse_epilogue(Epilogue.of(["bias", "relu"], "float32"))(IRModule({"main": before}))["main"]
    assert [param.name for param in after.params[7:]] == ["operand0", "operand0_down", "operand0_across"]
    reading = [
        store.buffer.name for store in ir.find(after, tirx.BufferStore) if ir.uses(store, after.params[7:])
    ]
    assert reading == ["Y", "Y"]

    plain = passes.fuse_epilogue(Epilogue.of("relu", "float32"))(IRModule({"main": before}))
    out = np.ones(PRODUCT.shape, np.float32)
    arrays = A.indptr.astype(np.int32), A.indices.astype(np.int32), A.data.copy()
    tvm.compile(plain, target="llvm")["main"](*arrays, X, out, 2.0, 3.0)
    assert_same(out, np.maximum(2 * PRODUCT + 3, 0))


@pytest.mark.parametrize("shape", [(8,), (1, 8), (ROWS, 1), (ROWS, 8), (1,), (1, 1), ()])
def test_operands_broadcast_as_in_numpy(backend, shape):
    f, bias = backend.build("spmm", A, k=8, epilogue="bias"), np.asarray(whole_numbers(shape, seed=3))
    for _ in range(2):  # the second call takes the short path
        assert_same(f(X, bias=bias), PRODUCT + bias)
    assert_same(f(X, bias=np.asfortranarray(bias), values=-A.data), bias - PRODUCT)


def test_a_vector_named_for_rows_runs_down_them_even_where_it_would_fit_across(backend):
    wide, numbers = operand(A, ROWS), whole_numbers(ROWS, seed=3)
    f = backend.build("spmm", A, k=8, epilogue=["row_scale", "bias"])
    assert_same(f(wide, row_scale=numbers, bias=numbers), reference(A, wide) * numbers[:, None] + numbers)


def test_the_operands_of_a_vector_product_have_its_shape(backend):
    x, bias = operand(A, None), whole_numbers(ROWS, seed=3)
    assert_same(backend.build("spmv", A, epilogue="bias")(x, bias=bias), reference(A, x) + bias)


def test_a_users_expression(backend):
    def gated_gelu(y, float, scale=0.5):  # an operand's name may be a keyword of C
        return float * scale * y * (1 + T.erf(y * 0.125))

    gate = whole_numbers(8, np.float64)
    f = backend.build("spmm", A, k=8, dtype="float64", epilogue=gated_gelu)
    expected = gate * 0.5 * PRODUCT * (1 + scipy.special.erf(PRODUCT * 0.125))
    assert_same(f(X.astype(np.float64), float=gate), expected, np.float64, slack=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "epilogue", "expected"),
    [
        ("float32", lambda y: T.Select(y > 0, y, 0.0), lambda y: np.maximum(y, 0)),
        ("float32", T.tanh, np.tanh),
        ("float64", lambda y: T.sinh(y) + T.asin(y), lambda y: np.sinh(y) + np.arcsin(y)),
        ("float64", lambda y: y * T.Select(y > 0, 1.0, 0.1), lambda y: y * np.where(y > 0, 1, 0.1)),
        ("float64", lambda y: (y > 0) * 0.1 + y / T.sqrt(2.0), lambda y: (y > 0) * 0.1 + y / np.sqrt(2)),
        ("float64", lambda y: y.astype("float32"), lambda y: y.astype(np.float32)),
    ],
)
def test_constants_and_functions_keep_the_dtypes_precision(backend, dtype, epilogue, expected):
    x = np.array([[1e-9, -1e-5, 1e-3, -0.7, 0.3, 0.9, -0.2, 0.5]], dtype)
    f = backend.build("spmm", scipy.sparse.eye_array(1), k=8, dtype=dtype, epilogue=epilogue)
    np.testing.assert_allclose(f(x), expected(x), rtol=4 * np.finfo(dtype).eps)


def test_relu_keeps_nan_and_the_transpose_keeps_the_epilogue(backend):
    f, other = backend.build("spmm", A, k=8, epilogue="relu"), operand(A.T, 8)
    other[3] = np.nan
    assert_same(f.T(other), np.maximum(reference(A.T, other), 0))


def test_torch_operands(backend):
    torch = pytest.importorskip("torch")
    f, bias = backend.build("spmm", A, k=8, epilogue="bias"), whole_numbers(8)
    for _ in range(2):
        assert_same(f(torch.tensor(X), bias=torch.tensor(bias)).numpy(), PRODUCT + bias)


@pytest.mark.parametrize(
    ("epilogue", "message"),
    [
        ("gelu", "unknown epilogue 'gelu'"),
        (["relu", np.ones(3)], "pass arrays in the call"),
        (lambda: 1, "takes the result"),
        (lambda y, beta: y + beta, "cannot be named beta"),
        (lambda y: max(y, 0), "failed on float32 TensorIR"),
        (lambda y: T.exp(y.astype("float16")), "has a part in float16"),
        (lambda y: y.astype("bfloat16") + 1, "has a part in bfloat16"),
        (lambda y: None, "failed on float32 TensorIR"),
    ],
)
def test_a_bad_epilogue_is_named(epilogue, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.build("spmm", A, target="llvm", epilogue=epilogue)


def test_spgemm_takes_none():
    with pytest.raises(sdtvm.InputTypeError, match="spgemm takes no option epilogue"):
        sdtvm.build("spgemm", A, B=A.T, target="llvm", epilogue="relu")


def test_bad_operands_are_named_and_leave_out_alone():
    f, bias = sdtvm.build("spmm", A, target="llvm", k=8, epilogue="bias"), whole_numbers(8)
    out = f(X, bias=bias)
    for operands, message in [
        ({}, "the epilogue needs bias"),
        ({"bais": bias}, "takes out, alpha, beta, values, bias, not bais"),
        (
            {"bias": whole_numbers(ROWS)},
            rf"shape \({ROWS},\) does not broadcast.*\({ROWS}, 1\) for one a row",
        ),
        ({"bias": bias.astype(np.float64)}, "bias is float64"),
        ({"bias": [1.0] * 8}, "bias must be a dense"),
        ({"bias": out[0]}, "out overlaps bias"),
    ]:
        with pytest.raises(sdtvm.InputError, match=message):
            f(X, out=out, **operands)
    assert_same(out, PRODUCT + bias)
    plain = sdtvm.build("spmm", A, target="llvm", k=8)
    plain(X)
    with pytest.raises(sdtvm.InputTypeError, match="not bias"):
        plain(X, bias=bias)

"""A user's own operators."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.ops import SPMM
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts

A = mixed()
MIN_PLUS = (np.add, np.minimum, np.inf)


def written_out(update, skipped=0, first=0):
    """A row-wise PrimFunc, in the form with an init block that TVM's users write."""

    @T.prim_func(s_tir=True)
    def relax(p: T.handle, c: T.handle, v: T.handle, x: T.handle, y: T.handle):
        rows, bounds, cols, nnz = T.int32(), T.int32(), T.int32(), T.int32()
        indptr = T.match_buffer(p, (bounds,), "int32")
        indices = T.match_buffer(c, (nnz,), "int32")
        values = T.match_buffer(v, (nnz,), "float32")
        X = T.match_buffer(x, (cols,), "float32")
        Y = T.match_buffer(y, (rows,), "float32")
        for i in range(rows):
            with T.sblock("outer"):
                row = T.axis.spatial(rows, i)
                for j in range(indptr[row + 1] - indptr[row] - skipped):
                    with T.sblock("inner"):
                        step = T.axis.reduce(nnz, j)
                        with T.init():
                            Y[row] = T.float32("inf")
                        Y[row] = update(
                            Y[row], values[indptr[row] + step + first], X[indices[indptr[row] + step]], X, row
                        )

    return relax


@pytest.mark.slow
def test_an_operator_takes_vectors_and_matrices_in_both_dtypes(backend):
    op = sdtvm.Operator("min plus <1>", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
    for dtype in (np.float32, np.float64):
        f = backend.build(op, A, dtype=dtype)
        for k in (None, 5):
            X = operand(A, k, dtype)
            assert_same(f(X), reference(A, X, *MIN_PLUS), dtype)


@pytest.mark.slow
def test_a_term_may_ignore_either_argument(backend):
    for term, expected in ((lambda a, x: 1, np.diff(A.indptr)), (lambda a, x: a, A.sum(axis=1))):
        op = sdtvm.Operator("count", term=term, combine=lambda s, t: s + t, identity=0)
        assert_same(backend.build(op, A)(operand(A, None)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-20, -1 / 3, math.nextafter(-1 / 3, 0)])
def test_float64_constants_keep_every_digit(backend, scale):
    op = sdtvm.Operator("scaled", term=lambda a, x: x * scale, combine=lambda s, t: s + t, identity=0)
    assert_same(
        backend.build(op, sp.eye_array(2))(np.array([1.0, 4.0])), scale * np.array([1, 4]), np.float64
    )


@pytest.mark.slow
def test_log_sum_exp_survives_idle_lanes(backend):
    def combine(s, t):
        return T.max(s, t) + T.log1p(T.exp(-T.abs(s - t)))

    op = sdtvm.Operator("log_sum_exp", term=lambda a, x: a + x, combine=combine, identity=-math.inf)
    X = operand(A, 8)
    got = backend.build(op, A, k=8, plan=three_parts())(X)
    np.testing.assert_allclose(got, reference(A, X, np.add, np.logaddexp, -np.inf), rtol=1e-4, atol=1e-5)


def test_an_operator_means_what_it_meant_when_made():
    scale = [2.0]
    op = sdtvm.Operator("equal", term=lambda a, x: a == x * scale[0], combine=lambda s, t: s + t, identity=0)
    scale[0] = 3.0
    X = operand(A, None)
    assert_same(sdtvm.build(op, A, target="llvm")(X), reference(A, X, lambda a, x: a == 2 * x))


def with_locals(fault=None):
    """A row-wise PrimFunc with named values and a scalar total, and ways to get it subtly wrong."""
    step, stops, restarts, carries = (
        1 + (fault == "step"),
        fault == "break",
        fault == "restart",
        fault == "carry",
    )

    @T.prim_func
    def main(
        indptr: T.Buffer((194,), "int32"),
        indices: T.Buffer((99,), "int32"),
        values: T.Buffer((99,), "float32"),
        X: T.Buffer((97,), "float32"),
        Y: T.Buffer((193,), "float32"),
    ):
        total = T.alloc_local((1,), "float32")
        if carries:
            total[0] = 0.0
        for i in range(193):
            if not (carries or restarts):
                total[0] = 0.0
            for p in range(indptr[i], indptr[i + 1], step):
                if restarts:
                    total[0] = 0.0
                j = indices[p]
                product = values[p] * X[j]
                total[0] = total[0] + product
                if stops:
                    break
            Y[i] = total[0]

    return main


def test_named_values_are_seen_through():
    X = operand(A, None)
    assert_same(
        sdtvm.build(sdtvm.Operator.from_prim_func(with_locals()), A, target="llvm")(X), reference(A, X)
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("step", "a loop has a step"),
        ("break", "statement"),
        ("restart", "not set once"),
        ("carry", "not set once"),
    ],
)
def test_loops_that_mean_something_else_are_refused(fault, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.Operator.from_prim_func(with_locals(fault))


def test_from_prim_func(backend):
    op = sdtvm.Operator.from_prim_func(written_out(lambda total, a, x, *_: T.min(total, a + x)))
    X = operand(A, None)
    assert op.name == "relax"
    assert_same(backend.build(op, A)(X), reference(A, X, *MIN_PLUS))
    with pytest.raises(sdtvm.InputTypeError, match="written for float32"):
        backend.build(op, A, dtype="float64")


def test_an_operators_own_prim_func_reads_back():
    min_plus = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
    X = operand(A, 3)
    for op, algebra in ((SPMM, ()), (min_plus, MIN_PLUS)):
        again = sdtvm.Operator.from_prim_func(op.prim_func())
        assert_same(sdtvm.build(again, A, target="llvm", k=3)(X), reference(A, X, *algebra))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"update": lambda total, a, x, X, row: T.min(total, a + x + X[row])},
            "not read at the entry's column",
        ),
        (
            {"update": lambda total, a, x, X, row: T.min(total, a + x + T.Cast("float32", row))},
            "reads more than",
        ),
        ({"update": lambda total, a, x, *_: total * a + x}, "with one term"),
        ({"update": lambda total, a, x, *_: a + x}, "does not read the running total"),
        (
            {"update": lambda total, a, x, *_: T.min(total, a + x), "skipped": 1},
            "no single loop walks the row",
        ),
        ({"update": lambda total, a, x, *_: T.min(total, a + x), "first": 1}, "is not the entry's own"),
    ],
)
def test_a_prim_func_that_means_something_else_is_refused(options, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.Operator.from_prim_func(written_out(**options))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"combine": min}, "T.min"),
        ({"term": lambda a: a}, "term or combiner failed"),
        (
            {"combine": lambda s, t: T.if_then_else(s < t, s + t, t + s), "identity": 1},
            "1.0 is not the identity",
        ),
        ({"identity": "inf"}, "must be a real number"),
        ({"combine": lambda s, t: s + t}, "inf is not the identity"),
        ({"combine": lambda s, t: s - t, "identity": 0}, "not commutative|not the identity"),
        ({"combine": lambda s, t: s + t + s * t * (s + t), "identity": 0}, "not associative"),
    ],
)
def test_a_bad_algebra_is_named(changes, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.Operator(
            "mine", **{"term": lambda a, x: a + x, "combine": T.min, "identity": math.inf} | changes
        )

"""Attention as an operator of `build`, `tune` and `export`."""

import numpy as np
import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.measure.checks.guards import WrongAnswer
from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, shuffled, with_lengths
from tests.support.attention import attended, operands

A, OP = shuffled(mixed()), sdtvm.Attention(2, 8)


def leaky(x):
    return np.where(x > 0, x, 0.2 * x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_added_up_in_float32(backend, dtype):
    Q, K, V, _ = operands(A, 2, 8, dtype=numpy_dtype(dtype))
    result = backend.build(OP, A, dtype=dtype)(Q, K, V)
    assert result.dtype == V.dtype
    np.testing.assert_allclose(result.astype(float), attended(A, Q, K, V), rtol=2.0**-8, atol=1e-5)


def test_each_kind_of_score(backend):
    (Q, K, V, bias), weight = operands(A, 2, 8), operands(even(), 2, 8)[0][0]
    own = sdtvm.Score(lambda q, k: -T.abs(q - k), T.tanh)
    for score, given, formula in (
        (sdtvm.Score.gat(), {}, lambda q, k, b: leaky((q + k).sum(-1) + b)),
        (sdtvm.Score.gatv2(), {"weight": weight}, lambda q, k, b: (weight * leaky(q + k)).sum(-1) + b),
        (own, {"scale": 0.1}, lambda q, k, b: np.tanh(b - 0.1 * abs(q - k).sum(-1))),
    ):
        kernel = backend.build(sdtvm.Attention(2, 8, score=score), A)
        np.testing.assert_allclose(
            kernel(Q, K, V, bias=bias, **given), attended(A, Q, K, V, bias, formula), atol=2e-5
        )


def test_masked_and_extreme_scores(backend):
    Q, K, V, bias = operands(A, 2, 8)
    bias[A.row % 3 == 0] = -np.inf
    bias[A.row % 3 == 1] = np.random.default_rng(0).choice([-np.inf, -3e38, 3e38], (A.row % 3 == 1).sum())[
        :, None
    ]
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(attended(A, Q, K, V, bias))  # a row that is all masked gives 0
    kernel = backend.build(OP, A)
    np.testing.assert_allclose(kernel(Q, K, V, bias=bias), expected, atol=2e-5)
    bias[A.row == (longest := np.bincount(A.row).argmax()), 1] = [np.nan, *[0] * 8999]
    assert np.isnan(kernel(Q, K, V, bias=bias)).any(-1).nonzero() == ([longest], [1])


def test_strided_and_misaligned_operands_give_the_same_bits(backend):
    kernel, (Q, K, V, _) = backend.build(OP, A), operands(A, 2, 8)
    shifted = np.concatenate([[np.float32(0)], V.ravel()])[1:].reshape(V.shape)
    if backend.is_emulated:
        kernel._device.ordinal = None
    out = np.full((A.shape[0], 2, 8), np.nan, np.float32)
    assert kernel(np.asfortranarray(Q), K, shifted, out=out) is out
    np.testing.assert_array_equal(out, kernel(Q, K, V))


@pytest.mark.slow
def test_it_tunes_and_a_later_build_takes_the_best(tmp_path):
    op = sdtvm.Attention(2, 8, 4, sdtvm.Score.gatv2())
    session = sdtvm.tune(op, A, max_trials=5, dtype="float16")
    assert [trial.error for trial in session.trials] == [None] * 5
    assert "tuned" in (kernel := sdtvm.build(op, A, dtype="float16")).explain()
    assert kernel.plan == session.best
    assert "nothing measured" in sdtvm.build(sdtvm.Attention(2, 8, 4), A, dtype="float16").explain()
    session.report(page := tmp_path / "report.html")
    assert "decompose_heads" in page.read_text()


def test_the_check_finds_one_entry_missing_from_a_long_row():
    whole, short = with_lengths([20_000, 3], 50), with_lengths([20_000, 3], 50).copy()
    short.indptr[1] -= 1
    measurer = Measurer.open(Description.of(make_task(OP, whole, target="llvm")[0]))
    measurer.checker.check(sdtvm.build(OP, whole, target="llvm")._executor)
    with pytest.raises(WrongAnswer, match=r"on equal scores, Y\[[01], "):
        measurer.checker.check(sdtvm.build(OP, short, target="llvm")._executor)


def test_an_export_and_a_rebound_kernel(tmp_path):
    kernel, (Q, K, V, bias) = sdtvm.build(OP, A), operands(A, 2, 8)
    kernel.export(path := tmp_path / "attention.sdtvm")
    loaded = sdtvm.load(path)
    assert isinstance(loaded, sdtvm.AttentionKernel)
    assert (loaded.shape, loaded.nnz) == (A.shape, A.nnz)
    np.testing.assert_array_equal(loaded(Q, K, V, bias=bias), kernel(Q, K, V, bias=bias))
    Q, K, V, _ = operands(even(), 2, 8)
    np.testing.assert_allclose(kernel.rebind(even())(Q, K, V), attended(even(), Q, K, V), atol=2e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, Q, K, V: f(Q[:, 0], K, V), r"Q of shape \(193, 2, 8\), got \(193, 8\)"),
        (lambda f, Q, K, V: f(Q, K, V, bias=np.zeros(3, np.float32)), "a row for each stored entry"),
        (lambda f, Q, K, V: f(Q, K, V, weight=Q[0]), "takes no weight"),
        (lambda f, Q, K, V: f(Q, K, V, scale="1"), "scale must be a real number"),
        (lambda f, Q, K, V: f(Q, K, V, out=Q), "overlaps Q"),
        (lambda *_: sdtvm.build(OP, A, k=8), "takes no option k"),
        (lambda *_: sdtvm.build(OP, A, reduce="max"), "takes no option reduce"),
        (lambda *_: sdtvm.build(OP, A, strategy="bsr"), "bsr is no strategy for attention"),
        (lambda *_: sdtvm.build(OP, A, dtype="float8_e4m3fn"), "attention does not take"),
        (lambda *_: sdtvm.build(sdtvm.Attention(1, 513), A), "may have 512"),
        (lambda *_: sdtvm.tune(OP, A, llm="any"), "cannot propose kernels for attention"),
        (lambda *_: sdtvm.Attention(0, 8), "heads must be at least 1"),
        (lambda *_: sdtvm.Attention(1, 8, score=lambda q, k: q), r"pass sdtvm.Score\(term\)"),
        (lambda *_: sdtvm.Score(lambda q: q), r"takes \(q, k\)"),
        (lambda *_: sdtvm.Score(lambda q, k: T.atan(q)), "no derivative of atan"),
        (lambda *_: sdtvm.Score(lambda q, k: np.sinh(q)), "the score failed on float32"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sdtvm.InputError, match=message):
        call(sdtvm.build(OP, A, target="llvm"), *operands(A, 2, 8)[:3])

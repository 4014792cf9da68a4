"""`reduce=`, beside the conformance suite's test of every strategy."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.planning.stored import task_key
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reduced
from tests.support.matrices import operand

# The last row holds column 0 twice.
SMALL = sp.csr_array((np.float32([1, 2, -1, 1, 3]), [0, 1, 2, 0, 0], [0, 2, 2, 3, 5]), (4, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        ("sum", [-5, 0, -np.inf, -4]),
        ("mean", [-2.5, 0, -np.inf, -2]),
        ("max", [-1, 0, -np.inf, -1]),
        ("min", [-4, 0, -np.inf, -3]),
    ],
)
def test_only_an_empty_row_gives_zero(backend, reduce, expected):
    assert_same(backend.build("spmv", SMALL, reduce=reduce)(np.float32([-1, -2, np.inf])), np.array(expected))


def test_alpha_beta_and_the_epilogue_come_after_the_reduction(backend):
    A = mixed()
    X, old = operand(A, 8), operand(A.T, 8)
    kernel = backend.build("spmm", A, k=8, reduce="min", dtype="float16", epilogue=["bias", "relu"])
    X16, out, bias = (array.astype(np.float16) for array in (X, old, X[0]))
    expected = np.maximum(-2 * reduced(A, X, "min") + old + X[0], 0)
    assert_same(kernel(X16, out=out, alpha=-2, beta=1, bias=bias), expected, np.float16)


def test_the_transpose_a_new_pattern_and_an_export_use_their_own_lengths(tmp_path):
    A, X = mixed(), operand(mixed().T, 4, np.float64)
    f = sdtvm.build("spmm", A, target="llvm", k=4, reduce="mean", dtype="float64")
    f.export(tmp_path / "f.sdtvm", transpose=True)
    for kernel in (f.T, f.rebind(A.T), sdtvm.load(tmp_path / "f.sdtvm").T):
        assert_same(kernel(X), reduced(A.T, X, "mean"), np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda", id="real_gpu")])
def test_the_check_accepts_each_reduction(target, request):
    if target == "cuda":
        request.getfixturevalue("gpu")
    options = [
        {"reduce": "mean"},
        {"reduce": "mean", "dtype": "bfloat16"},
        {"reduce": "max", "epilogue": "bias"},
    ]
    workloads = [sdtvm.Workload("spmm", mixed(), target=target, k=8, **own) for own in options]
    sessions = sdtvm.tune_all(workloads, max_trials=3)
    assert [trial.error for session in sessions for trial in session.trials] == [None] * 3


def test_each_reduction_has_its_own_records():
    keys = [
        task_key(make_task("spmv", SMALL, target="llvm", reduce=r)[0])
        for r in (None, "sum", "mean", "max", "min")
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_refusals():
    with pytest.raises(sdtvm.InputError, match=r'"sum", "mean", "max" or "min", got .amax'):
        sdtvm.build("spmm", SMALL, target="llvm", reduce="amax")
    with pytest.raises(sdtvm.Refusal, match='cannot run spmm with reduce="mean"'):
        sdtvm.build("spmm", SMALL, target="cuda", dtype="float16", reduce="mean", strategy="tensor_windows")
    own = sdtvm.Operator("own", term=lambda a, x: a + x, combine=lambda s, t: s + t, identity=0)
    for op in ("spgemm", own):
        with pytest.raises(sdtvm.InputTypeError, match="takes no option reduce"):
            sdtvm.build(op, SMALL, target="llvm", reduce="mean")

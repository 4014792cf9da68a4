"""SDDMM as a user meets it: calling, refusing, tuning and exporting."""

from dataclasses import replace

import numpy as np
import pytest

import sdtvm
from sdtvm.compiler.jobs import compilations
from sdtvm.measure.parts import Job
from sdtvm.runtime.program import Constant
from sdtvm.strategy import Settings, Tiling
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, shuffled, whole_numbers
from tests.support.compare import assert_same, sampled
from tests.support.matrices import factors
from tests.support.measuring import measurer_for

A = shuffled(mixed())
ROWS, COLS = A.shape


@pytest.fixture(scope="module")
def h():
    return sdtvm.build("sddmm", A, target="llvm", k=8)


@pytest.mark.parametrize(
    ("u_shape", "v_shape", "remedy"),
    [
        ((ROWS, 8), (8, COLS), r"pass V\.T"),
        ((ROWS, 8), (COLS, 9), "the same k"),
        ((COLS, 8), (ROWS, 8), "one row for each row"),
        ((ROWS,), (COLS,), "must be matrices"),
    ],
)
def test_a_wrong_shape_names_what_was_expected_and_what_came(h, u_shape, v_shape, remedy):
    with pytest.raises(sdtvm.InputError, match=remedy) as error:
        h(np.ones(u_shape, np.float32), np.ones(v_shape, np.float32))
    assert f"({ROWS}, k) and V of shape ({COLS}, k), got {u_shape} and {v_shape}" in str(error.value)


def test_other_refusals(h):
    U, V = factors(A, 64)
    h(U, V)  # so that the short path is open
    with pytest.raises(sdtvm.InputTypeError, match="U is float64, and the kernel is float32"):
        h(U.astype(np.float64), V)
    with pytest.raises(sdtvm.InputError, match=rf"out of shape \({A.nnz},\), got \(3,\)"):
        h(U, V, out=np.empty(3, np.float32))
    with pytest.raises(sdtvm.InputError, match="no out was given"):
        h(U, V, beta=1)
    operands = factors(A, A.nnz)
    for name, operand in zip("UV", operands, strict=True):
        with pytest.raises(sdtvm.InputError, match=f"out overlaps {name}"):
            h(*operands, out=operand[-1])


@pytest.mark.parametrize("option", [{"epilogue": "relu"}, {"reduce": "max"}, {"B": A}])
def test_options_of_other_operators_are_refused(option):
    with pytest.raises(sdtvm.InputTypeError, match=f"sddmm takes no option {next(iter(option))}"):
        sdtvm.build("sddmm", A, target="llvm", **option)


def test_what_has_no_sddmm_says_so():
    with pytest.raises(sdtvm.Refusal, match="tensor_tiles is no strategy for sddmm"):
        sdtvm.build("sddmm", A, target="cuda", strategy="tensor_tiles")
    with pytest.raises(sdtvm.InputError, match="tune it without llm="):
        sdtvm.tune("sddmm", A, target="llvm", llm="a-model")


def test_strided_operands_and_one_array_for_both():
    square = mixed()[:COLS]
    X = np.asfortranarray(factors(square, 8)[0])
    out = np.zeros(2 * square.nnz, np.float32)
    sdtvm.build("sddmm", square, target="llvm", k=8)(X, X, out=out[::2])
    assert_same(out[::2], sampled(square, X, X))
    assert not out[1::2].any()


def test_misaligned_operands_give_the_same_bits(backend):
    """The emulator traps on a misaligned vector load, as a GPU does."""
    kernel = backend.build("sddmm", A, k=32)
    device, rng = kernel._device, np.random.default_rng(0)
    U, V = (rng.uniform(-1, 1, (rows, 32)).astype(np.float32) for rows in A.shape)
    v, e, u = device.upload(V), device.allocate(4 * A.nnz), device.upload(np.insert(U, 0, 0))
    kernel._executor.run("run", [v.address, e.address, 1.0, 0.0, u.address + 4], (32,))
    device.synchronize()
    assert device.download(e, np.float32).tobytes() == kernel(U, V).tobytes()


def test_no_columns_give_empty_sums_whatever_the_tuned_width(backend):
    plan = sdtvm.Plan("row_split", Settings(lanes=1), Tiling(32, vector=2))
    out, kernel = np.full(A.nnz, 7, np.float32), backend.build("sddmm", A, k=1, plan=plan)
    assert not kernel(*factors(A, 0), out=out).any()


def test_rebind_and_export(h, tmp_path):
    other, operands = even(), factors(even(), 8)
    g, values = h.rebind(other), whole_numbers(other.nnz, seed=4)
    assert_same(g(*operands), sampled(other, *operands))
    g.update_values(values)
    g.export(tmp_path / "g.sdtvm")
    loaded = sdtvm.load(tmp_path / "g.sdtvm")
    assert loaded.plan == h.plan
    for k in (8, 3, 40):
        assert_same(loaded(*factors(other, k)), g(*factors(other, k)))
    loaded.update_values(other.data)
    assert_same(loaded(*operands), sampled(other, *operands))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda", id="real_gpu")])
def test_tuning_leaves_a_record_of_its_own(target, request):
    if target == "cuda":
        request.getfixturevalue("gpu")
    session = sdtvm.tune("sddmm", A, target=target, k=8, dtype="float16", max_trials=3)
    assert [trial.error for trial in session.trials] == [None] * 3
    options = {"target": target, "k": 8, "dtype": "float16"}
    assert sdtvm.build("sddmm", A, **options)._side.recipe.choice.record.best.plan == session.best
    assert sdtvm.build("spmm", A, **options)._side.recipe.choice.record is None


def test_the_check_finds_results_in_the_wrong_order(tmp_path, monkeypatch):
    task = make_task("sddmm", A, target="llvm", k=8)[0]
    measurer, plan = measurer_for(task, tmp_path), sdtvm.plans("sddmm", A, target="llvm", k=8)[0]
    job, program = Job(plan, compilations(task, [plan])[0]()), measurer.pack(plan)
    assert measurer.measure(job).seconds
    places = program.buffers["value_map"].array
    backwards = Constant(np.where(places < 0, -1, A.nnz - 1 - places).astype(np.int32))
    wrong = replace(program, buffers=program.buffers | {"value_map": backwards})
    monkeypatch.setattr(type(measurer), "pack", lambda *_: wrong)
    assert "the result of entry" in measurer.measure(job).error

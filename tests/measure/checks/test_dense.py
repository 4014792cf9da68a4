"""The check itself, on every back end, in this process."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm import ir
from sdtvm.compiler.jobs import compilations
from sdtvm.compiler.lowering import compile_plan
from sdtvm.measure import loop
from sdtvm.measure.parts import Job
from sdtvm.plan import Plan, Settings, Tiling
from sdtvm.planning.planner import first_plan
from sdtvm.runtime.binary import Variant
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.task import make_task
from sdtvm.testing.awkward import shuffled, with_lengths
from tests.support import faulty_strategy
from tests.support.emulator import EmulatedGpu
from tests.support.measuring import measurer_for


@pytest.fixture(params=["float32", "float64"])
def task(request, backend, monkeypatch):
    if backend.is_emulated:
        monkeypatch.setattr(loop, "open_device", lambda *_: EmulatedGpu())
    A = shuffled(with_lengths([3, 0, 8, 20_000], 5000))
    return make_task("spmm", A, target=backend.target, k=4, dtype=request.param)[0]


@pytest.fixture
def measurer(task, tmp_path):
    return measurer_for(task, tmp_path)


def test_the_operands_are_what_the_check_relies_on(measurer):
    checker = measurer.checker
    integers, reals = checker.cases

    def read(memory):
        return checker.device.download(memory, checker.dtype)

    for drawn in (integers.X, integers.values):
        assert set(read(drawn)) == {-3, -2, -1, 1, 2, 3}
    assert np.array_equal(read(integers.low), read(integers.high))
    for drawn in (reals.X, reals.values):
        shares = np.histogram(read(drawn), bins=4, range=(-1, 1))[0] / len(read(drawn))
        assert np.abs(shares - 0.25).max() < 0.03
    assert 0 < (read(reals.high) - read(reals.low))[:4].max() < 200 * np.finfo(checker.dtype).eps


def test_each_wrong_answer_is_caught_by_its_own_case(task, measurer):
    expected = {
        "drops an entry": "on small integers, Y[3, ",
        "skips the last row": "is nan",
        "lowers precision": "on random reals",
        "none": "",
    }
    faulty = sdtvm.strategy.load(Path(faulty_strategy.__file__))
    try:
        plans = {plan.representation.fault: plan for plan in faulty.plans(task)}
        for fault, phrase in expected.items():
            func = task.operator.prim_func(task.dtype.name)
            binary = compile_plan(func, faulty, plans[fault], task.target, Variant(4, 1))
            outcome = measurer.measure(Job(plans[fault], [binary]))
            assert (outcome.seconds is not None) == (fault == "none"), fault
            assert phrase in (outcome.error or "")
    finally:
        sdtvm.strategy.unload("faulty")


def one_row_too_many(part):
    rows = part.arrays["rows"]
    return replace(part, arrays=part.arrays | {"rows": np.where(rows < 0, 4, rows)})


@pytest.mark.parametrize(
    ("strategy", "spoil", "place"),
    [
        ("lanes", one_row_too_many, "after Y"),
        ("merge_path", lambda part: replace(part, carry_rows=part.carry_rows - 1), "after an array"),
    ],
    ids=["result", "scratch"],
)
def test_a_write_out_of_bounds_is_caught_though_the_result_is_right(
    task, measurer, monkeypatch, strategy, spoil, place
):
    plan = Plan(strategy, Settings(entries_per_lane=64), Tiling(32))
    job = Job(plan, [compile_plan(task.prim_func(), find(strategy), plan, task.target, Variant(4, 1))])
    assert measurer.measure(job).seconds
    packing = pack_in_order(find(strategy), task.on_host, plan)
    spoilt = replace(packing, parts=tuple(map(spoil, packing.parts)))
    monkeypatch.setattr("sdtvm.compiler.packing.pack_in_order", lambda *_: spoilt)
    outcome = measurer.measure(job)
    assert outcome.error.startswith(f"check: it writes out of bounds, {place}")
    assert outcome.needs_restart


def outcomes(backend, monkeypatch, folder, A, faults, k=4, **options):
    """What the check says of the faulty strategy's plans."""
    if backend.is_emulated:
        monkeypatch.setattr(loop, "open_device", lambda *_: EmulatedGpu())
    task = make_task("spmm", A, target=backend.target, k=k, **options)[0]
    measurer = measurer_for(task, folder)
    monkeypatch.setattr(loop.Measurer, "time", lambda *_: 1.0)
    faulty = sdtvm.strategy.load(Path(faulty_strategy.__file__))
    try:
        plans = {plan.representation.fault: plan for plan in faulty.plans(task)}
        binaries = [
            compile_plan(task.prim_func(), faulty, plans[f], task.target, Variant(k, 1)) for f in faults
        ]
        measured = [measurer.measure(Job(plans[f], [b])) for f, b in zip(faults, binaries, strict=True)]
    finally:
        sdtvm.strategy.unload("faulty")
    return [outcome.error for outcome in measured]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float16"},
        {"dtype": "bfloat16", "epilogue": ["row_scale", "bias", "relu"]},
        {"dtype": "float8_e4m3fn", "epilogue": ["row_scale", "bias"]},
        {"epilogue": lambda y: T.min(T.max(y, 0), 1)},
    ],
    ids=["float16", "bfloat16 and operands", "fp8 and operands", "saturating"],
)
def test_neither_rounding_nor_an_epilogue_hides_a_dropped_entry(backend, monkeypatch, tmp_path, options):
    A = with_lengths([3, 0, 8, 200_000], 5000)
    sound, dropping = outcomes(backend, monkeypatch, tmp_path, A, ["none", "drops an entry"], **options)
    assert sound is None
    assert "integers, Y[3, " in dropping


@pytest.mark.slow
@pytest.mark.parametrize("epilogue", [T.log, lambda y: 1 / y, lambda y: T.exp(y), lambda y: y > 0])
def test_a_sound_plan_passes_under_a_wild_epilogue(backend, monkeypatch, tmp_path, epilogue):
    """TF32's slack is wide, so many intervals hold the pole."""
    A = with_lengths([20] * 3000, 50)
    assert outcomes(backend, monkeypatch, tmp_path, A, ["none"], epilogue=epilogue, precision="tf32") == [
        None
    ]


def test_what_is_left_of_a_cancelled_total_is_small_and_passes_relu(tmp_path):
    A = with_lengths([5000] * 200, 5000)
    task = make_task("spmv", A, target="llvm", dtype="bfloat16", epilogue="relu")[0]
    checker = measurer_for(task, tmp_path).checker
    left = checker.device.download(checker.cases[1].low, checker.dtype).astype(np.float32)
    assert 0.49 < left.min() <= left.max() < 32


def test_an_operand_read_from_the_wrong_row_of_a_vector_is_caught(tmp_path):
    task = make_task("spmv", with_lengths([3] * 50, 9), target="llvm", epilogue="bias")[0]
    measurer, plan = measurer_for(task, tmp_path), first_plan(task)
    func = task.prim_func()
    wrong = func.with_body(ir.substitute(func.body, {func.params[-2]: ir.const(0, "int64")}))
    binary = compile_plan(wrong, find(plan.strategy), plan, task.target, Variant(1, 1))
    assert measurer.measure(Job(plan, [binary])).error.startswith("check: on small integers")


@pytest.mark.slow
@pytest.mark.parametrize("epilogue", [T.abs, lambda y: y * T.sigmoid(y)], ids=["abs", "silu"])
def test_tf32_passes_under_an_epilogue_with_a_minimum(emulated, monkeypatch, tmp_path, epilogue):
    monkeypatch.setattr(loop, "open_device", lambda *_: EmulatedGpu())
    options = {"k": 128, "precision": "tf32", "epilogue": epilogue, "strategy": "tensor_tiles"}
    task = make_task("spmm", sp.csr_array(np.ones((256, 64), "f")), target=emulated.target, **options)[0]
    measurer, plan = measurer_for(task, tmp_path), first_plan(task)
    monkeypatch.setattr(loop.Measurer, "time", lambda *_: 1.0)
    binary = compile_plan(task.prim_func(), find(plan.strategy), plan, task.target, Variant(128, 4))
    assert measurer.measure(Job(plan, [binary])) == loop.Outcome(1.0)


def test_timed_calls_that_write_nothing_do_not_pass_on_the_result_of_the_check(task, measurer, monkeypatch):
    plan = first_plan(task)
    job = Job(plan, compilations(task, [plan])[0]())
    assert measurer.measure(job).seconds
    monkeypatch.setattr(measurer.checker, "run", lambda *_: None)
    assert measurer.measure(job).error.startswith("measure: on repeated calls")

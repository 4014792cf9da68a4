"""The check of a sparse product and its reference, on every back end, in this process."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

import sdtvm
from sdtvm.compiler.lowering import compile_spgemm
from sdtvm.measure import loop
from sdtvm.measure.checks.guards import WrongAnswer
from sdtvm.measure.checks.sparse import Reference
from sdtvm.measure.description import Description
from sdtvm.measure.parts import Job
from sdtvm.runtime.executor import Executor
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import shuffled
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, square, uneven_pair, with_rows
from tests.support import faulty_spgemm
from tests.support.emulator import EmulatedGpu
from tests.support.measuring import measurer_for
from tests.support.product_plans import small_plan
from tests.support.products import product_of

FAULTS = {
    "miscounts": "it counts 9 entries, and there are 10",
    "counts in the wrong row": "indptr[2] is 9 and should be 8",
    "moves a column": "the entries of row 2 lack column 1",
    "drops a product": "on small integers, the entries of row 2 have 0.0 in column 1, not ",
    "leaves values unwritten": "have nan in column",
    "lowers precision": "on random reals, ",
}


@pytest.fixture
def open_measurer(backend, monkeypatch, tmp_path):
    if backend.is_emulated:
        monkeypatch.setattr(loop, "open_device", lambda *_: EmulatedGpu())

    def open_for(A, B, **options):
        task, _ = make_task("spgemm", A, B=B, target=backend.target, **options)
        return task, measurer_for(task, tmp_path)

    return open_for


@pytest.fixture
def faulty():
    yield sdtvm.strategy.load(Path(faulty_spgemm.__file__))
    sdtvm.strategy.unload("faulty_spgemm")


def binaries(task, plan):
    strategy = find(plan.strategy)
    return [
        compile_spgemm(strategy, plan, task.target, task.dtype.name, step) for step in strategy.steps(plan)
    ]


def measure(task, measurer, plan):
    return measurer.measure(Job(plan, binaries(task, plan)))


def test_each_wrong_answer_is_caught_and_named(open_measurer, faulty):
    A, B = with_rows([[1, 0], [2], [3]], 4), with_rows([[9, 3, 40, 5], [5, 7, 2, 70], [0], [0, 1]], 99)
    task, measurer = open_measurer(shuffled(A), B)
    for fault, phrase in FAULTS.items():
        error = measure(task, measurer, small_plan(faulty.name, fault=fault)).error or ""
        assert error.startswith("check: "), fault
        assert phrase in error, fault
    assert measure(task, measurer, small_plan(faulty.name, fault="none")).seconds > 0


def test_columns_that_are_all_there_but_out_of_order_are_caught(open_measurer, faulty):
    task, measurer = open_measurer(with_rows([[0]], 1), with_rows([[4, 6]], 9))
    error = measure(task, measurer, small_plan(faulty.name, fault="does not sort")).error
    assert error == "check: after the columns step, the entries of row 0 are not in ascending order"


@pytest.mark.parametrize("mode", ["whole", "values"])
def test_a_sound_plan_passes_on_awkward_pairs(backend, open_measurer, mode):
    plan = small_plan("product_map" if mode == "values" and backend.target != "llvm" else "mixed_bins")
    pairs = ["nothing at all", "no entries", "the last columns", "by column, times shuffled"]
    for A, B in [*(AWKWARD_PAIRS[name]() for name in pairs), (square(), None)]:
        assert measure(*open_measurer(A, B, mode=mode), plan).error is None, A


@pytest.mark.slow
def test_both_parts_of_a_complex_product_are_checked(open_measurer):
    (task, measurer), plan = open_measurer(*uneven_pair(), dtype="complex128"), small_plan()
    assert measure(task, measurer, plan).error is None
    checker = measurer.checker
    values = checker.device.download(checker._C.values, task.dtype)
    checker.device.write(checker._C.values, values.conj())
    with pytest.raises(WrongAnswer, match=r"have \(.*j\) in column"):
        checker.check_again()


def test_a_result_that_goes_wrong_when_repeated_is_caught(open_measurer):
    (task, measurer), plan = open_measurer(*uneven_pair()), small_plan()
    steps = dict(zip(find(plan.strategy).steps(plan), binaries(task, plan), strict=True))
    executor = measurer.load(measurer.pack(plan), steps)
    measurer.checker.check(executor)
    measurer.checker.check_again()
    executor.write("a_values", np.zeros(task.product.A.pattern.nnz, np.float32))
    measurer.checker.run_whole(executor, 0)
    with pytest.raises(WrongAnswer, match="on repeated calls"):
        measurer.checker.check_again()


def test_the_reference_operator_agrees_with_a_plain_computation():
    operator = Description.of(make_task("spgemm", square(), target="llvm")[0]).helpers["reference"]
    for name, make in AWKWARD_PAIRS.items():
        A, B = make()
        (task, (a, b)), expected = make_task("spgemm", A, B=B, target="llvm"), product_of(A, B)
        reference = Reference(task.pattern, task.B, task.dtype, operator)
        indptr = reference.count()
        np.testing.assert_array_equal(indptr, expected.indptr, name)
        indices, values = reference.multiply(indptr.astype(np.int32), a, b)
        order = np.lexsort((indices, np.repeat(np.arange(A.shape[0]), np.diff(indptr))))
        np.testing.assert_array_equal(indices[order], expected.indices, name)
        np.testing.assert_array_equal(values[order], expected.data, name)


@pytest.mark.parametrize("mode", ["whole", "values"])
def test_timed_calls_that_write_nothing_do_not_pass_on_the_result_of_the_check(
    open_measurer, monkeypatch, mode
):
    task, measurer = open_measurer(*uneven_pair(), mode=mode)
    monkeypatch.setattr(measurer.checker, "run", lambda *_: None)
    assert (measure(task, measurer, small_plan()).error or "").startswith("measure: on repeated calls")


def test_a_count_that_goes_wrong_when_repeated_is_caught(open_measurer, monkeypatch):
    task, measurer = open_measurer(*uneven_pair())
    run, surplus = Executor.run, count()

    def with_a_growing_count(executor, name, *arguments, **named):
        returned = run(executor, name, *arguments, **named)
        return returned + next(surplus) if name == "count" else returned

    monkeypatch.setattr(Executor, "run", with_a_growing_count)
    assert (measure(task, measurer, small_plan()).error or "").startswith("measure: it counts")


@pytest.mark.parametrize("option", ["deterministic", "assume_finite"])
@pytest.mark.parametrize("value", [False, True])
def test_a_strategy_packs_for_the_options_that_it_will_be_built_with(tmp_path, option, value):
    task = make_task("spgemm", square(), target="llvm", **{option: value})[0]
    assert getattr(measurer_for(task, tmp_path).description.task, option) is value

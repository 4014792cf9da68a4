"""The option `calls`."""

from dataclasses import replace
from functools import partial

import pytest

import sdtvm
from sdtvm.planning.choice import choose
from sdtvm.planning.few_calls import Trade, can_repay_a_trial
from sdtvm.planning.history import History
from sdtvm.planning.records import Record, Records, calls_to_repay
from sdtvm.planning.stored import task_key
from sdtvm.task import make_task
from sdtvm.testing import generate
from sdtvm.testing.awkward import even, mixed, shuffled
from tests.support.compare import assert_same, reference, sampled
from tests.support.matrices import factors, operand

QUICK = "balanced_csr"


def task_of(target="llvm", **options):
    return make_task("spmm", mixed(), target=target, **options)[0]


def test_a_few_calls_take_plain_csr_with_no_planning(place, monkeypatch):
    A, X = shuffled(mixed()), operand(mixed(), 32)
    monkeypatch.setattr("sdtvm.planning.choice.untuned_pick", None)
    with place.downloads() as sizes:
        f = place.build("spmm", A, calls=10)
    assert sum(sizes) <= 16  # the flags of the intake
    assert f.plan.strategy == f.T.plan.strategy == QUICK
    assert_same(f(X), reference(A, X))


def test_explain_gives_the_trade():
    text = sdtvm.build("spmm", even(), target="llvm", calls=10).explain()
    assert "It was picked for calls=10: the usual plan would take about" in text


@pytest.mark.slow
def test_sddmm_takes_it_too(backend):
    h = backend.build("sddmm", mixed(), k=8, calls=1)
    assert h.plan.strategy == QUICK
    assert_same(h(*factors(mixed(), 8)), sampled(mixed(), *factors(mixed(), 8)))


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
def test_the_usual_plan_returns_once_it_is_repaid(target):
    trade = Trade.of(task := task_of(target))
    enough = calls_to_repay(trade.setup, trade.saving)
    assert choose(replace(task, calls=enough - 1)).plan.strategy == QUICK
    assert choose(replace(task, calls=enough + 1)) == choose(task)
    assert choose(task).plan.strategy != QUICK


def test_other_options_come_first():
    assert choose(task_of(calls=1, strategy="lanes")).plan.strategy == "lanes"
    assert choose(task_of(calls=1, reorder=True)).plan.reorder


def test_a_record_counts_at_its_packing_cost():
    plans = sdtvm.plans("spmm", mixed(), target="llvm", reorder=False)[:2]
    history = History(task := task_of(), map(sdtvm.Trial, plans, (2e-5, 1e-5)))
    history.untuned = plans[0]
    Records(task).offer(history)
    trade = Trade.of(task, Record.of(history))
    few = replace(task, calls=calls_to_repay(trade.setup, trade.saving) + 1)
    assert task_key(few) == task_key(task)
    assert not Trade.of(few).is_repaid
    assert choose(few).plan == plans[1]
    assert "the tuned plan would take" in choose(replace(task, calls=1)).origin


def test_trials_go_on_while_they_can_be_repaid():
    plan = choose(task_of()).plan
    trials = [sdtvm.Trial(plan, 1e-3, spent=1.0)] * 4
    repays = [can_repay_a_trial(History(task_of(calls=calls), trials)) for calls in (9000, 11000, None)]
    assert repays == [False, True, True]


@pytest.mark.slow
def test_tuning_for_a_few_calls_stops_at_once():
    session = sdtvm.tune("spmm", even(), target="llvm", calls=10)
    assert len(session.trials) == 1
    assert session.build().plan.strategy == QUICK


@pytest.mark.parametrize("calls", [0, 2.5, "many"])
@pytest.mark.parametrize("function", [sdtvm.build, sdtvm.tune])
def test_calls_must_be_a_count(function, calls):
    with pytest.raises(sdtvm.InputError, match="calls must be"):
        function("spmm", even(), calls=calls)


def test_few_calls_of_a_sparse_product_repay_no_product_map():
    build = partial(sdtvm.build, "spgemm", generate.stencil(8), mode="values", target="cuda -arch=sm_90")
    brief, lasting = build(calls=10), build(calls=10**7)
    assert (brief.plan.strategy, lasting.plan.strategy) == ("mixed_bins", "product_map")
    assert "calls to repay" in brief.explain()

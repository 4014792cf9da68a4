"""The benchmark of sparse products, and its report."""

import json
from dataclasses import asdict

import numpy as np
import pytest

import sdtvm
from benchmarks.harness import Harness
from benchmarks.product_report import product_report, product_rows
from benchmarks.products import FirstCall, ProductResult, SpgemmComparison, ValuesCall
from sdtvm.machine.target import as_target
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.processes.runner import LocalRunner
from sdtvm.testing.awkward import with_lengths
from sdtvm.testing.awkward_pairs import distinct
from tests.support.backends import BACKENDS
from tests.support.manual import data_columns
from tests.support.products import product_of


def timings(baselines):
    return {
        "peak_bytes": 2_000_000,
        "opponents": baselines,
        "opponents_peak_bytes": dict.fromkeys(baselines, 6_000_000),
        "preprocessing_seconds": dict.fromkeys(baselines, 0.5),
    }


def first(microseconds, **baselines):
    return FirstCall("plan", microseconds, built=2 * microseconds, **timings(baselines))


def values(tuned, trials=(), **baselines):
    set_up = {"tune_seconds": 1.5, "build_seconds": 0.1, "untuned_build_seconds": 0.7}
    own = {"tuned": tuned, "workspace_bytes": 500_000, "trials": list(trials)}
    return ValuesCall("plan", 2 * tuned, **own, **set_up, **timings(baselines))


def result(matrix, first, values):
    return ProductResult(matrix, 3_000_000, 1_500_000, first, values)


def test_each_comparison_has_its_own_mean_over_the_best_baseline():
    alone = values(3.0, [("good plan", 3.0), ("bad plan", "check: wrong")])
    alone.failures["ALG1"] = "insufficient resources"
    text = product_report(
        [
            result("a", first(100.0, ALG1=8.0, ALG2=9.0), values(1.0, reuse=3.0)),
            result("b", first(1000.0, ALG1=20.0, ALG2=5.0), values(2.0)),
            result("alone", first(3.0), alone),
            ProductResult("huge", refusal="too many entries"),
        ]
    )
    for line in (
        "| Over the best baseline | 0.02x | 0.01x |",
        "| Median time, ms | 0.55 | 1.10 |",
        "| Wins | 0 of 2 | 0 of 2 |",
        "| Over the best baseline | 3.00x | 1.50x |",
        "| Wins | 1 of 1 | 1 of 1 |",
        "| Median set-up, s | 1.60 | 0.70 |",
        "| The leanest baseline's peak memory over ours |  | 3.0x |",
        "| a | 3.00 | 1.50 | 100.0 | 0.08 | 2.0 | 6.0 | 6.0 | 200.0 | 1.0 | 3.00 | 2.0 | 6.0 | 6.0 |",
        "| alone | 3.00 | 1.50 | 3.0 |  | 2.0 |  |  | 6.0 | 3.0 |  | 2.0 |  |  |",
        "- sdtvm: too many entries (huge)",
        "- ALG1: insufficient resources (alone, new values)",
        "- bad plan: check: wrong (alone, new values)",
    ):
        assert line in text.splitlines()
    assert "good plan" not in text


@pytest.mark.parametrize("name", ["spgemm", "spgemm_large"])
def test_the_manual_s_data_has_the_columns_that_are_written(name):
    (row,) = product_rows([result("a", first(1.0), values(1.0))])
    shown = data_columns(name)
    assert shown == [column for column in row if column in shown]


def test_a_report_of_nothing_but_refusals():
    assert (
        product_report([ProductResult("huge", refusal="no room")])
        == "## Failures\n\n- sdtvm: no room (huge)\n"
    )


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_a_comparison_on_a_rectangular_matrix_and_on_one_too_large(monkeypatch, name):
    target, A = as_target(BACKENDS[name].activate(monkeypatch).target), distinct([4] * 20, 9).sorted_indices()
    with LocalBuilder() as builder, LocalRunner() as runner:
        comparison, harness = SpgemmComparison(target, max_trials=1), Harness(builder, runner)
        ran = comparison.run("tiny", lambda: A, None, harness)
        refused = comparison.run("huge", lambda: with_lengths([1] * 50_000, 1), None, harness)
    assert (ran.products, ran.entries) == ((np.bincount(A.indices) ** 2).sum(), product_of(A, A.T).nnz)
    assert min(ran.first.untuned, ran.first.built, ran.first.best) > 0
    assert bool(ran.values) == target.is_gpu
    if own := ran.values:
        assert [plan for plan, _ in own.trials] == [sdtvm.Plan.from_json(own.plan).to_json()]
        assert min(own.tuned, own.untuned, own.best, own.preprocessing_seconds[own.best_name]) > 0
    assert not refused.first
    assert "2,500,000,000 entries" in refused.refusal
    assert ProductResult.from_json(json.loads(json.dumps(asdict(ran)))).first == ran.first
    assert "| tiny |" in product_report([ran, refused])

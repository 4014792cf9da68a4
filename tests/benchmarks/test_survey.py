"""The survey of strategies, its report, and the cost of packing each."""

import json
import re
from concurrent.futures import Future

import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks.__main__ import app
from benchmarks.packing import packing
from benchmarks.survey import StrategyRun, Survey, SurveyResult
from benchmarks.survey_report import survey_report
from sdtvm.baselines.numerics import Numerics
from sdtvm.machine.target import as_target
from sdtvm.measure.parts import Runner
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.strategy import Strategy, strategies
from sdtvm.testing import generate
from tests.support.plans import three_parts

ROW_WISE = [strategy.name for strategy in strategies() if isinstance(strategy, Strategy)]
PLAN = three_parts().to_json()


def run(name, microseconds=None, is_reordered=False, **fields):
    return StrategyRun(name, name == "blocks", is_reordered, plan=PLAN, microseconds=microseconds, **fields)


def test_each_idea_is_measured_against_the_best_plain_strategy():
    runs = {
        "a": [run("rows", 8.0), run("blocks", 2.0), run("rows", 4.0, True)],
        "b": [run("rows", 1.02), run("blocks", 1.0)],
        "c": [run("rows", 1.0), run("blocks", refusal="4% full"), run("blocks", 2.0, True)],
        "d": [run("rows", 1.0), run("blocks", trials=[(PLAN, "check: wrong")])],
    }
    lines = survey_report([SurveyResult(name, 9, 8, own) for name, own in runs.items()]).splitlines()
    for line in (
        "| rows (plain) | 4 of 4 | 0 | 1.00x | a (1.00x) |",
        "| blocks | 3 of 4 | 1 | 2.02x | a (4.00x) |",
        "| reordering | 2 of 4 | 1 | 1.00x | a (2.00x) |",
        f"| rows, reordered | 4.0 | 2.00x | {three_parts()} |",
        "| blocks |  |  | refused: 4% full |",
        "| blocks |  |  | failed |",
        f"- d, k=8: {three_parts()}: check: wrong",
    ):
        assert line in lines


def test_winners_are_timed_afresh_on_one_task_and_reordered_where_that_gains():
    """The runner is a stand-in. Later candidates are faster, and a second measurement takes a second."""

    class Bench(Runner):
        def __init__(self):
            self.tasks, self.plans = set(), []

        def submit(self, task, plans):
            compiled = Future()
            compiled.set_result([])
            return [compiled] * len(plans)

        def run(self, task, jobs):
            self.tasks.add(task)
            yield from (self.measure(job.plan) for job in jobs)

        def measure(self, plan):
            is_new = plan not in self.plans
            self.plans.append(plan)
            if not is_new and plan.reorder:
                return Trial(plan, error="crashed")
            return Trial(plan, 1e-3 / len(self.plans) if is_new else 1.0)

    bench, blocks = Bench(), generate.block_sparse((512, 512), 16, 10)
    shuffled = blocks[np.random.default_rng(0).permutation(512)]
    survey = Survey(as_target("llvm"), Numerics(), bench, bench, max_trials=2, rounds=2)
    (result,) = survey.run("shuffled", shuffled, [8])
    assert len(bench.tasks) == 1
    assert [e.strategy for e in result.entrants if e.is_reordered] == ROW_WISE
    assert {e.is_reordered for e in result.entrants if not e.refusal} == {False, True}
    for own in (e for e in result.entrants if not e.refusal):
        if own.is_reordered:
            assert (own.microseconds, own.trials[-1][1]) == (None, "crashed")
        else:
            assert (own.microseconds, own.plan) == (1e6, own.trials[-1][0])


@pytest.mark.slow
def test_the_command_times_or_refuses_every_strategy(tmp_path):
    sp.save_npz(tmp_path / "graph.npz", generate.rmat(6, 2))
    options = ["-k", "1", "--max-trials", "1", "--rounds", "1", "--target", "llvm", "--out", str(tmp_path)]
    app(["strategies", str(tmp_path), *options], standalone_mode=False)
    (result,) = json.loads((tmp_path / "strategies_real.json").read_text())["results"]
    runs = [StrategyRun(**fields) for fields in result["entrants"]]
    assert [own.strategy for own in runs if not own.is_reordered] == ROW_WISE
    assert {bool(own.refusal) for own in runs} == {False, True}
    for own in (own for own in runs if not own.refusal):
        plan = Plan.from_json(own.plan)
        assert (plan.strategy, plan.reorder, len(own.trials)) == (own.strategy, own.is_reordered, 1)
        assert own.microseconds > 0
    assert "### graph, SpMV" in (tmp_path / "strategies_real.md").read_text()


@pytest.mark.slow
def test_every_strategy_is_packed_on_a_matrix_that_it_accepts():
    figures = list(packing(sizes=(60_000,)))
    assert [re.match("Packing (.+?):", what)[1] for what, _ in figures] == [*ROW_WISE, "with reordering"]
    assert all(figure.endswith("bytes an entry") for _, figure in figures), figures

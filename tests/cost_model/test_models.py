import json
import math
from dataclasses import replace
from statistics import geometric_mean

import numpy as np
import pytest
import xgboost

import sdtvm
from benchmarks import reach
from benchmarks.reach_report import reach_report
from sdtvm.cost_model import training
from sdtvm.cost_model.forest import Forest
from sdtvm.cost_model.measurements import MeasuredTask, read_measurements
from sdtvm.cost_model.ranking import TreeModel
from sdtvm.cost_model.scale import Scale
from sdtvm.cost_model.weights import SHIPPED, Weights, own_weights_path, weights_for
from sdtvm.planning.fit import require_fit
from sdtvm.planning.planner import Planner, first_plan
from sdtvm.runtime.limits import HOPPER
from sdtvm.strategy import strategies
from sdtvm.strategy.choices import entries_per_lane
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed
from sdtvm.testing.generate import stencil
from tests.support.plans import CPU_STRATEGIES


def test_the_forest_gives_what_xgboost_gives():
    table = np.random.default_rng(0).integers(0, 6, (300, 5)).astype(np.float32)
    data = xgboost.DMatrix(table, table[:, 0] * table[:, 1] - table[:, 4])
    booster = xgboost.train({"max_depth": 4, "base_score": 0, "nthread": 1}, data, 20)
    forest = Forest.of(booster)
    np.testing.assert_allclose(forest.values[forest.leaves(table)].sum(1), booster.predict(data), atol=1e-4)


def test_a_feature_moves_only_its_own_term_of_the_energy(hopper_tasks):
    model, features = weights_for(HOPPER).energy["spmm"], hopper_tasks[100].features(False)
    changed = features | {"bsr_fill": 1.0}
    before, after = model.terms(features), model.terms(changed)
    assert [name for name in before if before[name] != after[name]] == ["bsr_fill"]
    step = model.energies(changed)["bsr"] - model.energies(features)["bsr"]
    assert step == pytest.approx(after["bsr_fill"]["bsr"] - before["bsr_fill"]["bsr"])
    assert all(map(math.isfinite, model.energies(dict.fromkeys(features, 1e30)).values()))


@pytest.mark.slow
def test_training_carries_over_to_families_left_out(h200_tasks, monkeypatch):
    monkeypatch.setattr(training, "_TREES", 40)
    monkeypatch.setattr(reach, "TRIALS", (1, 4, 16, 16))
    tasks = [task for task in h200_tasks if task.operator == "spmv" and task.is_exhaustive]
    halves = [replace(task, family=str(task.family < "g")) for task in tasks]
    scores = list(reach.left_out(halves))
    means = {name: geometric_mean(score.speeds[name][1] for score in scores) for name in scores[0].speeds}
    assert len(scores) == len(tasks)
    assert min(means["energy model"], means["XGBoost"], means["both"]) > 0.9 > means["random"]
    report = reach_report([*scores, replace(scores[0], is_exhaustive=False)])
    exhaustive, sampled = report.split("1 tasks with a sample of their plans timed")
    assert f"{means['both']:.1%}" in exhaustive
    assert f"{scores[0].speeds['both'][1]:.1%}" in sampled


def test_the_trees_learn_from_a_sessions_times(hopper_tasks):
    task = next(task for task in hopper_tasks if task.operator == "spmm" and task.is_exhaustive)
    model = TreeModel(weights_for(HOPPER))
    ranked = model.ranked(task, list(task.timings))
    favourite = ranked[0].strategy
    told, untold = ranked[:60:2], ranked[1:60:2]
    model.update(task, {plan: 2.0 if plan.strategy == favourite else 1.0 for plan in told})
    assert model.ranked(task, untold)[0].strategy != favourite == untold[0].strategy


def test_the_shipped_weights_are_small_and_know_the_library():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 2_000_000
    known = {name for model in weights_for(HOPPER).energy.values() for name in model.strategies}
    # `hypersparse` has no rival where it is listed, so there is nothing to learn about it.
    # An untuned build takes the other only if it is named, or for a few calls.
    unknown = {"hypersparse", "balanced_csr", *CPU_STRATEGIES}
    assert known == {strategy.name for strategy in strategies()} - unknown


def test_the_users_weights_come_first_unless_they_are_damaged():
    path, shipped = own_weights_path(HOPPER), weights_for(HOPPER)
    replace(shipped, trained_on="my own tasks").save(path)
    assert "my own tasks" in sdtvm.build("spmv", mixed(), target="cuda -arch=sm_90").explain()
    assert weights_for(replace(HOPPER, arch="sm_80")) is shipped
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.warns(UserWarning, match="cannot read the weights .* using the shipped ones"):
        assert weights_for(HOPPER) is shipped


def test_a_pickle_in_the_weights_is_not_opened(tmp_path):
    np.savez(tmp_path / "weights.npz", format=np.array(print, object))
    with pytest.raises(sdtvm.InputError, match="allow_pickle=False"):
        Weights.load(tmp_path / "weights.npz")


@pytest.mark.parametrize("op", ["spmv", "spmm", "spgemm"])
def test_an_unknown_gpu_gets_a_plan_within_its_limits(op):
    small = replace(HOPPER, arch="sm_75", multiprocessors=8, block_threads=256, block_shared_bytes=48 << 10)
    options = {"B": mixed().T} if op == "spgemm" else {}
    task = replace(make_task(op, mixed(), target="cuda -arch=sm_75", **options)[0], remote=small)
    plan = first_plan(task)
    require_fit(task, plan)
    assert plan.schedule.threads <= 256
    assert (plan.hardware.shared_bytes or 0) <= 48 << 10


def test_the_models_see_a_task_as_large_as_it_is_for_its_device(hopper_tasks, tmp_path):
    replace(weights_for(HOPPER), scale=Scale.of(HOPPER)).save(tmp_path / "weights.npz")
    weights, task = (
        Weights.load(tmp_path / "weights.npz"),
        next(t for t in hopper_tasks if t.operator == "spmm"),
    )
    task = replace(task, limits=HOPPER)
    quarter = replace(HOPPER, multiprocessors=33, cache_bytes=HOPPER.cache_bytes // 4)
    sizes = "rows", "columns", "entries", "products", "operand_bytes", "output_bytes"
    smaller = [own | {name: own[name] / 4 for name in sizes} for own in task.features_by_order]

    def scores(**changes):
        planner = Planner(replace(task, **changes), weights)
        plans = [plan for plan in task.timings if not plan.reorder]
        return planner.energies(False), list(planner.cost_model.predict(planner.space, plans))

    assert scores(limits=quarter, features_by_order=smaller) == scores() != scores(limits=quarter)


def test_a_smaller_gpu_gives_each_lane_more_entries():
    task = make_task("spmm", stencil(30), k=32, target="cuda -arch=sm_90")[0]
    small = replace(task, remote=replace(HOPPER, multiprocessors=8))
    assert entries_per_lane(small) > entries_per_lane(task)


def test_measurements_survive_the_round_trip_and_a_torn_line(hopper_tasks, tmp_path):
    task = hopper_tasks[0]
    line = json.dumps(task.to_entry())
    (tmp_path / "m.jsonl").write_text(f"{line}\n{line[:99]}")
    with pytest.warns(UserWarning, match="skipping 1 of the 2 lines .* line 2: it is torn"):
        (read,) = read_measurements(tmp_path / "m.jsonl")
    assert isinstance(read, MeasuredTask)
    assert (read.timings, read.promises, read.limits) == (task.timings, task.promises, task.limits)

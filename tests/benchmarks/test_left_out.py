"""Planning and tuning by models that have not seen a matrix's family."""

from functools import partial

import pytest

from benchmarks import left_out
from benchmarks.harness import GpuLock, Harness, LockingRunner
from benchmarks.speed import SpeedComparison
from sdtvm.baselines.numerics import Numerics
from sdtvm.cost_model.weights import SHIPPED, Weights
from sdtvm.machine.target import as_target
from sdtvm.measure.builder import LocalBuilder
from sdtvm.planning.planner import Planner
from sdtvm.testing.generate import rmat


def test_each_family_is_trained_once_and_without_its_own_tasks(monkeypatch, tmp_path):
    trained_on = []

    def train(tasks):
        trained_on.append({task.matrix for task in tasks})
        return Weights.load(SHIPPED / "cpu.npz")

    monkeypatch.setattr(left_out, "train", train)
    find = partial(left_out.left_out_weights, ["cora", "pubmed", "new"], left_out.shipped_measurements(False))
    files = find(tmp_path)
    assert files.keys() == {"cora", "pubmed"}
    assert find(tmp_path) == files
    (seen,) = trained_on
    assert "add32" in seen
    assert not seen & {"cora", "pubmed", "cit-HepPh"}


@pytest.mark.slow
def test_only_the_figure_that_says_so_is_planned_by_the_shipped_models(monkeypatch, tmp_path):
    shipped, used = Weights.load(SHIPPED / "cpu.npz"), []
    Weights("the other families", shipped.energy, shipped.columns, shipped.forest).save(tmp_path / "own.npz")

    def spy(planner, *arguments, initialise=Planner.__init__, **named):
        initialise(planner, *arguments, **named)
        used.append(planner.weights.trained_on)

    monkeypatch.setattr(Planner, "__init__", spy)
    comparison = SpeedComparison("real", as_target("llvm"), Numerics(), max_trials=1)
    with LocalBuilder(1) as builder:
        harness = Harness(builder, LockingRunner(GpuLock()))
        result = comparison.run("graph", partial(rmat, scale=6), 1, tmp_path / "own.npz", harness)
    assert used == ["the other families", "the other families", shipped.trained_on]
    assert result.shipped > 0

"""The benchmark of graph networks, on a small graph."""

import pytest

from sdtvm.testing.generate import community_graph

torch = pytest.importorskip("torch")
pytest.importorskip("torch_geometric")

GRAPHS = {"small": lambda: community_graph(200, mean_degree=6, max_degree=40, communities=3)}


@pytest.fixture
def pyg(monkeypatch):
    from benchmarks import pyg

    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    for name, value in {"EPOCHS": 2, "TRIALS": 1, "_ROUNDS": 1}.items():
        monkeypatch.setattr(pyg, name, value)
    return pyg


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "rows"), [("gat", 1), ("batches", 2), ("maximum", 1), ("training", 1), ("attention", 2)]
)
def test_each_case_runs_and_agrees_with_its_baselines(pyg, case, rows):
    found = list(pyg.CASES[case](GRAPHS, "cpu"))
    assert len(found) == rows
    assert ("over_fastest" in pyg.summary(found)) == (case != "attention")


def test_a_wrong_gradient_stops_the_run(pyg, monkeypatch):
    monkeypatch.setattr(pyg, "accelerate", lambda _: pyg.layers.SimpleConv("mean"))
    with pytest.raises(RuntimeError, match="sdtvm differs from eager"):
        list(pyg.batches(GRAPHS, "cpu"))

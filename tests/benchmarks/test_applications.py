"""The GCN and conjugate-gradient benchmarks, on small inputs."""

import numpy as np
import pytest

from benchmarks.solvers import laplacian, solver_rows, solver_summary
from sdtvm.testing.generate import community_graph

GRAPH = community_graph(300, mean_degree=6, max_degree=40, communities=3)


@pytest.fixture
def gcn():
    pytest.importorskip("torch")
    from benchmarks import gcn

    return gcn


@pytest.fixture(params=["cpu", "real_gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu").target


@pytest.mark.slow
def test_every_implementation_learns_alike(gcn, device):
    results = list(gcn.train_all("small", GRAPH, [8, 64], trials=0, device=device))
    assert {gcn.BASELINE, "sdtvm, untuned"} <= {result.contender for result in results}
    for result in results:
        assert result.losses[-1] < 0.9 * result.losses[0], result.contender
    assert len(gcn.gcn_report(results).splitlines()) == 2 + len(results)


@pytest.mark.slow
def test_a_wrong_gradient_stops_the_run(gcn, monkeypatch):
    right = gcn.aggregators.by_torch_sparse

    def without_transposing(A, device, *_):
        forward, backward = right(A, device), right(A.T.tocsr(), device)
        return lambda X: forward(X).detach() + backward(X - X.detach())

    monkeypatch.setattr(gcn.aggregators, "by_sdtvm", without_transposing)
    with pytest.raises(RuntimeError, match="sdtvm, untuned has the losses"):
        list(gcn.train_all("small", GRAPH, [8], trials=0, device="cpu"))


def test_a_laplacian_is_semidefinite():
    dense = laplacian(GRAPH).toarray()
    assert np.array_equal(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("backend", ["cpu", "real_gpu"], indirect=True)
def test_square_matrices_are_solved_beside_the_library(backend):
    if on_gpu := backend.target == "cuda":
        pytest.importorskip("cupy")
    rows = list(solver_rows({"graph": lambda: GRAPH, "wide": lambda: GRAPH[:9]}, [1, 0.01], on_gpu))
    assert [row["matrix"] for row in rows] == ["graph", "graph"]
    assert 1 < int(rows[0]["iterations"]) < int(rows[1]["iterations"])
    assert solver_summary(rows).count("at worst") == (6 if on_gpu else 4)

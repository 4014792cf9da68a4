"""The GCN and conjugate-gradient benchmarks, on small inputs."""

import numpy as np
import pytest

from benchmarks.cg import Solve, cg_report, poisson, solve_both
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


def test_the_stencil_is_positive_definite():
    dense = poisson(4).toarray()
    assert np.array_equal(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() > 0


def test_the_iterations_that_repay_the_set_up():
    solves = [
        Solve("CuPy", 0.1, 0.2, 100, 0),
        Solve("quick", 1.1, 0.1, 100, 0),
        Solve("slow", 1, 0.3, 100, 0),
    ]
    quick, slow = cg_report(solves).splitlines()[-2:]
    assert quick.endswith("| 1,000 |")
    assert slow.endswith("| none |")


def test_both_solves_converge_alike_on_the_real_gpu(gpu):
    pytest.importorskip("cupy")
    iterations = [solve.iterations for solve in solve_both(10)]
    assert max(iterations) - min(iterations) <= 1 < min(iterations)

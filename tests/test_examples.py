"""The examples, each against a method that it shares nothing with."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve

from examples import conjugate_gradients, pagerank, shortest_paths
from examples.multigrid import laplacian
from examples.place import Place
from tests.support.backends import has_gpu


@pytest.fixture(params=["cpu", "real_gpu"])
def place(request):
    if request.param == "cpu":
        return Place("llvm")
    request.getfixturevalue("gpu")
    pytest.importorskip("cupy")
    return Place("cuda")


def test_conjugate_gradients_agree_with_a_direct_solver(place):
    stiffness, heat, steps = laplacian(12), np.random.default_rng(0).random(144), [0.5, 1, 8]
    got = conjugate_gradients.diffuse(stiffness, heat, steps, place)
    for dt in steps:
        heat = spsolve(sp.csc_array(sp.eye_array(144) + dt * stiffness), heat)
    np.testing.assert_allclose(got, heat, rtol=1e-7)


def test_pagerank_is_the_leading_eigenvector(place):
    links = pagerank.web(300)
    weights = links.toarray()
    dead_ends = ~weights.any(axis=1)
    assert dead_ends.any()
    weights[dead_ends] = 1
    values, vectors = np.linalg.eig((0.85 * weights / weights.sum(axis=1, keepdims=True) + 0.15 / 300).T)
    leading = vectors[:, np.argmax(values.real)].real
    np.testing.assert_allclose(pagerank.pagerank(links, place), leading / leading.sum(), rtol=0, atol=1e-9)


def test_shortest_paths_agree_with_dijkstra(place):
    lengths, sources = shortest_paths.roads(500), [7, 0, 311, 42]
    expected = dijkstra(lengths, indices=sources).T
    assert 0.5 < np.isfinite(expected).mean() < 1
    np.testing.assert_array_equal(shortest_paths.shortest_paths(lengths, sources, place), expected)


def test_a_negative_cycle_is_reported(place):
    with pytest.raises(ValueError, match="negative length"):
        shortest_paths.shortest_paths(sp.csr_array([[0, 1], [-2, 0]]), [0], place)


@pytest.mark.parametrize(
    ("example", "size", "words"),
    [
        (conjugate_gradients, 16, "of the heat stays"),
        (pagerank, 300, "page 0: 0."),
        (shortest_paths, 500, "town 3 reaches"),
    ],
    ids=["conjugate_gradients", "pagerank", "shortest_paths"],
)
def test_each_runs_by_itself(place, capsys, monkeypatch, example, size, words):
    monkeypatch.setattr(Place, "best", lambda: place)
    example.main(size)
    assert words in capsys.readouterr().out


def test_a_real_gpu_is_taken_if_there_is_one():
    if has_gpu():
        pytest.importorskip("cupy")
    assert Place.best().is_gpu == has_gpu()

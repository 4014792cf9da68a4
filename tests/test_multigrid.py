"""The multigrid example, against SciPy's products and PyAMG's own hierarchy."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from examples import multigrid
from examples.multigrid import Multigrid, laplacian, smoothed_aggregation
from examples.place import Place
from tests.test_examples import place  # noqa: F401 (a fixture)

pytestmark = pytest.mark.slow


def bilinear(side):
    """To a grid with a point between each two of this one's, and beyond each end."""
    hats = sp.diags_array([0.5, 1.0, 0.5], offsets=[-1, 0, 1], shape=(2 * side + 1,) * 2).tocsr()[:, 1::2]
    return sp.csr_array(sp.kron(hats, hats))


def iterations(A, M, where):
    """Of a solve that is checked."""
    b = np.random.default_rng(0).random(A.shape[0])
    x, count = multigrid.solve(M.levels[0].A, b, M, where)
    np.testing.assert_allclose(x, spsolve(sp.csc_array(A), b), rtol=1e-6)
    return count


def test_every_level_follows_new_values_and_the_cycle_is_definite(place):  # noqa: F811
    A, prolongators = laplacian(15), [bilinear(7), bilinear(3), bilinear(1)]
    M = Multigrid(A, prolongators, place)
    M.update_values(A := A + sp.diags_array(np.random.default_rng(0).random(225)))
    assert iterations(A, M, place) <= 10
    cycle = np.array([place.to_host(M.matvec(place.array(unit))) for unit in np.eye(225)])
    np.testing.assert_allclose(cycle, cycle.T, atol=1e-13)
    assert np.linalg.eigvalsh(cycle).min() > 0
    for P, level in zip(prolongators, M.levels[1:], strict=True):
        A = P.T @ A @ P
        np.testing.assert_allclose(level.A @ np.eye(A.shape[0]), A.toarray(), atol=1e-13)


@pytest.mark.parametrize("side", [32, 128])
def test_pyamgs_levels_come_out_and_the_iterations_hardly_grow(place, side):  # noqa: F811
    pyamg, A = pytest.importorskip("pyamg"), laplacian(side)
    levels = pyamg.smoothed_aggregation_solver(A.copy()).levels
    M = Multigrid(A, [sp.csr_array(level.P) for level in levels[:-1]], place)
    for coarsening, level in zip(M.coarsenings, levels[1:], strict=True):
        assert abs(coarsening.coarse.to_scipy() - level.A).max() < 1e-12
    assert len(smoothed_aggregation(A)) == len(M.coarsenings) > 2
    assert iterations(A, M, place) <= 13


def test_it_runs_by_itself(place, capsys, monkeypatch):  # noqa: F811
    pytest.importorskip("pyamg")
    monkeypatch.setattr(Place, "best", lambda: place)
    multigrid.main(32)
    solves = np.float64(re.findall(r"(\d+) iterations, residual (\S+)", capsys.readouterr().out))
    assert len(solves) == 6
    assert (solves[:, 1] < 2e-8).all()
    assert (3 * solves[::2, 0] < solves[1::2, 0]).all()

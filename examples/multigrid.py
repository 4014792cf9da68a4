"""Conjugate gradients under algebraic multigrid. PyAMG chooses the coarse spaces, and sdtvm does the rest.

pip install pyamg && python -m examples.multigrid
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, eye_array, kron

import sdtvm
from examples.place import Place

SWEEPS = 2
COARSEST_SWEEPS = 30  # in place of a factorisation, on a level of a few rows
POWER_STEPS = 15


class Level:
    """A symmetric, positive definite matrix and its damped Jacobi smoother."""

    def __init__(self, A: Any, place: Place) -> None:
        self.A, self._place = sdtvm.build("spmv", A, target=place.target), place
        self._choose_weights()

    def update_values(self, values: Any) -> None:
        self.A.update_values(values)
        self._choose_weights()

    def smooth(self, b: Any, x: Any, sweeps: int) -> Any:
        """An x of None is 0, which saves the first product."""
        for _ in range(sweeps):
            x = self._weights * b if x is None else x + self._weights * (b - self.A @ x)
        return x

    def _choose_weights(self) -> None:
        """4/3 over the spectral radius of inv(D) @ A, which power iteration estimates."""
        inverse = self._place.array(1 / self.A.diagonal())
        x = self._place.array(np.random.default_rng(0).standard_normal(len(inverse)).astype(self.A.dtype))
        for _ in range(POWER_STEPS):
            x = inverse * (self.A @ x)
            x /= (radius := (x @ x) ** 0.5)
        self._weights = inverse * (4 / 3 / radius)


class Coarsening:
    """The ways down to the next level and back, and that level's matrix, P.T @ A @ P."""

    def __init__(self, A: Any, P: csr_array, place: Place) -> None:
        self.P = sdtvm.build("spmv", P, target=place.target)
        # Each product's structure is found once, and its result stays on the device.
        self._times_p = sdtvm.build("spgemm", A, B=P, mode="values", target=place.target)
        self._AP = self._times_p()
        self._r_times = sdtvm.build("spgemm", P.T, B=self._AP, mode="values", target=place.target)
        self.coarse = self._r_times()

    def update_values(self, values: Any) -> None:
        self._times_p.update_values(a=values)
        self._times_p(out=self._AP)
        self._r_times.update_values(b=self._AP.data)
        self._r_times(out=self.coarse)


class Multigrid:
    """One V-cycle, as an operator. It smooths alike on the way down and up, so it is symmetric."""

    def __init__(self, A: Any, prolongators: Sequence[csr_array], place: Place) -> None:
        self.shape, self.dtype = A.shape, A.dtype
        self.levels, self.coarsenings = [Level(A, place)], []
        for P in prolongators:
            self.coarsenings.append(coarsening := Coarsening(A, P, place))
            self.levels.append(Level(A := coarsening.coarse, place))

    def update_values(self, values: Any) -> None:
        """For a matrix of the same pattern. The prolongators stay, so only numeric phases run."""
        self.levels[0].update_values(values)
        for coarsening, level in zip(self.coarsenings, self.levels[1:], strict=True):
            coarsening.update_values(values)
            level.update_values(values := coarsening.coarse.data)

    def matvec(self, b: Any, depth: int = 0) -> Any:
        level = self.levels[depth]
        if depth == len(self.coarsenings):
            return level.smooth(b, None, COARSEST_SWEEPS)
        x, P = level.smooth(b, None, SWEEPS), self.coarsenings[depth].P
        x += P @ self.matvec(P.T @ (b - level.A @ x), depth + 1)
        return level.smooth(b, x, SWEEPS)


def smoothed_aggregation(A: csr_array) -> list[csr_array]:
    """The prolongators of PyAMG's hierarchy, from the finest level down."""
    import pyamg

    return [csr_array(level.P) for level in pyamg.smoothed_aggregation_solver(A.copy()).levels[:-1]]


def laplacian(side: int) -> csr_array:
    """The 5-point stencil on a square grid."""
    line = diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return csr_array(kron(line, eye_array(side)) + kron(eye_array(side), line))


def solve(A: sdtvm.Kernel, b: NDArray, M: Any, place: Place) -> tuple[NDArray, int]:
    """The solution, and the number of iterations."""
    steps: list[None] = []
    x, unconverged = sdtvm.linalg.cg(A, place.array(b), rtol=1e-8, M=M, callback=lambda _: steps.append(None))
    if unconverged:
        raise RuntimeError(f"conjugate gradients ended with info={unconverged}")
    return place.to_host(x), len(steps)


def main(side: int = 512) -> None:
    place, stiffness = Place.best(), laplacian(side)
    M = Multigrid(stiffness, smoothed_aggregation(stiffness), place)
    print("rows by level:", *(level.A.shape[0] for level in M.levels))

    # Each step of a Newton solver changes the values and keeps the pattern.
    b, random = np.ones(side**2), np.random.default_rng(0)
    for reaction in (0, 0.01, 0.1):
        M.update_values(A := stiffness + diags_array(reaction * random.random(side**2)))
        for name, preconditioner in (("multigrid", M), ("Jacobi", "jacobi")):
            x, iterations = solve(M.levels[0].A, b, preconditioner, place)
            residual = np.linalg.norm(b - A @ x) / np.linalg.norm(b)
            print(f"reaction {reaction}, {name}: {iterations} iterations, residual {residual:.1e}")


if __name__ == "__main__":
    main()

"""Conjugate gradients on a large stencil in float64: CuPy's solver, on CuPy's matrix and on a kernel."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix

import sdtvm
from benchmarks.costs import empty_cache
from benchmarks.report import table
from sdtvm.matrix.grouping import expand
from sdtvm.planning.records import calls_to_repay
from sdtvm.testing.generate import stencil

_TOLERANCE = 1e-10
_SOLVES = 5


@dataclass(frozen=True)
class Solve:
    """Times are in seconds. The set-up starts from a SciPy matrix on the host."""

    contender: str
    set_up: float
    solve: float
    iterations: int
    residual: float
    """Relative, and computed by SciPy."""


def poisson(side: int) -> csr_array:
    """HPCG's matrix: 26 on the diagonal, and -1 for each neighbour."""
    A = stencil(side)
    return csr_array((np.where(A.indices == expand(A.indptr), 26.0, -1.0), A.indices, A.indptr), A.shape)


def solve_both(side: int) -> list[Solve]:
    """CuPy comes first. sdtvm is set up twice: with an empty cache, and with its binary cached."""
    sparse, build = import_module("cupyx.scipy.sparse"), sdtvm.build
    A = poisson(side)
    b = A @ np.random.default_rng(0).uniform(0, 1, A.shape[0])
    sparse.csr_matrix(csr_matrix(A))  # any program on CuPy has paid for its context and its first matrix
    with empty_cache():
        return [_solve("CuPy", lambda: sparse.csr_matrix(csr_matrix(A)), A, b)] + [
            _solve(name, lambda: build("spmv", A, target="cuda").as_linear_operator(), A, b)
            for name in ("sdtvm, empty cache", "sdtvm, binary cached")
        ]


def _solve(implementation: str, set_up: Callable[[], Any], A: csr_array, b: np.ndarray) -> Solve:
    cupy, cg = import_module("cupy"), import_module("cupyx.scipy.sparse.linalg").cg

    def timed(step: Callable[[], Any]) -> tuple[Any, float]:
        start = time.perf_counter()
        result = step()
        cupy.cuda.runtime.deviceSynchronize()
        return result, time.perf_counter() - start

    (operator, set_up_seconds), on_gpu, iterates = timed(set_up), cupy.asarray(b), list[None]()
    # Untimed, since CuPy compiles its own kernels in a first solve.
    x, unconverged = cg(operator, on_gpu, rtol=_TOLERANCE, callback=lambda _: iterates.append(None))
    residual = float(np.linalg.norm(A @ x.get() - b) / np.linalg.norm(b))
    if unconverged or not residual < 10 * _TOLERANCE:
        raise RuntimeError(f"{implementation} left a residual of {residual:.1e}")
    seconds = statistics.median(
        timed(lambda: cg(operator, on_gpu, rtol=_TOLERANCE))[1] for _ in range(_SOLVES)
    )
    return Solve(implementation, set_up_seconds, seconds, len(iterates), residual)


def cg_report(solves: Sequence[Solve]) -> str:
    """The first is the baseline."""
    theirs = solves[0]

    def row(own: Solve) -> list[str]:
        saved = theirs.solve / theirs.iterations - own.solve / own.iterations
        repaid = calls_to_repay(own.set_up - theirs.set_up, saved)
        seconds = own.set_up, own.solve, own.set_up + own.solve
        return [
            own.contender,
            *(f"{part * 1e3:,.1f}" for part in seconds),
            f"{own.iterations}",
            f"{own.solve / own.iterations * 1e6:.0f}",
            f"{own.residual:.1e}",
            "" if own is theirs else "none" if repaid is None else f"{repaid:,}",
        ]

    header = ["", "Set-up, ms", "Solve, ms", "Both, ms", "Iterations", "us each", "Residual"]
    return table([*header, "Iterations that repay the set-up"], map(row, solves)) + "\n"

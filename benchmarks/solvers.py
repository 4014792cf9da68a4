"""Conjugate gradients on Laplacians in float64, by the wall clock: beside CuPy and a CUDA graph, or SciPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix, diags_array

import sdtvm
from benchmarks.report import mean_gain, ratio, table, worst_gain
from benchmarks.results import Row
from benchmarks.suite import Loader
from sdtvm.baselines.cpu_baselines import wait_until_idle
from sdtvm.measure.timer import times_within, wall_clock

TOLERANCE = 1e-8
SHIFTS = (1, 0.01)
"""The first gives short solves, in which set-up counts most."""

_SOLVES, _SECONDS = 8, 0.2  # timed after the first, as far as they fit
_GAINS = {
    "speedup": "A solve, over the library's",
    "graph_speedup": "... over cuSPARSE and cuBLAS in a graph",
    "set_up_speedup": "One solve with its set-up, over the library's",
}


def laplacian(A: csr_array) -> csr_array:
    """Of the undirected graph whose weights are the sizes of A's entries."""
    weights = abs(A).astype(np.float64)
    weights = (weights + weights.T).tocsr()
    return csr_array(diags_array(weights.sum(axis=1)) - weights)


def solver_rows(loaders: Mapping[str, Loader], shifts: Sequence[float], on_gpu: bool) -> Iterator[Row]:
    """For each square matrix and shift, of the system (L + shift * I) @ x = b."""

    def system_of(load: Loader) -> csr_array | None:
        return laplacian(A) if (A := load()).shape[0] == A.shape[1] else None

    with ThreadPoolExecutor() as pool:
        systems = dict(zip(loaders, pool.map(system_of, loaders.values()), strict=True))
    for name, L in systems.items():
        if L is None:
            continue
        for shift in shifts:
            A = csr_array(L + diags_array(np.full(L.shape[0], shift, float)))
            b = np.random.default_rng(0).uniform(-1, 1, A.shape[0])
            row = {"matrix": name, "rows": str(len(b)), "entries": str(A.nnz), "shift": f"{shift:g}"}
            yield row | _compare(A, b, on_gpu)


def _compare(A: csr_array, b: NDArray, on_gpu: bool) -> Row:
    """Both sides start from the matrix and b on the device, with their code compiled."""
    library = import_module("cupyx.scipy.sparse" if on_gpu else "scipy.sparse")
    theirs, arrays = (
        import_module(f"{library.__name__}.linalg").cg,
        import_module("cupy" if on_gpu else "numpy"),
    )
    matrix, given, iterates = library.csr_matrix(csr_matrix(A)), arrays.asarray(b), list[None]()

    wait = arrays.cuda.runtime.deviceSynchronize if on_gpu else lambda: None

    def require_solved(name: str, x: Any, info: int = 0) -> None:
        residual = np.linalg.norm(A @ np.array(x.get() if hasattr(x, "get") else x) - b) / np.linalg.norm(b)
        if info or not residual < 2 * TOLERANCE:
            raise RuntimeError(f"{name} left a residual of {residual:.1e}")

    def milliseconds(name: str, cg: Callable[..., Any], operator: Any, **first: Any) -> float:
        solve = partial(cg, operator, given, rtol=TOLERANCE)
        require_solved(name, *solve(**first))
        if not on_gpu:
            wait_until_idle()
        (once,) = wall_clock(solve, 1, 1, wait)
        more = wall_clock(solve, 1, times_within(_SECONDS, once, _SOLVES), wait) if once < _SECONDS else ()
        return 1e3 * median([once, *more])

    library_ms = milliseconds(library.__name__, theirs, matrix, callback=lambda _: iterates.append(None))
    kernel = sdtvm.build("spmv", matrix, target="cuda" if on_gpu else "llvm")
    own_ms, whole_ms = (milliseconds("sdtvm", sdtvm.linalg.cg, own) for own in (kernel, matrix))
    row = {"iterations": str(len(iterates)), "ms": f"{own_ms:.2f}", "with_set_up_ms": f"{whole_ms:.2f}"}
    row |= {"library_ms": f"{library_ms:.2f}", "speedup": ratio(library_ms / own_ms)}
    row["set_up_speedup"] = ratio(library_ms / whole_ms)
    if on_gpu:
        from benchmarks.graph_cg import fastest_iteration

        algorithm, us, x = fastest_iteration(A, b, len(iterates) + len(iterates) // 10)
        require_solved(algorithm, x)
        row |= {"graph_speedup": ratio(us * len(iterates) / 1e3 / own_ms), "best_algorithm": algorithm}
    return row


def solver_summary(rows: Sequence[Row]) -> str:
    shifts = list(dict.fromkeys(row["shift"] for row in rows))

    def line(column: str) -> list[str]:
        gains = [[float(row[column]) for row in rows if row["shift"] == shift] for shift in shifts]
        return [_GAINS[column], *(f"{mean_gain(own)}, at worst {worst_gain(own)}" for own in gains)]

    lines = (line(column) for column in _GAINS if column in rows[0])
    return table(["", *(f"Shift {shift}" for shift in shifts)], lines) + "\n"

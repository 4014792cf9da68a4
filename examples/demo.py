"""Tune a matrix, check the kernel, and time it beside the usual library: python -m examples.demo [FILE]."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import sdtvm
from sdtvm.baselines.comparison import compare
from sdtvm.machine.target import as_target
from sdtvm.planning.choice import best_of
from sdtvm.testing.generate import rmat

_ALLOWED_ERROR = 1e-4  # of an element's summed magnitudes: float32's rounding over a very long row


def main(
    matrix: Annotated[
        Path | None, typer.Argument(help="A matrix file. By default a generated graph.")
    ] = None,
    k: Annotated[int, typer.Option(min=1, help="The columns of X. 1 is SpMV.")] = 32,
    max_trials: int = 32,
) -> None:
    A = sdtvm.read_matrix(matrix, dtype="float32") if matrix else rmat(scale=15)
    op, target = "spmv" if k == 1 else "spmm", as_target(None)
    print(f"matrix    {matrix or 'a generated graph'}: {A.shape[0]:,} x {A.shape[1]:,}, {A.nnz:,} entries")
    print(f"task      {op}, k={k}, float32, on {target}")

    session = sdtvm.tune(op, A, target=target, k=k, max_trials=max_trials)
    f = session.build()
    failed = sum(trial.error is not None for trial in session.trials)
    print(f"plan      {f.plan}")
    print(f"trials    {len(session.trials)}, of which {failed} failed")

    X = np.random.default_rng(0).uniform(-1, 1, A.shape[1] if k == 1 else (A.shape[1], k)).astype(np.float32)
    exact, magnitudes = A.astype(np.float64) @ X, abs(A) @ abs(X)
    agrees = np.isclose(f(X), exact, rtol=0, atol=_ALLOWED_ERROR * np.nan_to_num(magnitudes), equal_nan=True)
    if not agrees.all():
        sys.exit(f"check     FAILED: {np.count_nonzero(~agrees):,} elements differ from SciPy's")
    print(f"check     all {exact.size:,} elements agree with SciPy in float64")

    if A.nnz:
        print(f"speed-up  {compare(session.task, partial(best_of, session)).verdict}")


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    try:
        app()
    except sdtvm.Error as error:
        sys.exit(f"error: {error}")

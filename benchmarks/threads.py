"""What a CPU kernel's threads gain on an idle machine, and what they cost when every core is taken."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

import sdtvm
from benchmarks.costs import Figure
from benchmarks.packing import MATRICES

_WIDTH, _ROUNDS = 32, 8


def threads(sizes: Sequence[int] = (10_000, 100_000, 2_000_000), seconds: float = 0.8) -> Iterator[Figure]:
    """Each figure is a mean over `seconds` of calls, since a median would hide the stalls."""
    for nnz in sizes:
        A = MATRICES["power-law graph"](nnz).astype(np.float32)
        X, Y = (np.ones((count, _WIDTH), np.float32) for count in A.shape[::-1])
        shared = sdtvm.build("spmm", A, target="llvm", k=_WIDTH)
        with patch.dict(os.environ, TVM_NUM_THREADS="1"):
            alone = shared.rebind(A)
        calls = {
            "all threads": partial(shared, X, out=Y),
            "one thread": partial(alone, X, out=Y),
            "SciPy": partial(A.dot, X),
        }
        for state, spinners in (("idle", 0), ("busy", len(os.sched_getaffinity(0)))):
            with _spinning(spinners):
                rounds = [[_mean(call, seconds / _ROUNDS) for call in calls.values()] for _ in range(_ROUNDS)]
            means = zip(calls, np.mean(rounds, axis=0), strict=True)
            yield (
                f"{A.nnz:,} entries, {state}",
                ", ".join(f"{name} {own * 1e6:,.0f} us" for name, own in means),
            )


def _mean(call: Callable[[], object], seconds: float) -> float:
    call()
    calls, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return spent / calls


@contextmanager
def _spinning(count: int) -> Iterator[None]:
    """Other programs, each of which would take a whole core."""
    command = [sys.executable, "-S", "-uc", "print()\nwhile True: pass"]
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout is not None
            process.stdout.readline()
        yield

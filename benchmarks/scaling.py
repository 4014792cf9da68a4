"""How the time and the host memory of reading, features, packing and export grow with the matrix."""

from __future__ import annotations

import ctypes
import gc
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import mmwrite
from scipy.sparse import coo_array

import sdtvm
from benchmarks.costs import Figure
from benchmarks.packing import MATRICES, per_entry

_SUBJECTS = "power-law graph", "stencil"
_TASK: dict[str, Any] = {"target": "cuda", "k": 32, "dtype": "float32"}  # no step needs the GPU itself
_RUNS = 3
_FEW_ENTRIES = 1000


def scaling(sizes: Sequence[int] = (3_000_000, 30_000_000), rows: int = 10**8) -> Iterator[Figure]:
    """SpMM with the plan that the models pick at the first size. Its code is compiled beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        text, export = Path(folder, "matrix.mtx"), Path(folder, "kernel.sdtvm")
        for subject in _SUBJECTS:
            first = sdtvm.build("spmm", MATRICES[subject](sizes[0]), **_TASK)
            first.export(export)
            for nnz in sizes:
                mmwrite(text, A := MATRICES[subject](nnz), symmetry="general")
                steps: dict[str, Callable[[], object]] = {
                    "Read": partial(sdtvm.read_matrix, text, dtype="float32"),
                    "Features": partial(sdtvm.features, "spmm", A, **_TASK),
                    f"Pack as {first.plan.strategy}": partial(first.rebind, A),
                    "Export": partial(first.rebind(A).export, export),
                }
                for name, step in steps.items():
                    seconds, peak = map(min, zip(*(cost(step) for _ in range(_RUNS)), strict=True))
                    yield f"{name}: {subject}, {A.nnz:,} entries", per_entry(seconds, peak, A.nnz)
    yield from hypersparse(rows)


def hypersparse(rows: int) -> Iterator[Figure]:
    """Builds for a square COO matrix of very few entries, with their code cached, beside SciPy's `tocsr`."""
    places = np.random.default_rng(0).integers(0, rows, (2, _FEW_ENTRIES), np.int32)
    A = coo_array((np.ones(_FEW_ENTRIES, np.float32), tuple(places)), shape=(rows, rows))
    steps: dict[str, Callable[[], object]] = {"SciPy's tocsr": A.tocsr}
    for op, target in product(("spmv", "spmm", "sddmm", "spgemm"), ("llvm", "cuda -arch=sm_90")):
        steps[f"Build {op} for {target}"] = partial(sdtvm.build, op, A, target=target)
    for name, step in steps.items():
        seconds, peak = map(min, zip(*(cost(step) for _ in range(_RUNS)), strict=True))
        yield f"{name}: {A.nnz:,} entries in {rows:,} rows", f"{seconds:.2f} s, {peak / 1e6:,.0f} MB"


def cost(step: Callable[[], object]) -> tuple[float, int]:
    """The CPU seconds of all threads, and the most by which resident memory rose. It needs Linux and glibc.

    Tracing Python's allocations would miss those of SciPy's reader.
    """
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the step would take pages that are counted already
    Path("/proc/self/clear_refs").write_text("5")  # which lowers the peak to what is resident now
    held, start = _peak_bytes(), time.process_time()
    step()
    return time.process_time() - start, _peak_bytes() - held


def _peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10

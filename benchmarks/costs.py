"""What a kernel costs beside its run time: the Python call, the features, the build, tuning and export."""

from __future__ import annotations

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.sparse import eye_array

import sdtvm
from benchmarks import suite, timing
from sdtvm.cache import cache_dir
from sdtvm.runtime.libraries import library_class
from sdtvm.target import Target
from sdtvm.task import make_task

Figure = tuple[str, str]

_ENTRIES = 1_000_000


def call_overhead(target: Target) -> Iterator[Figure]:
    """`f(X, out=Y)` less the bare launch of the same kernel, on a product too small to matter."""
    f = sdtvm.build("spmm", eye_array(64, dtype=np.float32), target=target, k=32)
    for name in filter(find_spec, ("torch", "cupy") if target.is_gpu else ("numpy", "torch")):
        module = import_module(name)
        place = {"device": "cuda"} if name == "torch" and target.is_gpu else {}
        X, Y = (module.ones((64, 32), dtype=module.float32, **place) for _ in range(2))
        f(X, out=Y)
        owner = library_class(X)
        assert owner is not None
        x, y = (owner(f.dtype, None).layout(array)[0] for array in (X, Y))
        *_, launch = f._executable._launches.values()
        contenders = (lambda f=f, X=X, Y=Y: f(X, out=Y)), (lambda run=launch, x=x, y=y: run(x, y, 1.0, 0.0))
        # In turns, so that a busy moment of the machine cannot fall on one of them alone.
        rounds = [[timing.call_us(run, 200, target.is_gpu) for run in contenders] for _ in range(50)]
        whole, bare = map(min, zip(*rounds, strict=True))
        yield f"Python call with out=, {name}", f"{whole - bare:.1f} us over a launch of {bare:.1f} us"


def feature_time() -> Iterator[Figure]:
    """The least of three runs, each on a fresh copy of the pattern."""
    A = suite.tiled_graph(_ENTRIES)
    for op in ("spmm", "spgemm"):
        tasks = [make_task(op, A, target="llvm")[0] for _ in range(3)]
        seconds = min(_seconds(partial(getattr, task, "features")) for task in tasks)
        yield f"Features of {op}, {A.nnz:,} entries", f"{seconds * 1e3:.0f} ms"


def build_time(target: Target) -> Iterator[Figure]:
    """The first call of a new process. Those that share a list share a cache, which starts empty."""
    runs = (
        [("Untuned build, empty cache", "build"), ("Untuned build, binary cached", "build")],
        [("Tuning with 16 trials, empty cache", "tune"), ("Build from its record", "build")],
        [("Export, empty cache", "export"), ("Loading it, with its first call", "load")],
    )
    for steps in runs:
        with tempfile.TemporaryDirectory() as cache:
            for what, call in steps:
                command = [sys.executable, "-m", "benchmarks.costs", str(target), call]
                child = subprocess.run(
                    command, env=os.environ | {"SDTVM_CACHE_DIR": cache}, stdout=subprocess.PIPE, check=True
                )
                figures = json.loads(child.stdout)
                yield f"{what}, {figures['nnz']:,} entries", f"{figures['seconds']:.2f} s"


def _time_first_call(target: str, name: str) -> dict[str, Any]:
    A, path = suite.tiled_graph(_ENTRIES), cache_dir() / "export"
    task, X = {"op": "spmm", "A": A, "target": target, "k": 32}, np.ones((A.shape[1], 32), np.float32)
    build = partial(sdtvm.build, **task)
    calls: dict[str, Callable[[], object]] = {
        "build": build,
        "tune": partial(sdtvm.tune, **task, max_trials=16),
        "load": lambda: sdtvm.load(path)(X),
    }
    # Creating the context is the driver's cost, and any GPU program has paid it.
    if target.startswith("cuda"):
        import_module("torch").zeros(1, device="cuda")
    call = partial(build().export, path) if name == "export" else calls[name]
    gc.collect()  # of what the imports left
    return {"nnz": A.nnz, "seconds": _seconds(call)}


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps(_time_first_call(*sys.argv[1:])))

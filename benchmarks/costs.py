"""What a kernel costs beside its run time: the Python call, the features, the build, tuning and export."""

from __future__ import annotations

import compileall
import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CDLL, c_void_p
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from scipy.sparse import eye_array, save_npz

import sdtvm
from benchmarks import suite
from sdtvm.baselines import timing
from sdtvm.baselines.fixtures import fixture_for
from sdtvm.baselines.numerics import Numerics
from sdtvm.machine.devices import open_device
from sdtvm.machine.target import Target
from sdtvm.storage.cache import cache_dir
from sdtvm.task import make_task
from sdtvm.testing.generate import community_graph, scattered

Figure = tuple[str, str]

_ENTRIES = 1_000_000
_SMALL_SHAPE = 7000, 7000
_EXPORT = "export"

# A program of its own, since this module's imports would already have paid for the load's.
_LOADING = """
import json, sys, time

started = time.perf_counter()
import numpy, sdtvm
load = sdtvm.load
imported = time.perf_counter()
if sys.argv[2] == "gpu":
    from sdtvm.runtime.gpu import open_gpu
    open_gpu(0).synchronize()
opened = time.perf_counter()
kernel = load(sys.argv[1])
kernel(numpy.ones((kernel.shape[1], 32), numpy.float32))
whole = time.perf_counter() - started
print(json.dumps([kernel.nnz, whole, imported - started, opened - imported]))
"""
_STARTING = """
import json, sys, time
import numpy, scipy.sparse, sdtvm

A = scipy.sparse.load_npz(sys.argv[1])
kernel = sdtvm.build("spmm", A, target=sys.argv[2], k=32)
kernel(numpy.ones((A.shape[1], 32), numpy.float32))
print(json.dumps([time.monotonic(), time.process_time()]))
"""


@contextmanager
def empty_cache() -> Iterator[str]:
    """For this process and its children, a cache folder with no binary and no record."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, SDTVM_CACHE_DIR=folder):
        yield folder


def usual_costs(target: Target) -> Iterator[Figure]:
    yield from loaded_speed(target)
    yield from call_overhead(target)
    yield from call_beside_torch(target)
    yield from feature_time()
    yield from build_time(target)
    yield from warm_build(target)


def call_overhead(target: Target) -> Iterator[Figure]:
    """On a product too small to matter: a whole call, and on a GPU the driver's launch by itself."""
    for name in filter(find_spec, ("torch", "cupy") if target.is_gpu else ("numpy", "torch")):
        f = sdtvm.build("spmm", eye_array(64, dtype=np.float32), target=target, k=32)
        module = import_module(name)
        place = {"device": "cuda"} if name == "torch" and target.is_gpu else {}
        X, Y = (module.ones((64, 32), dtype=module.float32, **place) for _ in range(2))
        f(X, out=Y)
        runs = [lambda f=f, X=X, Y=Y: f(X, out=Y), *(_bare_launch(f) if target.is_gpu else ())]
        whole, *parts = _least_us(runs, target.is_gpu)
        bare = f", where the bare launch takes {parts[0] - parts[1]:.1f} us" if parts else ""
        yield f"Python call with out=, {name}", f"{whole:.1f} us{bare}"


def _bare_launch(f: sdtvm.Kernel) -> list[Callable[[], object]]:
    """The kernel's last launch by ctypes, and a like call that does nothing, which gives ctypes' share."""
    (prepared,) = f._executor._prepared.values()
    direct = vars(prepared.steps[0][0])["direct"]
    pointers = (c_void_p * direct.count)(*range(direct.cells, direct.cells + 8 * direct.count, 8))
    arguments = c_void_p(direct.job), c_void_p(direct.function), pointers, None
    functions = CDLL("libcuda.so.1").cuLaunchKernelEx, CDLL(None).labs
    if status := functions[0](*arguments):
        raise RuntimeError(f"the bare launch failed with status {status}")
    return [partial(function, *arguments) for function in functions]


def call_beside_torch(target: Target) -> Iterator[Figure]:
    """`f(x)` and torch's `A @ x` in a Python loop, each with a fresh result."""
    torch, A = import_module("torch"), scattered(_SMALL_SHAPE, mean_length=9)
    f, place = sdtvm.build("spmv", A, target=target), "cuda" if target.is_gpu else "cpu"
    theirs = torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape, device=place)
    x = torch.rand(A.shape[1], device=place)
    torch.testing.assert_close(f(x), theirs @ x)
    own, other = _least_us([lambda: f(x), lambda: theirs @ x], target.is_gpu)
    yield f"f(x), {A.nnz:,} entries", f"{own:.1f} us, where torch's A @ x takes {other:.1f} us"


def _least_us(runs: list[Callable[[], object]], on_gpu: bool) -> list[float]:
    """In turns, so that a busy moment of the machine cannot fall on one of them alone."""
    rounds = [[timing.call_us(run, 200, on_gpu) for run in runs] for _ in range(50)]
    return list(map(min, zip(*rounds, strict=True)))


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
        [("Tuning with 32 trials, empty cache", "tune"), ("Build from its record", "build")],
        [("Export, empty cache", "export")],
    )
    for steps in runs:
        with empty_cache() as folder:
            for what, call in steps:
                command = [sys.executable, "-m", "benchmarks.costs", str(target), call]
                figures = json.loads(subprocess.check_output(command))
                yield f"{what}, {figures['nnz']:,} entries", f"{figures['seconds']:.2f} s"
            if (export := Path(folder, _EXPORT)).exists():
                yield load_time(export, target)


def warm_build(target: Target) -> Iterator[Figure]:
    """Medians for a small matrix whose plan and binary are cached: in this process, and in a new one."""
    A = scattered(_SMALL_SHAPE, mean_length=9)
    compileall.compile_dir(Path(sdtvm.__file__).parent, quiet=1)  # as pip does, which a checkout may lack
    with empty_cache() as folder:
        build = partial(sdtvm.build, "spmm", A, target=target, k=32)
        seconds = np.median([_seconds(build) for _ in range(22)][1:])
        yield f"Repeated build, {A.nnz:,} entries", f"{seconds * 1e3:.1f} ms"
        save_npz(path := Path(folder, "matrix.npz"), A, compressed=False)
        wall, cpu = np.median([_start_time(path, target) for _ in range(6)][1:], axis=0)
        yield "A new process to its first result, cache warm", f"{wall:.2f} s, and {cpu:.2f} s of CPU time"


def _start_time(matrix: Path, target: Target) -> tuple[float, float]:
    """On the clock and of the CPU, with the interpreter's own start."""
    started, command = time.monotonic(), [sys.executable, "-c", _STARTING, str(matrix), str(target)]
    ended, cpu_seconds = json.loads(subprocess.check_output(command))
    return ended - started, cpu_seconds


def large_build(target: Target) -> Iterator[Figure]:
    """The untuned kernel of a Reddit-shaped graph, and its transpose's, from an empty cache; then its tuning.

    Memory is the growth of the process's peak over what it holds with the graph and the compiler loaded.
    """
    A = community_graph()
    csr_bytes = A.data.nbytes + A.indices.nbytes + A.indptr.nbytes
    import_module("sdtvm.compiler.lowering")
    kernel = cache(lambda: sdtvm.build("spmm", A, target=target, k=32))
    open_device(target, 0).synchronize()
    held = psutil.Process().memory_info().rss
    with empty_cache():
        for what, step in (
            (f"Untuned build, {A.nnz:,} entries", kernel),
            ("Its transpose", lambda: kernel().T),
        ):
            seconds = _seconds(step)
            growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - held
            yield what, f"{seconds:.1f} s, and {growth / csr_bytes:.1f}x the CSR's {csr_bytes / 1e6:,.0f} MB"
        yield "Tuning it", f"{_seconds(partial(sdtvm.tune, 'spmm', A, target=target, k=32)):.1f} s"


def load_time(export: Path, target: Target) -> Figure:
    """A new process, from its first import to the result of its first call."""
    command = [sys.executable, "-c", _LOADING, str(export), "gpu" if target.is_gpu else "cpu"]
    nnz, whole, imports, context = json.loads(subprocess.check_output(command))
    shares = f"{imports:.2f} s for imports" + f" and {context:.2f} s to start the driver" * target.is_gpu
    return (
        f"Loading it in a new process, with its first call, {nnz:,} entries",
        f"{whole:.2f} s, with {shares}",
    )


def loaded_speed(target: Target) -> Iterator[Figure]:
    """Of one kernel as it was built, and as it is loaded from its export: the least of some turns each."""
    A = suite.tiled_graph(_ENTRIES)
    fixture, built = fixture_for(A, Numerics(), target), sdtvm.build("spmm", A, target=target, k=32)
    X, Y, _ = fixture.operands(32)
    with tempfile.TemporaryDirectory() as folder:
        built.export(Path(folder, _EXPORT))
        loaded = sdtvm.load(Path(folder, _EXPORT))
    rounds = [[fixture.time(partial(kernel, X, out=Y)) for kernel in (built, loaded)] for _ in range(7)]
    own, theirs = map(min, zip(*rounds, strict=True))
    yield "A call as built, and as loaded", f"{own:.1f} us and {theirs:.1f} us"


def _time_first_call(target: str, name: str) -> dict[str, Any]:
    A, path = suite.tiled_graph(_ENTRIES), cache_dir() / _EXPORT
    task = {"op": "spmm", "A": A, "target": target, "k": 32}
    build = partial(sdtvm.build, **task)
    calls: dict[str, Callable[[], object]] = {
        "build": build,
        "tune": partial(sdtvm.tune, **task),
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

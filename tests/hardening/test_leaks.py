"""Calls, builds and sessions leave no memory, file, thread or process behind.

With SDTVM_TEST_FULL=1 these make a million calls and a thousand builds, and `pytest -s` shows the figures.
"""

import ctypes
import gc
import itertools
import math
import os
import sys
import threading
import time
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import psutil
import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.measure.processes.pool import Pool
from sdtvm.ops import operator
from sdtvm.runtime import cpu_launch
from sdtvm.runtime.gpu import open_gpu
from sdtvm.storage import derived
from sdtvm.testing.awkward import even, mixed, with_lengths
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.effort import IS_FULL, effort
from tests.support.matrices import operand
from tests.support.places import place_of
from tests.support.plans import three_parts

SETTLED = 1000
"""Builds after which the allocators' bounded stocks of small blocks, a few of each size, are all but full."""

_libc = ctypes.CDLL(None)
_driver_bytes = {}
"""The size of each allocation that the CUDA driver has made and not freed, by its address."""
pytestmark = pytest.mark.skipif(not hasattr(_libc, "mallinfo2"), reason="needs glibc 2.33 to count the heap")


class _Heap(ctypes.Structure):
    """struct mallinfo2."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split())  # noqa: SIM905


@pytest.fixture(params=["cpu", "real_gpu"])
def backend(request, monkeypatch):
    backend = BACKENDS[request.param].activate(monkeypatch)
    if backend.target == "cuda":
        for allocate, free in (
            ("cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
            ("cuMemAllocHost", "cuMemFreeHost"),
        ):
            keep_account(monkeypatch, open_gpu(0).driver, allocate, free)
    return backend


@pytest.fixture
def no_keys(own_keys):
    """Every build runs the passes."""
    derived._has_departed.set()


def keep_account(monkeypatch, driver, allocate_name, free_name):
    """The card's free memory would not do, since other processes move it."""
    allocate, free = getattr(driver, allocate_name), getattr(driver, free_name)

    def noting_allocate(nbytes, *pool):
        status, pointer = allocate(nbytes, *pool)
        _driver_bytes[int(pointer)] = nbytes
        return status, pointer

    def noting_free(address, *stream):
        nbytes = _driver_bytes.pop(address, 0)
        if free(address, *stream)[0]:
            _driver_bytes[address] = nbytes

    monkeypatch.setattr(driver, allocate_name, noting_allocate)
    monkeypatch.setattr(driver, free_name, noting_free)


def holdings(backend):
    """The heap is counted, not the resident pages, which move by megabytes for no reason."""
    gc.collect()
    if backend.target == "cuda":
        open_gpu(0).reclaim()  # the spare blocks, of which there are only so many
    sys._clear_type_cache()  # which holds thousands of names
    _libc.mallinfo2.restype = _Heap
    heap, process = _libc.mallinfo2(), psutil.Process()
    held = {
        "bytes": heap.mapped + heap.used,
        "objects": sys.getallocatedblocks(),
        "files": process.num_fds(),
        "threads": process.num_threads(),
        "children": len(process.children(recursive=True)),
        "libraries": Path("/proc/self/maps").read_text().count("kernel.so"),
    }
    if backend.target == "cuda":
        held["driver's bytes"] = sum(_driver_bytes.values())
        held["torch's bytes"] = torch.cuda.memory_allocated() if (torch := sys.modules.get("torch")) else 0
    return held


def await_idle_workers(threads):
    """A CPU kernel's workers end a tenth of a second after their last task. A leaked thread never does."""
    deadline = time.monotonic() + 10
    while psutil.Process().num_threads() > threads and time.monotonic() < deadline:
        time.sleep(0.02)


def assert_no_growth(backend, step, count, warm_up, **allowed):
    """The first steps fill every cache that has a bound. `allowed` is for the rest in all, however many.

    The CUDA driver enlarges its own tables when it sees fit, so a GPU gets a second round. A leak fails both.
    """
    numbers = itertools.count()
    for number in itertools.islice(numbers, warm_up):
        step(number)
    for _ in range(2 if backend.target == "cuda" else 1):
        before = holdings(backend)
        for number in itertools.islice(numbers, count):
            step(number)
        await_idle_workers(before["threads"])
        growth = {name: held - before[name] for name, held in holdings(backend).items()}
        print(f"growth over {count:,} steps: {growth}")
        if not (excess := {name: more for name, more in growth.items() if more > allowed.get(name, 0)}):
            break
    assert not excess


def test_calls(backend):
    A, put = even()[:97], place_of(backend).put
    f, h = (backend.build(op, A, k=8, plan=three_parts()) for op in ("spmm", "sddmm"))
    g, host = backend.build("spgemm", A), operand(A, 8)
    X, Y, U, values, strided = put(host), put(host), put(host), put(A.data), put(operand(A, 16))[:, ::2]
    C, other = g(), put(operand(A, 5))

    def refused(_):
        with suppress(sdtvm.InputError):
            f(X, out=X)
            raise AssertionError

    calls = [
        lambda _: f(X),
        lambda _: f(X, out=Y, beta=0.5),
        lambda _: f(X, values=values),
        lambda _: f.update_values(values),
        lambda _: f(strided),
        lambda _: f(other),
        lambda _: h(U, X),
        lambda _: g(),
        lambda _: g(out=C),
        lambda number: f(host) if number % 100 < 10 else refused(number),
    ]
    count = effort(10_000, 10**6)
    assert_no_growth(backend, lambda n: calls[n % 10](n // 10), count, 1000, bytes=30_000, objects=300)


@pytest.mark.parametrize("backend", ["real_gpu"], indirect=True)
def test_a_kernel_takes_its_device_memory_with_it(backend):
    A, before = mixed(), holdings(backend)["driver's bytes"]
    f, g = backend.build("spmm", A, k=8, plan=three_parts()), backend.build("spgemm", A, B=A.T)
    f.T(f(operand(A, 8), values=A.data))
    C = g()
    assert holdings(backend)["driver's bytes"] >= before + f.nbytes + f.T.nbytes + 8 * C.nnz
    del f, g, C
    assert holdings(backend)["driver's bytes"] == before


@pytest.mark.slow
def test_widths_that_never_repeat():
    A = with_lengths([1], 1)
    f = sdtvm.build("spmm", A, target="llvm", plan=three_parts())
    # Up to 256 prepared launches are kept, so whole rounds of them are compared.
    count, X = 256 * effort(4, 400), np.ones((1, 1 << 17), np.float32)
    assert_no_growth(BACKENDS["cpu"], lambda k: f(X[:, : k + 1]), count, 300, bytes=100_000, objects=500)


@pytest.mark.slow
@pytest.mark.usefixtures("no_keys")
def test_builds_of_different_matrices(backend, tmp_path):
    plan = three_parts()

    def build(number):
        A = with_lengths(np.random.default_rng(number).integers(0, 30, 500), 500, seed=number)
        if number % 10 == 9:
            assert backend.build("spgemm", A, strategy="hash_sort")().nnz
            return
        f, X = backend.build("spmm", A, k=8, plan=plan), operand(A, 8)
        if number % 10 == 8:
            f.export(tmp_path / "kernel.sdtvm")
            f = sdtvm.load(tmp_path / "kernel.sdtvm")
        assert_same(f(X), reference(A, X))

    assert_no_growth(backend, build, effort(20, 1000), effort(40, SETTLED), bytes=100_000, objects=500)


@pytest.mark.usefixtures("no_keys")
def test_builds_by_the_models():
    """Their plans differ from matrix to matrix, so the warm-up goes through the same sizes."""

    def build(number):
        A = with_lengths([number % 4 * 7 + 1] * 300, 300, seed=number)
        assert sdtvm.build("spmv", A, target="llvm")(operand(A, None)).shape == (300,)

    assert_no_growth(
        BACKENDS["cpu"], build, effort(16, 1000), effort(16, SETTLED), bytes=100_000, objects=500
    )


@pytest.mark.slow
def test_builds_of_different_binaries(monkeypatch):
    if not IS_FULL:  # so that a short warm-up fills them
        for module, name in ((cpu_launch, "_load"), (operator, "_trace")):
            monkeypatch.setattr(module, name, lru_cache(2)(getattr(module, name).__wrapped__))
    A, plan = even(), sdtvm.plans("spmv", even(), target="llvm", strategy="row_split")[0]
    x = operand(A, None)

    def build(number):
        shifted = sdtvm.Operator(
            "shifted", term=lambda a, x: a + x + number, combine=T.min, identity=math.inf
        )
        expected = reference(A, x, np.add, np.minimum, np.inf) + number
        assert_same(sdtvm.build(shifted, A, target="llvm", plan=plan)(x), expected)

    assert_no_growth(BACKENDS["cpu"], build, effort(4, 1000), effort(3, 150), bytes=100_000, objects=500)


def test_code_that_a_kernel_uses_stays_loaded_once():
    A = even()
    f, x = sdtvm.build("spmv", A, target="llvm"), operand(A, None)
    f(x)
    cpu_launch._load.cache_clear()
    libraries = holdings(BACKENDS["cpu"])["libraries"]
    assert_same(f(x), reference(A, x))
    assert_same((twin := sdtvm.build("spmv", A, target="llvm"))(x), reference(A, x))
    assert holdings(BACKENDS["cpu"])["libraries"] == libraries, twin.plan


def test_threads_that_come_and_go():
    """Each has scratch memory, and a pool of TVM's."""
    A = mixed()
    f, X = sdtvm.build("spmm", A, target="llvm", k=8, plan=three_parts()), operand(A, 8)

    def call(_):
        (thread := threading.Thread(target=f, args=[X], kwargs={"values": A.data})).start()
        thread.join()

    assert_no_growth(BACKENDS["cpu"], call, effort(200, 5000), 20, bytes=300_000, objects=500)


@pytest.mark.slow
def test_tuning_sessions(tmp_path):
    sessions = []

    def tune(number):
        A = with_lengths([5] * 100, 100, seed=number)
        sessions[:] = [sdtvm.tune("spmv", A, target="llvm", max_trials=1, work_dir=tmp_path / str(number))]

    assert_no_growth(BACKENDS["cpu"], tune, effort(1, 30), 1, bytes=100_000, objects=500)


def test_a_pool_that_is_closed_holds_no_file():
    before = psutil.Process().num_fds()
    with closing(Pool(1, "the worker")) as pool:
        assert pool.submit(os.getpid).result() != os.getpid()
    assert psutil.Process().num_fds() == before

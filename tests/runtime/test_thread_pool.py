"""The CPU's threads, as a program sees them."""

import ctypes
import hashlib
import os
import subprocess
import sys
import threading

import pytest

from sdtvm.runtime import cpu
from tests.support.processes import ROOT, script

PROGRAM = """
import os, threading, time
before = dict(os.environ)
import numpy as np, psutil, scipy.sparse as sp, sdtvm

def kernel(rows):
    A, X = sp.eye_array(rows, dtype="f", format="csr"), np.ones((rows, 32), "f")
    f = sdtvm.build("spmm", 2 * A, target="llvm")
    if sys.argv[1] == "loaded":
        f.export(sys.argv[2])
        f = sdtvm.load(sys.argv[2])
    return lambda: bool((f(X) == 2).all())

def threads():
    return {own.id for own in psutil.Process().threads()}

def new_threads(call, times):
    old = threads()
    return set().union(*(threads() - old for _ in range(times) if call()))

small = kernel(100)
time.sleep(0.5)
idle, large = threads(), kernel(100_000)
for _ in range(600):  # until the workers that packed have gone
    time.sleep(0.05 * bool(threads() - idle))
assert not new_threads(small, 200), "a small product left its thread"
assert new_threads(large, 5), "a large product had no help"

time.sleep(0.5)
old = threads()
callers = [threading.Thread(target=large) for _ in range(20)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, callers))
for _ in range(600):
    time.sleep(0.05 * bool(threads() - old))
assert not threads() - old, "threads were left behind"

large()
if not os.fork():
    sys.exit(0 if large() and len(threads()) == 1 and dict(os.environ) == before else 1)
assert os.wait()[1] == 0, "the child failed"
assert dict(os.environ) == before, set(os.environ.items()) - set(before.items())
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linked", "loaded", "jit"])
def test_threads_come_only_for_large_products_and_go_again(kind, tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "3"} | ({"PATH": ""} if kind == "jit" else {})
    with script(PROGRAM, kind, tmp_path / "kernel", env=environment) as process:
        assert process.wait(300) == 0


TASK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
PACKED = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p)


def run_tasks(task, threads):
    from sdtvm.runtime.thread_pool import Job, thread_pool

    pool, own = thread_pool(), TASK(lambda index, *_: task(index))
    launch = ctypes.CFUNCTYPE(ctypes.c_int, TASK, ctypes.c_void_p, ctypes.c_int)(pool.launcher)
    function = PACKED(lambda *_: launch(own, None, 0))
    return pool.run(ctypes.byref(Job(ctypes.cast(function, ctypes.c_void_p), None, 0, threads, 1e12)), None)


def test_each_task_runs_once_and_a_failure_is_reported():
    for failing in (None, 0, 6, None):
        ran = []
        status = run_tasks(lambda index, ran=ran, failing=failing: ran.append(index) or index == failing, 7)
        assert (sorted(ran), bool(status)) == (list(range(7)), failing is not None)


def test_a_caller_that_fell_asleep_is_woken_by_the_last_task():
    has_begun, done = threading.Event(), []

    def task(index):
        if index:
            has_begun.set()
            done.append(threading.Event().wait(0.3))
        return not has_begun.wait(60)

    assert (run_tasks(task, 2), done) == (0, [False])


def test_workers_flush_denormals_only_while_their_caller_does():
    torch = pytest.importorskip("torch")
    for flushes in (True, False):
        both, seen = threading.Barrier(2, timeout=60), []

        def task(_, both=both, seen=seen, least=sys.float_info.min):
            both.wait()
            return bool(seen.append(least / 2 == 0))

        torch.set_flush_denormal(flushes)
        run_tasks(task, 2)
        assert seen == [flushes] * 2


NO_WORKER_RUNS = """
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#define pthread_create(...) 0
#define pthread_detach(...) 0
#include "thread_pool.c"

static int task(int index, sdtvm_task_group* group, void* closure) { return putchar('0' + index) < 0; }
static int loop(void* self, const void* all, int n, void* result) { return sdtvm_pool_launch(task, 0, 0); }
int main(void) { return sdtvm_pool_run(&(sdtvm_job){loop, 0, 0, 4, 1e12}, 0); }
"""


def test_a_call_does_not_wait_for_workers_that_get_no_core(tmp_path):
    compiler = ["cc", "-w", f"-I{ROOT}/csrc/src", "-pthread", "-xc", "-", "-lm", "-o", tmp_path / "program"]
    subprocess.run(compiler, input=NO_WORKER_RUNS, text=True, check=True)
    assert sorted(subprocess.check_output(tmp_path / "program", text=True, timeout=60)) == list("0123")


@pytest.mark.parametrize("name", ["thread_pool", "native_call"])
def test_the_ir_was_made_from_the_present_source(name):
    source = b"".join(path.read_bytes() for path in sorted((ROOT / "csrc/src").glob(f"{name}.[ch]")))
    ir = (ROOT / f"sdtvm/runtime/{name}.ll").read_text()
    assert hashlib.sha256(source).hexdigest() in ir, "run csrc/emit_ir.sh"


@pytest.mark.parametrize(("quota", "threads"), [("250000 100000", 3), ("max 100000", 64)])
def test_a_containers_quota_bounds_the_threads(quota, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cpu, "_CONTAINER_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    assert cpu.usable_cores() == threads

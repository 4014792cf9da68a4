"""Programs that are hard on a library with threads and child processes: scripts, forks and DataLoaders."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import threading
from functools import cache
from unittest.mock import MagicMock

import pytest

import sdtvm
from sdtvm.runtime import gpu as gpu_module
from sdtvm.testing.awkward import even, mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts
from tests.support.processes import ROOT, WITHOUT_TORCH, python

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

A = mixed()
X = operand(A, 8)
FORKED = 'forked after .* by "spawn"'

UNGUARDED = """
import os, numpy as np, scipy.sparse as sp, sdtvm

print("started", flush=True)
A, x = sp.random_array((300, 300), density=0.1, rng=0), np.ones(300)
own = sdtvm.Operator("twice", term=lambda a, x: 2 * a * x, combine=lambda a, b: a + b, identity=0)
f = sdtvm.tune(own, A, target="llvm", max_trials=2).build()
assert np.allclose(f(x), 2 * A @ x)
if not os.fork():
    os._exit(int(not np.allclose(f(x), 2 * A @ x)))
print("the child gave", os.wait()[1])
"""


@pytest.mark.slow
def test_a_script_with_no_guard_runs_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    (tmp_path / "script.py").write_text(WITHOUT_TORCH + UNGUARDED)
    with python(tmp_path / "script.py", stdout=subprocess.PIPE) as process:
        assert process.communicate(timeout=300)[0] == "started\nthe child gave 0\n"


def in_fork(work):
    gc.collect()  # or the child might, and release what earlier tests left on a GPU
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_fork_while_another_thread_is_in_a_call():
    f = sdtvm.build("spmm", A, target="llvm", k=8, plan=three_parts())
    f(X, values=A.data)
    has_entered, may_leave = threading.Event(), threading.Event()

    def dawdle(name):
        f._executor.binaries = binaries
        has_entered.set()
        may_leave.wait()
        return binaries[name]

    # A call that is being prepared holds the executor's lock.
    binaries, f._executor.binaries = f._executor.binaries, MagicMock(__getitem__=lambda _, name: dawdle(name))
    f._executor._prepared.clear()
    threading.Thread(target=f, args=[X], kwargs={"values": A.data}).start()
    has_entered.wait()
    try:
        in_fork(lambda: assert_same(f(X[:, :3], values=A.data), reference(A, X[:, :3])))
    finally:
        may_leave.set()


def test_a_fork_while_a_module_builds_a_kernel():
    torch = pytest.importorskip("torch")
    module = sdtvm.torch.SparseMM(A)
    with module._kernels._lock:  # which a build holds
        in_fork(lambda: assert_same(module(torch.from_numpy(X)).numpy(), reference(A, X)))


def test_real_gpu_after_a_fork(gpu):
    f = gpu.build("spmm", A, k=8, plan=three_parts())
    f(X)

    def work():
        for kernel in (f, f.rebind(A)):
            with pytest.raises(sdtvm.DeviceError, match=FORKED):
                kernel(X)

    in_fork(work)
    assert_same(f(X), reference(A, X))


def test_a_forked_process_leaves_its_parents_driver_alone(monkeypatch):
    """With a driver that starts, and counts one GPU."""
    driver = pytest.importorskip("cuda.bindings.driver")
    load, success, hooks = gpu_module.ctypes.CDLL, driver.CUresult.CUDA_SUCCESS, []
    monkeypatch.setattr(gpu_module.ctypes, "CDLL", lambda name, *mode: "cuda" in name or load(name, *mode))
    monkeypatch.setattr(driver, "cuInit", lambda _: (success,))
    monkeypatch.setattr(driver, "cuDeviceGetCount", lambda: (success, 1))
    monkeypatch.setattr(gpu_module.Gpu, "__init__", lambda gpu, driver, *_: setattr(gpu, "driver", driver))
    monkeypatch.setattr(os, "register_at_fork", lambda after_in_child: hooks.append(after_in_child))
    monkeypatch.setattr(gpu_module, "_is_inherited", False)
    for name in ("_start", "open_gpu"):
        monkeypatch.setattr(gpu_module, name, cache(getattr(gpu_module, name).__wrapped__))
    device = gpu_module.open_gpu(0)
    (as_in_the_child,) = hooks
    as_in_the_child()
    for use in (device.synchronize, device.free_bytes, lambda: gpu_module.open_gpu(0)):
        with pytest.raises(sdtvm.DeviceError, match=FORKED):
            use()


@pytest.mark.parametrize("op", ["spmm", "sddmm", "spgemm"])
def test_a_kernel_is_not_pickled_and_says_what_to_do(op):
    kernel = sdtvm.build(op, even()[:97], target="llvm")
    with pytest.raises(sdtvm.InputTypeError, match="cannot be copied or pickled; export and load it"):
        pickle.dumps(kernel)


class Products:
    """A data set whose every item is A @ X, each come by in another way."""

    def __init__(self, export, kernel):
        self.export, self.kernel = export, kernel

    def __len__(self):
        return 4

    def __getitem__(self, number):
        assert multiprocessing.current_process().daemon
        ways = [
            lambda: self.kernel or sdtvm.load(self.export),
            lambda: sdtvm.load(self.export),
            lambda: sdtvm.build("spmm", A, target="llvm", k=4),
            lambda: sdtvm.tune("spmm", A, target="llvm", k=8, max_trials=1).build(),
        ]
        return ways[number]()(X)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_call_load_build_and_tune(method, tmp_path):
    torch = pytest.importorskip("torch")
    f = sdtvm.build("spmm", A, target="llvm", k=8)
    f.export(tmp_path / "kernel.sdtvm")
    f(X)  # which starts the parent's thread pool
    products = Products(tmp_path / "kernel.sdtvm", f if method == "fork" else None)
    workers = {"num_workers": 2 if method == "fork" else 1, "multiprocessing_context": method, "timeout": 300}
    results = list(torch.utils.data.DataLoader(products, batch_size=None, **workers))
    assert len(results) == 4
    for result in (*results, torch.tensor(f(X))):
        assert_same(result.numpy(), reference(A, X))

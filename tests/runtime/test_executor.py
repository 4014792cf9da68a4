"""Scratch memory, threads, and offsets past 32 bits."""

import mmap
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.executor import equal_work_cuts
from sdtvm.runtime.scratch import QueueMemory
from sdtvm.strategy import Plan, Settings, Tiling
from sdtvm.testing.awkward import mixed, with_lengths
from tests.support.backends import BACKENDS, stand_in
from tests.support.compare import assert_same, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand
from tests.support.plans import three_parts


def test_threads_share_one_kernel(backend):
    A = mixed()
    kernel, X = backend.build("spmm", A, k=8, plan=three_parts()), operand(A, 8)

    def work(scale):
        return [(kernel(scale * X), kernel(X, values=scale * A.data)) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for scale, results in enumerate(pool.map(work, range(1, 9)), start=1):
            for result in sum(results, ()):
                assert_same(result, scale * reference(A, X))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_cpu_kernel_runs_in_a_forked_process():
    A = mixed()
    kernel, X = sdtvm.build("spmm", A, target="llvm", k=8), operand(A, 8)
    product = kernel(X)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(kernel(X), product))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_scratch_is_kept_until_it_is_outgrown():
    scratch = QueueMemory(Cpu())
    first = scratch.address("carry", 100)
    assert scratch.address("carry", 60) == first
    assert scratch.address("carry", 101) != first


def test_scratch_is_apart_for_each_queue():
    executor = sdtvm.build("spmm", mixed(), target="llvm", k=8, plan=three_parts())._executor
    for queue in range(2):
        executor.prepare("run_with_values", [0] * 5, (8,), 0, queue)
    assert len({own.address("lent_values", 1) for own in executor._queues.values()}) == 2


def test_threads_getequal_work_not_equal_counts():
    assert equal_work_cuts(np.array([90] + [1] * 90), 2).tolist() == [0, 1, 91]
    assert equal_work_cuts(np.ones(12, int), 3).tolist() == [0, 4, 8, 12]
    assert equal_work_cuts(np.ones(0, int), 3).tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("name", ["cpu", "emulated"])
def test_a_gather_past_two_to_the_31_elements(name, monkeypatch):
    """X takes 8.6 GB of addresses, of which only the touched pages become memory."""
    backend = BACKENDS[name].activate(monkeypatch)
    if backend.is_emulated:
        stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    cols, k = 2**23 + 5, 256
    no_reserve = 0x4000
    pages = mmap.mmap(-1, cols * k * 4, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    X = np.frombuffer(pages, np.float32).reshape(cols, k)
    X[-1] = np.arange(k)
    A = sp.csr_array((np.float32([2]), [cols - 1], [0, 1]), shape=(1, cols))
    assert_same(backend.build("spmm", A, k=k)(X), 2.0 * np.arange(k)[None])


def test_more_tiles_than_the_grids_y_axis_holds(backend):
    A = with_lengths([2, 0, 1], 2)
    X = operand(A, 70_000)
    plan = Plan("row_split", Settings(lanes=1), Tiling(32))
    assert_same(backend.build("spmm", A, k=1, plan=plan)(X), reference(A, X))

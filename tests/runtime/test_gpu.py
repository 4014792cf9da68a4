"""Streams, graphs and contexts. These need a real GPU."""

import gc
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.testing.awkward import mixed, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts
from tests.support.processes import python

A = mixed()
X = operand(A, 8)
PRODUCT = reference(A, X)
BUSY_CYCLES = 400_000_000  # a fifth of a second


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def f(gpu):
    return gpu.build("spmm", A, k=8, plan=three_parts())


def test_calls_and_updates_are_ordered_on_torchs_stream_and_do_not_wait(f, torch):
    given, doubled = torch.tensor(X, device="cuda"), torch.tensor(2 * A.data, device="cuda")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        late, before, after = given.clone().zero_(), f(given), f(given, values=doubled)  # loads every kernel
        torch.cuda.synchronize()
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(given)
        f(late, out=before)
        f.update_values(doubled)
        f(late, out=after)
        assert not stream.query()
    stream.synchronize()
    assert_same(before.cpu().numpy(), PRODUCT)
    assert_same(after.cpu().numpy(), 2 * PRODUCT)


def test_calls_are_ordered_on_cupys_stream(f, torch):
    cupy = pytest.importorskip("cupy")
    given, late = cupy.array(X), cupy.zeros(X.shape, np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        result = f(given)
        cupy.cuda.Device().synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        late[...] = given
        f(late, out=result, alpha=2)
        stream.synchronize()
    assert_same(result.get(), 2 * PRODUCT)


@pytest.mark.parametrize("k", [8, 5])
def test_the_very_first_call_can_be_captured(f, torch, k):
    given, values = torch.zeros(97, k, device="cuda"), torch.tensor(A.data, device="cuda")
    out, lent = (torch.empty(A.shape[0], k, device="cuda") for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # or compiling might collect an earlier test's graph, whose end would spoil this capture
    with torch.cuda.graph(graph):
        f(given, out=out)
        f(given, out=lent, values=values)
    given.copy_(torch.tensor(operand(A, k)))
    for scale in (1, 2, 3):
        f.update_values(scale * values)
        graph.replay()
        assert_same(out.cpu().numpy(), scale * reference(A, operand(A, k)))
        assert_same(lent.cpu().numpy(), reference(A, operand(A, k)))


def test_graphs_from_one_stream_replay_side_by_side(f, torch):
    jobs = []
    for scale in (1, 2, 3, 4):
        given, out = torch.tensor(scale * X, device="cuda"), torch.zeros(PRODUCT.shape, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(20):
                f(given, out=out, beta=1)
        jobs.append((graph, torch.cuda.Stream(), given, out))
    torch.cuda.synchronize()
    for _ in range(10):
        for graph, stream, _, _ in jobs:
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    for scale, (*_, out) in enumerate(jobs, start=1):
        assert_same(out.cpu().numpy(), 200 * scale * PRODUCT)


def test_threads_on_their_own_streams(f, torch):
    def work(scale):
        with torch.cuda.stream(torch.cuda.Stream()):
            given, out = torch.tensor(scale * X, device="cuda"), torch.zeros(PRODUCT.shape, device="cuda")
            for _ in range(100):
                f(given, out=out, beta=1)
            return out.cpu().numpy()

    with ThreadPoolExecutor(8) as pool:
        for scale, result in enumerate(pool.map(work, range(8))):
            assert_same(result, 100 * scale * PRODUCT)


def test_a_thread_with_no_context(f, torch):
    given, out = torch.tensor(X, device="cuda"), torch.zeros(PRODUCT.shape, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(f, given, out=out).result()
    assert_same(out.cpu().numpy(), PRODUCT)


def test_a_store_past_two_to_the_31_elements(gpu, torch):
    rows, k = 2**23 + 5, 256
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB")
    tall = sp.csr_array((np.float32([2]), ([rows - 1], [0])), shape=(rows, 1))
    result = gpu.build("spmm", tall, k=k)(torch.arange(k, dtype=torch.float32, device="cuda")[None])
    assert_same(result[-1].cpu().numpy(), 2.0 * np.arange(k))
    assert float(result[:-1].max()) == float(result[:-1].min()) == 0


def test_what_the_gpu_cannot_do_is_named(f, torch):
    with pytest.raises(sdtvm.InputError, match="X is on GPU 0, and the kernel runs on the CPU"):
        sdtvm.build("spmm", A, target="llvm")(torch.tensor(X, device="cuda"))
    with pytest.raises(sdtvm.DeviceError, match="there is no GPU 99"):
        sdtvm.build("spmm", A, target="cuda", device=99)(X)
    other = "sm_80" if f._device.capability[0] != 8 else "sm_90"
    with pytest.raises(sdtvm.DeviceError, match=f"cannot run code for {other}"):
        sdtvm.build("spmm", A, target=f"cuda -arch={other}")(X)
    with pytest.raises(sdtvm.DeviceError, match="bytes free"):
        f._device.allocate(1 << 50)
    assert_same(f(X), PRODUCT)


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def keep_busy(cupy, cycles=BUSY_CYCLES):
    """On CuPy's current stream."""
    source = 'extern "C" __global__ void spin(long n) { for (long t = clock64(); clock64() - t < n;); }'
    cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(cycles),))


def test_streams_that_are_destroyed_with_calls_queued(gpu, cupy):
    long = with_lengths([31_000] * 18, 40_000)
    f, given = gpu.build("spmm", long, k=128), operand(long, 128)
    operands, product = [cupy.array(scale * given) for scale in range(1, 9)], f(cupy.array(given)).get()
    outs, old_handles, others = cupy.zeros((32, 20, 18, 128), np.float32), [], []
    keep_busy(cupy, 0)
    cupy.cuda.Device().synchronize()
    gc.collect()  # freeing an earlier test's memory would wait for the GPU

    def new_stream():
        """Under an old handle, if the driver gives one soon."""
        for _ in range(8):
            if (stream := cupy.cuda.Stream(non_blocking=True)).ptr in old_handles:
                return stream
            others.append(stream)
        return others.pop()

    for number, own in enumerate(outs):
        with new_stream() as stream:
            old_handles.append(stream.ptr)
            keep_busy(cupy, BUSY_CYCLES // 200 * (number % 2))
            for out in own:
                f(operands[number % 8], out=out)
        del stream
    cupy.cuda.Device().synchronize()
    assert len(set(old_handles)) < len(old_handles), "no handle came twice, so this shows nothing"
    for number, own in enumerate(outs.get()):
        assert_same(own, np.broadcast_to((number % 8 + 1) * product, own.shape))


def test_streams_that_come_and_go_leave_no_scratch_memory(f, cupy):
    given = cupy.array(X)
    for _ in range(100):
        with cupy.cuda.Stream() as stream:
            assert_same(f(given).get(), PRODUCT)
        stream.synchronize()
    assert len(f._executor._queues) <= 16


@pytest.mark.parametrize("role", ["X", "values", "update"])
def test_a_jax_operand_lives_until_it_is_read(f, cupy, role, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    given, source = cupy.array(X), jnp.array(X if role == "X" else A.data)
    calls = {
        "X": f,
        "values": lambda values: f(given, values=values),
        "update": lambda values: f.update_values(values) or f(given),
    }
    for is_warm in (False, True, True):
        if is_warm:
            keep_busy(cupy)
        result = calls[role]((source * 2).block_until_ready())
        others = [(source * 7).block_until_ready() for _ in range(3)]
        assert_same(result.get(), 2 * PRODUCT)
        del others


def test_a_borrowed_operand_is_let_go_once_it_is_read(f, torch, cupy):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    f(Foreign(given := cupy.array(X)))
    keep_busy(cupy)
    held, result = weakref.ref(own := given.copy()), f(Foreign(own))
    del own
    assert held() is not None
    assert_same(result.get(), PRODUCT)
    for _ in range(1000):
        time.sleep(0.01 * (held() is not None))
    assert held() is None


@pytest.mark.parametrize("is_external", [False, True])
def test_freeing_a_kernel_waits_for_its_work_whatever_the_driver_does(
    f, torch, cupy, is_external, monkeypatch
):
    theirs, given, was_done = cupy.cuda.Stream(non_blocking=True), torch.tensor(X, device="cuda"), []
    stream = torch.cuda.ExternalStream(theirs.ptr) if is_external else torch.cuda.Stream()
    gc.collect()
    own, free = f.rebind(A), f._device.driver.cuMemFreeAsync
    monkeypatch.setattr(
        f._device.driver, "cuMemFreeAsync", lambda *at: was_done.append(stream.query()) or free(*at)
    )
    with torch.cuda.stream(stream):
        own(given)
        torch.cuda._sleep(BUSY_CYCLES)
        result = own(given)
    del own
    gc.collect()
    assert was_done
    assert all(was_done)
    assert f._device._streams._lasts[stream.cuda_stream] != is_external
    assert_same(result.cpu().numpy(), PRODUCT)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_kernel_can_be_freed_during_a_capture(f, cupy, non_blocking):
    given, out, other = cupy.array(X), cupy.zeros(PRODUCT.shape, np.float32), f.rebind(A)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        other(given, out=out, alpha=2)
        f(given, out=out, alpha=3)
        stream.begin_capture()
        del other
        gc.collect()
        f(given, out=out)
        stream.end_capture().launch()
        assert_same(out.get(), PRODUCT)


def test_the_per_thread_stream_is_another_on_each_thread(f):
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(f._device.stream_identity, 2).result()
    assert f._device.stream_identity(2) == f._device.stream_identity(2) != theirs


FULL_OF_CACHE = """
import sys, cupy, scipy.sparse as sp, torch, sdtvm

makers = {"cupy": lambda n: cupy.empty(n, "B")}
makers |= {"torch": lambda n: torch.empty(n, dtype=torch.uint8, device=0)}

def fill():
    held, size = [], torch.cuda.mem_get_info()[0]
    while size > 1 << 20:
        try:
            held.append(makers[sys.argv[1]](size))
        except (MemoryError, RuntimeError):
            size //= 2

A, ones = sp.eye_array(1 << 23, dtype="f", format="csr"), torch.ones(1 << 23, device="cuda")
fill()
f = sdtvm.build("spmv", A)
fill()
assert float(f(ones).min()) == 1
g = sdtvm.build("spgemm", A)
fill()
assert g().nnz == A.nnz
fill()
assert sdtvm.tune("spmv", A, max_trials=1).seconds
"""


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it fills the GPU, so it must run alone")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_gpu_that_is_full_of_a_librarys_cache(torch, cupy, library):
    with python("-c", FULL_OF_CACHE, library) as process:
        assert process.wait() == 0


def test_spgemm_obeys_torchs_deterministic_flag(torch):
    host = sp.random_array((2000, 2000), density=0.02, dtype=np.float32, rng=0, format="coo")
    given = torch.sparse_coo_tensor(np.array(host.coords), host.data, host.shape, device="cuda")
    earlier = sdtvm.build("spgemm", given)
    assert earlier.plan.representation["atomics"]
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (sdtvm.torch.spgemm(given).values() for _ in range(4))
        with pytest.raises(sdtvm.InputError, match="adds by atomics"):
            earlier()
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(first, other) for other in others)


def test_a_build_and_the_first_new_values_inside_a_capture(gpu, torch):
    given, values, out = (
        torch.tensor(own, device="cuda") for own in (X, 2 * A.data, 0 * PRODUCT.astype("f"))
    )
    gc.collect()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        f = gpu.build("spmm", A, k=X.shape[1], strategy="padded_bins")
        f.update_values(values)
        f(given, out=out)
    values *= 3
    graph.replay()
    assert_same(out.cpu().numpy(), 6 * PRODUCT)


def test_freeing_a_kernel_waits_for_a_replay_on_a_stream_that_it_never_saw(f, torch):
    own, given = f.rebind(A), torch.tensor(X, device="cuda")
    out, stream = own(given).zero_(), torch.cuda.Stream()
    gc.collect()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        own(given, out=out)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        graph.replay()
    del own
    assert stream.query()
    assert_same(out.cpu().numpy(), PRODUCT)

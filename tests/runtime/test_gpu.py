"""Streams, graphs and contexts. These need a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.matrix.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts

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

"""A sparse product among torch, CuPy, streams and graphs. These need a real GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdtvm
from sdtvm.testing.awkward_pairs import uneven_pair
from tests.support.compare import assert_same
from tests.support.product_plans import small_plan
from tests.support.products import assert_product, poisoned, product_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor")

A, B = uneven_pair()
PRODUCT = product_of(A, B)
BUSY_CYCLES = 400_000_000  # a fifth of a second

PLANS = {
    "plain": small_plan(),
    "shares": small_plan(share_products=64),  # they meet in scratch memory
    "map": small_plan("product_map"),
}


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    torch.cuda.init()
    return torch


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(params=PLANS)
def g(gpu, request):
    return gpu.build("spgemm", A, B=B, plan=PLANS[request.param])


def test_to_torch_shares_memory_and_outlives_the_result_and_the_kernel(gpu, torch):
    g = gpu.build("spgemm", A, B=B, plan=small_plan())
    C = g()
    tensor = C.to_torch()
    assert tensor.is_cuda
    assert tensor.col_indices().data_ptr() == C.indices.memory.address
    tensor.values().mul_(2)
    assert_product(C, 2 * PRODUCT)
    del C
    assert_product(g(), PRODUCT)
    del g
    gc.collect()
    assert_product(gpu.build("spgemm", A, B=B, plan=small_plan())(), PRODUCT)
    assert_same(tensor.cpu().to_dense().numpy(), 2 * PRODUCT.toarray())


def test_to_cupy_shares_memory_and_outlives_the_result_and_the_kernel(gpu, cupy):
    g = gpu.build("spgemm", A, B=B, plan=small_plan())
    C = g()
    matrix = C.to_cupy()
    assert matrix.indices.data.ptr == C.indices.memory.address
    matrix.data *= 2
    assert_product(C, 2 * PRODUCT)
    del C
    assert_product(g(), PRODUCT)
    del g
    gc.collect()
    assert_product(gpu.build("spgemm", A, B=B, plan=small_plan())(), PRODUCT)
    assert_same(matrix.get().toarray(), 2 * PRODUCT.toarray())


def test_an_empty_result_converts(gpu, torch, cupy):
    C = gpu.build("spgemm", A[:, :0], B=B[:0], plan=small_plan())()
    assert (tuple(C.to_torch().shape), C.to_torch().values().numel()) == (PRODUCT.shape, 0)
    assert (C.to_cupy().shape, C.to_cupy().nnz) == (PRODUCT.shape, 0)


def test_a_result_crosses_between_the_cpu_and_the_gpu_only_by_a_copy(gpu, cupy):
    on_cpu = sdtvm.build("spgemm", A, B=B, target="llvm")
    assert_same(on_cpu().to_cupy().get().toarray(), PRODUCT.toarray())
    C = gpu.build("spgemm", A, B=B, plan=small_plan())()
    squared = sdtvm.build("spgemm", C, B=PRODUCT.T.astype(np.float32), target="llvm")
    with pytest.raises(sdtvm.InputError, match="a is on GPU 0, and the kernel runs on the CPU"):
        squared.update_values(C.data)


def test_updates_and_values_are_ordered_on_torchs_stream_and_do_not_wait(g, torch):
    doubled, stream = torch.tensor(2 * A.data, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        before, after, late = g(), g(), torch.tensor(A.data, device="cuda")
        g.update_values(late)  # now every kernel is loaded
        for C in (before, after):
            poisoned(C)
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(doubled)
        g(out=before)
        g.update_values(late)
        g(out=after)
        seen = torch.from_dlpack(after.data).clone()
        assert not stream.query()
    assert_product(before, PRODUCT)
    assert_product(after, 2 * PRODUCT)
    assert_same(seen.cpu().numpy(), 2 * PRODUCT.data)


def test_a_whole_product_is_ordered_on_cupys_stream(g, torch, cupy):
    doubled, late = cupy.array(2 * A.data), cupy.array(A.data)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        g.update_values(late)
        first = g()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        late[...] = doubled
        g.update_values(late)
        seen = g().to_cupy().data.copy()
        stream.synchronize()
    assert_product(first, PRODUCT)
    assert_same(seen.get(), 2 * PRODUCT.data)


def test_a_reader_on_another_stream_sees_finished_values(g, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        C = poisoned(g())
        torch.cuda._sleep(BUSY_CYCLES)
        g(out=C)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(torch.from_dlpack(C.data).cpu().numpy(), PRODUCT.data)


def test_the_very_first_update_and_values_can_be_captured(g, torch):
    a, b = (torch.tensor(M.data, device="cuda") for M in (A, B))
    C, graph = g(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        g.update_values(a, b)
        g(out=C)
    for scale in (-2, 4, -8):
        a.mul_(2), b.neg_()
        poisoned(C)
        graph.replay()
        assert_product(C, scale * PRODUCT)


def test_a_chain_of_two_products_can_be_captured(gpu, g, torch):
    a, inner = torch.tensor(A.data, device="cuda"), g()
    outer = gpu.build("spgemm", A.T, B=inner, plan=small_plan())
    C, graph = outer(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        g.update_values(a)
        outer.update_values(b=g(out=inner).data)
        outer(out=C)
    a.mul_(2)
    graph.replay()
    assert_product(C, 2 * product_of(A.T, PRODUCT))


def test_a_whole_product_is_refused_during_a_capture_and_leaves_it_whole(g, torch):
    C, graph = g(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(sdtvm.InputError, match=r"call C = g\(\) before the capture"):
            g()
        g(out=C)
    poisoned(C)
    graph.replay()
    assert_product(C, PRODUCT)


def test_threads_on_their_own_streams(g, torch):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            total = torch.zeros(PRODUCT.nnz, device="cuda")
            for _ in range(50):
                C = g()
                total += (values := torch.from_dlpack(C.data))
                values.zero_()
                g(out=C)
                total += values
            return total.cpu().numpy()

    with ThreadPoolExecutor(8) as pool:
        for total in pool.map(work, range(8)):
            assert_same(total, 100 * PRODUCT.data)


def test_a_thread_with_no_context(g):
    with ThreadPoolExecutor(1) as pool:
        assert_product(pool.submit(g).result(), PRODUCT)

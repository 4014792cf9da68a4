"""Streams, graphs and the choice of code: on the fake driver, and on a real GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdtvm
from sdtvm.export import container
from sdtvm.programs.spgemm_packing import TILE_ROWS
from sdtvm.testing.awkward import even, mixed, shuffled, with_lengths
from sdtvm.testing.awkward_pairs import square, uneven_pair
from tests.c_api.binding import CPU, Failure
from tests.support.compare import assert_same, reference, sampled
from tests.support.matrices import operand
from tests.support.plans import three_parts
from tests.support.product_plans import small_plan
from tests.support.products import product_of

pytestmark = pytest.mark.slow

on_fake = pytest.mark.parametrize("backend", ["emulated"], indirect=True)
on_real = pytest.mark.parametrize("backend", ["real_gpu"], indirect=True)
on_either = pytest.mark.parametrize("backend", ["emulated", "real_gpu"], indirect=True)

A = mixed()
X = operand(A, 8)
BUSY_CYCLES = 2_000_000_000  # a second


def blank(place, *shape):
    return place.put(np.full(shape, np.nan, np.float32))


def launches_of(gpu, call, *arguments, **named):
    """Each loader has memory of its own, so an address is known only as the first argument that has it."""
    gpu.launches.clear()
    call(*arguments, **named)
    assert gpu.launches
    addresses, described = {0: None}, []
    for launch in gpu.launches:
        numbers = dict(launch.arguments)
        for name in (name for name, code in launch.binary.parameters if code == "Q"):
            numbers[name] = addresses.setdefault(numbers[name], name)
        described.append((launch.binary.image, launch.grid, launch.shared_bytes, numbers))
    return described


@pytest.fixture
def torch(backend):
    torch = pytest.importorskip("torch")
    torch.cuda.init()
    torch.cuda._sleep(1)  # loads its code now, which would wait for the GPU later
    return torch


@pytest.fixture
def kernel(both):
    return both("spmm", A, k=8, plan=three_parts())[0]


@on_either
def test_a_hosts_tensor_and_an_absent_gpu_are_refused(place, kernel, load, path):
    x = place.put(X)
    x.device = CPU, 0
    with pytest.raises(Failure, match="ARGUMENT: spmm expects X on GPU 0, got it on the CPU"):
        kernel.multiply(x, blank(place, A.shape[0], 8))
    with pytest.raises(Failure, match=r"DEVICE: cannot run the export .*there is no GPU 99"):
        load(path, device=99)


@on_either
def test_an_earlier_gpus_export_runs_from_its_ptx(backend, place, load, path):
    sdtvm.build("spmv", even(), target="cuda -arch=sm_75").export(path)
    x, y = place.put(operand(even(), None)), blank(place, even().shape[0])
    load(path).multiply(x, y)
    assert_same(place.get(y), reference(even(), operand(even(), None)))
    if backend.is_emulated:
        assert b".target sm_75" in place.device.launches[0].binary.image


@on_fake
@pytest.mark.parametrize(
    ("arch", "gpu", "outcome"),
    [
        ("sm_80", (8, 6), b"\x7fELF"),
        ("sm_100f", (10, 3), b"\x7fELF"),
        ("sm_90a", (9, 0), b"\x7fELF"),
        ("sm_90", (10, 0), b"//"),
        ("sm_86", (8, 0), "for sm_86, and GPU 0 is sm_80"),
        ("sm_90a", (10, 0), "for sm_90a, and GPU 0 is sm_100"),
        ("sm_100a", (10, 3), "for sm_100a, and GPU 0 is sm_103"),
        ("sm_100f", (12, 0), "for sm_100f, and GPU 0 is sm_120"),
        ("sm_90", (9, 0, 1024), "take 2048 bytes of shared memory, and GPU 0 allows 1024"),
    ],
)
def test_which_gpu_takes_which_code(place, load, path, arch, gpu, outcome):
    sdtvm.build("spmv", even(), target="cuda -arch=sm_75").export(path)
    manifest = container.read(path).manifest
    manifest["sides"][0]["needs"].update(arch=arch, shared_bytes=2048)
    container.write(path, manifest)
    place.device.become(*gpu)
    if isinstance(outcome, str):
        with pytest.raises(Failure, match=f"DEVICE: .*{outcome}"):
            load(path)
    else:
        load(path).multiply(place.put(operand(even(), None)), blank(place, even().shape[0]))
        assert place.device.launches[0].binary.image.startswith(outcome)


@on_fake
def test_a_dense_result_is_launched_as_python_launches_it(place, both):
    gpu, (kernel, python) = place.device, both("spmm", A, k=8, plan=three_parts(), epilogue="bias")
    for width in (8, 3, 44):
        X, old, bias = operand(A, width), operand(A.T, width), np.ones(width, np.float32)
        x, out, placed = place.put(X), place.put(old), place.put(bias)
        expected = launches_of(gpu, python, X, out=old, alpha=0.5, beta=2, bias=bias)
        assert launches_of(gpu, kernel.multiply, x, out, 0.5, 2, bias=placed) == expected
    expected = launches_of(gpu, python.update_values, A.data)
    assert launches_of(gpu, kernel.update_values, place.put(A.data)) == expected


@on_fake
def test_sddmm_is_launched_as_python_launches_it(place, both):
    gpu, (kernel, python), U = place.device, both("sddmm", A, k=8, plan=three_parts()), operand(A.T, 8)
    tensors = place.put(U), place.put(X), blank(place, A.nnz)
    assert launches_of(gpu, kernel.sddmm, *tensors) == launches_of(gpu, python, U, X)


@on_fake
@pytest.mark.parametrize("strategy", ["mixed_bins", "product_map"])
def test_a_sparse_product_is_launched_as_python_launches_it(place, both, strategy):
    gpu, left = place.device, shuffled(square())
    kernel, python = both("spgemm", left, plan=small_plan(strategy))
    assert launches_of(gpu, kernel.spgemm) == launches_of(gpu, python)
    expected = launches_of(gpu, python.update_values, left.data)
    assert launches_of(gpu, kernel.update_values, place.put(left.data)) == expected


@on_fake
def test_a_binary_that_several_launches_name_is_loaded_once(place, both):
    both("spgemm", square(), plan=small_plan())
    assert "sdtvm_merge_values" in place.device.loaded
    assert len(set(place.device.loaded)) == len(place.device.loaded)


@on_fake
def test_only_a_call_with_scratch_memory_asks_about_its_stream(place, kernel):
    before = place.device.stream_queries
    kernel.update_values(place.put(A.data), stream=16)
    assert place.device.stream_queries == before
    kernel.multiply(place.put(X), blank(place, A.shape[0], 8), stream=16)
    assert place.device.stream_queries == before + 1


@on_fake
def test_threads_on_one_stream_count_in_turn(place, both):
    tall = with_lengths([1] + [0] * TILE_ROWS + [2, 3], 12)
    kernel, _ = both("spgemm", tall, B=square(), plan=small_plan())
    with ThreadPoolExecutor(3) as threads:
        sizes = set(threads.map(lambda _: kernel.spgemm(stream=16).nnz, range(6)))
    assert sizes == {product_of(tall, square()).nnz}
    scans = [own.arguments for own in place.device.launches if "tile_sums" in own.arguments]
    owners = [arguments["c_indptr"] for arguments in scans]
    assert owners[::2] == owners[1::2]
    assert len(owners) == 12


@on_fake
def test_each_stream_and_each_capture_has_scratch_memory_of_its_own(place, kernel):
    x, out, gpu = place.put(X), blank(place, A.shape[0], 8), place.device
    queues = [(0, 0), (16, 0), (32, 0), (16, 1), (16, 2)]
    for stream, capture in queues * 2:
        gpu.capture(capture)
        kernel.multiply(x, out, stream=stream)
        assert gpu.launches[-1].stream == stream
    gpu.capture(0)
    scratch = [
        [address for name, address in launch.arguments.items() if name.endswith(("_carry", "_arrivals"))]
        for launch in gpu.launches
    ]
    assert scratch[: len(queues)] == scratch[len(queues) :]
    addresses = [address for own in scratch[: len(queues)] for address in own if address]
    assert len(set(addresses)) == len(addresses) >= 2 * len(queues)


@on_fake
@pytest.mark.parametrize(("are_busy", "stretches"), [(True, 20), (False, 4)])
def test_a_new_stream_under_an_old_handle_takes_only_scratch_memory_that_is_idle(
    place, kernel, are_busy, stretches
):
    x, out, gpu = place.put(X), blank(place, A.shape[0], 8), place.device
    for _ in range(20):
        gpu.renew_streams(are_busy)
        kernel.multiply(x, out, stream=16)
    carries = {max(n for name, n in own.arguments.items() if name.endswith("_carry")) for own in gpu.launches}
    assert len(carries) == stretches


@on_fake
def test_a_capture_takes_a_products_values_alone(place, both):
    left, right = uneven_pair()
    kernel, _ = both("spgemm", left, B=right, plan=small_plan())
    place.poison((C := kernel.spgemm(stream=16)).data)
    place.device.capture(1)
    with pytest.raises(Failure, match="ARGUMENT: a CUDA graph cannot hold"):
        kernel.spgemm(stream=16)
    kernel.spgemm_values(C, stream=16)
    place.device.capture(0)
    assert_same(place.get(C.data), product_of(left, right).data)
    assert {launch.stream for launch in place.device.launches} == {16}


@on_real
def test_calls_and_updates_are_ordered_on_a_side_stream_and_do_not_wait(place, kernel, torch):
    given, doubled = torch.tensor(X, device="cuda"), place.put(2 * A.data)
    late, x, side = torch.zeros_like(given), place.put(X), torch.cuda.Stream()
    x.data = late.data_ptr()
    before, after = blank(place, A.shape[0], 8), blank(place, A.shape[0], 8)
    torch.cuda.synchronize()
    kernel.multiply(x, before, stream=side.cuda_stream)  # allocates the stream's scratch memory
    kernel.update_values(same := place.put(A.data), stream=side.cuda_stream)
    assert_same(place.get(same), A.data)
    gc.collect()  # freeing an earlier test's memory would wait for the GPU
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(given)
    kernel.multiply(x, before, stream=side.cuda_stream)
    kernel.update_values(doubled, stream=side.cuda_stream)
    kernel.multiply(x, after, stream=side.cuda_stream)
    assert not side.query()
    assert_same(place.get(before), reference(A, X))
    assert_same(place.get(after), 2 * reference(A, X))


@on_real
@pytest.mark.parametrize("is_warm", [True, False])
def test_a_graph_holds_an_update_and_a_product(place, kernel, torch, is_warm):
    values, given = torch.tensor(A.data, device="cuda"), place.put(A.data)
    given.data = values.data_ptr()
    x, out, graph = place.put(X), blank(place, A.shape[0], 8), torch.cuda.CUDAGraph()
    if is_warm:
        kernel.multiply(x, out)
        place.poison(out)
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream().cuda_stream
        kernel.update_values(given, stream=stream)
        kernel.multiply(x, out, alpha=3, stream=stream)
    assert np.isnan(place.get(out)).all()
    for scale in (6, 12):
        values.mul_(2)
        graph.replay()
        assert_same(place.get(out), scale * reference(A, X))


@on_real
def test_a_graph_holds_sddmm(place, both, torch):
    kernel, _ = both("sddmm", A, k=8, plan=three_parts())
    U, graph = operand(A.T, 8), torch.cuda.CUDAGraph()
    u, v, out = place.put(U), place.put(X), place.put(np.zeros(A.nnz, np.float32))
    with torch.cuda.graph(graph):
        kernel.sddmm(u, v, out, beta=1, stream=torch.cuda.current_stream().cuda_stream)
    for times in (1, 2):
        graph.replay()
        assert_same(place.get(out), times * sampled(A, U, X))


@on_real
def test_a_graph_holds_a_sparse_products_values_alone(place, both, torch):
    left, right = uneven_pair()
    kernel, _ = both("spgemm", left, B=right, plan=small_plan())
    side, graph, doubled = torch.cuda.Stream(), torch.cuda.CUDAGraph(), place.put(2 * left.data)
    C = kernel.spgemm(stream=side.cuda_stream)
    assert_same(place.get(C.data), product_of(left, right).data)
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream().cuda_stream
        with pytest.raises(Failure, match="ARGUMENT: a CUDA graph cannot hold"):
            kernel.spgemm(stream=stream)
        kernel.update_values(doubled, stream=stream)
        kernel.spgemm_values(C, stream=stream)
    for _ in range(2):
        place.poison(C.data)
        graph.replay()
        assert_same(place.get(C.data), 2 * product_of(left, right).data)

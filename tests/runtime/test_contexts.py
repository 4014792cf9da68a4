"""Contexts, streams and memory of the second of two GPUs, on a stand-in for the driver."""

import gc
import sys
from types import ModuleType

import pytest

from sdtvm.errors import DeviceError, OutOfMemory
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Memory
from sdtvm.runtime.pool import CsrMemory, Lease
from tests.support.driver import Machine, bindings

SIDE_STREAM = 16
BINARY = Binary("cubin", b"code", "main", (("x", "Q"),), "")


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr("sdtvm.runtime.gpu_memory.current_stream", lambda _: 0)
    return Machine()


@pytest.mark.parametrize("stream", [0, 1, 2, SIDE_STREAM])
def test_every_call_is_made_in_its_own_gpus_context(machine, stream):
    gpu = machine.gpu
    gpu.wait(stream)
    assert machine.calls[-2:].count(("cuStreamSynchronize", 101)) == 1
    with gpu.queue(stream):
        gpu.bind(BINARY, {}, (1, 1), stream)(0)
    gpu.is_capturing(stream)
    gpu.fill(gpu.allocate(8), 0)
    gc.collect()
    assert {"cuLaunchKernelEx", "cuMemFreeAsync"} <= {name for name, _ in machine.calls}
    assert {context for _, context in machine.calls} == {101}
    assert machine.stack == [100]


@pytest.mark.parametrize(("is_busy", "count"), [(True, 20), (False, 4)])
def test_a_new_stream_under_an_old_handle_takes_over_only_an_idle_queue(machine, is_busy, count):
    machine.is_busy, queues = is_busy, set()
    for machine.stream_id in range(20):
        with machine.gpu.queue(SIDE_STREAM) as queue, machine.gpu.queue(SIDE_STREAM) as again:
            assert queue == again
            queues.add(queue)
    assert len(queues) == count


def test_a_queue_is_not_idle_while_a_caller_may_still_launch(machine):
    with machine.gpu.queue(SIDE_STREAM) as held:
        for machine.stream_id in range(2, 20):
            with machine.gpu.queue(SIDE_STREAM) as other:
                assert other != held


def test_memory_is_freed_only_after_waiting_for_each_stream(machine):
    memory = machine.gpu.allocate(8)
    with machine.gpu.queue(SIDE_STREAM):
        pass
    del memory
    names = [name for name, _ in machine.calls]
    assert {"cuStreamSynchronize", "cuEventSynchronize"} <= set(names[: names.index("cuMemFreeAsync")])


def test_memory_can_be_dropped_once_python_has_cleared_the_module(machine, monkeypatch):
    memory = machine.gpu.allocate(8)
    monkeypatch.setattr("sdtvm.runtime.gpu_memory.is_finalizing", None)
    del memory
    assert "cuMemFreeAsync" in [name for name, _ in machine.calls]


@pytest.mark.parametrize("reader", [0, SIDE_STREAM])
def test_a_result_returns_to_its_library_only_after_a_second_stream_is_done(machine, reader):
    class Array:
        def __del__(self):
            machine.calls.append(("returned", None))

    lease = Lease(machine.gpu, CsrMemory(*[Memory(256, 8, Memory(256, 8, Array()))] * 3), 0, None)
    with machine.gpu.queue(reader):
        lease.use_on(reader)
    del lease
    names = [name for name, _ in machine.calls]
    assert ("cuEventSynchronize" in names[: names.index("returned")]) == bool(reader)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_memory_is_freed_while_a_library_is_being_imported(library, monkeypatch):
    machine = Machine()
    memory = machine.gpu.allocate(8)
    for name in ("torch", "cupy"):  # a real one knows no second GPU
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, library, ModuleType(library))
    del memory
    assert ("cuMemFreeAsync", 101) in machine.calls


def test_a_failed_allocation_frees_the_libraries_caches_first(machine, monkeypatch):
    released, full = [], bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    monkeypatch.setattr("sdtvm.runtime.gpu_memory.release_caches", released.append)
    machine.failures = {"cuMemAllocFromPoolAsync": [full], "cuModuleLoadData": [full]}
    assert machine.gpu.allocate(8).nbytes == 8
    machine.gpu.bind(BINARY, {}, (1, 1), 0)
    assert released == [1, 1]
    machine.failures = {"cuMemAllocFromPoolAsync": [full, full]}
    with pytest.raises(OutOfMemory, match="GPU 1 is out of memory"):
        machine.gpu.allocate(8)


def test_code_that_is_newer_than_the_driver(machine):
    machine.failures = {"cuModuleLoadData": [bindings.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION]}
    with pytest.raises(DeviceError, match=r"for CUDA 12\.8, is too old .* update the driver"):
        machine.gpu.bind(BINARY, {}, (1, 1), 0)


@pytest.mark.parametrize("grid", [(7, 1), (3, 70_000)])
def test_a_launcher_hands_the_driver_what_a_bound_launch_does(machine, grid):
    binary = Binary("cubin", b"code", "main", (("x", "Q"), ("alpha", "f"), ("n", "i")), "", (8, 32), "", 64)
    machine.parameters, arguments = binary.parameters, (1 << 40, 0.5, -3)
    machine.gpu.bind(binary, {}, grid, SIDE_STREAM, 64)(*arguments)
    machine.gpu.launcher(binary)(*grid, SIDE_STREAM, 0, arguments)
    bound, unbound = machine.launches
    assert bound == unbound


def test_a_graph_has_a_node_for_each_launch_and_is_made_in_its_gpus_context(machine):
    binary = Binary("cubin", b"code", "main", (("x", "Q"),), "")
    launch = machine.gpu.bind(binary, {}, (1, 1), SIDE_STREAM)
    with machine.gpu.graph([(launch, [8]), (launch, [16])], SIDE_STREAM) as replay:
        replay()
    made = "Create AddKernelNode AddKernelNode InstantiateWithFlags Launch ExecDestroy Destroy"
    calls = [call for call in machine.calls if call[0].startswith("cuGraph")]
    assert calls == [(f"cuGraph{name}", 101) for name in made.split()]


def test_set_up_uses_its_small_blocks_again_until_memory_runs_short(machine):
    def count(name):
        return [called for called, _ in machine.calls].count(name)

    for nbytes in (3000, 2900, 3072):
        assert machine.gpu.allocate_for_setup(nbytes).nbytes == nbytes
    assert (count("cuMemAllocFromPoolAsync"), count("cuMemFreeAsync")) == (1, 0)
    held = [machine.gpu.allocate_for_setup(nbytes) for nbytes in (3000, 3000, 3073)]
    assert count("cuMemAllocFromPoolAsync") == len(held)
    machine.gpu.share(held.pop())
    assert count("cuMemFreeAsync") == 1
    held.clear()
    machine.gpu.reclaim()
    assert count("cuMemFreeAsync") == 3

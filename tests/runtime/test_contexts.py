"""Two GPUs on a stand-in for the driver, which notes the context of every call."""

import gc
import sys
from types import ModuleType

import pytest

from sdtvm.errors import DeviceError, OutOfMemory
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.gpu import Gpu

bindings = pytest.importorskip("cuda.bindings.driver")

OK, SIDE_STREAM = bindings.CUresult.CUDA_SUCCESS, 16
BINARY = Binary("cubin", b"code", "main", (("x", "Q"),), "")


class Machine:
    """`driver` stands in for the bindings, and `library` for libcuda. GPU n has the context 100 + n."""

    def __init__(self):
        self.stack, self.calls, self.stream_id, self.is_busy, self.failures = [100], [], 1, False, {}
        self.driver, self.library = Calls(self, is_bindings=True), Calls(self, is_bindings=False)
        self.gpu = Gpu(self.driver, self.library, 1)
        self.calls.clear()

    def answer(self, name, *arguments):
        match name:
            case "cuCtxPushCurrent":
                return self.stack.append(int(arguments[0]))
            case "cuCtxPopCurrent":
                return self.stack.pop()
            case "cuCtxGetCurrent":
                return setattr(arguments[0]._obj, "value", self.stack[-1])
            case "cuDevicePrimaryCtxRetain":
                return 100 + arguments[0]
            case "cuDeviceGet":
                return arguments[0]
            case "cuDeviceGetName":
                return b"GPU"
            case "cuStreamGetId":
                arguments[1]._obj.value = self.stream_id
        self.calls.append((name, self.stack[-1]))
        return 12080


class Calls:
    def __init__(self, machine, is_bindings):
        self._machine, self._is_bindings = machine, is_bindings

    def __getattr__(self, name):
        def call(*arguments):
            value, machine = self._machine.answer(name, *arguments), self._machine
            status = machine.failures[name].pop() if machine.failures.get(name) else OK
            return (status, value) if self._is_bindings else int(name == "cuEventQuery" and machine.is_busy)

        return call if name.startswith("cu") else getattr(bindings, name)


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr("sdtvm.runtime.gpu.current_stream", lambda _: 0, raising=False)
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
    assert {"cuLaunchKernelEx", "cuMemFree"} <= {name for name, _ in machine.calls}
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
    assert {"cuStreamSynchronize", "cuEventSynchronize"} <= set(names[: names.index("cuMemFree")])


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_memory_is_freed_while_a_library_is_being_imported(library, monkeypatch):
    machine = Machine()
    memory = machine.gpu.allocate(8)
    monkeypatch.setitem(sys.modules, library, ModuleType(library))
    del memory
    assert ("cuMemFree", 101) in machine.calls


def test_a_failed_allocation_frees_the_libraries_caches_first(machine, monkeypatch):
    released, full = [], bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    monkeypatch.setattr("sdtvm.runtime.gpu.release_caches", released.append)
    machine.failures = {"cuMemAlloc": [full], "cuModuleLoadData": [full]}
    assert machine.gpu.allocate(8).nbytes == 8
    machine.gpu.bind(BINARY, {}, (1, 1), 0)
    assert released == [1, 1]
    machine.failures = {"cuMemAlloc": [full, full]}
    with pytest.raises(OutOfMemory, match="GPU 1 is out of memory"):
        machine.gpu.allocate(8)


def test_code_that_is_newer_than_the_driver(machine):
    machine.failures = {"cuModuleLoadData": [bindings.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION]}
    with pytest.raises(DeviceError, match=r"for CUDA 12\.8, is too old .* update the driver"):
        machine.gpu.bind(BINARY, {}, (1, 1), 0)

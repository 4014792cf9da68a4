"""Calls that compiled code checks and launches. Python's way is shut, so that nothing else can answer."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import sdtvm
from sdtvm.runtime import gpu_memory, native_call
from sdtvm.runtime.gpu_launch import _LaunchConfig
from sdtvm.runtime.libraries import Torch
from sdtvm.testing.awkward import mixed, whole_numbers
from tests.support.arrays import KINDS, Kind
from tests.support.backends import BACKENDS, stand_in
from tests.support.compare import assert_same, reference, sampled
from tests.support.driver import Machine, bindings
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import factors, operand
from tests.support.plans import three_parts

A = mixed()
X = operand(A, 8)
PRODUCT = reference(A, X)
IN_PLACE = [own for own in KINDS if own[0] == "cpu" or own[1] not in ("numpy", "torch")]


def shut(kernel):
    kernel._caller.call = lambda *_: pytest.fail("the call went through Python")


@pytest.fixture(params=[*IN_PLACE, ("cpu", "torch without DLPack's exchange")], ids="-".join)
def build(request, monkeypatch):
    name, library = request.param
    backend = BACKENDS[name].activate(monkeypatch)
    if library == "in place":
        stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    if "without" in library:
        monkeypatch.setattr(Torch, "exchange", lambda *_: None)
    return lambda op, **options: Kind(backend.build(op, A, k=8, plan=three_parts(), **options), library)


def test_scalars_outputs_widths_and_alignments(build):
    kind, narrow, old = build("spmm"), operand(A, 3), whole_numbers(PRODUCT.shape, seed=4)
    kind.f(kind.new(X)), kind.f(kind.new(narrow))
    shut(kind.f)
    for arrange in (kind.new, kind.misaligned):
        assert_same(kind.host(kind.f(arrange(X), alpha=0.5)), 0.5 * PRODUCT)
        assert_same(kind.host(kind.f(arrange(narrow), alpha=2)), 2 * reference(A, narrow))
        out = arrange(old)
        assert kind.f(kind.new(X), out=out, beta=2.0) is out
        assert_same(kind.host(out), PRODUCT + 2 * old)


def test_an_epilogues_operands_and_values_for_one_call(build):
    kind = build("spmm", epilogue="bias")
    biases = [whole_numbers(shape, seed=2) for shape in ((8,), (A.shape[0], 1), PRODUCT.shape)]
    for _ in range(2):
        for bias in biases:
            assert_same(kind.host(kind.f(kind.new(X), bias=kind.new(bias))), PRODUCT + bias)
            result = kind.f(kind.new(X), values=kind.new(2 * A.data), bias=kind.new(bias))
            assert_same(kind.host(result), 2 * PRODUCT + bias)
        shut(kind.f)


def test_sddmm(build):
    kind, operands = build("sddmm"), factors(A, 8)
    for _ in range(2):
        assert_same(kind.host(kind.f(*map(kind.new, operands))), sampled(A, *operands))
        shut(kind.f)


def sdtvm_modules_run_by(call):
    """Once it has been made twice before."""
    call(), call()
    modules = set()
    sys.setprofile(lambda frame, event, _: event == "call" and modules.add(frame.f_globals["__name__"]))
    try:
        call()
    finally:
        sys.setprofile(None)
    return {name for name in modules if name.startswith("sdtvm")}


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_a_cpus_call_runs_no_python_of_sdtvms_but_the_face(library, dtype):
    f, module = sdtvm.build("spmm", A, target="llvm", k=8, dtype=dtype), pytest.importorskip(library)
    if library == "torch" and not hasattr(module.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("needs DLPack's exchange")
    own = f.dtype if library == "numpy" else getattr(module, dtype)
    given, out = module.ones(X.shape, dtype=own), module.zeros(PRODUCT.shape, dtype=own)
    assert sdtvm_modules_run_by(lambda: f(given, out=out)) == {"sdtvm.kernel.row_wise"}
    assert (out == f(given)).all()
    zeros = module.zeros(A.nnz, dtype=own)
    assert not any(
        "runtime" in name for name in sdtvm_modules_run_by(lambda: f(given, out=out, values=zeros))
    )
    assert not out.any()


@pytest.mark.parametrize("library", ["torch cuda", "cupy"], ids=["real_gpu-torch", "real_gpu-cupy"])
def test_a_gpus_call_runs_no_python_of_the_runtimes(library, monkeypatch):
    kind = Kind(BACKENDS["real_gpu"].activate(monkeypatch).build("spmm", A, k=8, plan=three_parts()), library)
    given, out, values = map(kind.new, (X, np.zeros_like(PRODUCT, np.float32), 2 * A.data))
    places = [nullcontext()]
    if library != "cupy":
        torch = sys.modules["torch"]
        torch.cuda.synchronize()
        places.append(torch.cuda.stream(torch.cuda.Stream()))
    for place in places:
        with place:
            for lent, factor in ((None, 1), (values, 2)):
                modules = sdtvm_modules_run_by(partial(kind.f, given, out=out, values=lent))
                assert not any("runtime" in name for name in modules)
                assert_same(kind.host(out), factor * PRODUCT)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Dynamo")
def test_a_kernel_inside_torch_compile():
    torch, f = pytest.importorskip("torch"), sdtvm.build("spmm", A, target="llvm", k=8)
    compiled = torch.compile(lambda given: f(given + 1) - 1, backend="eager")
    for given in (X, X, operand(A, 16)):
        assert_same(compiled(torch.tensor(given)).numpy(), reference(A, given + 1) - 1)


def test_a_gpus_kernel_runs_without_tvms_libraries(monkeypatch):
    def fail(*_):
        raise OSError("it does not load")

    stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    monkeypatch.setattr(native_call, "native_module", fail)
    monkeypatch.setattr(native_call, "_load", native_call._load.__wrapped__)
    f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=8, plan=three_parts())
    for _ in range(2):
        assert_same(f(X), PRODUCT)


def test_another_thread_gets_its_own_scratch_memory():
    f = sdtvm.build("spmm", A, target="llvm", k=8, plan=three_parts())
    f(X)
    shut(f)
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(f, X).result(), PRODUCT)
    assert len(f._executor._queues) == 2


def test_no_reference_is_kept_or_lost(build):
    kind = build("spmm")
    given, out, strided = kind.new(X), kind.new(PRODUCT.astype(np.float32)), kind.strided(X)
    kind.f(given)
    counts = [sys.getrefcount(own) for own in (given, out, strided)]
    for _ in range(3):
        kind.f(given, out=out), kind.f(strided)
        result = weakref.ref(kind.f(given))
        assert result() is None
    assert [sys.getrefcount(own) for own in (given, out, strided)] == counts
    executor = weakref.ref(kind.f._executor)
    gc.disable()
    try:
        del kind.f
        assert executor() is None
    finally:
        gc.enable()


@pytest.fixture
def driver(monkeypatch):
    driver = Machine()
    driver.gpu.allocate(1)
    driver.gpu.ordinal = None  # so that it takes NumPy's arrays in place
    stand_in(monkeypatch, lambda *_: driver.gpu)
    monkeypatch.setattr(gpu_memory, "current_stream", lambda _: 0)
    return driver


@pytest.mark.parametrize("is_lasting", [True, False])
def test_a_side_stream_keeps_its_scratch_memory_from_other_streams_and_graphs(
    driver, monkeypatch, is_lasting
):
    describe, stream = native_call._described, [0]

    def with_streams(*arguments):
        library = describe(*arguments)
        library.stream = lambda: stream[0]
        return library

    monkeypatch.setattr(native_call, "_described", with_streams)
    monkeypatch.setattr("sdtvm.runtime.streams.is_torchs_own", lambda *_: is_lasting)
    f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=8, plan=three_parts())
    driver.parameters = f._executor.binaries[f._program.launches[0].binary].parameters
    driver.stack, out = [101], np.zeros_like(PRODUCT, np.float32)
    for stream[0], driver.is_capturing in ((0, False), (64, False), (128, False), (64, True)):
        driver.stream_id = stream[0]
        modules = sdtvm_modules_run_by(partial(f, X, out=out))
        is_native = not stream[0] or (is_lasting and not driver.is_capturing)
        assert (modules == {"sdtvm.kernel.row_wise"}) == is_native
        config = driver.launches[-1][1]
        assert driver.launches[-1] == driver.launches[-3]
        assert (_LaunchConfig.from_buffer_copy(config).stream or 0) == stream[0]
    assert len(f._executor._queues) == 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_driver_gets_what_python_gives_it(driver, monkeypatch, dtype):
    f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=1, dtype=dtype, epilogue="bias")
    driver.parameters, driver.stack = f._executor.binaries["width_1_vector_1"].parameters, [101]
    given, out, bias = np.ones((A.shape[1], 1), dtype), *np.ones((2, A.shape[0], 1), dtype)

    def call():
        f(given, out=out, alpha=0.1, beta=3.0, bias=bias)
        return driver.launches.pop()

    by_python = call()
    shut(f)
    assert call() == by_python
    with monkeypatch.context() as patch:
        patch.setattr(f._executor, "prepare", lambda *_: pytest.fail("Python launched"))
        assert call() == by_python
    driver.stack = [100]  # another GPU's context
    assert call() == by_python
    driver.stack, driver.failures["cuLaunchKernelEx"] = (
        [101],
        [bindings.CUresult.CUDA_ERROR_LAUNCH_FAILED] * 3,
    )
    with pytest.raises(sdtvm.DeviceError, match="LAUNCH_FAILED"):
        call()

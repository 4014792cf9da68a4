import platform
from functools import cache

import pytest
import tvm

import sdtvm
from sdtvm.machine.target import as_target
from sdtvm.runtime import gpu
from sdtvm.testing.awkward import even


@pytest.mark.parametrize(
    "given",
    [
        "cuda -arch=sm_86",
        "  cuda   --arch=sm_86 ",
        {"kind": "cuda", "arch": "sm_86"},
        tvm.target.Target({"kind": "cuda", "arch": "sm_86"}, host="llvm"),
    ],
)
def test_every_form_of_a_cuda_target(given):
    assert str(as_target(given)) == "cuda -arch=sm_86"


@pytest.mark.parametrize("text", ["llvm", "llvm -mcpu=haswell -mattr=+avx2,+fma", "cuda -arch=sm_90a"])
def test_text_round_trips(text):
    assert str(as_target(text)) == text


def test_tvms_plain_cpu_target_is_this_cpu():
    assert as_target(tvm.target.Target("llvm")) == as_target("llvm -mcpu=native") == as_target("llvm")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "unknown target ''"),
        ({"arch": "sm_90"}, "unknown target None"),
        ("cuda sm_90", "cannot read 'sm_90'"),
        ("cuda -arch=sm_90 -arch=sm_80", "cannot read '-arch=sm_80'"),
        ("cuda -arch=hopper", "unknown CUDA architecture 'hopper'"),
        ("llvm -arch=sm_90", "no option 'arch'"),
        ("llvm -mtriple=riscv32-linux-gnu", "not for riscv32"),
        ({"kind": "llvm", "mattr": 3}, "cannot read mattr=3"),
        ({"kind": "llvm", "mcpu": ["haswell"]}, "cannot read mcpu="),
        ("cuda -arch=sm_\u0669\u0660", "unknown CUDA architecture"),
        (90, "not int"),
    ],
)
def test_bad_targets_are_named(given, message):
    with pytest.raises(sdtvm.InputError, match=message):
        as_target(given)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("-mcpu=pentium4", "no 64-bit processor"),
        ("-mattr=-sse", "no 64-bit processor with SSE2"),
        ("-mattr=+fma,-avx3", "no feature 'avx3'"),
    ],
)
def test_a_processor_that_llvm_cannot_compile_for_is_refused(option, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.build("spmv", even(), target=f"llvm {option}")


def test_a_driver_that_failed_to_start_is_not_asked_again(monkeypatch):
    driver = pytest.importorskip("cuda.bindings.driver")
    starts = []
    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda _: None)
    monkeypatch.setattr(
        driver, "cuInit", lambda _: starts.append(1) or (driver.CUresult.CUDA_ERROR_NO_DEVICE,)
    )
    monkeypatch.setattr(gpu, "_start", cache(gpu._start.__wrapped__))
    for _ in range(2):
        with pytest.raises(sdtvm.DeviceError, match=r"did not start .CUDA_ERROR_NO_DEVICE"):
            gpu.open_gpu.__wrapped__(0)
    assert starts == [1]


def test_a_driver_that_is_too_old_for_the_bindings_is_named(monkeypatch):
    def start(_):
        raise RuntimeError("Failed to get cuGetProcAddress_v2")

    pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda _: None)
    monkeypatch.setattr(gpu, "_start", start)
    monkeypatch.setattr("sdtvm.machine.target.open_gpu", gpu.open_gpu.__wrapped__)
    with pytest.warns(UserWarning, match="not using the GPU: the NVIDIA driver is too old"):
        assert not as_target(None).is_gpu

"""Kernels compile with each NVRTC that a torch brings, and their PTX suits every driver for CUDA 13."""

import os
import subprocess
from importlib import metadata

import pytest

import sdtvm
from sdtvm.codegen import nvrtc
from sdtvm.testing.awkward import mixed
from tests.support.processes import script
from tests.support.tensor_plans import TENSOR_STRATEGIES, allowances, sample

AFTER_TORCH = """
import ctypes
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)  # as a torch for CUDA 12 does when it is imported

import sdtvm, sdtvm.machine.toolkit
from sdtvm.testing.awkward import mixed
from tests.support.tensor_plans import SM_90, TENSOR_STRATEGIES, allowances, sample

sdtvm.machine.toolkit.driver_major = lambda: int(sys.argv[2])
for dtype in ("float32", "float64", "float16", "bfloat16"):
    sdtvm.build("spmm", mixed(), k=32, dtype=dtype, target=SM_90)
for name in TENSOR_STRATEGIES:
    sdtvm.build("spmm", sample(name), k=32, strategy=name, target=SM_90, **allowances("float16"))
print(sdtvm.machine.toolkit.chosen_nvrtc().version[0])
"""


def file_of(wheel, name):
    try:
        return next(path.locate() for path in metadata.files(wheel) if path.name == name)
    except metadata.PackageNotFoundError:
        pytest.skip(f"needs {wheel}, as `make test-newest` has it")


@pytest.mark.parametrize("driver", [12, 13])
def test_kernels_compile_after_nvrtc_12_was_loaded(driver, tmp_path):
    library = file_of("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12")
    with script(AFTER_TORCH, library, driver, env=os.environ | {"SDTVM_CACHE_DIR": str(tmp_path)}) as process:
        assert process.stdout.read().strip() == str(driver)
    binaries = [entry.read_bytes() for entry in (tmp_path / "binaries").iterdir()]
    cubins = [binary for binary in binaries if b".nv.info" in binary]  # the rest are packers for the CPU
    assert len(cubins) > 4
    assert {b"release 13." in cubin for cubin in cubins} == {driver == 13}  # NVRTC 13 signs its work


@pytest.mark.parametrize("strategy", [None, *TENSOR_STRATEGIES])
def test_the_assembler_of_the_first_driver_for_cuda_13_takes_the_ptx(strategy, tmp_path):
    assembler = file_of("nvidia-cuda-nvcc", "ptxas")
    if not metadata.version("nvidia-cuda-nvcc").startswith("13.0."):
        pytest.skip("needs the ptxas of CUDA 13.0")
    A = sample(strategy) if strategy else mixed()
    try:
        f = sdtvm.build(
            "spmm", A, k=32, strategy=strategy, target="cuda -arch=sm_80", **allowances("float16")
        )
    except sdtvm.Refusal as refusal:
        pytest.skip(str(refusal))
    (tmp_path / "kernel.ptx").write_bytes(nvrtc.compile_ptx(f.source, "sm_80").rstrip(b"\0"))
    subprocess.run([assembler, "--gpu-name=sm_120", "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("arch", "message"), [("sm_70", "too old"), ("sm_99", "choose among sm_75, sm_80")])
def test_an_architecture_out_of_reach_is_named(arch, message):
    with pytest.raises(sdtvm.CompileError, match=message):
        nvrtc.compile_cubin("", arch)

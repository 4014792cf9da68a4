"""The choice among installed compilers, and GPUs that are too old for them."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import sdtvm
from sdtvm.machine import toolkit
from sdtvm.machine.target import as_target
from sdtvm.testing.awkward import even
from tests.support.command import as_json
from tests.support.emulator import ModelGpu


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out the file names of a copy of NVRTC, on a machine that has no other."""

    def install(folder, version):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / f"libnvrtc.so.{version.partition('.')[0]}").touch()
        (tmp_path / folder / f"libnvrtc-builtins.so.{version}").touch()
        return tmp_path / folder

    monkeypatch.setattr(toolkit, "sys", SimpleNamespace(path=[tmp_path / "site"], prefix=tmp_path / "conda"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "libraries"))
    monkeypatch.setattr(toolkit, "installed_nvrtcs", toolkit.installed_nvrtcs.__wrapped__)
    return install


@pytest.mark.parametrize(("driver", "major"), [(0, 13), (11, 13), (12, 12), (13, 13), (14, 13)])
def test_the_compiler_is_the_newest_whose_code_the_driver_runs(install, monkeypatch, driver, major):
    install("site/nvidia/cuda_nvrtc/lib", "12.8")
    install("site/nvidia/cu13/lib", "13.0")
    monkeypatch.setattr(toolkit, "driver_major", lambda: driver)
    assert toolkit.chosen_nvrtc().version[0] == major


@pytest.mark.parametrize("folder", ["conda/lib", "toolkit/lib64", "libraries"])
@pytest.mark.parametrize(("version", "wins"), [("13.10", True), ("13.2", False), ("14.0", False)])
def test_a_newer_compiler_is_preferred_to_the_one_that_torch_pins(install, folder, version, wins):
    wheel, other = install("site/nvidia/cu13/lib", "13.2"), install(folder, version)
    assert toolkit.chosen_nvrtc().folder == (other if wins else wheel)


def test_a_missing_or_broken_compiler_is_named(install):
    install("toolkit/lib64", "12.2")
    with pytest.raises(sdtvm.CompileError, match=r'NVRTC, which is not installed.*pip install ".\[cuda\]"'):
        sdtvm.build("spmv", even(), target="cuda -arch=sm_90")
    install("site/nvidia/cu13/lib", "13.3")
    with pytest.raises(sdtvm.CompileError, match=r"NVRTC 13.3 did not load .*cu13"):
        sdtvm.build("spmv", even(), target="cuda -arch=sm_90")


@pytest.fixture
def plug_in(monkeypatch):
    """Gives the machine a GPU, and NVRTC 13 as its only compiler."""

    def plug_in(capability, cuda_version):
        gpu = ModelGpu(capability)
        gpu.model, gpu.cuda_version = "Model", cuda_version
        for module in ("runtime.gpu", "machine.target", "machine.devices"):
            monkeypatch.setattr(f"sdtvm.{module}.open_gpu", lambda _: gpu)
        monkeypatch.setattr(toolkit, "driver_major", lambda: cuda_version[0])

    copies = [copy for copy in toolkit.installed_nvrtcs() if copy.version[0] == 13]
    monkeypatch.setattr(toolkit, "installed_nvrtcs", lambda: copies)
    return plug_in


each_old_gpu = pytest.mark.parametrize(
    ("capability", "cuda_version", "cause"),
    [
        ((7, 0), (13, 0), "too old: .*sm_75 or later; use a newer card"),
        ((9, 0), (12, 8), r"driver is too old: it is for CUDA 12\.8.* driver 580 .*nvidia-cuda-nvrtc-cu12"),
        ((8, 0), (11, 8), r"driver is too old: it is for CUDA 11\.8.* driver 580 or later(?!.*cu12)"),
    ],
    ids=["card", "driver_12", "driver_11"],
)


@each_old_gpu
def test_the_default_target_is_the_cpu_and_says_why(plug_in, capability, cuda_version, cause):
    plug_in(capability, cuda_version)
    A = even()
    with pytest.warns(UserWarning, match=f"not using the GPU: .*{cause}"):
        f = sdtvm.build("spmv", A)
    x = np.ones(A.shape[1], A.dtype)
    assert np.array_equal(f(x), A @ x)


@each_old_gpu
def test_asking_for_the_gpu_names_the_cause(plug_in, capability, cuda_version, cause):
    plug_in(capability, cuda_version)
    A = even()
    with pytest.raises(sdtvm.Error, match=cause):
        sdtvm.build("spmv", A, target="cuda")(np.ones(A.shape[1], A.dtype))
    with pytest.raises(sdtvm.DeviceError, match=cause):
        sdtvm.tune("spmv", A, target="cuda")


@each_old_gpu
@pytest.mark.filterwarnings("ignore:not using the GPU")
def test_the_doctor_names_the_cause(plug_in, capability, cuda_version, cause):
    plug_in(capability, cuda_version)
    found = as_json("doctor")
    assert not found["GPU"]["ok"]
    assert re.search(cause, found["GPU"]["detail"])
    assert found["kernel"] == {"ok": True, "detail": "a small product on llvm is right"}


@pytest.mark.parametrize(("capability", "cuda_version"), [((7, 5), (13, 0)), ((9, 0), (14, 1))])
def test_a_gpu_that_is_new_enough_is_the_default(plug_in, capability, cuda_version):
    plug_in(capability, cuda_version)
    with warnings.catch_warnings(action="error"):
        assert str(as_target(None)) == "cuda -arch=sm_{}{}".format(*capability)
    assert as_json("doctor")["GPU"]["ok"]


def test_the_compiler_for_cuda_12_is_a_remedy_for_its_driver(plug_in, monkeypatch, tmp_path):
    plug_in((9, 0), (12, 4))
    copies = [*toolkit.installed_nvrtcs(), toolkit.Nvrtc((12, 9), tmp_path)]
    monkeypatch.setattr(toolkit, "installed_nvrtcs", lambda: copies)
    assert as_target(None).is_gpu

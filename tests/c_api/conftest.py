"""The library, built and installed, on each backend."""

import ctypes
import os
from pathlib import Path

import pytest

import sdtvm
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.gpu import open_gpu
from tests.c_api.binding import Kernel, Place
from tests.c_api.building import build, once, run
from tests.c_api.fake_gpu import SONAME, FakeGpu
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """A folder that all of xdist's workers share."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def prefix(builds):
    """It is moved after the installation, as a package is."""

    def install(folder):
        build(ROOT, folder / "build", "-DCMAKE_INSTALL_LIBDIR=lib")
        run("cmake", "--install", folder / "build", "--prefix", folder / "staged")
        (folder / "staged").rename(folder / "prefix")

    return once(builds / "c_library", install) / "prefix"


@pytest.fixture(scope="session")
def library(prefix):
    return ctypes.CDLL(str(prefix / "lib" / "libsdtvm.so"))


@pytest.fixture(scope="session")
def fake_driver(builds, prefix):
    def make(folder):
        source = Path(__file__).with_name("fake_driver.cpp")
        run("g++", "-shared", "-fPIC", f"-Wl,-soname,{SONAME}", source, "-o", folder / SONAME)
        real = (prefix / "lib" / "libsdtvm.so").read_bytes()
        (folder / "libsdtvm_on_fake.so").write_bytes(real.replace(b"libcuda.so.1", SONAME.encode()))

    return once(builds / "c_fake_driver", make)


@pytest.fixture
def place(backend, request, monkeypatch):
    """Nothing is built for a backend that is skipped."""
    if not backend.is_emulated:
        device = Cpu() if backend.target == "llvm" else open_gpu(0)
        return Place(request.getfixturevalue("library"), device)
    gpu = FakeGpu(request.getfixturevalue("fake_driver"))
    monkeypatch.setattr("sdtvm.export.needs.open_gpu", lambda _: gpu)
    return Place(gpu.library, gpu)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernel.sdtvm"


@pytest.fixture
def load(place):
    """Loads a file in C, and frees it after the test."""
    kernels = []

    def load(path, **options):
        if isinstance(place.device, FakeGpu):
            place.device.learn(path)
        kernels.append(Kernel.load(place.library, path, **options))
        return kernels[-1]

    yield load
    place.device.synchronize()
    for kernel in kernels:
        kernel.free()


@pytest.fixture
def both(backend, load, path):
    """Builds and exports a kernel, and gives it as C loads it and as Python does."""

    def both(op, A, transpose=False, **options):
        backend.build(op, A, **options).export(path, **{"transpose": True} if transpose else {})
        return load(path), sdtvm.load(path)

    return both

"""The two back ends and their cache."""

import pytest
import tvm_ffi

import sdtvm
from sdtvm.codegen import nvrtc
from sdtvm.machine.toolkit import Nvrtc
from sdtvm.runtime.binary import Binary
from sdtvm.storage.cache import cached
from sdtvm.testing.awkward import mixed, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts

SOURCE = 'extern "C" __global__ void fill(float* y) { y[threadIdx.x] = 1; }'


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Lists the entries of an empty cache."""
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path))
    return lambda: sorted((tmp_path / "binaries").iterdir())


def test_the_key_holds_source_architecture_and_compiler(entries, monkeypatch):
    image, log = nvrtc.compile_cubin(SOURCE, "sm_90")
    assert image.startswith(b"\x7fELF")
    assert "registers" in log
    assert (nvrtc.compile_cubin(SOURCE, "sm_90"), len(entries())) == ((image, log), 1)
    nvrtc.compile_cubin(SOURCE, "sm_80")
    nvrtc.compile_cubin(SOURCE.replace("1", "2"), "sm_90")
    monkeypatch.setattr(Nvrtc, "__str__", lambda _: "NVRTC 99.0")
    nvrtc.compile_cubin(SOURCE, "sm_90")
    assert len(entries()) == 4


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_one_binary_serves_many_matrices(entries, target):
    matrices = mixed(), with_lengths([5] * 40, 1000)
    kernels = [sdtvm.build("spmm", A, target=target, k=8, plan=three_parts()) for A in matrices]
    first, second = (f._executor.binaries["width_8_vector_4"].image for f in kernels)
    assert first == second
    assert sum(b"sdtvm_hybrid" in path.read_bytes() for path in entries()) == 1


def test_a_torn_entry_is_made_again(entries):
    assert cached(["key"], lambda: b"first") == cached(["key"], lambda: b"second") == b"first"
    (path,) = entries()
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="damaged"):
        assert cached(["key"], lambda: b"third") == b"third"
    assert cached(["key"], lambda: b"fourth") == b"third"


def test_an_unwritable_cache_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="set SDTVM_CACHE_DIR"):
        assert cached(["key"], lambda: b"made") == b"made"


def test_a_compile_error_carries_the_log(entries):
    with pytest.raises(sdtvm.CompileError, match='"nonsense" is undefined'):
        nvrtc.compile_cubin(SOURCE.replace("1", "nonsense"), "sm_90")


def test_cuda_source_needs_no_headers_and_leaves_tvms_hook_alone():
    hook = tvm_ffi.get_global_func("tvm_callback_cuda_compile")
    f = sdtvm.build("spmm", mixed(), target="cuda -arch=sm_90", k=8, plan=three_parts())
    assert "#include" not in f.source
    assert "*(float4*)(own_X" in f.source
    assert tvm_ffi.get_global_func("tvm_callback_cuda_compile").same_as(hook)
    binary = f._executor.binaries["width_8_vector_4"]
    assert Binary.from_bytes(binary.to_bytes()) == binary


def test_the_cpu_needs_no_linker(entries, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    A = mixed()
    f = sdtvm.build("spmm", A, target="llvm", k=32)
    assert_same(f(operand(A, 32)), reference(A, operand(A, 32)))
    assert any(b"fmuladd.v" in entry.read_bytes() for entry in entries())  # and it computes on vectors

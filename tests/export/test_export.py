"""Exported kernels, loaded again."""

import gc
import itertools
import json
import math
import os
import subprocess
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.export import container, needs
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.expression import evaluate
from sdtvm.testing.awkward import AWKWARD, even, mixed, shuffled, whole_numbers
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, square, uneven_pair, with_values
from tests.support.backends import has_gpu
from tests.support.compare import assert_same, reference
from tests.support.emulator import ModelGpu
from tests.support.matrices import operand
from tests.support.plans import SPGEMM_STRATEGIES, STRATEGIES, samples, three_parts
from tests.support.processes import python, script
from tests.support.product_plans import small_plan
from tests.support.products import assert_product, product_of
from tests.support.tensor_plans import SM_90, TENSOR_STRATEGIES, allowances, sample


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernel.sdtvm"


@pytest.fixture
def install(monkeypatch):
    def install(gpu):
        monkeypatch.setattr(needs, "open_gpu", lambda _: gpu)
        return gpu

    return install


@pytest.fixture
def through_file(backend, install, path):
    if backend.is_emulated:
        install(ModelGpu())

    def through_file(kernel, **options):
        kernel.export(path, **options)
        return sdtvm.load(path)

    return through_file


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_serves_every_width(backend, through_file, monkeypatch, strategy):
    monkeypatch.setattr("sdtvm.strategy.structured.LEAST_SHARE", 0)
    A = samples(strategy)[0]
    built = backend.build("spmm", A, k=8, strategy=strategy)
    loaded = through_file(built)
    built.update_values(A.data)  # which makes the value map that an export holds
    assert (loaded.plan, loaded.shape, loaded.nbytes) == (built.plan, A.shape, built.nbytes)
    for k in (8, 48, 3, 1, 0):
        assert_same(loaded(operand(A, k)), reference(A, operand(A, k)))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["emulated", "real_gpu"], indirect=True)
@pytest.mark.parametrize("name", TENSOR_STRATEGIES)
def test_so_does_one_on_tensor_cores(backend, through_file, name):
    A = sample(name)
    loaded = through_file(backend.build("spmm", A, k=64, strategy=name, **allowances("float16")))
    for k in (64, 5):
        assert_same(loaded(operand(A, k, np.float16)), reference(A, operand(A, k)), np.float16)


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 3, 4])
def test_whatever_the_tuned_width_and_alignment(backend, through_file, k):
    A = mixed()
    loaded = through_file(backend.build("spmm", A, k=k, plan=three_parts()))
    launches, used = loaded._program.entries["run"].launches, set()
    for width, is_aligned in itertools.product(range(40), (0, 1)):
        call = {"k": width, "is_aligned": is_aligned}
        (name,) = (launch.binary for launch in launches if evaluate(launch.when, call.get))
        options = {"vector": loaded.plan.schedule.vector, "is_gpu": backend.target != "llvm"}
        assert name == Variant.serving(width, is_aligned, tuned_width=k, **options).name
        used.add(name)
    assert used == set(loaded._executor.binaries) - {"gather", "transpose_4"}


@pytest.mark.parametrize("name", ["no entries", "no rows", "nothing at all", "mixed rows, shuffled"])
def test_awkward_matrices(backend, through_file, name):
    A = AWKWARD[name]()
    assert_same(through_file(backend.build("spmv", A))(operand(A, None)), reference(A, operand(A, None)))


def test_it_holds_the_current_values_and_shares_new_ones_with_its_transpose(backend, through_file):
    A = shuffled(mixed())
    built = backend.build("spmv", A, reorder=True)
    current, later = (with_values(A, whole_numbers(A.nnz, seed=seed)) for seed in (1, 2))
    built.update_values(current.data)
    loaded, x, y = through_file(built, transpose=True), operand(A, None), operand(A.T, None)
    assert_same(loaded.T(y), reference(current.T, y))
    assert_same(loaded(x, values=A.data), reference(A, x))
    assert_same(loaded(x), reference(current, x))
    loaded.T.update_values(later.data)
    assert_same(loaded(x), reference(later, x))
    assert_same(loaded.T(y), reference(later.T, y))
    alone = through_file(built)
    assert not hasattr(alone, "T")
    with pytest.raises(sdtvm.InputError, match="transpose=True"):
        _ = alone.T


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_an_operator_keeps_its_dtype_and_epilogue(backend, through_file, dtype):
    min_plus = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
    loaded = through_file(backend.build(min_plus, even(), k=4, dtype=dtype, epilogue="bias"))
    X, bias = operand(even(), 4).astype(dtype), np.arange(4).astype(dtype)
    expected = reference(even(), operand(even(), 4), np.add, np.minimum, np.inf) + np.arange(4)
    assert (Y := loaded(X, bias=bias)).dtype == dtype
    assert np.array_equal(Y.astype(np.float64), expected)
    assert "min_plus 150x97" in repr(loaded)


@pytest.mark.parametrize("strategy", SPGEMM_STRATEGIES)
def test_a_sparse_product(backend, through_file, strategy):
    if strategy == "product_map" and backend.target == "llvm":
        pytest.skip("only a GPU maps products")
    A, B = uneven_pair()
    built, B = backend.build("spgemm", A, B=B, plan=small_plan(strategy)), with_values(B, -B.data)
    built.update_values(b=B.data)
    loaded = through_file(built)
    assert (loaded.plan, loaded.nbytes) == (built.plan, built.nbytes)
    assert_product(C := loaded(), product_of(A, B))
    loaded.update_values(2 * A.data)
    assert_product(loaded(out=C), product_of(with_values(A, 2 * A.data), B))


@pytest.mark.slow
def test_a_square_holds_its_matrix_once_and_b_follows_a(backend, through_file):
    A = shuffled(square())
    loaded = through_file(built := backend.build("spgemm", A))
    loaded.update_values(2 * A.data)
    assert loaded.nbytes == built.nbytes
    assert_product(loaded(), product_of(*[with_values(A, 2 * A.data)] * 2))


def test_an_empty_product(backend, through_file):
    A, B = AWKWARD_PAIRS["nothing at all"]()
    assert_product(through_file(backend.build("spgemm", A, B=B))(), product_of(A, B))


def test_another_process_needs_no_compiler_and_may_have_other_threads(tmp_path):
    A = square()
    sdtvm.build("spmv", A, target="llvm").export(tmp_path / "f")
    sdtvm.build("spgemm", A, target="llvm").export(tmp_path / "g")
    program = """
import json, numpy, sdtvm
f, g = (sdtvm.load(f"{sys.argv[1]}/{name}") for name in "fg")
results = [f(numpy.ones(f.shape[1], "float32")).tolist(), g().to_scipy().toarray().tolist()]
compilers = {"tvm", "xgboost", "sdtvm.codegen.nvrtc", "sdtvm.strategy"}
print(json.dumps([*results, sorted(compilers & set(sys.modules))]))
"""
    with script(program, tmp_path, env=os.environ | {"TVM_NUM_THREADS": "3", "PATH": ""}) as process:
        y, C, imported = json.loads(process.communicate()[0])
    assert np.array_equal(y, A.sum(axis=1))
    assert np.array_equal(C, sp.csr_array(A @ A).toarray())
    assert imported == []


IMPORTS_OF_A_CALL = """
import json, sys, numpy, sdtvm
if sys.argv[2] == "True":
    from sdtvm.export import needs
    from tests.support.emulator import ModelGpu
    needs.open_gpu = lambda _: ModelGpu()
f = sdtvm.load(sys.argv[1])
result = f().data if "spgemm" in repr(f) else f(numpy.ones(f.shape[1], f.dtype))
print(json.dumps([numpy.asarray(result).astype(float).tolist(), list(sys.modules)]))
"""
SLOW_IMPORTS = {"cupy", "ml_dtypes", "scipy", "torch", "tvm", "tvm_ffi", "xgboost"}


@pytest.mark.slow
@pytest.mark.parametrize(("op", "dtype"), [("spmv", "float32"), ("spmv", "bfloat16"), ("spgemm", "float32")])
def test_a_new_process_imports_only_what_the_export_needs(backend, path, op, dtype):
    A = sp.diags_array([1.0, 2.0, 3.0], format="csr")
    backend.build(op, A, dtype=dtype).export(path)
    with python("-c", IMPORTS_OF_A_CALL, path, backend.is_emulated, stdout=subprocess.PIPE) as process:
        result, modules = json.loads(process.communicate()[0])
    assert result == ([1, 4, 9] if op == "spgemm" else [1, 2, 3])
    assert SLOW_IMPORTS.intersection(modules) == ({"ml_dtypes"} if dtype == "bfloat16" else set())


@pytest.mark.slow
def test_the_compiler_can_be_imported_after_a_load(path):
    sdtvm.build("spmv", sp.eye_array(3), target="llvm").export(path)
    program = """
import sys, numpy, scipy.sparse, sdtvm
f = sdtvm.load(sys.argv[1])
x = f(numpy.ones(3))
print(f(sdtvm.build("spmv", 2 * scipy.sparse.eye_array(3), target="llvm")(x)))
"""
    with python("-c", program, path, stdout=subprocess.PIPE) as process:
        assert process.communicate()[0] == "[2. 2. 2.]\n"


def test_code_that_does_not_load_is_reported(path):
    sdtvm.build("spmv", even(), target="llvm").export(path)
    manifest = container.read(path).manifest
    for image in manifest["sides"][0]["images"].values():
        image[:4] = 0
    container.write(path, manifest)
    with pytest.raises(sdtvm.DeviceError, match=r"failed on a CPU kernel: .*kernel\.so"):
        sdtvm.load(path)(operand(even(), None))


def test_the_transpose_leads_back_without_a_cycle(path):
    A = even()
    sdtvm.build("spmv", A, target="llvm").export(path, transpose=True)
    loaded = sdtvm.load(path)
    twin, executable = loaded.T, weakref.ref(loaded._executor)
    assert loaded.T is twin
    assert twin.T is loaded
    gc.disable()
    try:
        del loaded
        assert twin.T.T is twin
        assert_same(twin.T(operand(A, None)), reference(A, operand(A, None)))
        del twin
        assert executable() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("capability", "begins"), [((9, 0), b"\x7fELF"), ((10, 0), b"//")])
def test_a_later_gpu_gets_the_ptx(install, path, capability, begins):
    sdtvm.build("spmv", even(), target=SM_90).export(path)
    gpu = install(ModelGpu(capability))
    sdtvm.load(path)(operand(even(), None))
    (image,) = gpu.images
    assert image.startswith(begins)
    assert (b".target sm_90\n" in image and image.endswith(b"\0")) == (begins == b"//")


def test_a_real_gpu_compiles_an_earlier_ones_ptx(gpu, path):
    sdtvm.build("spmv", even(), target="cuda -arch=sm_75").export(path)
    assert_same(sdtvm.load(path)(operand(even(), None)), reference(even(), operand(even(), None)))


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        (ModelGpu((8, 9)), "for sm_90a, and GPU 0 is sm_89"),
        (ModelGpu((10, 0)), "for sm_90a, and GPU 0 is sm_100"),
        (ModelGpu(shared_bytes=1024), "shared memory, and GPU 0 allows 1,024"),
    ],
)
def test_a_gpu_that_cannot_run_it_is_refused(install, path, gpu, message):
    name = "tensor_groups"
    sdtvm.build("spmm", sample(name), target=SM_90, k=64, strategy=name, **allowances("float16")).export(path)
    install(gpu)
    with pytest.raises(sdtvm.DeviceError, match=message):
        sdtvm.load(path)


def test_so_is_an_earlier_gpu_or_none(install, path):
    sdtvm.build("spmv", even(), target=SM_90).export(path)
    if not has_gpu():
        with pytest.raises(sdtvm.DeviceError, match=r"cannot run the export .*no GPU"):
            sdtvm.load(path)
    install(ModelGpu((8, 0)))
    with pytest.raises(sdtvm.DeviceError, match="for sm_90, and GPU 0 is sm_80"):
        sdtvm.load(path)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it names x86 processors")
def test_and_a_cpu_without_its_instructions(monkeypatch, tmp_path, path):
    sdtvm.build("spmv", even(), target="llvm -mcpu=x86-64-v3 -mattr=-fma").export(path)
    (info := tmp_path / "cpuinfo").write_text(
        "flags\t: sse sse2 pni ssse3 sse4_1 sse4_2 avx f16c bmi1 bmi2\n"
    )
    monkeypatch.setattr("sdtvm.runtime.cpu._CPU_INFO", info)
    with pytest.raises(sdtvm.DeviceError, match="uses avx2, fma, which this CPU lacks"):
        sdtvm.load(path)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(sdtvm.DeviceError, match="for x86_64, and this is aarch64"):
        sdtvm.load(path)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"kind": "row_wise"}, "manifest is malformed"),
        ({"kind": "new", "sides": []}, "of the kind 'new'; upgrade"),
    ],
)
def test_a_manifest_that_it_cannot_use(path, manifest, message):
    container.write(path, manifest)
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.load(path)


def test_a_path_must_be_one():
    for call in (sdtvm.load, sdtvm.build("spmv", even(), target="llvm").export):
        with pytest.raises(sdtvm.InputTypeError, match="path must be a string or a Path, not int"):
            call(3)
        for text in ("", "folder/", "a\0b"):
            with pytest.raises(sdtvm.InputError, match="path must name a file"):
                call(text)


def test_a_cpus_export_takes_no_gpu(path):
    sdtvm.build("spmv", even(), target="llvm").export(path)
    with pytest.raises(sdtvm.InputError, match="is for the CPU, so device=1 cannot apply"):
        sdtvm.load(path, device=1)


def test_nor_a_gpus_the_cpu(path):
    sdtvm.build("spmv", even(), target=SM_90).export(path)
    with pytest.raises(
        sdtvm.InputError, match="got 'cpu'; the export is for sm_90, and the CPU needs one of"
    ):
        sdtvm.load(path, device="cpu")


def test_an_update_of_both_sides_is_not_interleaved_with_another(path):
    A, ones = even(), np.ones(even().nnz, np.float32)
    sdtvm.build("spmv", A, target="llvm").export(path, transpose=True)
    loaded = sdtvm.load(path)
    rival, second = threading.Thread(target=loaded.T.update_values, args=[2 * ones]), loaded.T._executor

    def update_after_the_rival(*arguments, **named):
        del second.run
        rival.start()
        rival.join(0.2)
        second.run(*arguments, **named)

    second.run = update_after_the_rival
    loaded.update_values(ones)
    rival.join()
    assert loaded(ones[: A.shape[1]]).sum() == loaded.T(ones[: A.shape[0]]).sum() == 2 * A.nnz


def test_a_sparse_products_shared_memory_counts_its_rooms_and_its_own_arrays(path):
    (built := sdtvm.build("spgemm", square(), target=SM_90, plan=small_plan())).export(path)
    launch, threads = (
        built._program.entries["values"].launches[0],
        built._executor.binaries["values"].block[0],
    )
    (side,) = container.read(path).manifest["sides"]
    assert side["needs"]["shared_bytes"] > evaluate(launch.shared_bytes, lambda _: threads) > 0


@pytest.mark.parametrize("op", ["spmv", "sddmm", "spgemm"])
def test_it_is_of_the_class_that_build_gives_and_names_what_it_lacks(path, op):
    (built := sdtvm.build(op, square(), target="llvm")).export(path)
    loaded = sdtvm.load(path)
    assert type(loaded) is type(built)
    assert not hasattr(loaded, "source")
    for use, arguments in {"explain": (), "rebind": [square()], "export": [path]}.items():
        with pytest.raises(sdtvm.InputError, match=f"a loaded kernel has no {use}"):
            getattr(loaded, use)(*arguments)

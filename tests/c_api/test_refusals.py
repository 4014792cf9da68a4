"""What the library refuses, and in which words."""

import ctypes
import os
import re

import numpy as np
import pytest

import sdtvm
from sdtvm.export import container
from sdtvm.testing.awkward import AWKWARD, even
from sdtvm.testing.awkward_pairs import uneven_pair
from tests.c_api.binding import CUDA, Failure, Kernel, extents
from tests.stored.samples import EXPORTED, FOLDERS, unpacked
from tests.support.backends import has_gpu
from tests.support.product_plans import small_plan
from tests.support.products import product_of

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["cpu"], indirect=True)]


def refused(message):
    return pytest.raises(Failure, match=".*".join(map(re.escape, message.split("..."))))


@pytest.fixture
def zeros(place):
    return lambda *shape, dtype=np.float32: place.put(np.zeros(shape, dtype))


@pytest.fixture
def kernel(both):
    return both("spmm", even(), k=4, epilogue="bias", strategy="row_split")[0]


@pytest.fixture
def rewritten(backend, path):
    """An export, after a change to its manifest."""

    def rewritten(change):
        backend.build("spmv", even()).export(path)
        manifest = container.read(path).manifest
        change(manifest["sides"][0])
        container.write(path, manifest)
        return path

    return rewritten


def test_a_wrong_device_dtype_or_shape_names_both(kernel, zeros):
    X, out, bias, elsewhere = zeros(97, 4), zeros(150, 4), zeros(4), zeros(97, 4)
    elsewhere.device = CUDA, 1
    for message, wrong in {
        "X on the CPU, got it on GPU 1": {"X": elsewhere},
        "X of dtype float32, got float64": {"X": zeros(97, 4, dtype=np.float64)},
        "bias of dtype float32, got int32": {"bias": zeros(4, dtype=np.int32)},
        "X of shape (97, k), got (4, 97)": {"X": zeros(4, 97)},
        "X of shape (97, k), got (97,)": {"X": zeros(97)},
        "X of shape (97, k), got ()": {"X": zeros()},
        "out of shape (150, 4), got (150, 5)": {"out": zeros(150, 5)},
    }.items():
        with refused(f"ARGUMENT: spmm expects {message}"):
            kernel.multiply(**{"X": X, "out": out, "bias": bias} | wrong)
    with refused(f"expects values of shape ({even().nnz},), got (3,)"):
        kernel.update_values(zeros(3))


def test_strides_must_be_contiguous_where_they_matter(kernel, zeros):
    X, column = zeros(97, 4), zeros(97, 1)
    column.strides = extents([1, 97])
    kernel.multiply(column, zeros(150, 1), bias=zeros(1))
    for strides in ((8, 2), (1, 96), (1, -97), (1, 2**62)):
        X.strides = extents(strides)
        with refused(f"X contiguous...column-major...got shape (97, 4) with strides {strides}"):
            kernel.multiply(X, zeros(150, 4), bias=zeros(4))


def test_operands_must_be_the_epilogues_and_broadcast(kernel, zeros):
    for message, operands in {
        "expects the operands (bias), got ()": {},
        "expects the operands (bias), got (gate)": {"gate": zeros(4)},
        "expects the operands (bias), got (bias, gate)": {"bias": zeros(4), "gate": zeros(4)},
        "bias of shape (150,) does not broadcast to the result's (150, 4)": {"bias": zeros(150)},
        "bias of shape (1, 1, 4) does not broadcast": {"bias": zeros(1, 1, 4)},
    }.items():
        with refused(message):
            kernel.multiply(zeros(97, 4), zeros(150, 4), **operands)


def test_out_may_touch_an_input_but_not_overlap_it(kernel, zeros):
    whole, X, out, bias = zeros(250, 4), zeros(97, 4), zeros(150, 4), zeros(4)
    X.data = out.data = whole.data
    for first, second, length in ((X, out, 97 * 16), (out, X, 150 * 16)):
        first.byte_offset, second.byte_offset = 0, length
        kernel.multiply(X, out, bias=bias)
        second.byte_offset -= 4
        with refused("out overlaps X"):
            kernel.multiply(X, out, bias=bias)
    with refused("out overlaps bias"):
        kernel.multiply(zeros(97, 4), out, bias=out)


def test_a_function_for_another_kind(kernel):
    with refused("expects an SpGEMM kernel, got a row-wise one; call sdtvm_multiply"):
        kernel.spgemm()
    with refused("holds no transpose...transpose=True"):
        kernel.transpose()


def test_sddmms_shapes_and_overlaps(both, zeros):
    kernel, _ = both("sddmm", even(), k=8, strategy="row_split", reorder=False)
    U, V, out, inside = zeros(150, 20), zeros(97, 20), zeros(even().nnz), zeros(even().nnz)
    inside.data = V.data
    for message, wrong in {
        "U of shape (150, k), got (97, 20)": {"U": V},
        "V of shape (97, 20), got (97, 8)": {"V": zeros(97, 8)},
        f"out of shape ({even().nnz},), got (150, 20)": {"out": zeros(150, 20)},
        "out overlaps V": {"out": inside},
    }.items():
        with refused(message):
            kernel.sddmm(**{"U": U, "V": V, "out": out} | wrong)


def test_a_sparse_product_takes_only_its_own_results_and_whole_updates(place, both, load, path, zeros):
    A, B = uneven_pair()
    kernel, _ = both("spgemm", A, B=B, plan=small_plan())
    with refused("comes from another kernel"):
        kernel.spgemm_values(load(path).spgemm())
    with refused(f"b of shape ({B.nnz},), got (3,)"):
        kernel.spgemm_update_values(zeros(A.nnz), zeros(3))
    assert np.array_equal(place.get(kernel.spgemm().data), product_of(A, B).data)


def test_a_file_is_refused_in_pythons_words(backend, library, path):
    backend.build("spmv", even()).export(path)
    good, folder = path.read_bytes(), path.parent
    contents = [b"", b"%%MatrixMarket", good[:20], good[:-1], good + b"\0", good[:-1] + b"\1"]
    contents += [good[:8] + bytes([version]) + good[9:] for version in (0, container.FORMAT + 1)]
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    container.write(folder / "new", {"kind": "new", "sides": []})
    os.mkfifo(folder / "pipe")
    for bad in (folder, folder / "absent", *set(folder.iterdir()) - {path}):
        with pytest.raises(sdtvm.InputError) as error:
            sdtvm.load(bad)
        with refused("FILE: " + re.sub(r"(?<=\d),(?=\d)", "", str(error.value))):
            Kernel.load(library, bad)


def test_an_old_format_is_refused_with_the_command_that_converts_it(backend, library, tmp_path):
    for name in EXPORTED:
        with refused("FILE: ...has format 1...`sdtvm convert OLD NEW`"):
            Kernel.load(library, unpacked(FOLDERS[0], backend, name, tmp_path))


@pytest.mark.parametrize(
    ("blocks", "sign"),
    [
        (["ceil_div", 1, ["+", "k", -1]], "divides by a number that is not positive"),
        (["%", 1, ["+", "k", -1]], "divides by a number that is not positive"),
        (["*", "k", -1], "out of range"),
        (["*", ["*", "k", 2**62], 4], "out of range"),  # which would wrap round to 0
        (["+", ["+", ["*", "k", 2**63 - 1], 2**63 - 1], 2], "out of range"),
    ],
)
def test_a_grid_that_only_a_call_shows_to_be_impossible(load, rewritten, zeros, blocks, sign):
    def change(side):
        for launch in side["program"]["entries"]["run"]["launches"]:
            launch["grid"][0] = blocks

    with refused(f"FILE: the export is damaged...{sign}"):
        load(rewritten(change)).multiply(zeros(97), zeros(150))


def test_a_width_past_what_kernels_count(both, zeros):
    kernel, _ = both("spmm", AWKWARD["nothing at all"](), k=4, strategy="row_split")
    empty = zeros(0, 1)
    empty.shape[1] = 2**30 + 1
    with refused("ARGUMENT: 1073741825 columns are too many for one call"):
        kernel.multiply(empty, empty)


def test_a_cpu_that_cannot_run_it(load, rewritten):
    features = ["avx10.1", "future1", "future2"]
    with refused("DEVICE: cannot run the export...uses future1, future2, which this CPU lacks"):
        load(rewritten(lambda side: side["needs"].update(features=features)))
    with refused(f"DEVICE: ...its code is for vax, and this is {os.uname().machine}"):
        load(rewritten(lambda side: side["needs"].update(arch="vax")))


def test_a_cpus_export_takes_no_gpu(load, rewritten):
    with refused("ARGUMENT: the export is for the CPU, so device 0 cannot apply"):
        load(rewritten(lambda _: None), device=0)


def test_a_gpus_export_needs_a_gpu(load, rewritten):
    if has_gpu():
        pytest.skip("this machine has a GPU")
    with refused("DEVICE: cannot run the export...no GPU"):
        load(rewritten(lambda side: side["needs"].update(arch="sm_90")))


def test_code_that_rejects_its_arguments_does_not_end_the_process(load, rewritten, zeros):
    kernel = load(rewritten(lambda side: side["code"]["gather"]["parameters"].pop()))
    with refused("INTERNAL: the kernel's code failed: ...arguments"):
        kernel.update_values(zeros(even().nnz))


@pytest.mark.usefixtures("kernel")
def test_loading_adds_no_symbol_to_the_process():
    assert not hasattr(ctypes.CDLL(None), "sdtvm_load")


def test_a_cpus_code_needs_a_temporary_folder(load, rewritten, monkeypatch, tmp_path):
    path = rewritten(lambda _: None)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with refused("DEVICE: ...set TMPDIR to a writable folder"):
        load(path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    load(path)
    assert list(tmp_path.iterdir()) == [path]

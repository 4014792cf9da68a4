"""The result of a sparse product: its arrays, its conversions, and the pool that its memory goes back to."""

import copy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.device import Memory
from sdtvm.runtime.pool import CsrMemory, Lease, Pool
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, uneven_pair
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.product_plans import skip_unless_gpu, small_plan
from tests.support.products import assert_product, product_of

A, B = uneven_pair()
PRODUCT = product_of(A, B)

CAPTURING = 9  # a stream


@pytest.fixture
def C(backend):
    return backend.build("spgemm", A, B=B, plan=small_plan())()


def on_cpu(A=A, B=B):
    return sdtvm.build("spgemm", A, B=B, target="llvm")


def test_it_says_what_it_is(backend, C):
    assert (C.shape, C.ndim, C.format, C.nnz) == ((12, 400), 2, "csr", PRODUCT.nnz)
    assert C.nbytes == 4 * 13 + 8 * PRODUCT.nnz
    place = "the CPU" if backend.target == "llvm" else "GPU 0"
    assert repr(C) == f"<sdtvm.SparseMatrix 12x400 float32 with {PRODUCT.nnz} entries on {place}>"
    with pytest.raises(sdtvm.InputTypeError, match=r"use C.to_scipy\(\)"):
        copy.deepcopy(C)


@pytest.mark.parametrize("name", ["entries that cancel", "no entries", "nothing at all", "the last columns"])
def test_to_scipy_is_a_writable_copy_that_keeps_zeros(backend, name):
    left, right = AWKWARD_PAIRS[name]()
    C, expected = backend.build("spgemm", left, B=right, plan=small_plan())(), product_of(left, right)
    copied = C.to_scipy()
    assert (type(copied), copied.shape, copied.dtype) == (sp.csr_array, expected.shape, np.float32)
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(copied, part), getattr(expected, part))
        getattr(copied, part)[:] = 1
    assert_product(C, expected)


def test_it_is_an_operand_of_other_operators(C, monkeypatch):
    monkeypatch.undo()  # the kernel below runs on the CPU, wherever C lies
    X = operand(PRODUCT, None)
    assert_same(sdtvm.build("spmv", C, target="llvm")(X), reference(PRODUCT, X))


def test_on_the_cpu_its_values_are_writable_in_place_and_its_structure_is_not():
    C = on_cpu()()
    C.data[:] *= 2
    for array in (C.indptr, C.indices):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    assert_product(C, 2 * PRODUCT)


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor")
def test_to_torch_on_the_cpu_shares_its_memory_and_outlives_it():
    pytest.importorskip("torch")
    g = on_cpu()
    C = g()
    tensor = C.to_torch()
    C.data[:] *= 2
    del C
    assert_product(g(), PRODUCT)
    assert_same(tensor.to_dense().numpy(), 2 * PRODUCT.toarray())
    assert on_cpu(*AWKWARD_PAIRS["no entries"]())().to_torch().to_dense().count_nonzero() == 0


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_missing_library_is_named(monkeypatch, library):
    C = on_cpu()()
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(sdtvm.Error, match=f"to_{library} needs {library}; install it, or call to_scipy"):
        getattr(C, f"to_{library}")()


def test_on_a_gpu_its_arrays_are_shared_in_place_or_copied_openly(backend, C):
    skip_unless_gpu(backend)
    data = C.data
    assert (len(data), data.shape, data.dtype, data.__dlpack_device__()) == (
        C.nnz,
        (C.nnz,),
        np.float32,
        (2, 0),
    )
    interface = data.__cuda_array_interface__
    assert (interface["data"][0], interface["shape"], interface["typestr"]) == (
        data.memory.address,
        (C.nnz,),
        "<f4",
    )
    assert_same(np.asarray(data, np.float64), PRODUCT.data, np.float64)
    with pytest.raises(ValueError, match="NumPy needs a copy"):
        np.asarray(data, copy=False)
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match=r"numpy\.asarray"):
            data.__dlpack__(**request)


def test_a_dlpack_capsule_keeps_the_memory_from_the_pool(backend):
    skip_unless_gpu(backend)
    g = backend.build("spgemm", A, B=B, plan=small_plan())
    data = g().data
    address, capsule = data.memory.address, data.__dlpack__()
    del data
    second = g()
    assert second.data.memory.address != address
    del capsule
    assert g().data.memory.address == address


@pytest.mark.parametrize(
    ("use", "stream", "is_reused", "waits"),
    [
        (lambda lease: None, 5, True, 0),
        (lambda lease: None, 6, False, 0),
        (lambda lease: lease.hand_to(5), 5, True, 0),
        (lambda lease: lease.write_on(5), 5, True, 0),
        (lambda lease: lease.hand_to(6), 5, False, 1),
        (lambda lease: lease.hand_to(CAPTURING), 5, False, 0),
        (lambda lease: lease.use_on(6), 5, False, 0),
        (lambda lease: lease.write_on(6), 5, False, 1),
        (lambda lease: [lease.write_on(stream) for stream in (6, 7, 6)], 6, False, 1),
    ],
)
def test_the_pool_hands_out_only_memory_that_one_stream_has_used(use, stream, is_reused, waits):
    pool, memory, waited = Pool(), CsrMemory(*[Memory(256, 8)] * 3), []
    device = SimpleNamespace(
        synchronize=lambda: waited.append(1), is_capturing=CAPTURING.__eq__, stream_identity=int, retire=id
    )
    use(Lease(device, memory, 5, pool))
    assert (pool.take(stream) is memory, len(waited)) == (is_reused, waits)
    assert pool.take(stream) is None


def test_a_few_streams_each_keep_their_spare():
    pool, memories = Pool(), {stream: object() for stream in range(10, 30)}
    for stream, memory in memories.items():
        Lease(Cpu(), memory, stream, pool)
    assert [stream for stream in memories if pool.take(stream) is memories[stream]] == [26, 27, 28, 29]

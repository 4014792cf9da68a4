"""Running out of memory is sdtvm's error, and the process goes on."""

import resource
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.runtime.gpu import open_gpu
from sdtvm.strategy import Plan, Settings, Tiling
from sdtvm.testing.awkward import with_lengths
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.processes import script

BY_ROWS = Plan("row_split", Settings(lanes=1), Tiling(32))
KINDS = [
    ("cpu", "numpy"),
    ("cpu", "torch"),
    ("real_gpu", "numpy"),
    ("real_gpu", "torch"),
    ("real_gpu", "cupy"),
]


@pytest.fixture(params=KINDS, ids="-".join)
def kind(request, monkeypatch):
    """A back end, a library, and a function that makes that library's array of ones."""
    backend, library = BACKENDS[request.param[0]].activate(monkeypatch), pytest.importorskip(request.param[1])
    place = {"device": "cuda"} if request.param == ("real_gpu", "torch") else {}
    return backend, library, lambda *shape: library.ones(shape, dtype=library.float32, **place)


def one_entry(rows, cols):
    return sp.csr_array((np.float32([2]), ([rows - 1], [cols - 1])), (rows, cols))


def shortage(match):
    return pytest.raises(sdtvm.DeviceError, match=match)


def test_a_result_that_no_machine_holds(kind):
    """Its 256 TB pass the address space, so not even a system that overcommits would promise them."""
    backend, _, ones = kind
    f = backend.build("spmm", one_entry(2**22, 1), k=1, plan=BY_ROWS)
    with shortage("out of memory for a result of 281,474,976,710,656 bytes"):
        f(ones(1, 2**24))
    assert float(f(ones(1, 1))[-1, 0]) == 2


def test_a_copy_of_an_operand_that_no_machine_holds(kind):
    backend, library, ones = kind
    f = backend.build("spmm", one_entry(1, 2**24), k=1, plan=BY_ROWS)
    with shortage("out of memory.* 281,474,976,710,656 "):
        f(library.broadcast_to(ones(1, 1), (2**24, 2**22)))
    assert float(f(ones(2**24, 1))[0, 0]) == 2


def cut_row(backend, entries):
    """One row in many pieces, each of which saves a row of totals in scratch memory."""
    A = with_lengths([entries], 2)
    return A, backend.build("spmm", A, k=1, strategy="merge_path")


@pytest.mark.parametrize("kind", KINDS[2:], ids="-".join, indirect=True)
def test_scratch_memory_that_the_gpu_does_not_hold(kind):
    backend, _, ones = kind
    A, f = cut_row(backend, 2**21)
    k = open_gpu(0).limits.memory_bytes // f._program.arguments["merge_carry_rows"] // 3
    with shortage("GPU 0 is out of memory: it has .* bytes free"):
        f(ones(2, k))
    assert float(f(ones(2, 1))[0, 0]) == A.data.sum()


def assert_survives(backend, squeezed, side, path):
    """Each step fails while `squeezed` leaves too few bytes for the values of a square, and then works."""
    rows, entries = 2**16, side**2
    large = sp.csr_array(
        (
            np.ones(entries, np.float32),
            np.zeros(entries, np.int32),
            np.arange(0, entries + 1, entries // rows),
        ),
        (rows, 1),
    )
    x, column = np.ones(1, np.float32), sp.csr_array(np.ones((side, 1), np.float32))
    f, g = backend.build("spmv", large, plan=BY_ROWS), backend.build("spgemm", column, B=column.T)
    f.export(path)
    f(x)
    steps = [
        lambda: backend.build("spmv", large, plan=BY_ROWS)(x)[-1] == entries // rows,
        lambda: f.rebind(large)(x)[-1] == entries // rows,
        lambda: sdtvm.load(path)(x)[-1] == entries // rows,
        lambda: f(x, values=large.data)[-1] == entries // rows,
        lambda: g().to_scipy().data.sum(dtype=np.float64) == entries,
    ]
    with squeezed(3 * entries):
        for step in steps:
            with shortage("out of memory|do not fit in the memory"):
                step()
        assert f(x)[-1] == entries // rows
    assert all(step() for step in steps)


@contextmanager
def full_gpu(left_bytes):
    """A large request becomes one for twice the card. So the driver fails, and other processes have room."""
    device = open_gpu(0)
    allocate, too_much = device.driver.cuMemAllocFromPoolAsync, 2 * device.limits.memory_bytes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            device.driver,
            "cuMemAllocFromPoolAsync",
            lambda n, *pool: allocate(n if n < left_bytes else too_much, *pool),
        )
        yield


def test_real_gpu_that_is_full(gpu, tmp_path):
    assert_survives(gpu, full_gpu, 1024, tmp_path / "kernel.sdtvm")


@contextmanager
def full_host(left_bytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + left_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def survive_on_the_host(path):
    backend = BACKENDS["cpu"]
    assert_survives(backend, full_host, 4096, path)
    A, f = cut_row(backend, 2**21)
    X = operand(A, 2**21)
    f(X[:, :3])  # which compiles the code for other widths
    with full_host(48 << 20), shortage("the host is out of memory for an array"):
        f(X)
    assert_same(f(X[:, :3]), reference(A, X[:, :3]))


@pytest.mark.slow
def test_a_host_that_is_full(tmp_path):
    text = "from tests.limits.test_memory import survive_on_the_host; survive_on_the_host(sys.argv[1])"
    with script(text, tmp_path / "kernel.sdtvm") as process:
        assert process.wait() == 0

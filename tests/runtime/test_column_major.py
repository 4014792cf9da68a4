"""Column-major operands, which the kernel's own code transposes."""

import numpy as np
import pytest

import sdtvm
from sdtvm.codegen.backend import compile_function
from sdtvm.codegen.transposition import transposition
from sdtvm.machine.devices import target_of
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.libraries import Library
from sdtvm.testing.awkward import mixed
from tests.support.backends import stand_in
from tests.support.compare import assert_same, reference, sampled
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import factors, operand
from tests.support.places import Host, place_of

A = mixed()


@pytest.fixture
def arrays(backend, monkeypatch):
    """Where the kernel reads them in place. Their library may not copy them."""
    monkeypatch.setattr(Library, "compact", lambda *_: pytest.fail("the library copied an array"))
    if not backend.is_emulated:
        return place_of(backend)
    stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    return Host()


def by_columns(arrays, X, gap=0):
    """And the array that holds it, with NaN between its columns."""
    whole = arrays.put(np.ascontiguousarray(np.pad(X, [(0, gap), (0, 0)], constant_values=np.nan).T))
    return whole.T[: len(X)], whole


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8, 16])
def test_every_shape_is_transposed_and_nothing_else_is_written(place, itemsize):
    device = place.gpu or Cpu()
    binary = compile_function(transposition(itemsize, device.is_gpu), "transpose", target_of(device))
    for lines, length in [(1, 1), (1, 1100), (700, 3), (5, 300), (33, 65), (70, 32), (64, 64), (17, 16)]:
        source = np.random.default_rng(0).integers(1, 256, (lines, length + 2, itemsize), np.uint8)
        given = device.upload(source)
        device.fill(target := device.allocate(length * (lines + 1) * itemsize), 0)
        blocks = -(-lines * length // 1024)
        sizes = lines, length, length + 2, lines + 1
        device.launcher(binary)(blocks, 1, 0, 1 << 30, (given.address, target.address, *sizes, blocks))
        device.synchronize()
        expected = np.pad(source[:, :length].swapaxes(0, 1), [(0, 0), (0, 1), (0, 0)])
        np.testing.assert_array_equal(device.download(target, np.uint8), expected.ravel())


@pytest.mark.parametrize(("k", "gap"), [(8, 0), (3, 5)])
def test_x_and_out(backend, arrays, k, gap):
    f, X = backend.build("spmm", A, k=8), operand(A, k)
    (x, _), (out, whole) = (
        by_columns(arrays, X, gap),
        by_columns(arrays, np.nan * reference(A, X).astype("f"), gap),
    )
    assert_same(arrays.get(f(x)), reference(A, X))
    assert f(x, out=out) is out
    f(x, out=out, alpha=4.0, beta=-1.0)
    assert_same(arrays.get(out), 3 * reference(A, X))
    assert np.isnan(arrays.get(whole)[:, A.shape[0] :]).all()


def test_the_factors_of_an_sddmm(backend, arrays):
    U, V = factors(A, 8)
    got = backend.build("sddmm", A, k=8)(by_columns(arrays, U)[0], by_columns(arrays, V, 3)[0])
    assert_same(arrays.get(got), sampled(A, U, V))


def test_memory_that_does_not_hold_the_elements_as_they_are_is_left_to_its_library():
    torch, f, X = pytest.importorskip("torch"), sdtvm.build("spmm", A, k=8, target="llvm"), operand(A, 8)
    assert_same(f(np.asfortranarray(X, X.dtype.newbyteorder())), reference(A, X))
    assert_same(f(torch.from_numpy(np.asfortranarray(X))._neg_view()).numpy(), -reference(A, X))


def test_a_real_gpu_graph_holds_the_transposes(gpu):
    torch, f, X = pytest.importorskip("torch"), gpu.build("spmm", A, k=8), operand(A, 8)
    x, out = (torch.zeros(8, count, device="cuda").T for count in A.shape[::-1])
    f(x, out=out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        f(x, out=out)
    x.copy_(torch.from_numpy(X))
    graph.replay()
    assert_same(out.cpu().numpy(), reference(A, X))

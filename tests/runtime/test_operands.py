"""Operands of every library, layout and place."""

import numpy as np
import pytest

import sdtvm
from sdtvm.testing.awkward import mixed, whole_numbers
from tests.support.arrays import KINDS, Kind
from tests.support.backends import BACKENDS, stand_in
from tests.support.compare import assert_same, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand
from tests.support.plans import three_parts

A = mixed()
X = operand(A, 8)
PRODUCT = reference(A, X)


@pytest.fixture(params=KINDS, ids="-".join)
def kind(request, monkeypatch):
    name, library = request.param
    backend = BACKENDS[name].activate(monkeypatch)
    if library == "in place":
        stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    return Kind(backend.build("spmm", A, k=8, plan=three_parts()), library)


def test_the_result_is_fresh_and_of_the_operands_kind(kind):
    given = kind.new(X)
    first, second, third = kind.f(given), kind.f @ given, kind.f(given)
    assert type(first) is type(second) is type(given)
    assert getattr(first, "device", None) == getattr(given, "device", None)
    second[...] = 0
    assert_same(kind.host(first), PRODUCT)
    assert_same(kind.host(third), PRODUCT)
    assert_same(kind.host(given), X)


@pytest.mark.parametrize("layout", ["misaligned", "strided"])
def test_any_layout_of_any_operand(kind, layout):
    arrange, old = getattr(kind, layout), whole_numbers(PRODUCT.shape, seed=4)
    for _ in range(2):  # the second round finds the library known, and takes the short path where it may
        assert_same(kind.host(kind.f(arrange(X))), PRODUCT)
        out = arrange(old)
        assert kind.f(kind.new(X), out=out, beta=2) is out
        assert_same(kind.host(out), PRODUCT + 2 * old)
        assert_same(kind.host(kind.f(kind.new(X), values=arrange(2 * A.data))), 2 * PRODUCT)
    kind.f.update_values(arrange(3 * A.data))
    assert_same(kind.host(kind.f(kind.new(X))), 3 * PRODUCT)


def test_a_transposed_operand(kind):
    kind.f(kind.new(X))
    assert_same(kind.host(kind.f(kind.new(X.T.copy()).T)), PRODUCT)


def test_host_values_serve_any_operand(kind):
    assert_same(kind.host(kind.f(kind.new(X), values=2 * A.data)), 2 * PRODUCT)


def test_an_out_that_overlaps_an_input_is_refused_and_untouched(kind):
    kind.f(kind.new(X))
    storage = kind.new(np.ones((2000, 8), np.float32))
    rows, cols = A.shape
    with pytest.raises(sdtvm.InputError, match="out overlaps X"):
        kind.f(storage[:cols], out=storage[cols - 1 : cols - 1 + rows])
    with pytest.raises(sdtvm.InputError, match="out overlaps values"):
        kind.f(kind.new(X), out=storage[:rows], values=storage.reshape(-1)[: A.nnz])
    assert (kind.host(storage) == 1).all()


def test_neighbouring_and_interleaved_views_do_not_overlap(kind):
    rows, cols = A.shape
    storage = kind.new(np.concatenate([X, np.zeros((rows, 8), np.float32)]))
    assert_same(kind.host(kind.f(storage[:cols], out=storage[cols:])), PRODUCT)
    wide = kind.new(np.zeros((rows, 16), np.float32))
    wide[:cols, :8] = kind.new(X)
    assert_same(kind.host(kind.f(wide[:cols, :8], out=wide[:, 8:])), PRODUCT)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": X.T}, ValueError, r"spmm expects X of shape \(97, k\), got \(8, 97\); pass X.T"),
        ({"X": X[:, 0]}, ValueError, r"got \(97,\); pass X\[:, None\]"),
        ({"X": X[None]}, ValueError, r"got \(1, 97, 8\)"),
        ({"X": PRODUCT.astype(np.float32)}, ValueError, "call f.T"),
        ({"X": X.astype(np.float64)}, TypeError, "X is float64, and the kernel is float32"),
        ({"X": X.astype(np.complex64)}, TypeError, "X is complex64"),
        ({"X": X, "out": X + 0}, ValueError, r"expects out of shape \(193, 8\), got \(97, 8\)"),
        ({"X": X, "out": PRODUCT}, TypeError, "out is float64"),
        ({"X": X, "values": A.data[1:]}, ValueError, f"expects values of shape \\({A.nnz},\\)"),
        ({"X": X, "beta": 1.0}, ValueError, "no out was given"),
        ({"X": X, "alpha": 1j}, TypeError, "alpha must be a real number"),
        ({"X": X, "alpha": 10**400}, ValueError, "alpha is too large for a float"),
    ],
)
def test_bad_operands_are_named(kind, arguments, error, message):
    kind.f(kind.new(X))
    converted = {
        name: kind.new(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()
    }
    with pytest.raises(error, match=message) as raised:
        kind.f(converted.pop("X"), **converted)
    assert isinstance(raised.value, sdtvm.Error)


def test_odd_numpy_arrays(backend):
    f = backend.build("spmm", A, k=8, plan=three_parts())
    read_only = X.copy()
    read_only.flags.writeable = False
    unaligned = np.ndarray(X.shape, np.float32, bytearray(b"\0" + X.tobytes()), offset=1)
    for given in (X, read_only, unaligned, X[::-1].copy()[::-1], np.asfortranarray(X), X.astype(">f4")):
        assert_same(f(given), PRODUCT)
    assert_same(f(np.broadcast_to(X[:1], X.shape)), reference(A, np.tile(X[:1], (97, 1))))
    with pytest.raises(sdtvm.InputError, match="out is read-only"):
        f(X, out=np.broadcast_to(np.float32(0), PRODUCT.shape))
    for given, message in ((X.tolist(), "not list"), (A.T, r"X.toarray\(\)"), (np.ma.array(X), "masked")):
        with pytest.raises(sdtvm.InputTypeError, match=message):
            f(given)


def test_any_dlpack_array_on_the_host(backend):
    import tvm

    assert_same(backend.build("spmm", A, k=8, plan=three_parts())(tvm.runtime.tensor(X)), PRODUCT)


def test_odd_torch_tensors():
    torch = pytest.importorskip("torch")
    f, given = sdtvm.build("spmm", A, target="llvm", k=8), torch.tensor(X)
    f(given)
    assert_same(f(torch._neg_view(given)).numpy(), -PRODUCT)
    learned = given.clone().requires_grad_()
    with pytest.raises(sdtvm.InputError, match=r"requires a gradient.*X.detach\(\)"):
        f(learned)
    with torch.no_grad():
        assert_same(f(learned).numpy(), PRODUCT)
    with pytest.raises(sdtvm.InputError, match="out repeats its elements"):
        f(given, out=torch.zeros(1).expand(PRODUCT.shape))
    with pytest.raises(sdtvm.InputTypeError, match="out is a NumPy array on the host and X is a torch"):
        f(given, out=np.zeros(PRODUCT.shape, np.float32))
    for odd in (given.to_sparse(), given.to("meta")):
        with pytest.raises(sdtvm.InputTypeError, match="pass a dense CPU or CUDA"):
            f(odd)
    freed = given.clone()
    freed.untyped_storage().resize_(0)
    for call in (lambda: f(freed), lambda: torch.vmap(f)(given[None])):
        with pytest.raises(sdtvm.InputTypeError, match="pass an ordinary tensor"):
            call()
    with pytest.raises(sdtvm.InputError, match="out repeats its elements"):
        f(given, out=torch.zeros(2000).as_strided(PRODUCT.shape, (1, 1)))


def test_autograd_notices_that_out_was_written():
    torch = pytest.importorskip("torch")
    f, given = sdtvm.build("spmm", A, target="llvm", k=8), torch.tensor(X)
    for _ in range(2):  # the full path, then the short one
        out = torch.ones(PRODUCT.shape)
        loss = (torch.ones_like(out, requires_grad=True) * out).sum()
        f(given, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        assert_same(f(given.clone()).numpy(), PRODUCT)

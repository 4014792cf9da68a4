"""Offsets past 32 bits, and widths past the grid's 65,535 tiles."""

import fcntl
import gc

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.runtime.binary import MAX_GRID_Y
from sdtvm.strategy import Structured
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed, structured, whole_numbers, with_lengths
from tests.support.backends import BACKENDS, stand_in
from tests.support.compare import assert_same, reference, sampled
from tests.support.effort import effort
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import factors, operand
from tests.support.plans import STRATEGIES, three_parts
from tests.support.tensor_plans import TENSOR_STRATEGIES, allowances, sample

K = 256
TALL, BROAD = (8_601_600, K), (537_600, 16 * K)
"""Rows to skip, a multiple of every block's side, and a width. Their product passes 2**31.

Packing takes time for each row, so most strategies get the second.
"""
PERIOD = 1021
"""Of a wide operand's columns. It is prime, so a tile in the wrong place shows."""
CONDENSING = [name for name in TENSOR_STRATEGIES if name != "two_four_groups"]
"""The other keeps empty columns, so only a wide X takes it past 2**31 elements."""


@pytest.fixture
def take_turn(gpu, cache):
    """A function that gives torch once no other process is in one of these tests, which take up to 35 GB."""
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[1] < 60e9:
        pytest.skip("needs a GPU of 60 GB")
    with open((cache / "binaries").resolve().with_name("large_arrays.lock"), "w") as lock:

        def take():
            fcntl.flock(lock, fcntl.LOCK_EX)
            return torch

        yield take
        gc.collect()
        torch.cuda.empty_cache()


def case(name, target, op="spmm", k=K):
    """A small matrix that suits the strategy, its first plan, and the options that this needs."""
    if name in TENSOR_STRATEGIES:
        near, options = sample(name), allowances("float16")
    else:
        near, options = structured() if isinstance(find(name), Structured) else mixed(), {"dtype": "float32"}
    task = make_task(op, near, target=target, k=k, **options)[0]
    return near, next(iter(find(name).plans(task))), options


def in_far_corner(near, far, has_diagonal=False):
    """`near` after `far` rows and columns, which are empty or hold the identity."""
    before = np.arange(far * has_diagonal, dtype=np.int32)
    indptr = np.concatenate([before if has_diagonal else np.zeros(far, np.int32), near.indptr + len(before)])
    entries = (
        np.hstack([np.ones(len(before), near.dtype), near.data]),
        np.hstack([before, near.indices + far]),
    )
    return sp.csr_array((*entries, indptr), (far + near.shape[0], far + near.shape[1]))


def after_far_rows(torch, far, array, dtype="float32"):
    """On the GPU, below `far` rows of sevens."""
    whole = torch.full((far + len(array), array.shape[1]), 7, dtype=getattr(torch, dtype), device="cuda")
    whole[far:] = torch.tensor(array, device="cuda")
    return whole


def rounded(exact, dtype):
    return exact.astype(dtype).astype(np.float64)


@pytest.mark.parametrize("name", STRATEGIES + CONDENSING)
def test_real_gpu_spmm_reads_and_writes_past_two_to_the_31_elements(gpu, take_turn, any_padding, name):
    far, k = TALL if name in ("merge_path", "tensor_windows") else BROAD
    near, plan, options = case(name, gpu.target, k=k)
    dtype, has_diagonal = options["dtype"], name == "diagonals"  # which must run through most rows
    if has_diagonal:
        near = sp.diags_array(whole_numbers(300), format="csr")
    f = gpu.build("spmm", in_far_corner(near, far, has_diagonal), k=k, plan=plan, **options)
    torch = take_turn()
    X, Y = operand(near, k), torch.full((f.shape[0], k), np.nan, dtype=getattr(torch, dtype), device="cuda")
    f(after_far_rows(torch, far, X, dtype), out=Y)
    assert_same(Y[far:].cpu().numpy(), rounded(reference(near, X), dtype), dtype)
    assert float(Y[:far].min()) == float(Y[:far].max()) == 7 * has_diagonal


def test_real_gpu_an_epilogue_and_the_old_result_are_read_past_two_to_the_31_elements(gpu, take_turn):
    """At a width that the kernel was not tuned for, which has other code."""
    near, (far, k) = mixed(), BROAD
    f = gpu.build(
        "spmm", in_far_corner(near, far), k=8, plan=three_parts(), epilogue=lambda y, gate: y * gate
    )
    X, (old, gate) = operand(near, k), whole_numbers((2, near.shape[0], k))
    torch = take_turn()
    Y = after_far_rows(torch, far, old)
    f(after_far_rows(torch, far, X), out=Y, beta=2.0, gate=after_far_rows(torch, far, gate))
    assert_same(Y[far:].cpu().numpy(), (reference(near, X) + 2 * old) * gate)
    assert float(Y[:far].min()) == float(Y[:far].max()) == 2 * 7 * 7


@pytest.mark.parametrize(("name", "far", "k"), [("hybrid", *TALL), ("bsr", *BROAD)])
def test_real_gpu_sddmm_reads_past_two_to_the_31_elements(gpu, take_turn, any_padding, name, far, k):
    near, plan, _ = case(name, gpu.target, "sddmm", k)
    h, (U, V) = gpu.build("sddmm", in_far_corner(near, far), k=k, plan=plan), factors(near, k)
    torch = take_turn()
    result = h(after_far_rows(torch, far, U), after_far_rows(torch, far, V))
    assert_same(result.cpu().numpy(), sampled(near, U, V))


EMULATED = effort(["hybrid", "tensor_windows"], ["hybrid", "bsr", *CONDENSING])


@pytest.mark.slow
@pytest.mark.parametrize(("where", "name"), [("cpu", "hybrid"), *(("emulated", name) for name in EMULATED)])
def test_spmm_reads_past_two_to_the_31_elements(monkeypatch, tmp_path, any_padding, where, name):
    """The rows of X that no entry names are never touched, and so take neither memory nor disk."""
    backend, (far, k) = BACKENDS[where].activate(monkeypatch), TALL
    if backend.is_emulated:
        stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    near, plan, options = case(name, backend.target)
    A, dtype = in_far_corner(near, far)[far:], np.dtype(options["dtype"])
    X = np.memmap(tmp_path / "sparse_file", dtype, "w+", shape=(A.shape[1], k))
    X[far:] = operand(near, k)
    Y = backend.build("spmm", A, k=k, plan=plan, **options)(X)
    assert_same(Y, rounded(reference(near, X[far:]), dtype), dtype)


@pytest.mark.slow
def test_a_hundred_thousand_columns(backend):
    """With the models' own plans for that width."""
    A, k = with_lengths([3, 0, 1], 4), 100_000
    X, (U, V) = operand(A, k), factors(A, k)
    assert_same(backend.build("spmm", A, k=k)(X), reference(A, X))
    assert_same(backend.build("sddmm", A, k=k)(U, V), sampled(A, U, V))


def assert_right_at_width(torch, f, near, k):
    X, dtype = operand(near, PERIOD), f.dtype.name
    columns = torch.arange(k, device="cuda") % PERIOD
    X, expected = (torch.tensor(part.astype(dtype), device="cuda") for part in (X, reference(near, X)))
    Y = f(X[:, columns], out=X.new_full((near.shape[0], k), np.nan))
    assert torch.equal(Y, expected[:, columns]), f"at k={k}"


@pytest.mark.parametrize("name", ["merge_path", "bsr", "tensor_windows", "tensor_groups", "two_four_groups"])
def test_real_gpu_more_tiles_than_the_grid_is_high(gpu, take_turn, any_padding, name):
    near, plan, options = case(name, gpu.target)
    f = gpu.build("spmm", near, k=K, plan=plan, **options)
    for k in (100_000, (MAX_GRID_Y + 2) * plan.schedule.tile_width + plan.schedule.vector):
        assert_right_at_width(take_turn(), f, near, k)


def test_real_gpu_as_many_tiles_at_the_tuned_width_and_without_vectors(gpu, take_turn):
    near, plan = mixed(), three_parts()
    k = (2 * MAX_GRID_Y + 1) * plan.schedule.tile_width
    f = gpu.build("spmm", near, k=k, plan=plan)
    for width in (k, k // 2 + 1):
        assert_right_at_width(take_turn(), f, near, width)


def test_a_width_past_the_limit_is_refused():
    with pytest.raises(sdtvm.InputError, match="k must be at most 1,073,741,824"):
        sdtvm.build("spmm", mixed(), target="llvm", k=2**30 + 1)
    f = sdtvm.build("spmm", sp.csr_array((0, 0), dtype=np.float32), target="llvm")
    with pytest.raises(sdtvm.InputError, match="1,073,741,825 columns are too many"):
        f(np.empty((0, 2**30 + 1), np.float32))

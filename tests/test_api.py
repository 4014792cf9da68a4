"""build and plans, as a user meets them."""

import copy
import platform
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.strategy import Hardware, Plan, Settings, Structured, Tiling
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import as_ordered, pack_in_order
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, shuffled, whole_numbers, with_lengths
from tests.support.backends import has_gpu
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import STRATEGIES, first_guess, three_parts

A = mixed()


def test_importing_loads_neither_tvm_nor_torch():
    program = (
        "import sys, sdtvm; sdtvm.read_matrix; print(sorted({'tvm', 'tvm_ffi', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_the_runtime_imports_no_compiler():
    program = "import sys, sdtvm.kernel, sdtvm.runtime.gpu, sdtvm.formats; print('tvm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_every_public_name_exists():
    assert all(getattr(sdtvm, name) is not None for name in sdtvm.__all__)
    assert all(getattr(sdtvm.strategy, name) is not None for name in sdtvm.strategy.__all__)


def test_with_no_options_it_runs_on_this_machine():
    f = sdtvm.build("spmm", sp.csr_array((A.data.astype(np.int64), A.indices, A.indptr), A.shape))
    assert (f.shape, f.dtype, f.nnz) == (A.shape, np.float32, A.nnz)
    assert_same(f @ operand(A, 5), reference(A, operand(A, 5)))


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
def test_build_takes_the_first_listed_plan_and_every_general_strategy_is_listed(target):
    listed = sdtvm.plans("spmm", even(), target=target, k=32)
    assert sdtvm.build("spmm", even(), target=target, k=32).plan == listed[0]
    general = {name for name in STRATEGIES if not isinstance(find(name), Structured)}
    for_others = {"hypersparse", "balanced_csr", "column_tiles", "balanced_panels"}
    assert {plan.strategy for plan in listed} >= general - for_others


def test_the_first_guess_follows_the_rows():
    def first(lengths, k=256):
        return first_guess("spmm", with_lengths(lengths, 5000), target="cuda", k=k)

    assert first([27] * 2000).strategy == "sliced_ell"
    assert first([27] * 2000, k=8).strategy == "padded_bins"
    assert first([3] * 9000 + [120] * 100).strategy == "lanes"
    assert "long_rows" in first([400_000] * 2).representation
    assert first([3] * 2000 + [100_000]).representation.long_rows < 100_000


def test_the_kernel_and_the_caller_do_not_share_arrays(backend):
    mine = shuffled(A).tocsr()
    kept = mine.copy()
    f = backend.build("spmv", mine, plan=Plan("row_split", Settings(lanes=1), Tiling(32)))
    f.update_values(2 * mine.data)
    assert all(
        np.array_equal(getattr(mine, name), getattr(kept, name)) for name in ("indptr", "indices", "data")
    )
    mine.indices[:], mine.data[:] = 0, 0
    assert_same(f(operand(A, None)), 2 * reference(kept, operand(A, None)))
    assert_same(f.T(operand(A.T, None)), 2 * reference(kept.T, operand(A.T, None)))


def test_the_transpose_shares_values_in_both_directions(backend):
    B = shuffled(A)
    f = backend.build("spmm", B, k=8, plan=three_parts())
    X, Z = operand(B, 8), operand(B.T, 8)
    for seed, kernel in enumerate((lambda: f, lambda: f, lambda: f.T)):
        B.data = whole_numbers(B.nnz, seed=seed + 10)
        kernel().update_values(B.data)
        assert_same(f(X), reference(B, X))
        assert_same(f.T(Z), reference(B.T, Z))
    assert f.T.T is f
    assert f.T.shape == B.shape[::-1]


def test_a_kernel_is_freed_at_once_and_its_transpose_lives_on():
    f = sdtvm.build("spmv", A, target="llvm")
    transposed, watcher = f.T, weakref.ref(f)
    with pytest.raises(sdtvm.InputTypeError, match="cannot be copied"):
        copy.copy(f)
    del f
    assert watcher() is None
    transposed.update_values(2 * A.data)
    assert_same(transposed.T(operand(A, None)), 2 * reference(A, operand(A, None)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_code_for_another_cpu_compiles_and_refuses_to_run():
    f = sdtvm.build("spmm", A, target="llvm -mcpu=bdver2")  # no later processor has its XOP
    with pytest.raises(sdtvm.DeviceError, match=r"this CPU lacks .*xop"):
        f(operand(A, 32))
    assert_same(
        sdtvm.build("spmm", A, target="llvm -mcpu=x86-64")(operand(A, 32)), reference(A, operand(A, 32))
    )


@pytest.mark.parametrize(
    ("method", "answer", "option"),
    [("is_deterministic", False, {"deterministic": False}), ("needs_finite", True, {"assume_finite": True})],
)
def test_a_plan_that_relaxes_the_contract_needs_leave(monkeypatch, method, answer, option):
    monkeypatch.setattr(find("lanes"), method, lambda plan: answer)
    assert "lanes" not in {plan.strategy for plan in sdtvm.plans("spmv", A, target="llvm")}
    assert "lanes" in {plan.strategy for plan in sdtvm.plans("spmv", A, target="llvm", **option)}


def test_a_cuda_target_compiles_without_a_gpu_and_never_falls_back():
    if has_gpu():
        pytest.skip("needs a machine with no GPU")
    f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=32)
    assert f.source.count("__global__") == 2  # declared, then defined: one kernel
    assert "__global__" in f.T.source
    for use in (
        lambda: f(operand(A, 32)),
        lambda: f.update_values(A.data),
        lambda: sdtvm.tune("spmv", A, target="cuda"),
    ):
        with pytest.raises(sdtvm.DeviceError, match=r'no GPU.*target="llvm"'):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize(
    "make", [mixed, even, lambda: with_lengths([0] * 99 + [1], 9), lambda: shuffled(even())]
)
def test_no_listed_plan_holds_more_than_it_said_or_than_is_allowed(target, make):
    task, _ = make_task("spmm", B := sp.vstack([make()] * 100, format=make().format), target=target, k=8)
    for plan in sdtvm.plans("spmm", B, target=target, k=8)[::7]:
        strategy = find(plan.strategy)
        packing = pack_in_order(strategy, task, plan)
        held = sum(array.nbytes for part in packing.parts for array in part.arrays.values())
        held += packing.positions * (4 if packing.value_map is None else 8)
        growth = 4 if plan.reorder or strategy.wins_by_padding else 2.5
        said = strategy.nbytes(as_ordered(task, plan.reorder), plan)
        assert held <= said + 64 <= growth * task.csr_bytes + 70_000


def test_memory_limit_narrows_the_plans_then_refuses():
    csr_bytes = 8 * A.nnz + 4 * (A.shape[0] + 1)
    f = sdtvm.build("spmv", A, target="cuda", memory_limit=csr_bytes)
    assert (f.plan.strategy, f.nbytes) == ("row_split", csr_bytes)
    with pytest.raises(sdtvm.Refusal, match=f"row_split: the packed matrix would take {csr_bytes:,} bytes"):
        sdtvm.build("spmv", A, target="cuda", memory_limit=csr_bytes - 1)


def _corrupt(array, place, value):
    B = A.copy()
    getattr(B, array)[place] = value
    return B


def _ell(**changes):
    return Plan("sliced_ell", Settings(**{"height": 32} | changes), Tiling(32))


@pytest.mark.parametrize(
    ("op", "matrix", "options", "message"),
    [
        ("spmx", A, {}, "unknown operator 'spmx'"),
        (A, "spmm", {}, "unknown operator of type csr_array"),
        ("spmm", A.toarray(), {}, "scipy.sparse"),
        ("spmm", A.astype(np.complex64), {"dtype": "float32"}, "would drop its imaginary parts"),
        ("spmm", _corrupt("indices", 5, 97), {}, "97"),
        ("spmm", _corrupt("indptr", 100, 0), {}, "indptr"),
        ("spmm", A, {"target": "metal"}, "unknown target 'metal'"),
        ("spmm", A, {"target": "cuda -arch=sm_13"}, "sm_13"),
        ("spmm", A, {"target": "llvm -mcpu=abacus"}, "abacus"),
        ("spmm", A, {"dtype": "int8"}, "int8 is not supported"),
        ("spgemm", A, {"dtype": "float16", "B": A.T}, "spgemm does not take float16"),
        ("spmm", A * 30_000, {"dtype": "float16"}, "too large for float16"),
        ("spmm", A, {"precision": "fast"}, 'precision must be "tf32"'),
        ("spmm", A, {"precision": "tf32", "dtype": "float64"}, "rounds float32, but the dtype is float64"),
        ("spmm", A, {"k": -1}, "k must be at least 0"),
        ("spmm", A, {"k": 2.5}, "k must be an integer"),
        ("spmm", A, {"assume_finite": "False"}, "assume_finite must be True or False"),
        ("spmm", A, {"deterministic": "no"}, "deterministic must be True or False"),
        ("spmm", A, {"reorder": np.arange(3)}, "reorder must be True or False"),
        ("spmv", A, {"k": 8}, 'build "spmm"'),
        ("spmm", A, {"width": 8}, "unknown option 'width'"),
        ("spmm", A, {"device": "cpu"}, "device must name a GPU"),
        ("spmm", A, {"device": 0, "target": "llvm"}, "names a GPU, but the target is llvm"),
        ("spmm", A, {"plan": "lanes"}, "plan must be an sdtvm.Plan"),
        ("spmm", A, {"plan": replace(_ell(), strategy="magic")}, "unknown strategy 'magic'"),
        ("spmm", A, {"plan": replace(_ell(), strategy="hybrid")}, "lacks the settings"),
        ("spmm", A, {"plan": _ell(height=3)}, "height must be a power of two"),
        ("spmm", A, {"plan": _ell()}, r"\d+\.\d times its CSR"),
        ("spmm", with_lengths([9] * 32, 10**6), {"plan": _ell(index_bits=16)}, "16-bit offsets reach 65,535"),
        (
            "spmm",
            A,
            {"plan": replace(_ell(), schedule=Tiling(1024, 2)), "target": "cuda"},
            "the plan has 2048",
        ),
        (
            "spmm",
            A,
            {"plan": replace(_ell(), schedule=Tiling(32, 1, 8)), "target": "cuda"},
            "16 bytes at once",
        ),
        (
            "spmm",
            A,
            {"plan": Plan("lanes", Settings(), Tiling(1024), Hardware(1, 128)), "target": "cuda"},
            "registers",
        ),
    ],
)
def test_bad_input_is_named(op, matrix, options, message):
    with pytest.raises(sdtvm.Error, match=message):
        sdtvm.build(op, matrix, **options)

"""The passes that put a CPU's rows in vectors, and the strategy that is made of them."""

import ctypes
import mmap
import re
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import tvm
from tvm import tirx
from tvm.ir import IRModule, Var

import sdtvm
from sdtvm import ir, passes
from sdtvm.codegen import llvm
from sdtvm.formats import Binned, Csr, Diagonals, SlicedEll
from sdtvm.ir.strides import stride_along
from sdtvm.machine.target import Target
from sdtvm.ops import SPMV
from sdtvm.passes import nest
from sdtvm.strategy import Tiling
from sdtvm.strategy.loader import find
from sdtvm.testing.awkward import even, mixed, structured, whole_numbers, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import simd_parts
from tests.support.processes import script
from tests.support.programs import loops


def stencil(rows=300, cols=290):
    return sp.diags_array([1, 2, 3, -1], offsets=[-40, 0, 1, 45], shape=(rows, cols), dtype=np.float32)


def test_strides_are_seen_through_shifts_masks_and_loads():
    group, v, table = Var("group", "int32"), Var("v", "int32"), ir.buffer("table", (99,), "int32")
    place = group * 8 + v
    strides = [
        stride_along(expr, v, 8)
        for expr in (table[place >> 3], table[place >> 3] * 8 + (place & 7), place >> 2, table[place], 2 * v)
    ]
    assert strides == [0, 1, None, None, None]


@pytest.mark.parametrize(
    ("layout", "jammed"),
    [
        (SlicedEll(32, 8, window=64), 8),
        (Diagonals(16), 16),
        (Diagonals(256), 32),
        (SlicedEll(32, 8, lanes=2), None),
        (Csr(32), None),
        (Binned(32, 4), None),
    ],
    ids=str,
)
def test_only_rows_that_take_the_same_steps_are_jammed(layout, jammed):
    mod = passes.decompose_format([layout], 1)(IRModule({"main": SPMV.prim_func()}))
    body = passes.interleave_rows()(mod)[layout.name].body
    assert [int(loop.extent) for loop in loops(body, nest.Role.SIMD)] == ([jammed] * 3 if jammed else [])


def lowered(plan, dtype="float32"):
    return find("simd_rows").lower(IRModule({"main": SPMV.prim_func(dtype)}), plan, Target("llvm"), 1)["main"]


def test_no_branch_of_a_step_asks_about_an_entry():
    steps = loops(lowered(simd_parts()).body, nest.Role.ENTRIES)
    conditions = [branch.condition for step in steps for branch in ir.find(step, tirx.IfThenElse)]
    assert len(steps) == 2
    assert {load.source.name for own in conditions for load in ir.accesses(own)} == {"diagonals_offsets"}


@pytest.mark.parametrize(
    ("triple", "processor", "dtype", "multiply_add"),
    [
        ("x86_64-linux-gnu", "haswell", "float32", r"vfmadd\d+ps.*%ymm"),
        ("x86_64-linux-gnu", "skylake-avx512", "float64", r"vfmadd\d+pd.*%zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", "float32", r"fmla\s+v\d+\.4s"),
        ("aarch64-linux-gnu", "neoverse-n1", "float64", r"fmla\s+v\d+\.2d"),
    ],
)
def test_every_instruction_set_gets_its_vectors(monkeypatch, triple, processor, dtype, multiply_add):
    options = {"kind": "llvm", "mtriple": triple, "mcpu": processor}
    monkeypatch.setattr(llvm, "tvm_target", lambda _: tvm.target.Target(options, host=options))
    monkeypatch.setattr(llvm, "cached", lambda _, make: make())
    monkeypatch.setattr(llvm, "_emit", lambda module, *_: module.inspect_source("s").encode())
    func = lowered(simd_parts(diagonals=False, long_rows=0), dtype)
    assembly = llvm.compile_llvm(func, "product", Target("llvm")).image.decode()
    # The store has one such stretch, for beta. Only a loop over entries has them in another.
    stretches = re.split(r"^\.LBB", assembly, flags=re.MULTILINE)
    assert sum(bool(re.search(multiply_add, own)) for own in stretches) > 1


@pytest.mark.parametrize(
    ("processor", "gathers"), [("sapphirerapids", True), ("skylake", False), ("znver4", False)]
)
def test_only_a_fast_gather_instruction_is_used(processor, gathers):
    f = sdtvm.build("spmv", even(), target=f"llvm -mcpu={processor}", strategy="simd_rows")
    assert f.plan.representation.gathers == ("avx2.gather" in f.source) == gathers


def test_a_plan_with_gathers_also_runs_without_avx2():
    A, target = even(), "llvm -mcpu=x86-64"
    f = sdtvm.build("spmv", A, target=target, plan=simd_parts(diagonals=False, long_rows=0, gathers=True))
    assert_same(f(operand(A, None)), reference(A, operand(A, None)))


@pytest.mark.parametrize(("dtype", "gathers"), [("float32", False), ("float64", True)])
def test_padding_never_meets_inf_or_nan(any_padding, dtype, gathers):
    """Padding gathers the first row of X, or the first of its slice, or its neighbours on a diagonal."""
    A = structured()
    f = sdtvm.build("spmv", A, target="llvm", dtype=dtype, plan=simd_parts(gathers=gathers))
    for place in (0, 1, 12, 70, A.shape[1] - 1):
        x = operand(A, None).astype(dtype)
        x[place] = np.inf
        assert_same(f(x), reference(A, x), dtype)


def between_guard_pages(numbers, at_end):
    """A copy that touches a page which cannot be read."""
    memory, page = mmap.mmap(-1, 3 * mmap.PAGESIZE), mmap.PAGESIZE
    copy = np.frombuffer(memory, numbers.dtype, len(numbers), 2 * page - numbers.nbytes if at_end else page)
    copy[:], start = numbers, ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, 0) == 0
    return copy


def multiply_beside_guard_pages():
    for A in (stencil(), stencil(70, 50), mixed(), with_lengths([0, 3, 0], 1)):
        for plan in (simd_parts(), simd_parts(index_bits=32, gathers=True)):
            f, x = sdtvm.build("spmv", A, target="llvm", plan=plan), operand(A, None)
            for at_end in (False, True):
                old = whole_numbers(A.shape[0])
                y = f(between_guard_pages(x, at_end), out=between_guard_pages(old, at_end), beta=1)
                assert_same(y, reference(A, x) + old)


def test_nothing_is_read_or_written_outside_x_and_y():
    with script("from tests.passes.test_simd import *; multiply_beside_guard_pages()") as process:
        assert process.wait() == 0


def test_an_untuned_spmv_takes_the_parts_that_its_rows_need():
    def picked(A):
        plan = sdtvm.plans("spmv", A, target="llvm", reorder=False)[0]
        return plan.strategy, plan.representation.diagonals, plan.representation.long_rows > 0

    assert picked(stencil(3000, 3000)) == ("simd_rows", True, False)
    assert picked(even()) == ("simd_rows", False, False)
    assert picked(with_lengths([3, 5] * 2000 + [5000], 999)) == ("simd_rows", False, True)
    assert "simd_rows" not in {plan.strategy for plan in sdtvm.plans("spmm", even(), target="llvm", k=8)}


def test_a_gpu_and_a_wide_tile_are_refused():
    with pytest.raises(sdtvm.Refusal, match='pass target="llvm"'):
        sdtvm.build("spmv", even(), target="cuda -arch=sm_90", strategy="simd_rows")
    with pytest.raises(sdtvm.Refusal, match="a tile has 1 column, not 4"):
        sdtvm.build("spmm", even(), target="llvm", k=4, plan=replace(simd_parts(), schedule=Tiling(32, 1, 4)))

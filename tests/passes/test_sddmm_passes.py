"""SDDMM's passes, each alone: the IR before and after it, and the numbers on both sides."""

import numpy as np
import pytest
import tvm
from tvm import tirx
from tvm.ir import IRModule

import sdtvm
from sdtvm import ir, passes
from sdtvm.formats import Blocked, Csr, PaddedBins
from sdtvm.ops import SDDMM
from sdtvm.passes import nest
from sdtvm.strategy import Hardware, Tiling
from sdtvm.strategy.loader import find
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, sampled
from tests.support.matrices import factors
from tests.support.plans import three_parts
from tests.support.programs import apply, calls, loads_of, loops

A = mixed()
U, V = factors(A, 11)
PLAN = three_parts()
PARTS = find("hybrid").formats(PLAN)


def decomposed(formats=PARTS, width=11):
    return passes.decompose_samples(formats, width)(IRModule({"main": SDDMM.prim_func()}))


def batched(layout, width, column_lanes=8, batch=8):
    tiling = Tiling(layout.slots, column_lanes, 4)
    steps = passes.spread_slots(column_lanes), passes.batch_dots(tiling, Hardware(batch), in_vectors=True)
    return apply(decomposed([layout], width), *steps)[layout.name].body


@pytest.fixture
def run(monkeypatch):
    """Run a finished module in place of the plan's own lowering."""

    def run_module(mod, target):
        monkeypatch.setattr("sdtvm.compiler.lowering.lower_sddmm", lambda *_, **__: mod)
        return sdtvm.build("sddmm", A, target=target, k=11, plan=PLAN)(U, V)

    return run_module


def test_the_operator_runs_unscheduled():
    out, function = np.ones(A.nnz, np.float32), tvm.compile(SDDMM.prim_func(), target="llvm")["main"]
    function(A.indptr.astype(np.int32), A.indices.astype(np.int32), A.data.copy(), V, out, 2.0, 3.0, U)
    assert_same(out, 2 * sampled(A, U, V) + 3)


def test_decomposition_gives_a_serial_program_with_no_finisher(run):
    functions = nest.in_order(decomposed())
    assert list(functions) == ["merge", "binned", "ell"]
    for name, func in functions.items():
        (columns,) = loops(loops(func.body, nest.Role.ENTRIES)[0], nest.Role.COLUMNS)
        assert loads_of(columns, "V")
        assert loads_of(func.body, f"{name}_places")
        assert not loads_of(func.body, "indices")
    assert_same(run(passes.balance_threads()(decomposed()), "llvm"), sampled(A, U, V))


def test_vectorized_dots_keep_a_scalar_remainder(run):
    mod = passes.vectorize_dots(4)(decomposed())
    vectorized = [loop for loop in ir.find(mod["ell"].body, tirx.For) if loop.kind == tirx.ForKind.VECTORIZED]
    assert [int(loop.extent) for loop in vectorized] == [4, 4, 2]
    assert_same(run(passes.balance_threads()(mod), "llvm"), sampled(A, U, V))


def test_slots_become_threads():
    body = passes.spread_slots(2)(decomposed())["binned"].body
    extents = {ir.axis_of(loop): ir.constant_of(loop.extent) for loop in ir.find(body, tirx.For)}
    assert [extents[axis] for axis in ("blockIdx.y", "threadIdx.y", "threadIdx.x")] == [1, 32, 2]
    assert not loops(body, nest.Role.ROWS) + loops(body, nest.Role.LANES)


def shuffles_run(node):
    """With each unrolled loop counted out."""
    turns = dict.fromkeys(calls(node, "shuffle"), 1)
    for loop in ir.find(node, tirx.For):
        if loop.kind == tirx.ForKind.UNROLLED:
            turns |= {call: turns[call] * int(loop.extent) for call in calls(loop, "shuffle")}
    return sum(turns.values())


@pytest.mark.parametrize(("column_lanes", "batch", "shuffles"), [(8, 8, 7), (8, 2, 3), (2, 8, 4), (1, 8, 0)])
def test_halving_takes_about_one_shuffle_an_entry(column_lanes, batch, shuffles):
    assert shuffles_run(batched(PaddedBins(32, 8), 32, column_lanes, batch)) == shuffles


def test_slots_whose_steps_may_differ_agree_on_the_most():
    assert shuffles_run(batched(Csr(32), 32)) == 7 + 2


@pytest.mark.parametrize(("width", "is_hoisted"), [(32, True), (64, False)])
def test_u_is_read_once_a_row_if_one_tile_covers_it(width, is_hoisted):
    body = batched(Blocked(32, 8, height=3), width)
    (rounds,) = (loop for loop in ir.find(body, tirx.For) if loop.loop_var.name == "round")
    assert loads_of(body, "U")
    assert bool(loads_of(rounds, "U")) != is_hoisted


def test_batched_dots_keep_the_numbers(run, emulated):
    dots = passes.batch_dots(PLAN.schedule, Hardware(4, ahead=True), in_vectors=False)
    mod = apply(decomposed(), passes.spread_slots(2), dots, passes.fuse_parts())
    assert_same(run(mod, emulated.target), sampled(A, U, V))

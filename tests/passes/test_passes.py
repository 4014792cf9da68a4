"""Each pass alone: the IR before and after it, and the numbers on both sides.

A lowering is cut short after any step, and finished in the plainest way that still runs.
"""

import numpy as np
import pytest
import tvm
from tvm import s_tir, tirx
from tvm.ir import IRModule, TensorLoad, Var

import sdtvm
from sdtvm import ir, passes
from sdtvm.formats import AdaptiveBlocks, Binned, Blocked, Csr, Format, MergePath, PaddedBins, SlicedEll
from sdtvm.ir import intrinsics
from sdtvm.ops import SPMM, SPMV, reducing
from sdtvm.ops.row_wise import RowWise
from sdtvm.passes import nest
from sdtvm.passes.mark_streams import STREAMS
from sdtvm.strategy import Tiling, map_to_cores, map_to_grid
from sdtvm.strategy.loader import find
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import three_parts
from tests.support.programs import apply, calls, loads_of, loops

A = mixed()
X = operand(A, 8)
PLAN = three_parts()
TILING = PLAN.schedule
PARTS = find("hybrid").formats(PLAN)


def decomposed(formats=PARTS, width=8, op=SPMM):
    return passes.decompose_format(formats, width)(IRModule({"main": op.prim_func()}))


def before_fusion(formats=PARTS, width=8, tiling=TILING):
    mod = map_to_grid(decomposed(formats, width), tiling)
    return apply(mod, passes.reduce_lanes(), passes.jam_columns(vector_arithmetic=False))


@pytest.fixture
def run(monkeypatch):
    """Run a finished module in place of the hybrid's own lowering."""

    def run_module(mod, target):
        monkeypatch.setattr(type(find("hybrid")), "lower", lambda *_: mod)
        return sdtvm.build("spmm", A, target=target, k=8, plan=PLAN)(X)

    return run_module


def finish_on_cpu(mod):
    return apply(
        map_to_cores(mod, Tiling(32)), passes.jam_columns(vector_arithmetic=True), passes.balance_threads()
    )


@pytest.mark.parametrize(("op", "operand_of"), [(SPMV, lambda: X[:, 0].copy()), (SPMM, lambda: X)])
def test_an_operator_runs_unscheduled(op, operand_of):
    given = operand_of()
    out = np.ones((A.shape[0], *given.shape[1:]), np.float32)
    function = tvm.compile(op.prim_func(), target="llvm")["main"]
    function(A.indptr.astype(np.int32), A.indices.astype(np.int32), A.data.copy(), given, out, 2.0, 3.0)
    assert_same(out, 2 * reference(A, given) + 3)


def test_finishing_rows_changes_only_the_store():
    mean = reducing(SPMM, "mean")
    func = passes.finish_rows(mean.reduction)(IRModule({"main": mean.prim_func()}))["main"]
    operator = RowWise.of(func, 8)
    assert [extra.name for extra in operator.extras] == ["row_lengths"]
    assert loads_of(operator.store, "row_lengths")
    assert not loads_of(operator.update, "row_lengths")


class TestDecomposeFormat:
    def test_one_nest_becomes_one_for_each_part(self):
        functions = nest.in_order(decomposed())
        assert list(functions) == ["merge", "merge_finish", "binned", "ell"]
        for name, func in functions.items():
            assert [len(loops(func.body, nest.Role(role))) for role in ("rows", "lanes", "entries")] == [
                1,
                1,
                1,
            ]
            assert (
                not loads_of(func.body, "indptr")
                + loads_of(func.body, "indices")
                + loads_of(func.body, "values")
            )
            assert len(loads_of(func.body, "X")) == (name != "merge_finish")

    def test_padding_is_tested_for_only_where_there_is_some(self):
        def is_guarded(layout):
            (entries,) = loops(decomposed([layout])[layout.name].body, nest.Role.ENTRIES)
            return bool(ir.find(entries, tirx.IfThenElse))

        assert [is_guarded(f) for f in (Csr(8), Binned(8, 4), Binned(8, 4, 2), SlicedEll(8, 8))] == [
            False
        ] * 2 + [True] * 2

    def test_a_vector_is_one_column(self):
        (gather,) = loads_of(decomposed([Csr(8)], 1, SPMV)["csr"].body, "X")
        assert len(gather.indices) == 2

    def test_the_result_is_a_serial_program(self, run):
        assert_same(run(finish_on_cpu(decomposed()), "llvm"), reference(A, X))

    def test_a_format_without_a_walk_is_named(self):
        class Unwalked(Format):
            name, nbytes, pack = "unwalked", None, None

        with pytest.raises(RuntimeError, match="Unwalked has no walk"):
            decomposed([Unwalked(8)])


class TestBatchLoads:
    def test_streams_then_gathers_then_arithmetic(self):
        body = passes.batch_loads(8)(decomposed([Binned(8, 4, run=2)]))["binned"].body
        assert not loops(body, nest.Role.ENTRIES)
        (rounds,) = (loop for loop in ir.find(body, tirx.For) if loop.loop_var.name == "round")
        stream, gather, consume = (node for node in rounds.body.seq if isinstance(node, tirx.For))
        assert (int(rounds.step), int(stream.extent)) == (4, 4)
        in_memory = [
            sorted(load.source.name for load in ir.find(stage, TensorLoad) if load.source.scope() == "global")
            for stage in (stream, gather, consume)
        ]
        assert in_memory == [["binned_columns", "binned_values"], ["X"], []]
        assert [
            int(loop.extent) for loop in ir.find(stream, tirx.For) if loop.kind == tirx.ForKind.VECTORIZED
        ] == [2, 2]

    def test_ahead_the_next_batch_is_loaded_behind_the_gathers(self):
        body = passes.batch_loads(4, ahead=True)(decomposed([Binned(8, 4)]))["binned"].body
        (rounds,) = (loop for loop in ir.find(body, tirx.For) if loop.loop_var.name == "round")
        stages = [node for node in rounds.body.seq if isinstance(node, tirx.For)]
        loaded = [[len(loads_of(stage, name)) for name in ("X", "binned_columns")] for stage in stages]
        assert loaded == [[0, 0], [1, 0], [0, 1], [0, 0]]
        assert len(loads_of(body, "binned_columns")) == 2

    @pytest.mark.parametrize(("batch", "ahead"), [(1, False), (6, False), (4, True)])
    def test_numbers_stay(self, run, emulated, batch, ahead):
        mod = map_to_grid(passes.batch_loads(batch, ahead)(decomposed()), TILING)
        mod = apply(
            mod, passes.reduce_lanes(), passes.jam_columns(vector_arithmetic=False), passes.fuse_parts()
        )
        assert_same(run(mod, "cuda"), reference(A, X))


class TestInterleaveTotals:
    def test_whole_rounds_use_separate_totals_and_the_rest_the_first(self, run):
        mod = passes.interleave_totals(3)(decomposed())
        updates = [store for store in ir.find(mod["binned"].body, tirx.BufferStore) if loads_of(store, "X")]
        assert [store.buffer.name for store in updates] == ["parts", "total"]
        assert_same(run(finish_on_cpu(mod), "llvm"), reference(A, X))


class TestReduceLanes:
    @pytest.mark.parametrize(
        ("lanes", "shuffles", "barriers"), [(1, 0, 0), (4, 2, 0), (16, 4, 0), (32, 4, 1)]
    )
    def test_it_exchanges_only_as_far_as_a_row_reaches(self, lanes, shuffles, barriers):
        body = passes.reduce_lanes()(map_to_grid(decomposed([Csr(32, lanes)]), TILING))["csr"].body
        assert not loops(body, nest.Role.ROWS) + loops(body, nest.Role.LANES)
        assert (len(calls(body, "shuffle_xor")), len(calls(body, "storage_sync"))) == (shuffles, barriers)

    def test_numbers_stay(self, run, emulated):
        assert_same(run(passes.fuse_parts()(before_fusion()), "cuda"), reference(A, X))

    def test_a_padded_lanes_address_does_not_wait_for_its_bin(self):
        body = passes.reduce_lanes()(map_to_grid(decomposed([PaddedBins(32, 4)]), TILING))["padded"].body
        (value,) = loads_of(body, "padded_values")
        assert {"shift", "member", "lane"}.isdisjoint(var.name for var in ir.find(value, Var))

    def test_the_emulator_would_show_a_missing_barrier(self, run, emulated, monkeypatch):
        monkeypatch.setattr(intrinsics, "barrier", ir.seq)
        assert not np.array_equal(run(passes.fuse_parts()(before_fusion()), "cuda"), reference(A, X))


class TestJamColumns:
    def jammed(self, width):
        mod = map_to_cores(decomposed([Csr(8)], width), Tiling(8, 1, 4, 2))
        return passes.jam_columns(vector_arithmetic=True)(mod)["csr"].body

    def test_column_loops_sink_inside_the_entries(self):
        body = self.jammed(8)
        assert not ir.find(body, s_tir.SBlock)
        (entries,) = loops(body, nest.Role.ENTRIES)
        assert (entries.body.kind, entries.body.body.kind) == (tirx.ForKind.UNROLLED, tirx.ForKind.VECTORIZED)
        (total,) = ir.find(body, tirx.AllocBuffer)
        assert list(map(int, total.buffer.shape)) == [2, 1, 4]

    @pytest.mark.parametrize(("width", "is_clamped"), [(16, False), (12, True), (13, True)])
    def test_an_overhang_is_clamped_and_never_tested_in_the_inner_loop(self, width, is_clamped):
        (entries,) = loops(self.jammed(width), nest.Role.ENTRIES)
        assert bool(ir.find(loads_of(entries, "X")[0].indices[1], tirx.Min)) == is_clamped
        assert not ir.find(entries, tirx.IfThenElse)

    def test_a_gather_under_a_short_index_stays_a_vector(self):
        mod = map_to_grid(decomposed([SlicedEll(32, 16, index_bits=16)]), TILING)
        mod = apply(mod, passes.batch_loads(2), passes.reduce_lanes())
        body = passes.jam_columns(vector_arithmetic=False)(mod)["ell"].body
        vectors = [loop for loop in ir.find(body, tirx.For) if loop.kind == tirx.ForKind.VECTORIZED]
        assert any(loads_of(loop, "X") for loop in vectors)


class TestFuseParts:
    def test_one_kernel_with_one_shared_buffer_and_one_election(self):
        assert len(before_fusion().functions) == 4
        (func,) = passes.fuse_parts()(before_fusion()).functions.values()
        assert [param.name for param in func.params[:4]] == ["X", "Y", "alpha", "beta"]
        assert str(func.body.extent) == "merge_blocks + binned_blocks + ell_blocks"
        assert sum(node.buffer.scope() == "shared" for node in ir.find(func.body, tirx.AllocBuffer)) == 1
        assert len(calls(func.body, "last_to_arrive")) == 1
        assert not ir.find(func.body, tirx.AttrStmt)

    @pytest.mark.parametrize(
        ("width", "axes"), [(8, "x"), (64, "xy"), (10**6, "xyz"), (tirx.Var("k", "int32"), "xyz")]
    )
    def test_tiles_take_as_many_axes_as_they_may_need(self, width, axes):
        body = passes.fuse_parts()(before_fusion([MergePath(32, 4)], width))["main"].body
        bound = {ir.axis_of(loop) for loop in ir.find(body, tirx.For)}
        assert "".join(axis for axis in "xyz" if f"blockIdx.{axis}" in bound) == axes


class TestAnchorGathers:
    def test_gathers_go_through_one_pinned_pointer(self, run, emulated):
        fused = passes.fuse_parts()(before_fusion())
        anchored = passes.anchor_gathers()(fused)
        gathers = loads_of(anchored["main"].body, "own_X")
        assert len(gathers) == len(loads_of(fused["main"].body, "X")) == 3
        assert all(isinstance(gather.indices[1], tirx.Var) for gather in gathers)
        assert_same(run(anchored, "cuda"), reference(A, X))


class TestMarkStreams:
    @pytest.mark.parametrize("matrix", [False, True])
    def test_y_is_marked_and_the_entries_on_request(self, run, emulated, matrix):
        marked = passes.mark_streams(matrix)(passes.fuse_parts()(before_fusion()))
        entries = {
            f"{part}_{array}" for part in ("merge", "binned", "ell") for array in ("values", "columns")
        }
        assert set(marked["main"].attrs[STREAMS]) == {"Y", *(entries if matrix else ())}
        assert_same(run(marked, "cuda"), reference(A, X))

    @pytest.mark.parametrize(("k", "reorder"), [(1, False), (1, True), (8, True)])
    def test_a_vector_that_is_written_out_of_order_is_not(self, k, reorder):
        f = sdtvm.build("spmm", A, k=k, target="cuda -arch=sm_90", strategy="row_split", reorder=reorder)
        assert ("store_once(" in f.source) != (reorder and k == 1)


class TestGroupsOfRows:
    def test_one_gather_serves_a_total_for_each_row(self):
        body = passes.batch_loads(2)(decomposed([Blocked(8, 4, height=4)]))["blocked"].body
        registers = {
            node.buffer.name: list(map(int, node.buffer.shape)) for node in ir.find(body, tirx.AllocBuffer)
        }
        assert registers == {"columns_batch": [2], "masks_batch": [2], "values_batch": [2, 4], "x_batch": [2]}

    def test_each_leg_is_a_loop_of_its_own(self):
        assert len(loops(decomposed([AdaptiveBlocks(8, 16)])["adaptive"].body, nest.Role.ENTRIES)) == 3


class TestBalanceThreads:
    def test_one_parallel_region_then_the_finisher(self):
        region, finisher = finish_on_cpu(decomposed())["main"].body.seq
        assert (region.kind, finisher.kind) == (tirx.ForKind.PARALLEL, tirx.ForKind.SERIAL)
        assert [stretch.min.source.name for stretch in region.body.seq] == [
            "merge_cuts",
            "binned_cuts",
            "ell_cuts",
        ]

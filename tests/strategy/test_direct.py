"""Strategies that write a block's code, that refine another, or that bring an intrinsic."""

import math

import numpy as np
import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.strategy.loader import StrategyFile, file_of, install
from sdtvm.testing.awkward import even, mixed, shuffled
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.orders import scattered_blocks
from tests.support.proposals import by_rows, plain, taught

WITH_MERGE_PATH = """
Proposed.formats = lambda self, plan: [LongestFirst(plan.schedule.slots), MergePath(plan.schedule.slots, 8)]
Proposed.divide = lambda self, pattern, plan: [
    np.flatnonzero(is_in).astype(np.int32) for is_in in (pattern.lengths < 64, pattern.lengths >= 64)
]
from sdtvm.strategy import MergePath
"""


@pytest.fixture
def load(tmp_path):
    names = []

    def of(code):
        names.append(name := f"mine{len(names)}")
        (path := tmp_path / f"{name}.py").write_text(f"{code}\nProposed.name = {name!r}")
        return sdtvm.strategy.load(path).name

    yield of
    for name in names:
        sdtvm.strategy.unload(name)


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", WITH_MERGE_PATH], ids=["alone", "beside a standard part"])
def test_a_written_block_serves_any_operator_dtype_epilogue_and_order(backend, load, more):
    A, name = shuffled(mixed()), load(taught()["strategy"] + more)
    X = operand(A, 5)
    min_plus = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
    assert_same(backend.build(min_plus, A, strategy=name)(X), reference(A, X, np.add, np.minimum, np.inf))

    kernel = backend.build("spmm", A, k=5, strategy=name, dtype="float16", epilogue="relu", reorder=True)
    expected = np.maximum(-reference(A, X), 0).astype(np.float16).astype(np.float64)
    assert_same(kernel(X.astype(np.float16), alpha=-1), expected, np.float16)


def test_a_written_block_reads_the_copy_of_x_where_the_columns_have_moved(backend, load, all_are_large):
    X = operand(A := scattered_blocks(), 5)
    kernel = backend.build("spmm", A, k=5, strategy=load(taught()["strategy"]), reorder=True)
    assert "column_order" in kernel._program.buffers
    assert_same(kernel(X), reference(A, X))


IN_PAIRS = """pair = emit.Array.allocate("pair", 2, "float32"); pair[0] = own; pair[1] = own
                with emit.when(column == 0):
                    store = lambda v: emit.record(lambda: frame.store(row, v, pair[v]))
                    emit.do(ir.vectorized("v", 2, store))"""
BY_ITSELF = "emit.do(tirx.BufferStore(Y, frame.alpha * own, [frame.row_order[row], column]))"


@pytest.mark.parametrize("store", [IN_PAIRS, BY_ITSELF], ids=["as a vector", "by itself"])
def test_the_ways_in_which_a_block_may_store(backend, load, store):
    X = np.repeat(operand(mixed(), 1), 2, axis=1)
    kernel = backend.build("spmm", mixed(), k=2, strategy=load(by_rows(store=store)), reorder=True)
    assert_same(kernel(X, alpha=3), 3 * reference(mixed(), X))


IN_THIRDS = """
import numpy as np
from sdtvm.strategy import *

class Thirds(Csr):
    def pack(self, pattern, rows):
        blocks = 3 * len(rows)
        return Part(super().pack(pattern, rows).arrays, None, np.ones(blocks, int), carry_rows=blocks)

class Proposed(Direct):
    def plans(self, task):
        return [Plan(self.name, Settings(), Tiling(1, column_lanes=32))]

    def formats(self, plan):
        return [Thirds(1)]

    def write_block(self, frame, plan, target):
        starts, columns, lane = frame.array("starts"), frame.array("columns"), frame.column_lane
        row, column, total = frame.block // 3, frame.tile * 32 + lane, emit.Variable("total", frame.identity)
        for entry in emit.loop("entry", starts[row], starts[row + 1]):
            with emit.when((entry % 3 == frame.block % 3) & (column < frame.width)):
                total.value = frame.fold(total.value, frame.values[entry], frame.X[columns[entry], column])
        frame.carry(frame.block)[lane] = total.value
        with emit.when(frame.is_last_to_arrive(3 * row, 3) & (column < frame.width)):
            first, second, third = (frame.carry(3 * row + piece)[lane] for piece in range(3))
            frame.store(row, column, frame.combine(frame.combine(first, second), third))
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", ["emulated", "real_gpu"], indirect=True)
def test_a_gpus_blocks_may_share_a_row(backend, load, dtype):
    A = even().astype(dtype)
    kernel = backend.build("spmm", A, k=40, strategy=load(IN_THIRDS))
    for X in (operand(A, width).astype(dtype) for width in (40, 67)):
        for Y in backend.results(kernel, X):
            assert_same(Y, reference(A, X), dtype)


def test_an_intrinsic_is_compiled_in_and_a_refinement_can_be_refined(backend, load):
    first = load(taught()["intrinsic"])
    second = load(plain(base=first))
    kernel = backend.build("spmv", mixed(), strategy=second)
    assert "fmaf(a, b, c)" in kernel.source
    assert_same(kernel(operand(mixed(), None)), reference(mixed(), operand(mixed(), None)))


def test_an_intrinsic_for_the_cpu_needs_a_c_compiler(load, monkeypatch):
    name = load(by_rows(store='emit.do(native(""))'))
    monkeypatch.setattr("shutil.which", lambda _: None)
    with pytest.raises(sdtvm.CompileError, match="needs a C compiler"):
        sdtvm.build("spmv", mixed(), target="llvm", strategy=name)


def test_a_built_in_strategy_is_known_under_another_machines_path():
    assert install(StrategyFile("/opt/elsewhere/lanes.py", file_of("lanes").text)).name == "lanes"

"""Column tiles, with tiles and panels so small that a small matrix has many."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.compiler.lowering import compile_plan
from sdtvm.cost_model.space import Branch
from sdtvm.formats import PADDING, ColumnTiles
from sdtvm.matrix import as_matrix
from sdtvm.measure.parts import Job
from sdtvm.passes.decompose_format import _PartBuilder
from sdtvm.planning.space import TaskSpace
from sdtvm.runtime.binary import Variant
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import AWKWARD, mixed, shuffled, whole_numbers, with_lengths
from sdtvm.testing.generate import scattered
from tests.conformance.test_strategies import USER_OPERATORS, assert_conforms
from tests.formats.test_formats import all_rows, drawn
from tests.support.compare import assert_same, reduced, reference, sampled
from tests.support.effort import effort
from tests.support.matrices import operand
from tests.support.measuring import measurer_for
from tests.support.orders import band

pytestmark = pytest.mark.usefixtures("any_padding")

SMALL = {
    "tile_columns": 24,
    "panel_rows": 64,
    "height": 4,
    "piece_entries": 6,
    "entries_per_lane": 20,
    "least_entries": 3,
    "least_reuse": 2,
    "run": 2,
}
UNEVEN = with_lengths([0, 1, 40, 9, 2, 700, 25] * 20 + [0] * 120 + [3] * 5, 100)
"""Under SMALL it has tiles and a remainder, cells of several blocks and rounds, and an empty panel."""


def small(column_lanes=2, vector=4, repeats=1, **settings):
    tiling = Tiling(32 // column_lanes, column_lanes, vector, repeats)
    return Plan("column_tiles", Settings(**SMALL | settings), tiling, Hardware(4, ahead=True))


def packed(A, layout, place=None):
    pattern = as_matrix(A).pattern
    if place is None:
        return layout.pack(pattern, all_rows(pattern))
    return layout.pack(place.pattern(pattern), place.vector(all_rows(pattern)))


def test_the_example():
    letters, arrays, _ = drawn(ColumnTiles(1, 2, 4, 1, 8, 8, least_entries=2, least_reuse=0))
    assert (letters, arrays["near_columns"], arrays["columns"]) == ("defgabc-", [0, 1, 0, 1], [0, 2, 1])
    # The panel's empty piece belongs to its first row.
    assert (arrays["rows"], arrays["totals"]) == ([2, 2, 0, 1, 0, -1], [3, 4, 0, 2, 1, -1])
    assert arrays["starts"] == [0, 2, 3, 5, 5]


def test_the_sample_reaches_every_case():
    arrays = packed(UNEVEN, ColumnTiles(16, **SMALL)).arrays
    first, end, stride, tile = arrays["table"].reshape(-1, 4).T
    assert set(tile) == {-1, 0, 1, 2, 3, 4}
    assert stride.max() > 1
    assert ((end - first) / stride).max() > 2 * 16 / SMALL["height"]
    assert 0 in arrays["slices"][first, 1]


@pytest.mark.parametrize(
    ("least_entries", "least_reuse", "in_tiles"), [(1, 0, 24), (2, 0, 22), (5, 0, 0), (1, 2, 17), (2, 5, 0)]
)
def test_short_pieces_and_seldom_read_tiles_go_to_the_remainder(least_entries, least_reuse, in_tiles):
    A = np.zeros((6, 8), np.float32)
    A[:4, :4] = A[4, 0] = 1  # 17 entries in the first tile
    A[:3, 4:6] = A[3, 7] = 1  # and 7 in the second
    layout = ColumnTiles(1, 4, 8, 1, 8, 8, least_entries, least_reuse)
    assert len(packed(sp.csr_array(A), layout).arrays["near_columns"]) == in_tiles


def random_layout(rng):
    def power(most):
        return 1 << int(rng.integers(most + 1))

    def number(least, most):
        return int(rng.integers(least, most + 1))

    shape = number(1, 70), power(7), power(3)
    return ColumnTiles(8, *shape, number(1, 40), number(1, 30), number(1, 5), number(0, 3), power(2))


def test_every_entry_is_stored_once_in_the_bytes_that_were_promised():
    rng = np.random.default_rng(0)
    for A in [*(make() for make in AWKWARD.values()), UNEVEN] * effort(2, 40):
        pattern, layout = as_matrix(A).pattern, random_layout(rng)
        part = layout.pack(pattern, all_rows(pattern))
        assert np.array_equal(np.sort(part.entries[part.entries != PADDING]), np.arange(pattern.nnz)), layout
        held = sum(array.nbytes for array in part.arrays.values()) + 8 * len(part.entries)
        assert layout.nbytes(pattern, all_rows(pattern), 4) == held, layout


def test_a_gpu_packs_as_the_cpu_does(place):
    layout = ColumnTiles(16, **SMALL)
    for A in (shuffled(UNEVEN[:70]), AWKWARD["no columns"](), AWKWARD["no rows"]()):
        found, expected = packed(A, layout, place), packed(A, layout)
        assert (found.sizes, found.carry_rows) == (expected.sizes, expected.carry_rows)
        for name, array in {**expected.arrays, "entries": expected.entries}.items():
            own = found.arrays.get(name, found.entries)
            np.testing.assert_array_equal(np.asarray(own), array, strict=True, err_msg=name)


@pytest.mark.parametrize(
    ("k", "plan"),
    [
        (None, small(1, 1, height=32, run=4)),
        (12, small()),
        pytest.param(5, small(2, 1, 2, run=1), marks=pytest.mark.slow),
        pytest.param(64, small(8, 4, 2, height=2, run=4, piece_entries=30), marks=pytest.mark.slow),
    ],
)
def test_products(backend, k, plan):
    for name, A in {"uneven": shuffled(UNEVEN), **{name: make() for name, make in AWKWARD.items()}}.items():
        X, kernel = operand(A, k), backend.build("spmm" if k else "spmv", A, k=k, plan=plan)
        assert_conforms(backend, kernel, X, reference(A, X), note=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", USER_OPERATORS)
def test_padding_and_empty_pieces_take_no_part(backend, name):
    (op, algebra), X = USER_OPERATORS[name], operand(UNEVEN, 8)
    expected = reference(UNEVEN, X, *algebra)
    slack = 1e-4 * expected if name == "non-linear" else None
    assert_conforms(backend, backend.build(op, UNEVEN, k=8, plan=small()), X, expected, slack=slack)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_store_is_applied_once_to_a_whole_row(backend, dtype):
    A, plan = UNEVEN, small(vector=2)
    kernel = backend.build("spmm", A, k=8, plan=plan, dtype=dtype, reduce="max", epilogue="bias")
    for k in (8, 3):
        X, bias, old = operand(A, k), whole_numbers(k, seed=4), whole_numbers((A.shape[0], k), seed=3)
        expected = (2 * reduced(A, X, "max") + old + bias).astype(dtype).astype(np.float64)
        found = kernel(X.astype(dtype), out=old.astype(dtype), alpha=2, beta=1, bias=bias.astype(dtype))
        assert_same(found, expected, dtype)


@pytest.mark.slow
def test_sddmm_goes_through_every_round(backend):
    U, V = operand(UNEVEN.T, 8), operand(UNEVEN, 8)
    assert_same(backend.build("sddmm", UNEVEN, k=8, plan=small())(U, V), sampled(UNEVEN, U, V))


def test_a_gpu_gathers_from_shared_memory_what_it_copied_there(emulated):
    kernel = emulated.build("spmm", UNEVEN, k=12, plan=small())
    assert kernel._executor.binaries["width_12_vector_4"].shared_bytes == (24 + 1) * 8 * 4
    assert "(own_tile + " in kernel.source


def test_refusals():
    def build(A=UNEVEN, k=8, **settings):
        sdtvm.build("spmm", A, k=k, target="cuda -arch=sm_90", plan=small(**settings))

    with pytest.raises(sdtvm.Refusal, match="needs 320,032 bytes of shared memory"):
        build(tile_columns=10_000)
    with pytest.raises(sdtvm.Refusal, match="tile_columns must be an integer from 1 to 65535"):
        build(tile_columns=1 << 16)
    with pytest.raises(sdtvm.Refusal, match=r"the totals of its pieces would take [\d,]+ bytes"):
        build(k=256, piece_entries=1)


def test_the_totals_count_in_whole_tiles_and_a_rebind_may_have_more():
    task, plan = make_task("spmm", UNEVEN, k=9, target="cuda -arch=sm_90")[0], small()
    strategy = find(plan.strategy)
    pieces = strategy.pack(task.pattern, plan).parts[0].carry_rows
    needed = strategy.nbytes(task, plan) + pieces * 16 * 4
    strategy.require_fit(replace(task, memory_limit=needed), plan)
    with pytest.raises(sdtvm.Refusal, match=f"would take {needed:,} bytes"):
        strategy.require_fit(replace(task, memory_limit=needed - 1), plan)
    with pytest.raises(sdtvm.Refusal, match="the totals of its pieces"):
        strategy.require_fit(wide := replace(task, k=256), plan)
    strategy.require_fit(replace(wide, leeway=4), plan)


def test_tiles_fit_the_device():
    def tile_bytes(arch):
        plan = sdtvm.plans("spmm", mixed(), k=32, target=f"cuda -arch={arch}", strategy="column_tiles")[0]
        return plan.representation.tile_columns * plan.schedule.tile_width * 4

    assert tile_bytes("sm_75") <= 48 << 10
    assert tile_bytes("sm_75") < tile_bytes("sm_86") <= 99 << 10
    assert tile_bytes("sm_86") < tile_bytes("sm_90") <= 227 << 10


class TestEqualValues:
    A = sp.csr_array((np.full(UNEVEN.nnz, 3, np.float32), UNEVEN.indices, UNEVEN.indptr), UNEVEN.shape)
    X = operand(A, 12)

    def spoil(self, kernel):
        """Every packed value but the one that stands for all."""
        values = kernel._executor.read("values", np.float32).copy()
        values[:-1] = np.nan
        kernel._executor.write("values", values)

    def test_they_are_not_read(self, place):
        kernel = place.build("spmm", self.A, k=12, plan=small())
        self.spoil(kernel)
        assert_same(kernel(self.X), reference(self.A, self.X))

    def test_an_export_does_not_read_them_either(self, tmp_path):
        sdtvm.build("spmm", self.A, k=12, target="llvm", plan=small()).export(tmp_path / "equal.sdtvm")
        self.spoil(loaded := sdtvm.load(tmp_path / "equal.sdtvm"))
        assert_same(loaded(self.X), reference(self.A, self.X))

    def test_new_values_are(self, backend):
        kernel, X = backend.build("spmm", self.A, k=12, plan=small()), self.X
        assert_same(kernel(X, values=UNEVEN.data), reference(UNEVEN, X))
        assert_same(kernel(X), reference(self.A, X))
        assert_same(kernel.T(operand(self.A.T, 12)), reference(self.A.T, operand(self.A.T, 12)))
        kernel.update_values(UNEVEN.data)
        assert_same(kernel(X), reference(UNEVEN, X))

    @pytest.mark.parametrize(("most", "last"), [(3, 2), (0, 0), (np.nan, np.nan), (np.inf, np.inf)])
    def test_nearly_equal_and_special_values(self, backend, most, last):
        A = self.A.copy()
        A.data[:], A.data[-1] = most, last
        with np.errstate(invalid="ignore"):
            assert_same(backend.build("spmm", A, k=12, plan=small())(self.X), reference(A, self.X))

    @pytest.mark.slow
    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
    def test_other_dtypes(self, backend, dtype):
        kernel = backend.build("spmm", self.A, k=12, dtype=dtype, plan=small(vector=2))
        expected = reference(self.A, self.X).astype(dtype).astype(np.float64)
        assert_same(kernel(self.X.astype(dtype)), expected, dtype)


def test_it_is_listed_for_a_large_matrix_with_long_and_scattered_rows(monkeypatch):
    def is_listed(A, k, op="spmm"):
        space = TaskSpace(make_task(op, A, k=k, target="cuda -arch=sm_90")[0])
        return Branch("column_tiles") in space.branches(False)

    long, middling, in_runs = scattered((60, 9000), 200), scattered((60, 9000), 60), band(300, 200)
    assert not is_listed(long, 1)
    monkeypatch.setattr("sdtvm.runtime.limits.Limits.cache_share_bytes", 1000)
    assert [is_listed(long, k) for k in (1, 8, 32, 41)] == [True, True, True, False]
    assert [is_listed(middling, k) for k in (8, 32)] == [True, False]
    assert [is_listed(in_runs, k) for k in (1, 8)] == [False, True]
    assert not is_listed(scattered((600, 9000), 10), 1)
    assert not is_listed(long, 32, "sddmm")


def test_a_panel_grows_until_evenly_scattered_entries_stay_in_their_tiles():
    task = make_task("spmv", scattered((16_384, 200_000), 40), target="cuda -arch=sm_90")[0]
    (layout,) = (strategy := find("column_tiles")).formats(next(strategy.plans(task)))
    assert len(layout.pack(task.pattern, all_rows(task.pattern)).arrays["columns"]) < task.pattern.nnz / 10


def test_the_last_blocks_are_the_smallest():
    layout = ColumnTiles(4, 64, 64, 1, 64, 256, least_entries=1, least_reuse=0)
    part = packed(sp.csr_array(np.ones((12 * 64, 64), np.float32)), layout)
    blocks = np.diff(part.arrays["panel_starts"]) - 1  # less that of the empty piece
    assert len(set(blocks[:8])) == 1
    assert blocks[7] < blocks[9] < blocks[11]
    assert blocks[11] >= 3 * blocks[0]


@pytest.mark.parametrize(("k", "passes"), [(3, 1), (33, 1), (100, 2), (256, 4)])
def test_a_pass_over_the_matrix_serves_up_to_two_lines_of_x(k, passes):
    task = make_task("spmm", mixed(), k=k, target="cuda -arch=sm_90")[0]
    assert -(-k // next(find("column_tiles").plans(task)).schedule.tile_width) == passes


def test_the_check_of_a_candidate_runs_its_code_for_equal_values(tmp_path, monkeypatch):
    task, plan = make_task("spmm", UNEVEN, k=12, target="llvm")[0], small()
    measurer, entries = measurer_for(task, tmp_path), _PartBuilder._entries

    def error():
        binary = compile_plan(task.prim_func(), find(plan.strategy), plan, task.target, Variant(12, 4))
        return measurer.measure(Job(plan, [binary])).error

    assert error() is None
    monkeypatch.setattr(
        _PartBuilder,
        "_entries",
        lambda self, leg, value: entries(self, leg, value * (2 if value.source.name == "uniform" else 1)),
    )
    assert "on equal values" in error()

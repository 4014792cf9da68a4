"""Which plans are offered, which are refused and why, and how the work is shared out."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.formats import TwoFourWindows, Windows
from sdtvm.formats.shares import share_out
from sdtvm.formats.swizzled import SwizzledWindows
from sdtvm.matrix import as_matrix
from sdtvm.planning.fit import require_fit
from sdtvm.planning.planner import first_plan
from sdtvm.task import make_task
from sdtvm.testing.awkward import with_lengths
from tests.support.plans import first_guess
from tests.support.tensor_plans import (
    SM_90,
    TENSOR_STRATEGIES,
    allowances,
    block_sparse,
    from_mask,
    offered,
    sample,
    two_in_four,
    with_settings,
)

MIN_PLUS = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
USUAL = {"target": SM_90, "k": 128, **allowances("float16")}


def plans(name, A, op="spmm", **options):
    return sdtvm.plans(op, A, strategy=name, reorder=False, **USUAL | options)


@pytest.mark.parametrize("size", [16, 32, 64, 128])
def test_the_height_of_blocks_is_detected_and_needs_no_finite_x(size):
    first = plans("tensor_tiles", block_sparse(8, 24, size, 0.2), assume_finite=False)[0].representation
    assert (first.height, first.exact) == (size, True)


def test_a_two_four_matrix_is_detected():
    assert plans("two_four", from_mask(two_in_four(256, 512)))[0].representation.height == 128


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (lambda: block_sparse(8, 24, 64, 0.2), {}, "tensor_groups"),
        (lambda: block_sparse(8, 24, 64, 0.2), {"target": "cuda -arch=sm_80"}, "tensor_tiles"),
        (lambda: block_sparse(96, 96, 32, 0.1), {"assume_finite": False}, "tensor_tiles"),
        (lambda: block_sparse(64, 64, 8, 0.1), {}, "tensor_windows"),
        (lambda: from_mask(two_in_four(256, 512)), {"k": 32}, "two_four"),
        (lambda: from_mask(two_in_four(1024, 256)), {"k": 256}, "two_four_groups"),
    ],
)
def test_the_one_that_suits_promises_most_and_an_untuned_build_takes_tensor_cores(make, options, expected):
    assert first_guess("spmm", make(), **USUAL | options).strategy == expected
    assert first_plan(make_task("spmm", make(), **USUAL | options)[0]).strategy in TENSOR_STRATEGIES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: block_sparse(64, 64, 64, 0.25), "tensor_groups"),
        (lambda: from_mask(two_in_four(2048, 2048)), "two_four_groups"),
    ],
)
def test_the_models_know_pruned_weights(make, expected):
    f = sdtvm.build("spmm", make(), **USUAL)
    assert f.plan.strategy == expected
    assert "picked by the models" in f.explain()


SCATTERED = sp.csr_array(with_lengths([20] * 256, 100_000))
GAPPY = from_mask(np.random.default_rng(0).random((64, 64)) < 0.9)


@pytest.mark.parametrize(
    ("name", "A", "options", "reason"),
    [
        ("tensor_windows", SCATTERED, {}, "windows of 8 rows would be 12% full"),
        ("tensor_tiles", SCATTERED, {}, "windows of 16 rows would be 6% full"),
        ("tensor_tiles", GAPPY, {"assume_finite": False}, "100% of them have gaps, which need assume_finite"),
        ("two_four", SCATTERED, {}, "as 2:4, windows of 16 rows would be 3% full"),
        ("two_four", GAPPY, {}, "100.0% of the rows have more than two entries in four"),
        ("two_four", from_mask(np.ones((16, 2))), {}, "needs 4 columns, and the matrix has 2"),
        ("two_four", None, allowances("float32"), "takes float16, bfloat16, float8_e4m3fn, not float32"),
        ("two_four", None, {"dtype": "float8_e4m3fn", "target": "cuda -arch=sm_80"}, "needs sm_89 for FP8"),
        ("two_four_groups", GAPPY, {}, "0 of 64 rows have at least 13 entries, no repeats, and at most two"),
        ("two_four_groups", None, {"assume_finite": False}, "allow that with assume_finite=True"),
        ("two_four_groups", None, {"target": "cuda -arch=sm_89"}, "only sm_90 has"),
        ("tensor_windows", None, {"dtype": "float64"}, "not float64"),
        ("tensor_windows", None, {"dtype": "float32"}, 'allow that with precision="tf32"'),
        ("tensor_windows", None, {"assume_finite": False}, "allow that with assume_finite=True"),
        ("two_four", None, {"assume_finite": False}, "allow that with assume_finite=True"),
        ("tensor_windows", None, {"target": "llvm"}, "sm_80 or later, and the target is llvm"),
        ("tensor_windows", None, {"target": "cuda -arch=sm_75"}, "sm_80 or later"),
        ("tensor_groups", None, {"target": "cuda -arch=sm_80"}, "only sm_90 has, and the target is cuda"),
        ("tensor_groups", None, {"target": "cuda -arch=sm_100"}, "only sm_90 has"),
        ("tensor_groups", None, {"target": "llvm"}, "only sm_90 has, and the target is llvm"),
        ("tensor_groups", None, allowances("float32"), "takes float16, bfloat16, not float32"),
        ("tensor_groups", GAPPY, {"assume_finite": False}, "have gaps, which need assume_finite"),
        ("tensor_windows", None, {"op": MIN_PLUS}, "cannot run min_plus"),
        ("tensor_windows", None, {"op": "spmv", "k": None}, "spmv takes a vector"),
        ("tensor_windows", None, {"k": 8}, "k of 16 or more to pay, and k is 8"),
        ("tensor_windows", None, {"memory_limit": 1000}, "past memory_limit=1,000"),
    ],
)
def test_refusals_give_their_reason(name, A, options, reason):
    with pytest.raises(sdtvm.Refusal, match=reason):
        plans(name, sample(name) if A is None else A, **options)


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({}, allowances("float32"), "not a vector of 8 float32"),
        ({}, {"target": "llvm"}, "needs a GPU"),
        ({}, {"A": SCATTERED}, r"would be \d+% full, and the rows that fit hold 0 of 5,120 entries"),
        ({"least_fill": 0}, {"A": SCATTERED}, "at most 4 times is allowed"),
        ({"stages": 8, "depth": 64}, {}, "8 stages need [0-9,]+ bytes of shared memory"),
        ({"stages": 1}, {}, "stages must be an integer from 2 to 8"),
        ({"height": 4}, {}, "at least 8x16, not 4x"),
        ({"height": 8, "warps_down": 2}, {}, "a warp would multiply 4 rows"),
        ({"warps_down": 1, "height": 128}, {}, "256 totals"),
        ({"width": 64}, {}, "the schedule's tile is 128"),
    ],
)
def test_a_given_plan_that_does_not_fit_is_refused(changes, options, reason):
    plan = with_settings(offered("tensor_windows", "float16", 128)[0], **changes)
    plan = replace(plan, schedule=replace(plan.schedule, slots=4))
    task, _ = make_task("spmm", **{"A": sample("tensor_windows")} | USUAL | options)
    with pytest.raises(sdtvm.Refusal, match=reason):
        require_fit(task, plan)


@pytest.mark.parametrize(
    "layout",
    [Windows(1, 8, 32, 9, 2), TwoFourWindows(1, 32, 64, 9, 2), SwizzledWindows(1, 64, 64, 9)],
    ids=repr,
)
def test_each_entry_is_packed_once_in_the_bytes_that_were_foretold(layout):
    pattern = as_matrix(sample("two_four")).pattern
    rows = np.arange(pattern.rows, dtype=np.int32)
    part = layout.pack(pattern, rows)
    assert sorted(part.entries[part.entries >= 0]) == list(range(pattern.nnz))
    held = sum(array.nbytes for array in part.arrays.values()) + len(part.entries) * (4 + 2)
    assert held == layout.nbytes(pattern, rows, 2)


def test_two_four_will_not_drop_a_third_entry():
    pattern = as_matrix(GAPPY).pattern
    with pytest.raises(sdtvm.Refusal, match="more than two entries"):
        TwoFourWindows(1, 16, 32, 1, 1).pack(pattern, np.arange(64, dtype=np.int32))


@pytest.mark.parametrize("blocks", [1, 7, 100])
def test_no_more_blocks_than_asked_for_get_even_shares_of_every_step(blocks):
    steps = np.random.default_rng(0).integers(0, 6, 3000)
    steps[[5, 6, 2000]] = 900, 400, 3000
    shares = share_out(steps, 1, blocks, 4)
    np.testing.assert_array_equal(
        np.hstack([shares.first_step, steps.sum()]), np.hstack([0, shares.end_step])
    )
    np.testing.assert_array_equal(
        np.hstack([shares.first_window[shares.piece == 0], 3000]),
        np.hstack([0, shares.end_window[shares.piece == 0]]),
    )
    work = shares.end_step - shares.first_step + shares.end_window - shares.first_window
    assert 0.8 * blocks <= len(work) <= blocks
    assert work.max() < 1.6 * work.mean()


def test_one_huge_window_is_not_cut_so_fine_that_adding_up_takes_longest():
    assert len(share_out(np.array([10_000]), 1, 1000, 4).piece) == 100

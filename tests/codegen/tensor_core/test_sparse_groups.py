"""The sparse warpgroup kernel: which rows it takes, its packing, its shapes and its machine code."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.analysis.fours import two_four_rows
from sdtvm.analysis.intake import matrix_of
from sdtvm.compiler.lowering import compile_plan
from sdtvm.formats import TwoFourWindows
from sdtvm.formats.full_windows import FullWindows
from sdtvm.matrix.dtypes import FP8
from sdtvm.parallel import beside
from sdtvm.runtime.binary import Variant
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from tests.support.compare import assert_same, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand
from tests.support.tensor_plans import SM_90, allowances, from_mask, sample, sparse_groups_plan, two_in_four

NAME = "two_four_groups"
in_each_place = pytest.mark.parametrize(
    "gpu", [None, pytest.param(EmulatedGpu(), marks=pytest.mark.slow)], ids=["host", "gpu"]
)


def task_for(k, dtype):
    return make_task("spmm", sample(NAME), target=SM_90, k=k, **allowances(dtype))[0]


@in_each_place
def test_a_row_suits_if_it_is_long_and_has_no_crowded_four_and_no_repeat(gpu):
    rows = [[33, 0, 3, 31], [0, 4, 5, 7], [1, 9], [2, 2, 8, 20], [31, 31, 34], [3, 4, 32, 34], []]
    indptr, indices = np.cumsum([0, *map(len, rows)]), np.concatenate(rows).astype(np.int32)
    pattern = matrix_of(sp.csr_array((np.ones(len(indices)), indices, indptr)), None, gpu=gpu).pattern
    assert np.asarray(two_four_rows(pattern, 3)).tolist() == [0, 5]
    assert np.asarray(two_four_rows(pattern, 0)).tolist() == [0, 2, 5, 6]


@in_each_place
@pytest.mark.parametrize("height", [64, 128])
def test_it_packs_as_its_base_does_where_that_drops_no_four(gpu, height):
    mask = two_in_four(200, 192) & (np.random.default_rng(3).random((200, 192)) < 0.7)
    rows, pattern = np.arange(199, 9, -1, dtype=np.int32), matrix_of(from_mask(mask), None, gpu=gpu).pattern
    layout = FullWindows(1, height, 64, 2)
    part = layout.pack(pattern, beside(pattern.vectors.indptr, rows))
    expected = TwoFourWindows(1, height, 64, 2, 1).pack(pattern.on_host, rows)
    np.testing.assert_array_equal(part.entries, expected.entries)
    for name, array in part.arrays.items():
        np.testing.assert_array_equal(array, expected.arrays[name])
    held = sum(np.asarray(own).nbytes for own in part.arrays.values()) + 6 * len(part.entries)
    assert layout.nbytes(pattern, rows, 2) == held


@pytest.mark.parametrize(
    ("rows", "cols", "k", "shape"),
    [(8192, 256, 256, (128, 128)), (4096, 256, 256, (64, 128)), (8192, 256, 32, (64, 32))],
)
def test_the_first_plan_fills_the_gpu_in_one_wave(rows, cols, k, shape):
    A, options = from_mask(two_in_four(rows, cols)), allowances("float16")
    first = sdtvm.plans("spmm", A, target=SM_90, k=k, strategy=NAME, reorder=False, **options)[0]
    assert (first.representation.height, first.representation.width) == shape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "k", "shape", "changes"),
    [
        ("float16", 256, (128, 128, 128), {"blocks": 1}),
        ("bfloat16", 200, (64, 64, 128), {"stages": 2}),
        ("float16", 67, (128, 256, 64), {"producers": 2}),
        (FP8, 144, (128, 128, 128), {"blocks": 1}),
        (FP8, 42, (64, 256, 32), {"blocks": 2, "stages": 2}),
    ],
)
def test_a_ring_runs_on_across_windows(backend, dtype, k, shape, changes):
    A, plan = sample(NAME), sparse_groups_plan(task_for(k, dtype), *shape, **changes)
    X, kernel = operand(A, k), backend.build("spmm", A, k=k, plan=plan, **allowances(dtype))
    expected = reference(A, X).astype(kernel.result_dtype).astype(np.float64)
    for result in backend.results(kernel, X.astype(dtype)):
        assert_same(result, expected, kernel.result_dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "shape"), [("float16", (128, 128, 128)), (FP8, (128, 128, 128)), (FP8, (128, 256, 64))]
)
def test_the_products_overlap_and_nothing_spills(dtype, shape):
    task = task_for(256, dtype)
    plan = sparse_groups_plan(task, *shape)
    binary = compile_plan(task.prim_func(), find(NAME), plan, task.target, Variant(256, 8))
    assert re.search(r"\b0 bytes stack frame, 0 bytes spill stores", binary.log), binary.log
    assert "wgmma" not in binary.log, binary.log  # ptxas says so when it serialises them

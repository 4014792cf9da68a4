"""Padded bins: a part for long rows, and the matrices that padding would push out of L2."""

from dataclasses import replace

import pytest

import sdtvm
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.tensor_plans import SM_90


def with_long_rows(A):
    plans = sdtvm.plans("spmv", A, target=SM_90, strategy="padded_bins", reorder=False)
    return [plan for plan in plans if "long_rows" in plan.representation]


def test_only_a_row_that_a_deep_block_holds_gets_one():
    assert not with_long_rows(with_lengths([2000] + [2] * 9000, 3000))
    assert not with_long_rows(with_lengths([13_000] + [2] * 9000, 14_000))


@pytest.mark.usefixtures("any_padding")
@pytest.mark.parametrize("other", [[0, 3, 1024, 2049, 3000, 9000], [5], [3000]])
def test_the_plan_serves_rows_on_either_side_of_its_limits(backend, other):
    (plan,) = with_long_rows(with_lengths([4000] + [4] * 500, 5000))
    assert plan.representation.long_per_lane * plan.schedule.slots == 4096
    x = operand(A := with_lengths(other, 9000), 1)[:, 0]
    for result in backend.results(backend.build("spmv", A, plan=plan), x):
        assert_same(result, reference(A, x))


@pytest.mark.parametrize(
    ("length", "cache_bytes", "is_offered"), [(9, 1 << 20, False), (9, 1 << 22, True), (16, 1 << 20, True)]
)
def test_it_withdraws_where_padding_would_overflow_the_cache(length, cache_bytes, is_offered):
    task, _ = make_task("spmv", with_lengths([length] * (72_000 // length), 100), target=SM_90)
    smaller = replace(task, remote=replace(task.limits, cache_bytes=cache_bytes))
    assert (find("padded_bins").promise(smaller) > 0) == is_offered

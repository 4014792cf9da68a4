"""Balanced panels: their layout, their balance, and teams of every size."""

import numpy as np
import pytest

import sdtvm
from sdtvm.formats import BalancedPanels
from sdtvm.matrix import Pattern, as_matrix
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.testing.awkward import whole_numbers, with_lengths
from tests.formats.test_formats import EXAMPLE, all_rows, drawn
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand


def plan_of(height, tiling):
    settings = Settings(height=height, slice_slots=32 // tiling.column_lanes, wave=2)
    return Plan("balanced_panels", settings, tiling, Hardware(4, ahead=True))


def test_example():
    letters, arrays, _ = drawn(BalancedPanels(4, height=2, slice_slots=2, wave=1, run=1))
    assert (letters, arrays["starts"]) == ("a--cd-e-" + "b---f-g-", [0, 2, 4])
    assert [(panel, team & 0xFFFF) for panel, team in arrays["teams"]] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [word >> 3 for word in arrays["masked_columns"]] == [0, 1, 0, 1, 2, 0, 2, 3]
    assert [word >> 1 & 3 for word in arrays["masked_columns"]] == [1, 2, 1, 1, 1, 0, 1, 1]


def test_blocks_fill_whole_waves_with_like_work():
    pattern = as_matrix(with_lengths(np.linspace(10, 150, 900).astype(int), 400)).pattern
    part = BalancedPanels(128, 1, 4, wave=7).pack(pattern, all_rows(pattern))
    assert len(part.work) == 14
    assert part.work.max() < 1.3 * part.work.mean()


def test_long_rows_that_lie_together_are_spread_over_the_blocks():
    pattern = as_matrix(with_lengths([400] * 16 + [3] * 100, 400)).pattern
    part = BalancedPanels(32, 1, 4, wave=16).pack(pattern, all_rows(pattern))
    assert part.work.max() < 2 * part.work.mean()


def test_a_small_matrix_takes_less_than_a_wave():
    pattern = as_matrix(with_lengths([10] * 200, 200)).pattern
    assert len(BalancedPanels(128, 1, 4, wave=132).pack(pattern, all_rows(pattern)).work) < 10


def test_what_does_not_fit_is_refused():
    with pytest.raises(sdtvm.Refusal, match="whole matrix, not 2 of its 4 rows"):
        BalancedPanels(4, 2, 2, 1).nbytes(EXAMPLE, all_rows(EXAMPLE)[:2], 4)
    wide = Pattern((1, 2**26 + 1), np.int32([0, 1]), np.int32([2**26]))
    with pytest.raises(sdtvm.Refusal, match="4 rows hold 67,108,864 columns"):
        BalancedPanels(4, 4, 2, 1).nbytes(wide, all_rows(wide), 4)
    plan = plan_of(8, Tiling(128, 8, 4, 2))
    with pytest.raises(sdtvm.Refusal, match="264,192 bytes of shared memory"):
        sdtvm.build("spmm", with_lengths([9] * 8, 9), k=64, target="cuda -arch=sm_90", plan=plan)


@pytest.mark.usefixtures("any_padding")
@pytest.mark.parametrize(
    ("height", "tiling", "k"),
    [(4, Tiling(64, 2, 4), 8), pytest.param(1, Tiling(64, 4, 2, 2), 22, marks=pytest.mark.slow)],
)
def test_teams_of_every_size(backend, height, tiling, k):
    A = with_lengths(np.repeat([0, 1, 9, 30, 60, 2, 400, 3, 130, 20, 0], height)[:-1], 400)
    A.data = whole_numbers(A.nnz)
    layout, pattern = BalancedPanels(64, height, 8, 2), as_matrix(A).pattern
    sizes = layout.pack(pattern, all_rows(pattern)).arrays["teams"][:, 1] >> 16
    assert set(np.digitize(sizes, [1, 2, 17])) == {0, 1, 2, 3}  # padding, alone, in one stage, and in two

    X = operand(A, k)
    X[:1] = np.inf  # the column of padding
    for result in backend.results(backend.build("spmm", A, k=k, plan=plan_of(height, tiling)), X):
        with np.errstate(invalid="ignore"):
            assert_same(result, reference(A, X))

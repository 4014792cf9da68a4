"""The table that divides plain CSR among blocks."""

import numpy as np
import pytest

from sdtvm.formats import BalancedCsr
from sdtvm.machine.target import as_target
from sdtvm.matrix import as_matrix
from sdtvm.strategy.quick import product_plan
from sdtvm.testing.awkward import with_lengths


def table_of(place, lengths, slots, per_lane):
    pattern = place.pattern(as_matrix(with_lengths(lengths, 4)).pattern)
    with place.downloads() as sizes:
        part = BalancedCsr(slots, per_lane, grain=1 << 20).pack(pattern, None)
    assert not sizes
    assert part.arrays["columns"] is pattern.vectors.indices
    return np.asarray(part.arrays["shares"]).reshape(-1, 4).T


def test_the_docstrings_example(place):
    first_row, first_piece, pieces, piece_length = table_of(place, [2, 1, 4, 0], slots=2, per_lane=1)
    assert first_row.tolist() == [0, 1, 1, 2, 2, 3, 4]
    assert pieces.tolist() == [1, 1, 1, 2, 2, 1, 1]
    assert (first_piece[3:5].tolist(), piece_length[3:5].tolist()) == ([3, 3], [2, 2])


@pytest.mark.parametrize("scale", [0.3, 5, 200])
def test_no_block_has_more_rows_than_slots_or_three_shares_of_entries(place, scale):
    lengths = np.minimum(np.random.default_rng(0).pareto(1.1, 100) * scale, 1000).astype(int)
    first_row, _, pieces, piece_length = table_of(place, lengths, slots=8, per_lane=4)
    is_cut, starts = pieces[:-1] > 1, np.cumsum([0, *lengths])[first_row]
    assert np.diff(first_row).max() <= 8
    assert np.where(is_cut, piece_length[:-1], np.diff(starts)).max() <= 3 * 8 * 4


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
def test_all_widths_share_a_few_plans(target):
    machine = as_target(target)
    assert len({product_plan(k, np.dtype(np.float32), machine) for k in range(1, 600)}) <= 13

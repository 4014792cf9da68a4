"""Equal shares with flags: their layout, and rows that cross slots and blocks."""

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.formats import Flagged
from sdtvm.formats.flagged import CONTINUES, NO_COLUMN
from sdtvm.matrix import as_matrix
from sdtvm.strategy import Plan, Settings, Tiling
from sdtvm.testing.awkward import with_lengths
from tests.formats.test_formats import EXAMPLE, all_rows, drawn
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.tensor_plans import SM_90

on_a_gpu = pytest.mark.parametrize("backend", ["emulated", "real_gpu"], indirect=True)


def plan_of(tiling, run=1, by_column=False):
    return Plan("nonzero_split", Settings(entries_per_lane=8, run=run, by_column=by_column), tiling)


def test_example():
    letters, arrays, _ = drawn(Flagged(2, 4))
    assert letters == "abcdefg-"
    assert [word & NO_COLUMN for word in arrays["columns"]] == [0, 2, 1, 0, 1, 2, 3, NO_COLUMN]
    assert [place for place, word in enumerate(arrays["columns"]) if word < 0] == [2, 3, 7]
    assert arrays["slots"] == [0, 1, 1, 0, 2, 1, 0, CONTINUES]


def test_blocks_that_read_the_same_part_of_x_run_together():
    """One row of 16 entries, and then one row for each of its columns, which all share a 17th."""
    A = sp.csr_array(np.block([[np.ones(16), 0], [np.eye(16), np.ones((16, 1))]]))
    pattern = as_matrix(A).pattern
    part = Flagged(2, 4, by_column=True).pack(pattern, all_rows(pattern))
    assert part.arrays["order"].tolist() == [0, 2, 3, 1, 4, 5]


def test_what_does_not_fit_is_refused():
    with pytest.raises(sdtvm.Refusal, match="whole matrix, not 2 of its 4 rows"):
        Flagged(2, 4).nbytes(EXAMPLE, all_rows(EXAMPLE)[:2], 4)
    A = with_lengths([9] * 8, 9)
    with pytest.raises(sdtvm.Refusal, match="needs a GPU"):
        sdtvm.build("spmm", A, k=64, target="llvm", strategy="nonzero_split")
    with pytest.raises(sdtvm.Refusal, match="65,536 bytes of shared memory"):
        sdtvm.build("spmm", A, k=128, target=SM_90, plan=plan_of(Tiling(128, 8, 4, 4)))


@on_a_gpu
@pytest.mark.usefixtures("any_padding")
@pytest.mark.parametrize(
    ("tiling", "run", "k"),
    [(Tiling(8, 4, 2), 1, 14), pytest.param(Tiling(16, 2, 4, 2), 2, 20, marks=pytest.mark.slow)],
)
def test_rows_that_end_anywhere(backend, tiling, run, k):
    """In a slot, a block or a later one, and after more blocks than a block has slots."""
    chance = np.random.default_rng(0)
    for by_column in (False, True) * 2:
        lengths = chance.choice([0, 1, 2, 7, 8, 30, 64, 150, 2500], 40, p=[0.12] * 8 + [0.04])
        X = operand(A := with_lengths(lengths, 2500), k)
        for result in backend.results(backend.build("spmm", A, k=k, plan=plan_of(tiling, run, by_column)), X):
            assert_same(result, reference(A, X))

"""The formats that hold all rows of a matrix or none."""

import pytest

from sdtvm.formats import BalancedPanels, Flagged
from sdtvm.matrix import as_matrix
from sdtvm.testing.awkward import AWKWARD
from tests.formats.test_formats import all_rows

LAYOUTS = [
    BalancedPanels(16, 4, 4, 3),
    BalancedPanels(2, 1, 1, 1, run=2, head=2),
    Flagged(16, 8, wave=3),
    Flagged(2, 4, run=4),
    Flagged(4, 4, by_column=True),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", AWKWARD)
def test_every_entry_lies_in_one_place_and_the_size_is_known_beforehand(layout, name):
    pattern = as_matrix(AWKWARD[name]()).pattern
    part = layout.pack(pattern, rows := all_rows(pattern))
    assert sorted(part.entries[part.entries >= 0]) == list(range(pattern.nnz))
    held = 8 * len(part.entries) + sum(array.nbytes for array in part.arrays.values())
    assert held == layout.nbytes(pattern, rows, 4)

"""Comparing two large products."""

import numpy as np

from sdtvm.baselines.numerics import COMPARED, differing_rows, differing_samples
from tests.support.memory import traced


def test_every_row_is_compared_without_a_copy_of_the_product():
    ours = np.full((COMPARED // 4 + 1, 32), -2, np.float32)
    theirs = ours.copy()
    theirs[[0, COMPARED // 32, -1], 5] = 0, np.nan, 1
    rows, peak = traced(lambda: differing_rows(theirs, ours, np.zeros(len(ours), np.float32)))
    assert rows == 3
    assert peak < ours.nbytes / 2
    assert differing_samples(theirs.ravel(), ours.ravel(), 0) == 3

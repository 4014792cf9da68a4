"""The measure of how the host's work grows."""

import os
import re

import numpy as np
import pytest

from benchmarks.scaling import cost, scaling

pytestmark = pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux")


def test_each_peak_is_the_steps_own():
    for megabytes in (200, 20):
        assert cost(lambda count=megabytes << 20: np.ones(count, np.uint8))[1] >> 20 == pytest.approx(
            megabytes, abs=4
        )


@pytest.mark.slow
def test_every_step_is_measured_on_each_matrix(monkeypatch):
    monkeypatch.setattr("benchmarks.scaling._RUNS", 1)
    found = list(scaling(sizes=(60_000,), rows=1 << 20))
    figures, builds = found[:8], found[8:]
    assert [re.match(r"\w+", what)[0] for what, _ in figures] == ["Read", "Features", "Pack", "Export"] * 2
    assert all(figure.endswith("bytes an entry") for _, figure in figures), figures
    assert [what.split()[0] for what, _ in builds] == ["SciPy's"] + ["Build"] * 8
    assert all(figure.endswith(" MB") for _, figure in builds), builds

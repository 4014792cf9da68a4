import pytest

import sdtvm
from benchmarks.matmul import matmul_rows, matmul_summary
from sdtvm.testing.awkward import even


def test_both_sides_are_checked_and_timed(monkeypatch):
    (row,) = matmul_rows("even", even().copy(), 32, on_gpu=False, seconds=0)
    assert float(row["sdtvm_us"]) > 0 < float(row["baseline_us"])
    monkeypatch.setattr(sdtvm, "matmul", lambda A, X: A @ X + 1)
    with pytest.raises(sdtvm.Error, match="wrong product for even"):
        next(matmul_rows("even", even().copy(), 32, on_gpu=False))


def test_the_mean_is_geometric():
    rows = [{"indices": "int32", "sdtvm_us": "2", "baseline_us": theirs} for theirs in ("1", "16")]
    assert "2.00x SciPy in the geometric mean, 0.50x at worst, and faster on 1 of 2" in matmul_summary(
        rows, "SciPy"
    )

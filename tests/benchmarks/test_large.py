from functools import partial

import pytest

pytest.importorskip("torch")

from benchmarks.bounds import busiest_units
from benchmarks.harness import Harness
from benchmarks.large import LargeComparison, LargeResult, Width, large_report, large_rows
from sdtvm.baselines.numerics import Numerics
from sdtvm.plan import Plan, Settings, Tiling
from sdtvm.testing.generate import rmat
from tests.support.manual import data_columns

PLAN = Plan("lanes", Settings(), Tiling(32), reorder=True).to_json()


def result(name, *microseconds):
    times = zip((1, 32), microseconds, strict=True)
    widths = [Width(k, PLAN, us, us / 2, 0.1, ("L2", 70), opponents={"a": 8, "b": 16}) for k, us in times]
    return LargeResult(name, 9, widths)


def test_the_report_gives_each_matrix_and_the_mean_over_the_best_baseline():
    lines = large_report([result("one", 1, 8), result("two", 4, 2)]).splitlines()
    assert lines[2:6] == [
        "| one | 8.00x | 1.00x |",
        "| two | 2.00x | 4.00x |",
        "| Mean | 4.00x | 2.00x |",
        "| Worst | 2.00x | 1.00x |",
    ]
    assert "| two | 9 | 32 | lanes, reordered | 2.0 | 4.00 | 8.00 | a | 100 | L2 | 70 |" in lines


def test_the_manual_s_data_has_the_columns_that_are_written():
    written = list(large_rows([result("one", 1, 8)])[0])
    assert [*data_columns("large"), "busiest_unit", "percent_of_its_peak"] == written  # those need --profile


def test_each_product_has_its_busiest_unit():
    figures = [(0, "gather_rows", "lts", 99), (1, "tiles", "lts", 40), (1, "tiles", "l1tex", 60.5)]
    lines = [
        f'"{launch}","sdtvm_{kernel}","{unit}__throughput.avg.pct_of_peak_sustained_elapsed","{percent}"'
        for launch, kernel, unit, percent in [*figures, (2, "tiles", "lts", 7)]
    ]
    output = "\n".join(["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Value"', *lines])
    assert busiest_units(output) == [("L1 and shared memory", 60.5), ("L2", 7)]


def test_a_matrix_is_generated_once_and_timed_at_each_width(gpu, tmp_path):
    comparison = LargeComparison(Numerics(), (1, 8), tmp_path)
    for load in (partial(rmat, 8), None):
        found = comparison.run("graph", load, Harness(None, None))
        assert [own.k for own in found.widths if own.opponents and own.weighted > 0] == [1, 8]

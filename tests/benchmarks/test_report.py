import json
from dataclasses import replace

import pytest
import scipy.sparse as sp

from benchmarks.__main__ import app
from benchmarks.report import report, speed_rows
from benchmarks.results import tsv
from benchmarks.speed import Result
from sdtvm.testing.awkward import even
from tests.support.manual import data_columns
from tests.support.plans import three_parts


def result(matrix, tuned, **baselines):
    plan = three_parts().to_json()
    return Result(
        "real",
        matrix,
        9,
        32,
        plan,
        tuned,
        2 * tuned,
        1.0,
        0.0,
        1.5,
        [],
        0.5,
        opponents=baselines,
        default="usual",
    )


def test_the_headline_is_the_geometric_mean_over_the_best_baseline():
    slow = result("b|c", 10.0, usual=20.0, other=5.0)
    slow.failures["third"] = "out of memory"
    text = report([result("a", 1.0, usual=8.0, other=9.0), slow])
    for line in (
        "| Tuned, over the best | 2.00x |",
        "| Tuned, over the default | 4.00x |",
        "| Untuned, over the best | 1.00x |",
        "| Tuned, worst case | 0.50x |",
        "| Tuned, wins | 1 of 2 |",
        r"| b\|c | 32 | hybrid | 10.0 | 0.50 | 0.25 | other |",
        "- third: out of memory (b|c k=32)",
    ):
        assert line in text.splitlines()


def test_the_best_baseline_is_chosen_again_for_interleaved_calls():
    timed = result("a", 1.0, usual=8.0, overlapping=2.0)
    timed.interleaved, timed.untuned_interleaved = 2.0, 3.0
    timed.opponents_interleaved = {"usual": 9.0, "overlapping": 12.0}
    assert {
        "| Tuned, over the best | 2.00x |",
        "| Tuned, interleaved, over the best | 4.50x |",
        "| Untuned, interleaved, over the best | 3.00x |",
    } <= {*report([timed]).splitlines()}


def test_only_the_set_up_beyond_the_baseline_s_must_be_repaid():
    timed = result("a", 250_000.0, usual=500_000.0)
    timed.preprocessing_seconds["usual"] = 0.25
    assert {
        "| Median preprocessing of the best baseline, ms | 250.00 |",
        "| Median calls that repay tuning and build | 3 |",
        "| Median calls that repay an untuned build | never |",
    } <= {*report([timed]).splitlines()}


def test_references_stand_beside_the_result_and_outside_the_best():
    weights = result("a", 2.0, usual=8.0)
    weights.references["dense"] = 1.0
    lines = report([weights]).splitlines()
    assert "| Tuned, over the best | 4.00x |" in lines
    assert lines[-3].endswith("| best_baseline | over_dense |")
    assert lines[-1] == "| a | 32 | hybrid | 2.0 | 4.00 | 2.00 | usual | 0.50 |"


def test_pruned_weights_meet_each_block_format_at_its_best_size():
    timed = result("a", 2.0, usual=1.0, BLOCKED_ELL_16x16=8.0, BLOCKED_ELL_32x32=6.0, BSR_2x2=20.0)
    (row,) = speed_rows([replace(timed, suite="weights", references={"dense": 5.0})])
    assert (row["over_dense"], row["untuned_over_dense"]) == ("2.50", "1.25")
    assert (row["over_blocked_ell"], row["untuned_over_blocked_ell"], row["over_bsr"]) == (
        "3.00",
        "1.50",
        "10.00",
    )


def test_a_data_file_has_its_setting_and_only_the_columns_with_a_figure():
    rows = [{"matrix": "a", "unmeasured": "", "us": "1.0"}, {"matrix": "b", "speedup": "2.00"}]
    assert tsv({"gpu": "a\ncard"}, rows) == "# gpu: a card\nmatrix\tus\tspeedup\na\t1.0\t\nb\t\t2.00\n"


def test_tasks_without_a_baseline_or_a_default_stay_out_of_those_means():
    alone, no_default = (replace(r, default="") for r in (result("alone", 1.0), result("b", 1.0, other=3.0)))
    lines = report([alone, no_default]).splitlines()
    assert {"| Tuned, wins | 1 of 1 |", "| alone | 32 | hybrid | 1.0 |  |  |  |"} <= {*lines}
    assert not [line for line in lines if "over the default" in line]
    assert "| alone | 32 | hybrid | 1.0 |" in report([alone])


@pytest.mark.parametrize("name", ["real", "sddmm", "weights_float16_finite"])
def test_the_manual_s_data_has_the_columns_that_are_written(name):
    timed = replace(result("a", 1.0, usual=2.0), suite="weights", k=1)
    timed.references.update(dense=1.0, semi_structured=1.0)
    (row,) = speed_rows([timed])
    shown = data_columns(name)
    assert shown == [column for column in row if column in shown]


@pytest.mark.slow
def test_the_command_writes_json_and_a_table_for_each_setting(tmp_path):
    sp.save_npz(tmp_path / "even.npz", even())
    command = ["speed", str(tmp_path), "-k", "8", "--max-trials", "1", "--out", str(tmp_path)]
    for options in ([], ["--dtype", "bfloat16", "--assume-finite", "--target", "llvm"]):
        app([*command, *options], standalone_mode=False)
    full, half = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("real", "real_bfloat16_finite")
    )
    for (row,) in (full["results"], half["results"]):
        assert (row["matrix"], row["k"], len(row["trials"])) == ("even", 8, 1)
        assert row["tuned"] > 0 < row["opponents"][row["default"]]
    assert "| even |" in (tmp_path / "real.md").read_text()
    assert (tmp_path / "real.tsv").read_text().splitlines()[2].startswith("even\t8\t")
    assert "opponents: in float32" in (tmp_path / "real_bfloat16_finite.md").read_text()

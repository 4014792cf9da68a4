"""The IR after each pass."""

from dataclasses import replace

import pytest

import sdtvm
from sdtvm.report.pipeline import pipeline
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed
from tests.support.plans import three_parts
from tests.support.tensor_plans import allowances, sample

GPU = "cuda -arch=sm_90"


def text_of(stage):
    return "\n".join(line for line, _ in stage.lines)


def written_by(stage):
    return "\n".join(line for line, is_new in stage.lines if is_new)


def test_the_stages_are_the_real_passes_and_the_source_is_the_kernel_s():
    options, plan = {"target": GPU, "k": 8, "epilogue": "relu"}, replace(three_parts(), reorder=True)
    found = pipeline(make_task("spmm", mixed(), **options)[0], plan)
    stages = {stage.name: stage for stage in found.stages}
    assert list(stages)[:5] == [
        "the operator",
        "fuse_epilogue",
        "restore_rows",
        "decompose_format",
        "map_to_grid",
    ]
    assert list(stages)[-4:] == ["fuse_parts", "anchor_gathers", "mark_streams", "take_x_last"]
    assert all(stage.about for stage in found.stages)
    assert "blockIdx.x" not in text_of(stages["decompose_format"])
    assert "blockIdx.x" in written_by(stages["map_to_grid"])
    assert "T.Select(y > " in written_by(stages["fuse_epilogue"])
    assert "indptr" not in written_by(stages["fuse_epilogue"])
    assert list(found.sources.values()) == [sdtvm.build("spmm", mixed(), plan=plan, **options).source]
    assert not found.note


def test_sddmm_has_passes_of_its_own():
    task = make_task("sddmm", mixed(), target="llvm", k=8)[0]
    names = [stage.name for stage in pipeline(task, three_parts()).stages]
    assert names == ["the operator", "decompose_samples", "vectorize_dots", "balance_threads"]


@pytest.mark.parametrize(
    ("op", "A", "name", "options", "stage"),
    [
        (
            "spmm",
            sample("tensor_tiles"),
            "tensor_tiles",
            {"dtype": "float16", **allowances("float16")},
            "insert_part",
        ),
        ("spgemm", mixed(), "dense_band", {"B": mixed().T, "target": "llvm"}, "values"),
    ],
)
def test_what_is_written_directly_is_said_to_be(op, A, name, options, stage):
    task = make_task(op, A, **{"target": GPU} | options)[0]
    found = pipeline(task, next(iter(find(name).plans(task))))
    assert "written directly" in found.note
    assert stage in [own.name for own in found.stages if own.lines]


def test_a_product_s_operator_keeps_its_indices():
    task = make_task("spgemm", mixed(), B=mixed().T, target="llvm")[0]
    operator = pipeline(task, next(iter(find("dense_band").plans(task)))).stages[0]
    assert "a_values[a] * b_values[b]" in text_of(operator)


def test_a_strategy_s_change_outside_any_pass_is_a_stage(monkeypatch):
    unsigned = type(find("hybrid")).lower

    def lower(*arguments):
        mod = unsigned(*arguments)
        return type(mod)({"main": mod["main"].with_attr("signed_by", "its author")})

    monkeypatch.setattr(type(find("hybrid")), "lower", lower)
    last = pipeline(make_task("spmm", mixed(), target="llvm", k=8)[0], three_parts()).stages[-1]
    assert last.name == "the strategy's own code"
    assert "its author" in written_by(last)

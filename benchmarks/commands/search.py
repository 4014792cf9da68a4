"""The commands that study the search for a plan."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.commands.options import (
    WIDTHS,
    DtypeOption,
    FiniteOption,
    FolderArgument,
    LargeOption,
    OnlyOption,
    OutOption,
    PrecisionOption,
    WeightsOption,
    WidthsOption,
    suite_of,
)
from benchmarks.proposals import converse, proposal_report, proposal_rows
from benchmarks.reach import left_out
from benchmarks.reach_report import reach_report
from benchmarks.results import machine_setting, write
from benchmarks.survey import Survey, SurveyResult
from benchmarks.survey_report import survey_report
from sdtvm.baselines.numerics import Numerics
from sdtvm.cli.options import TargetOption
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.machine.target import as_target
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.processes.runner import LocalRunner

app = typer.Typer()


@app.command()
def strategies(
    folder: FolderArgument = None,
    large: LargeOption = False,
    weights: WeightsOption = False,
    only: OnlyOption = None,
    k: WidthsOption = None,
    dtype: DtypeOption = "float32",
    precision: PrecisionOption = None,
    assume_finite: FiniteOption = False,
    max_trials: Annotated[int, typer.Option(min=1, help="For each strategy.")] = 4,
    rounds: Annotated[int, typer.Option(min=1, help="How often each winner is timed afresh.")] = 3,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Tune each strategy alone, and with reordering, to show which idea wins where."""
    machine, numerics = as_target(target), Numerics(dtype, precision, assume_finite)
    name, loaders = suite_of(folder, large, weights, only)
    name = numerics.label(f"strategies_{name}")
    setting = machine_setting(machine) | asdict(numerics) | {"max_trials": max_trials, "rounds": rounds}
    results: list[SurveyResult] = []
    with LocalBuilder() as builder, LocalRunner() as runner:
        survey = Survey(machine, numerics, builder, runner, max_trials, rounds)
        for matrix, load in loaders.items():
            for result in survey.run(matrix, load(), k or WIDTHS):
                results.append(result)
                print(f"{matrix} k={result.k}: done", file=sys.stderr)
                text = write(out, name, setting, list(map(asdict, results)), survey_report(results))
    print(text)


@app.command()
def reach(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="From `sdtvm collect`.")],
    by_device: Annotated[bool, typer.Option(help="Leave out each device, and not each family.")] = False,
    out: OutOption = Path("results"),
) -> None:
    """Replay the searches on stored measurements, with each family in turn left out of training."""
    tasks = [task for file in files for task in read_measurements(file)]
    devices = sorted({task.limits.model for task in tasks})
    if len(devices if by_device else {task.family for task in tasks}) < 2:
        raise typer.BadParameter(f"it needs tasks of two {'devices' if by_device else 'families'} or more")
    scores, setting = list(left_out(tasks, by_device)), {"device": " and ".join(devices)}
    name = f"reach_{files[0].name.partition('.')[0]}" + "_by_device" * by_device
    print(write(out, name, setting, list(map(asdict, scores)), reach_report(scores)))


@app.command()
def proposals(
    folder: FolderArgument,
    task: Annotated[
        list[str], typer.Option(help="matrix:1 for SpMV, matrix:k or matrix:spgemm; repeatable.")
    ],
    model: Annotated[str | None, typer.Option(help="A model to ask, in place of --replies.")] = None,
    replies: Annotated[Path, typer.Option(help="The folder of each task's matrix-k.jsonl.")] = Path(
        "replies"
    ),
    max_trials: int = 64,
    rounds: int = 4,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Search the library on each task, and then try a model's proposals against its best."""
    machine, outcomes = as_target(target), {}
    for name in task:
        matrix, _, width = name.rpartition(":")
        if not (width == "spgemm" or width.isdecimal()):
            raise typer.BadParameter(f"a task is matrix:k or matrix:spgemm, not {name!r}")
        op = {"spgemm": "spgemm", "1": "spmv"}.get(width, "spmm")
        (load,) = suite_of(folder, False, False, [matrix])[1].values()
        options = {"target": machine, "k": int(width) if op == "spmm" else None}
        work_dir = out / "proposals" / f"{matrix}-{width}"
        source = model or replies / f"{work_dir.name}.jsonl"
        outcomes[name] = converse(op, load(), work_dir, source, max_trials, rounds, **options)
    results = {name: asdict(outcome) for name, outcome in outcomes.items()}
    tables, rows = proposal_report(outcomes), proposal_rows(outcomes)
    print(write(out, f"{machine.kind}-proposals", machine_setting(machine), results, tables, rows))

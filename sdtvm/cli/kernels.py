"""From a matrix file to its kernel: inspect, tune and export."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import sdtvm
from sdtvm.cli.options import JsonOption, TargetOption, aligned, show
from sdtvm.errors import InputError

FileArgument = Annotated[Path, typer.Argument(help="A matrix file.")]
OperatorOption = Annotated[
    str | None, typer.Option(help="spmv, spmm, sddmm or spgemm. By default spmm, or spmv for -k 1.")
]
WidthOption = Annotated[int | None, typer.Option("-k", help="The dense width. By default 32.")]
DtypeOption = Annotated[str, typer.Option(help="float32, float64, float16 or bfloat16.")]
WorkDirOption = Annotated[Path | None, typer.Option(help="The folder that keeps a session's trials.")]


def inspect(
    file: FileArgument,
    op: OperatorOption = None,
    k: WidthOption = None,
    dtype: DtypeOption = "float32",
    target: TargetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a matrix's features, and which strategies fit it, the likeliest first. Nothing is measured."""
    arguments = _arguments(file, op, k, dtype, target)
    with _working("analysing"):
        from sdtvm.task import make_task
        from sdtvm.tuning.planner import Planner
        from sdtvm.tuning.space import TaskSpace

        task = make_task(**arguments)[0]
        planner = Planner(space := TaskSpace(task))
        branches = planner.energies(reordered=False)
        fitting = [branch.strategy for branch in branches if space.has_plans(branch)]
        refused = {b.strategy: space.reason(b) for b in branches if b.strategy not in fitting}
        facts = _facts(file, task, planner.first_plan)
    features = {name: f"{value:,.7g}" for name, value in task.features.items()}
    show(
        as_json,
        facts | {"features": task.features, "fitting": fitting, "refused": refused},
        [
            *aligned(_summary(facts, planner.first_plan) | {"fitting": ", ".join(fitting)}),
            "\nRefused:",
            *aligned(refused, "  "),
            "\nFeatures:",
            *aligned(features, "  "),
        ],
    )


def tune(
    file: FileArgument,
    op: OperatorOption = None,
    k: WidthOption = None,
    dtype: DtypeOption = "float32",
    target: TargetOption = None,
    max_trials: Annotated[int, typer.Option(help="Those resumed from --work-dir count.")] = 32,
    timeout: Annotated[float | None, typer.Option(help="Begin no trial after so many seconds.")] = None,
    work_dir: WorkDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the likeliest plans, and record the best for later builds and exports."""
    arguments = _arguments(file, op, k, dtype, target)
    from sdtvm.tuning.progress import duration
    from sdtvm.tuning.records import Record

    session = sdtvm.tune(**arguments, max_trials=max_trials, timeout=timeout, work_dir=work_dir)
    record, facts = Record.of(session), _facts(file, session.task, session.best)
    failed = sum(trial.error is not None for trial in session.trials)
    figures = {
        "trials": record.trials,
        "failed_trials": failed,
        "tuning_seconds": record.tuning_seconds,
        "seconds": record.best.seconds,
        "untuned_seconds": record.untuned_seconds,
        "repaying_calls": record.repaying_calls,
    }
    untuned = f", against {duration(record.untuned_seconds)} untuned" if record.untuned_seconds else ""
    rows = {
        "trials": f"{record.trials} in {duration(record.tuning_seconds)}, of which {failed} failed",
        "a call": duration(record.best.seconds or 0) + untuned,
    }
    if record.repaying_calls:
        rows["repaid by"] = f"{record.repaying_calls:,} calls"
    show(as_json, facts | figures, aligned(_summary(facts, session.best) | rows))


def export(
    file: FileArgument,
    out: Annotated[Path, typer.Argument(help="The file to write, for sdtvm.load or the C API.")],
    op: OperatorOption = None,
    k: WidthOption = None,
    dtype: DtypeOption = "float32",
    target: TargetOption = None,
    transpose: Annotated[bool, typer.Option(help="Include the transpose's kernel.")] = False,
    work_dir: WorkDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a matrix's kernel to one file, with the tuned plan if there is one."""
    if transpose and op in ("sddmm", "spgemm"):
        raise InputError(f"{op} has no transpose; leave --transpose out")
    if out.exists() and file.exists() and out.samefile(file):
        raise InputError(f"the export would replace the matrix {file}; name another file")
    arguments = _arguments(file, op, k, dtype, target)
    with _working("compiling"):
        kernel = sdtvm.build(**arguments, work_dir=work_dir)
        kernel.export(out, **{"transpose": True} if transpose else {})
    facts, choice, size = _facts(file, kernel._task, kernel.plan), kernel._choice, out.stat().st_size
    show(
        as_json,
        facts | {"tuned": choice.record is not None, "export": str(out), "bytes": size},
        aligned(_summary(facts, kernel.plan) | {"it was": choice.origin, "wrote": f"{out}, {size:,} bytes"}),
    )


def _arguments(file: Path, op: str | None, k: int | None, dtype: str, target: str | None) -> dict[str, Any]:
    """For `build` and `tune`. SpGEMM's B is A, or if that is not square its transpose."""
    with _working("reading"):
        A = sdtvm.read_matrix(file)
    arguments = {"op": op or ("spmv" if k == 1 else "spmm"), "A": A, "k": k, "dtype": dtype, "target": target}
    return arguments | ({"B": A.T} if op == "spgemm" and A.shape[0] != A.shape[1] else {})


def _facts(file: Path, task: Any, plan: sdtvm.Plan) -> dict[str, Any]:
    return {
        "file": str(file),
        "shape": task.pattern.shape,
        "entries": task.pattern.nnz,
        "operator": task.operator.name,
        "k": task.k if 2 in task.operator.ranks else None,
        "dtype": task.dtype.name,
        "target": str(task.target),
        "plan": json.loads(plan.to_json()),
    }


def _summary(facts: dict[str, Any], plan: sdtvm.Plan) -> dict[str, str]:
    (rows, cols), width = facts["shape"], f" at k={facts['k']}" if facts["k"] else ""
    return {
        "matrix": f"{facts['file']}: {rows:,} x {cols:,}, {facts['entries']:,} entries",
        "task": f"{facts['operator']}{width} in {facts['dtype']}, on {facts['target']}",
        "plan": str(plan),
    }


@contextmanager
def _working(what: str) -> Iterator[None]:
    """A spinner, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(what):
        yield

"""From a matrix file to its kernel: inspect, tune, export and convert."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import sdtvm
from sdtvm.cli.options import (
    JsonOption,
    OverwriteOption,
    TaskOptions,
    TimeoutOption,
    WorkDirOption,
    with_task_options,
)
from sdtvm.cli.output import aligned, show, working
from sdtvm.cli.tasks import facts_of, output_for, read_arguments, summary, tuning_of
from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_path
from sdtvm.storage.outputs import EXPORT, require_replaceable


@with_task_options
def inspect(given: TaskOptions, as_json: JsonOption = False) -> None:
    """Show a matrix's features, and which strategies fit it, the likeliest first. Nothing is measured."""
    arguments = read_arguments(given)
    with working("analysing"):
        from sdtvm.planning.choice import for_few_calls
        from sdtvm.planning.explain import number
        from sdtvm.planning.planner import Planner
        from sdtvm.planning.space import TaskSpace
        from sdtvm.task import make_task

        task = make_task(**arguments)[0]
        planner = Planner(space := TaskSpace(task))
        branches = planner.energies(reordered=False)
        fitting = [branch.strategy for branch in branches if space.has_plans(branch)]
        refused = {b.strategy: space.reason(b) for b in branches if b.strategy not in fitting}
        plan = quick.plan if (quick := for_few_calls(task)) else planner.first_plan
        facts = facts_of(given.file, task, plan)
    features = {name: number(value) for name, value in task.features.items()}
    show(
        as_json,
        facts | {"features": task.features, "fitting": fitting, "refused": refused},
        [
            *aligned(summary(facts, plan) | {"fitting": ", ".join(fitting)}),
            "",
            "Refused:",
            *aligned(refused, "  "),
            "",
            "Features:",
            *aligned(features, "  "),
        ],
    )


@with_task_options
def tune(
    given: TaskOptions,
    max_trials: Annotated[int, typer.Option(min=1, help="Those resumed from --work-dir count.")] = 32,
    timeout: TimeoutOption = None,
    work_dir: WorkDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the likeliest plans, and record the best for later builds and exports."""
    arguments = read_arguments(given)
    session = sdtvm.tune(**arguments, max_trials=max_trials, timeout=timeout, work_dir=work_dir)
    facts, (figures, rows) = facts_of(given.file, session.task, session.best), tuning_of(session)
    show(as_json, facts | figures, aligned(summary(facts, session.best) | rows))


@with_task_options
def export(
    given: TaskOptions,
    out: Annotated[Path, typer.Argument(help="The file to write, for sdtvm.load or the C API.")],
    transpose: Annotated[bool, typer.Option(help="Include the transpose's kernel.")] = False,
    work_dir: WorkDirOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a matrix's kernel to one file, with the tuned plan if there is one."""
    if transpose and given.op in ("sddmm", "spgemm"):
        raise InputError(f"{given.op} has no transpose; leave --transpose out")
    out = output_for(given.file, out, work_dir, EXPORT, overwrite)
    arguments = read_arguments(given)
    with working("compiling"):
        kernel = sdtvm.build(**arguments, work_dir=work_dir)
        kernel.export(out, overwrite=overwrite, **{"transpose": True} if transpose else {})
    recipe = kernel._recipe("export")
    facts, choice, size = facts_of(given.file, recipe.task, kernel.plan), recipe.choice, out.stat().st_size
    show(
        as_json,
        facts | {"tuned": choice.record is not None, "export": str(out), "bytes": size},
        aligned(summary(facts, kernel.plan) | {"it was": choice.origin, "wrote": f"{out}, {size:,} bytes"}),
    )


def convert(
    file: Annotated[Path, typer.Argument(help="An export of any release.")],
    out: Annotated[Path, typer.Argument(help="The file to write. It may be the same.")],
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write an export again in the current format, which the C library needs. It takes no GPU."""
    from sdtvm.export import container
    from sdtvm.export.files import read_export

    require_replaceable(out := as_path("out", out), EXPORT, overwrite)
    container.write(out, read_export(as_path("file", file)))
    show(
        as_json,
        {"export": str(out), "format": container.FORMAT},
        [f"wrote {out}, in format {container.FORMAT}"],
    )

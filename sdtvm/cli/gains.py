"""What a kernel gains over the usual libraries: bench and report."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from sdtvm.cli.tasks import facts_of, output_for, read_arguments, summary, task_sharing_matrices, tuning_of
from sdtvm.errors import InputError, Refusal
from sdtvm.errors.text import duration, times
from sdtvm.storage.outputs import REPORT

if TYPE_CHECKING:
    from sdtvm.baselines.comparison import Comparison


@with_task_options
def bench(
    given: TaskOptions,
    max_trials: Annotated[int, typer.Option(min=0, help="Tune first, with so many trials.")] = 0,
    timeout: TimeoutOption = None,
    work_dir: WorkDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time a matrix's kernel beside cuSPARSE, or SciPy and MKL on the CPU, and check that they agree."""
    if timeout is not None and not max_trials:
        raise InputError("--timeout limits tuning, and there is none; pass --max-trials too")
    arguments = read_arguments(given)
    with working("analysing"):
        from sdtvm.baselines.comparison import compare, require_comparable
        from sdtvm.planning.choice import best_of, choose
        from sdtvm.task import make_task

        require_comparable(task := make_task(**arguments)[0])
    chooser = partial(choose, task, work_dir=work_dir)
    if max_trials:
        session = sdtvm.tune(**arguments, max_trials=max_trials, timeout=timeout, work_dir=work_dir)
        chooser = partial(best_of, session)
    with working("building and timing", is_timed=True):
        comparison = compare(task, chooser)
    choice = comparison.choice
    facts = facts_of(given.file, task, choice.plan) | {
        "device": task.limits.identity,
        "tuned": bool(choice.record),
    }
    origin = (
        f"tuned, the best of {choice.record.trials} trials"
        if choice.record
        else f"untuned: {choice.origin}. --max-trials 32 would tune it"
    )
    library = {"cuSPARSE": comparison.cusparse_version} if comparison.cusparse_version else {}
    lines = aligned(
        summary(facts, choice.plan) | {"it was": origin, "device": task.limits.identity} | library
    )
    show(
        as_json,
        facts | comparison.figures,
        [*lines, "", *_times(comparison), "", *aligned(_verdict(comparison))],
    )


@with_task_options
def report(
    given: TaskOptions,
    out: Annotated[Path, typer.Argument(help="The HTML file to write.")],
    max_trials: Annotated[int, typer.Option(min=1, help="Unless --work-dir has trials already.")] = 32,
    timeout: TimeoutOption = None,
    work_dir: WorkDirOption = None,
    bench: Annotated[bool, typer.Option(help="Time the baselines. On a GPU that needs torch.")] = True,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page about the session in --work-dir. If there is none, tune first."""
    out = output_for(given.file, out, work_dir, REPORT, overwrite)
    arguments = read_arguments(given)
    with working("analysing"):
        from sdtvm.baselines.comparison import require_comparable
        from sdtvm.report import Report, compared, kept_session

        task, arguments = task_sharing_matrices(arguments)
        if bench:
            with suppress(Refusal):  # which the page explains. A missing torch is better found before tuning.
                require_comparable(task)
        history, rounds, device = kept_session(task, work_dir)
    if not history.trials:
        history = sdtvm.tune(**arguments, max_trials=max_trials, timeout=timeout, work_dir=work_dir)
        task = history.task  # or both would keep their analyses
    with working("timing", is_timed=True):
        comparison = compared(history, bench)
    with working("writing"):
        Report.of(history, comparison, given.file.name, rounds, device).write(out)

    facts, (figures, rows) = facts_of(given.file, task, history.best), tuning_of(history)
    if isinstance(comparison, str):
        figures, rows = figures | {"bench": None}, rows | {"no baseline": comparison}
    else:
        figures, rows = figures | {"bench": comparison.figures}, rows | {"speed-up": comparison.verdict}
    size = out.stat().st_size
    show(
        as_json,
        facts | figures | {"report": str(out), "bytes": size},
        aligned(summary(facts, history.best) | rows | {"wrote": f"{out}, {size:,} bytes"}),
    )


def _times(comparison: Comparison) -> list[str]:
    rows = {"sdtvm": f"{duration(comparison.seconds):>9}"}
    for name, seconds in comparison.opponents.items():
        rows[name] = f"{duration(seconds):>9}  {times(seconds / comparison.seconds)}x sdtvm's time"
    rows |= {name: f"{'-':>9}  {reason}" for name, reason in comparison.failures.items()}
    streamed = f"to stream the inputs and the output once, {comparison.bound_bytes:,} bytes"
    return aligned(rows | {"the bound": f"{duration(comparison.bound_seconds):>9}  {streamed}"})


def _verdict(comparison: Comparison) -> dict[str, str]:
    set_up = f"{duration(comparison.set_up_seconds)} to {'tune and ' * bool(comparison.choice.record)}build"
    if not comparison.opponents:
        return {"speed-up": comparison.verdict, "set-up": set_up}
    calls = comparison.repaying_calls
    repaid = f"repaid by {calls:,} calls" if calls else "which no number of calls repays"
    return {
        "speed-up": comparison.verdict,
        "answers": "every timed baseline gave the same as sdtvm",
        "set-up": f"{set_up}, {repaid} against {comparison.best}",
    }

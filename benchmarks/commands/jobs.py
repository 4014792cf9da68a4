"""The commands that time set-up and whole jobs."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import costs as cost_measures
from benchmarks import suite
from benchmarks.commands.options import (
    FolderArgument,
    OnlyOption,
    OutOption,
    gpu_target,
    loaders_of,
)
from benchmarks.costs import Figure
from benchmarks.matmul import matmul_rows, matmul_summary
from benchmarks.packing import packing
from benchmarks.report import row_table
from benchmarks.results import comparison_setting, machine_setting, write
from benchmarks.scaling import scaling as growth
from benchmarks.solvers import SHIFTS, TOLERANCE, solver_rows, solver_summary
from benchmarks.threads import threads as thread_times
from sdtvm.cli.options import TargetOption
from sdtvm.machine.target import as_target
from sdtvm.testing.generate import community_graph

app = typer.Typer()

HIDDEN_WIDTHS = (8, 256)


@app.command("set-up")
def set_up(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    k: Annotated[int, typer.Option("-k")] = 32,
    out: OutOption = Path("results"),
) -> None:
    """Time and plot the whole job from a matrix on the GPU: the folder's, or else a Reddit-shaped graph."""
    setting, jobs, name = (
        comparison_setting(gpu_target()) | {"k": k},
        [],
        "set_up" if folder else "set_up_large",
    )
    from benchmarks.set_up import measure, plot_total_time, set_up_report, set_up_rows

    for matrix, load in (
        loaders_of(folder, None, only) if folder else {"reddit_like": community_graph}
    ).items():
        jobs.append(measure(matrix, load(), k))
        text = write(out, name, setting, list(map(asdict, jobs)), set_up_report(jobs), set_up_rows(jobs))
    plot_total_time(
        jobs, f"cuSPARSE {setting['cusparse']}, its best on CSR for that many calls", out / f"{name}.svg"
    )
    print(text)


@app.command()
def matmul(
    folder: FolderArgument,
    only: OnlyOption = None,
    k: Annotated[int, typer.Option("-k", min=1, help="The dense width.")] = 32,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Time sdtvm.matmul, with its checks, beside torch's A @ X on the GPU or SciPy's on the CPU."""
    machine, loaders = as_target(target), loaders_of(folder, None, only)
    rows = [row for name, load in loaders.items() for row in matmul_rows(name, load(), k, machine.is_gpu)]
    baseline, name = ("torch", "matmul") if machine.is_gpu else ("scipy", "matmul_cpu")
    setting = machine_setting(machine) | {"k": k, baseline: version(baseline)}
    print(write(out, name, setting, rows, f"{row_table(rows)}\n\n{matmul_summary(rows, baseline)}", rows))


@app.command()
def gcn(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    hidden: Annotated[list[int] | None, typer.Option(help="A hidden width; repeatable.")] = None,
    max_trials: Annotated[int, typer.Option(help="For each kernel of the hidden width; 0 tunes none.")] = 16,
    out: OutOption = Path("results"),
) -> None:
    """Train a two-layer GCN on the GPU: on the folder's graphs, or without one on a Reddit-shaped graph."""
    setting, results = comparison_setting(gpu_target()) | {"max_trials": max_trials}, []
    from benchmarks.gcn import gcn_report, gcn_rows, train_all

    loaders = loaders_of(folder, None, only) if folder else {"reddit_like": community_graph}
    for graph, load in loaders.items():
        for result in train_all(graph, load(), hidden or HIDDEN_WIDTHS, max_trials):
            results.append(result)
            print(result.summary, file=sys.stderr)
            text = write(
                out,
                "gcn" if folder else "gcn_large",
                setting,
                list(map(asdict, results)),
                gcn_report(results),
                gcn_rows(results),
            )
    print(text)


@app.command()
def pyg(
    case: Annotated[str, typer.Argument(help="gat, batches, training, maximum or attention.")],
    folder: FolderArgument = None,
    only: OnlyOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Time graph networks on the GPU beside PyG: on the folder's graphs, or else on a Reddit-shaped one."""
    setting, rows = comparison_setting(gpu_target()) | {"pyg": version("torch-geometric")}, []
    from benchmarks.pyg import CASES, summary

    if case not in CASES:
        raise typer.BadParameter(f"the cases are {', '.join(CASES)}")
    loaders = loaders_of(folder, None, only) if folder else {"reddit_like": community_graph}
    for row in CASES[case](loaders, "cuda"):
        rows.append(row)
        text = write(out, f"pyg_{case}", setting, rows, f"{row_table(rows)}\n\n{summary(rows)}", rows)
    print(text)


@app.command()
def cg(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    shift: Annotated[list[float] | None, typer.Option(help="Of the Laplacian; repeatable.")] = None,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Solve by conjugate gradients beside CuPy or SciPy, on the folder's Laplacians or else on meshes."""
    machine = as_target(target)
    meshes = suite.large_meshes if machine.is_gpu else suite.cpu_meshes
    loaders = loaders_of(folder, None if folder else lambda _: meshes(), only)
    setting = comparison_setting(machine) | {"rtol": TOLERANCE}
    setting |= {"cupy": import_module("cupy").__version__} if machine.is_gpu else {"scipy": version("scipy")}
    rows = list(solver_rows(loaders, shift or SHIFTS, machine.is_gpu))
    name = ("cg" if folder else "cg_meshes") + ("" if machine.is_gpu else "_cpu")
    print(write(out, name, setting, rows, f"{solver_summary(rows)}\n{row_table(rows)}\n", rows))


@app.command()
def costs(
    large: Annotated[bool, typer.Option(help="Measure the build for a Reddit-shaped graph instead.")] = False,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Measure the Python call, the features, the build, a short tuning, export and loading."""
    machine = as_target(target)
    figures = cost_measures.large_build(machine) if large else cost_measures.usual_costs(machine)
    _print_figures(figures, "costs" + "_large" * large, comparison_setting(machine), out)


@app.command()
def scaling(out: OutOption = Path("results")) -> None:
    """Measure how reading, features, export and each strategy's packing grow from 3M to 30M entries."""
    _print_figures(chain(growth(), packing()), "scaling", machine_setting(as_target("llvm")), out)


@app.command()
def threads(out: OutOption = Path("results")) -> None:
    """Time SpMM on the CPU with all threads, with one and by SciPy, on an idle machine and on a busy one."""
    _print_figures(thread_times(), "threads", machine_setting(as_target("llvm")), out)


def _print_figures(figures: Iterable[Figure], name: str, setting: dict[str, Any], out: Path) -> None:
    found = {}
    for what, figure in figures:
        found[what] = figure
        rows = [{"what": what, "figure": figure} for what, figure in found.items()]
        text = write(out, name, setting, found, row_table(rows) + "\n", rows)
    print(text)

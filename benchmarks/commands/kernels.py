"""The commands that time kernels beside their baselines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import suite
from benchmarks.commands.options import (
    MODELS,
    WIDTHS,
    DtypeOption,
    FiniteOption,
    FolderArgument,
    JobsOption,
    LargeOption,
    Loaders,
    ModelsOption,
    OnlyOption,
    OutOption,
    PrecisionOption,
    WeightsOption,
    WidthsOption,
    gpu_target,
    loaders_of,
    suite_of,
)
from benchmarks.commands.works import lock_for, run_works
from benchmarks.headline import read_headline
from benchmarks.left_out import left_out_weights, shipped_measurements
from benchmarks.product_report import product_report, product_rows
from benchmarks.products import SpgemmComparison
from benchmarks.report import report, speed_rows
from benchmarks.results import comparison_setting, write
from benchmarks.speed import SpeedComparison
from sdtvm.baselines.numerics import Numerics
from sdtvm.cli.options import TargetOption
from sdtvm.machine.target import Target, as_target

app = typer.Typer()

SDDMM_WIDTHS = (32, 128)


@app.command()
def speed(
    folder: FolderArgument = None,
    large: LargeOption = False,
    weights: WeightsOption = False,
    only: OnlyOption = None,
    k: WidthsOption = None,
    dtype: DtypeOption = "float32",
    precision: PrecisionOption = None,
    assume_finite: FiniteOption = False,
    max_trials: int = 32,
    target: TargetOption = None,
    jobs: JobsOption = 1,
    models: ModelsOption = MODELS,
    out: OutOption = Path("results"),
) -> None:
    """Tune each matrix and time it beside cuSPARSE, or beside SciPy and MKL on the CPU."""
    machine, numerics = as_target(target), Numerics(dtype, precision, assume_finite)
    name, loaders = suite_of(folder, large, weights, only)
    setting = comparison_setting(machine) | asdict(numerics) | {"max_trials": max_trials}
    if numerics.is_half and not machine.is_gpu:
        setting["opponents"] = "in float32 on the same values"
    elif numerics.baseline_dtype != dtype:
        setting["opponents"] = f"in {numerics.baseline_dtype} on the same values; dense by torch._scaled_mm"
    comparison = SpeedComparison(name, machine, numerics, max_trials)
    _run_comparison(comparison, loaders, k or WIDTHS, jobs, setting, models, out)


@app.command("large")
def untuned_large(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    k: WidthsOption = None,
    dtype: DtypeOption = "float32",
    profile: Annotated[bool, typer.Option(help="Also ask Nsight Compute what bounds each kernel.")] = False,
    jobs: JobsOption = 1,
    out: OutOption = Path("results"),
) -> None:
    """Time untuned builds for the large suite on the GPU, beside cuSPARSE. The folder adds tiled matrices."""
    setting, numerics = comparison_setting(gpu_target()) | {"dtype": dtype, "jobs": jobs}, Numerics(dtype)
    from benchmarks.bounds import with_bounds
    from benchmarks.large import LargeComparison, large_report, large_rows

    comparison = LargeComparison(numerics, k or WIDTHS, out / "matrices")
    works = {
        name: partial(comparison.run, name, load)
        for name, load in loaders_of(folder, suite.large, only).items()
    }
    save = partial(write, out, numerics.label("large"))
    results = run_works(
        works, jobs, lock_for(jobs, gpu_target(), out), large_report, large_rows, save, setting
    )
    if profile:
        results = with_bounds(comparison, results)
        print(save(setting, list(map(asdict, results)), large_report(results), large_rows(results)))


@app.command()
def sddmm(
    folder: FolderArgument,
    only: OnlyOption = None,
    k: WidthsOption = None,
    max_trials: int = 32,
    jobs: JobsOption = 1,
    models: ModelsOption = MODELS,
    out: OutOption = Path("results"),
) -> None:
    """Tune each matrix's SDDMM on the GPU, and time it beside cuSPARSE's."""
    machine, loaders = gpu_target(), loaders_of(folder, None, only)
    setting = comparison_setting(machine) | {"max_trials": max_trials}
    comparison = SpeedComparison("sddmm", machine, Numerics(), max_trials)
    _run_comparison(comparison, loaders, k or SDDMM_WIDTHS, jobs, setting, models, out)


@app.command()
def spgemm(
    folder: FolderArgument = None,
    large: LargeOption = False,
    only: OnlyOption = None,
    max_trials: int = 16,
    target: TargetOption = None,
    jobs: JobsOption = 1,
    models: ModelsOption = MODELS,
    out: OutOption = Path("results"),
) -> None:
    """Time the first A @ A, or A @ A.T, with its analysis, and on a GPU tune and time its new values."""
    machine, loaders = as_target(target), loaders_of(folder, suite.large_products if large else None, only)
    setting = comparison_setting(machine) | {"max_trials": max_trials, "jobs": jobs}
    comparison, weights = SpgemmComparison(machine, max_trials), _left_out(loaders, machine, models)
    works = {name: partial(comparison.run, name, load, weights.get(name)) for name, load in loaders.items()}
    save = partial(write, out, "spgemm_large" if large else "spgemm")
    run_works(works, jobs, lock_for(jobs, machine, out), product_report, product_rows, save, setting)


@app.command("left-out")
def train_left_out(
    folder: FolderArgument,
    target: Annotated[str, typer.Option(help="cuda or llvm. Neither needs its device.")] = "cuda",
    models: ModelsOption = MODELS,
) -> None:
    """Train the models that `speed` and `spgemm` would, one pair without each family of the matrices."""
    weights = _left_out(loaders_of(folder, None, None), as_target(target), models)
    print(f"{models} has {len(set(weights.values()))} files of weights, for {len(weights)} of the matrices")


@app.command()
def headline(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="By default real.json and spgemm.json in --out."),
    ] = None,
    out: OutOption = Path("results"),
) -> None:
    """Make the manual's tables and plot from what `speed` and `spgemm` wrote. It needs no GPU."""
    files = files or [file for file in (out / "real.json", out / "spgemm.json") if file.exists()]
    if not files:
        raise typer.BadParameter(f"there is no {out / 'real.json'}; run speed first, or name its file")
    found = read_headline(files)
    out.mkdir(parents=True, exist_ok=True)
    if found.results:
        from benchmarks.plot import plot

        plot(found.results, found.baseline, out / "headline.svg")
    (out / "headline.md").write_text(found.tables)
    print(found.tables)


def _run_comparison(
    comparison: SpeedComparison,
    loaders: Loaders,
    widths: Sequence[int],
    jobs: int,
    setting: dict[str, Any],
    models: Path,
    out: Path,
) -> None:
    lock, setting = lock_for(jobs, comparison.target, out), setting | {"jobs": jobs}
    weights = _left_out(loaders, comparison.target, models)
    works = {
        f"{name} k={k}": partial(comparison.run, name, load, k, weights.get(name))
        for name, load in loaders.items()
        for k in widths
    }
    save = partial(write, out, comparison.numerics.label(comparison.suite))
    run_works(works, jobs, lock, report, speed_rows, save, setting)


def _left_out(loaders: Loaders, target: Target, models: Path) -> dict[str, Path]:
    return left_out_weights(loaders, shipped_measurements(target.is_gpu), models)

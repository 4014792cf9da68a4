"""The benchmark's command line: python -m benchmarks --help."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

import sdtvm
from benchmarks import costs as cost_measures
from benchmarks import suite
from benchmarks.costs import Figure
from benchmarks.harness import GpuLock, Harness, Lost, run_in_workers
from benchmarks.headline import read_headline
from benchmarks.left_out import left_out_weights, shipped_measurements
from benchmarks.matmul import matmul_rows, matmul_summary
from benchmarks.packing import packing
from benchmarks.product_report import product_report, product_rows
from benchmarks.products import SpgemmComparison
from benchmarks.proposals import converse, proposal_report, proposal_rows
from benchmarks.reach import left_out
from benchmarks.reach_report import reach_report
from benchmarks.report import report, row_table, speed_rows
from benchmarks.results import Row, comparison_setting, machine_setting, write
from benchmarks.scaling import scaling as growth
from benchmarks.solvers import SHIFTS, TOLERANCE, solver_rows, solver_summary
from benchmarks.speed import SpeedComparison
from benchmarks.survey import Survey, SurveyResult
from benchmarks.survey_report import survey_report
from benchmarks.threads import threads as thread_times
from sdtvm.baselines.numerics import DTYPES, Numerics
from sdtvm.cli.options import TargetOption
from sdtvm.cost_model.measurements import read_measurements
from sdtvm.machine.target import Target, as_target
from sdtvm.measure.builder import LocalBuilder
from sdtvm.measure.processes.runner import LocalRunner
from sdtvm.runtime.gpu import open_gpu
from sdtvm.testing.generate import community_graph

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

WIDTHS, SDDMM_WIDTHS, HIDDEN_WIDTHS = (1, 8, 32, 128, 256), (32, 128), (8, 256)

Loaders = dict[str, suite.Loader]
Outcome = TypeVar("Outcome")

FolderArgument = Annotated[
    Path | None, typer.Argument(exists=True, file_okay=False, help=".npz and .mtx files.")
]
LargeOption = Annotated[
    bool, typer.Option(help="Run the large generated suite in place of the folder's own.")
]
WeightsOption = Annotated[bool, typer.Option(help="Run generated block-sparse and 2:4 weights instead.")]
WidthsOption = Annotated[list[int] | None, typer.Option("-k", help="A width, 1 for SpMV; repeatable.")]
DtypeOption = Annotated[str, typer.Option(help=f"Of A, X and Y: {', '.join(DTYPES)}.")]
PrecisionOption = Annotated[str | None, typer.Option(help="tf32 lets every implementation round float32.")]
FiniteOption = Annotated[bool, typer.Option(help="Let sdtvm's plans multiply filled-in zeros.")]
OnlyOption = Annotated[list[str] | None, typer.Option(help="Run just this matrix; repeatable.")]
JobsOption = Annotated[int, typer.Option(min=1, help="Processes, which take turns at the GPU.")]
OutOption = Annotated[Path, typer.Option(help="The folder for the JSON and the tables.")]
ModelsOption = Annotated[
    Path, typer.Option(help="The folder that keeps the models trained without each matrix's family.")
]
MODELS = Path("results/left_out")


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
    name, loaders = _suite(folder, large, weights, only)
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
    setting, numerics = comparison_setting(_gpu()) | {"dtype": dtype, "jobs": jobs}, Numerics(dtype)
    from benchmarks.bounds import with_bounds
    from benchmarks.large import LargeComparison, large_report, large_rows

    comparison = LargeComparison(numerics, k or WIDTHS, out / "matrices")
    works = {
        name: partial(comparison.run, name, load)
        for name, load in _loaders(folder, suite.large, only).items()
    }
    save = partial(write, out, numerics.label("large"))
    results = _run_works(works, jobs, _lock(jobs, _gpu(), out), large_report, large_rows, save, setting)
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
    machine, loaders = _gpu(), _loaders(folder, None, only)
    setting = comparison_setting(machine) | {"max_trials": max_trials}
    comparison = SpeedComparison("sddmm", machine, Numerics(), max_trials)
    _run_comparison(comparison, loaders, k or SDDMM_WIDTHS, jobs, setting, models, out)


def _run_comparison(
    comparison: SpeedComparison,
    loaders: Loaders,
    widths: Sequence[int],
    jobs: int,
    setting: dict[str, Any],
    models: Path,
    out: Path,
) -> None:
    lock, setting = _lock(jobs, comparison.target, out), setting | {"jobs": jobs}
    weights = _left_out(loaders, comparison.target, models)
    works = {
        f"{name} k={k}": partial(comparison.run, name, load, k, weights.get(name))
        for name, load in loaders.items()
        for k in widths
    }
    save = partial(write, out, comparison.numerics.label(comparison.suite))
    _run_works(works, jobs, lock, report, speed_rows, save, setting)


def _run_works(
    works: Mapping[str, Callable[[Harness], Outcome]],
    jobs: int,
    lock: GpuLock,
    tables: Callable[[list[Outcome]], str],
    rows: Callable[[list[Outcome]], list[Row]],
    save: Callable[[dict[str, Any], Any, str, list[Row]], str],
    setting: dict[str, Any],
) -> list[Outcome]:
    """Save after each work, so that a run that is cut off keeps what it measured."""
    ended: dict[str, Any] = {}
    lost: dict[str, str] = {}
    for name, outcome in run_in_workers(works, jobs, lock):
        if isinstance(outcome, Lost):
            lost[name] = outcome.reason
        else:
            ended[name] = outcome
        verdict = f"lost: {lost[name]}" if name in lost else ended[name].verdict
        print(f"{len(ended) + len(lost)}/{len(works)} {name}: {verdict}", file=sys.stderr)
        results = [ended[name] for name in works if name in ended]
        so_far = setting | ({"lost": lost} if lost else {})
        text = save(so_far, list(map(asdict, results)), tables(results), rows(results))
    print(text)
    if lost:
        raise sdtvm.Error(f"{len(lost)} of {len(works)} tasks gave no result: {', '.join(lost)}")
    return results


def _left_out(loaders: Loaders, target: Target, models: Path) -> dict[str, Path]:
    return left_out_weights(loaders, shipped_measurements(target.is_gpu), models)


@app.command("left-out")
def train_left_out(
    folder: FolderArgument,
    target: Annotated[str, typer.Option(help="cuda or llvm. Neither needs its device.")] = "cuda",
    models: ModelsOption = MODELS,
) -> None:
    """Train the models that `speed` and `spgemm` would, one pair without each family of the matrices."""
    weights = _left_out(_loaders(folder, None, None), as_target(target), models)
    print(f"{models} has {len(set(weights.values()))} files of weights, for {len(weights)} of the matrices")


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
    name, loaders = _suite(folder, large, weights, only)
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
    machine, loaders = as_target(target), _loaders(folder, suite.large_products if large else None, only)
    setting = comparison_setting(machine) | {"max_trials": max_trials, "jobs": jobs}
    comparison, weights = SpgemmComparison(machine, max_trials), _left_out(loaders, machine, models)
    works = {name: partial(comparison.run, name, load, weights.get(name)) for name, load in loaders.items()}
    save = partial(write, out, "spgemm_large" if large else "spgemm")
    _run_works(works, jobs, _lock(jobs, machine, out), product_report, product_rows, save, setting)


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


@app.command("set-up")
def set_up(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    k: Annotated[int, typer.Option("-k")] = 32,
    out: OutOption = Path("results"),
) -> None:
    """Time and plot the whole job from a matrix on the GPU: the folder's, or else a Reddit-shaped graph."""
    setting, jobs, name = comparison_setting(_gpu()) | {"k": k}, [], "set_up" if folder else "set_up_large"
    from benchmarks.set_up import measure, plot_total_time, set_up_report, set_up_rows

    for matrix, load in (
        _loaders(folder, None, only) if folder else {"reddit_like": community_graph}
    ).items():
        jobs.append(measure(matrix, load(), k))
        text = write(out, name, setting, list(map(asdict, jobs)), set_up_report(jobs), set_up_rows(jobs))
    plot_total_time(
        jobs, f"cuSPARSE {setting['cusparse']}, its best on CSR for that many calls", out / f"{name}.svg"
    )
    print(text)


@app.command()
def gcn(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    hidden: Annotated[list[int] | None, typer.Option(help="A hidden width; repeatable.")] = None,
    max_trials: Annotated[int, typer.Option(help="For each kernel of the hidden width; 0 tunes none.")] = 16,
    out: OutOption = Path("results"),
) -> None:
    """Train a two-layer GCN on the GPU: on the folder's graphs, or without one on a Reddit-shaped graph."""
    setting, results = comparison_setting(_gpu()) | {"max_trials": max_trials}, []
    from benchmarks.gcn import gcn_report, gcn_rows, train_all

    loaders = _loaders(folder, None, only) if folder else {"reddit_like": community_graph}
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
    setting, rows = comparison_setting(_gpu()) | {"pyg": version("torch-geometric")}, []
    from benchmarks.pyg import CASES, summary

    if case not in CASES:
        raise typer.BadParameter(f"the cases are {', '.join(CASES)}")
    loaders = _loaders(folder, None, only) if folder else {"reddit_like": community_graph}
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
    loaders = _loaders(folder, None if folder else lambda _: meshes(), only)
    setting = comparison_setting(machine) | {"rtol": TOLERANCE}
    setting |= {"cupy": import_module("cupy").__version__} if machine.is_gpu else {"scipy": version("scipy")}
    rows = list(solver_rows(loaders, shift or SHIFTS, machine.is_gpu))
    name = ("cg" if folder else "cg_meshes") + ("" if machine.is_gpu else "_cpu")
    print(write(out, name, setting, rows, f"{solver_summary(rows)}\n{row_table(rows)}\n", rows))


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
def matmul(
    folder: FolderArgument,
    only: OnlyOption = None,
    k: Annotated[int, typer.Option("-k", min=1, help="The dense width.")] = 32,
    target: TargetOption = None,
    out: OutOption = Path("results"),
) -> None:
    """Time sdtvm.matmul, with its checks, beside torch's A @ X on the GPU or SciPy's on the CPU."""
    machine, loaders = as_target(target), _loaders(folder, None, only)
    rows = [row for name, load in loaders.items() for row in matmul_rows(name, load(), k, machine.is_gpu)]
    baseline, name = ("torch", "matmul") if machine.is_gpu else ("scipy", "matmul_cpu")
    setting = machine_setting(machine) | {"k": k, baseline: version(baseline)}
    print(write(out, name, setting, rows, f"{row_table(rows)}\n\n{matmul_summary(rows, baseline)}", rows))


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
        (load,) = _suite(folder, False, False, [matrix])[1].values()
        options = {"target": machine, "k": int(width) if op == "spmm" else None}
        work_dir = out / "proposals" / f"{matrix}-{width}"
        source = model or replies / f"{work_dir.name}.jsonl"
        outcomes[name] = converse(op, load(), work_dir, source, max_trials, rounds, **options)
    results = {name: asdict(outcome) for name, outcome in outcomes.items()}
    tables, rows = proposal_report(outcomes), proposal_rows(outcomes)
    print(write(out, f"{machine.kind}-proposals", machine_setting(machine), results, tables, rows))


def _suite(folder: Path | None, large: bool, weights: bool, only: list[str] | None) -> tuple[str, Loaders]:
    if large and weights:
        raise typer.BadParameter("--large and --weights are two suites; run one at a time")
    if weights:
        return "weights", _chosen(suite.weights(), only)
    return "large_tuned" if large else "real", _loaders(folder, suite.large if large else None, only)


def _loaders(
    folder: Path | None, enlarge: Callable[[Loaders], Loaders] | None, only: list[str] | None
) -> Loaders:
    loaders = suite.folder(folder) if folder else {}
    if not loaders and not enlarge:
        raise typer.BadParameter("no matrix to run; name a folder of matrices, or pass --large")
    return _chosen(enlarge(loaders) if enlarge else loaders, only)


def _chosen(loaders: Loaders, only: list[str] | None) -> Loaders:
    chosen = {name: load for name, load in loaders.items() if not only or name in only}
    if not chosen:
        raise typer.BadParameter(f"no matrix to run; --only takes one of {', '.join(loaders)}")
    return chosen


def _lock(jobs: int, target: Target, out: Path) -> GpuLock:
    """Commands that have several jobs and one folder take turns with one another too."""
    if jobs == 1:
        return GpuLock()
    if not target.is_gpu:
        raise typer.BadParameter("on the CPU, --jobs would disturb one another's timings")
    out.mkdir(parents=True, exist_ok=True)
    return GpuLock(out / ".turn")


def _gpu() -> Target:
    """For a benchmark that has no baseline on the CPU. A DeviceError says what is missing."""
    open_gpu(0)
    return as_target("cuda")


if __name__ == "__main__":
    try:
        app()
    except sdtvm.Error as error:
        sys.exit(f"error: {error}")

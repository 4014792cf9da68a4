"""The options that several commands share, and the matrices and the target that they name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import suite
from sdtvm.baselines.numerics import DTYPES
from sdtvm.machine.target import Target, as_target
from sdtvm.runtime.gpu import open_gpu

WIDTHS = (1, 8, 32, 128, 256)

Loaders = dict[str, suite.Loader]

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


def suite_of(folder: Path | None, large: bool, weights: bool, only: list[str] | None) -> tuple[str, Loaders]:
    if large and weights:
        raise typer.BadParameter("--large and --weights are two suites; run one at a time")
    if weights:
        return "weights", _chosen(suite.weights(), only)
    return "large_tuned" if large else "real", loaders_of(folder, suite.large if large else None, only)


def loaders_of(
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


def gpu_target() -> Target:
    """For a benchmark that has no baseline on the CPU. A DeviceError says what is missing."""
    open_gpu(0)
    return as_target("cuda")

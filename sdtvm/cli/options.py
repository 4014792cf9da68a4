"""The arguments and options that several commands take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

ColumnsOption = Annotated[
    str | None,
    typer.Option(help="An edge list's source,target or source,target,weight: headings, or numbers from 0."),
]
OperatorOption = Annotated[
    str | None, typer.Option(help="spmv, spmm, sddmm or spgemm. By default spmm, or spmv for -k 1.")
]
DtypeOption = Annotated[
    str | None,
    typer.Option(
        help="float32, float64, float16, bfloat16, float8_e4m3fn, complex64 or complex128. "
        "By default float32, if it rounds no integer, or complex64 for a complex file."
    ),
]
TargetOption = Annotated[str | None, typer.Option(help="By default the GPU if there is one, else this CPU.")]
TimeoutOption = Annotated[float | None, typer.Option(min=0, help="Begin no trial after so many seconds.")]
WorkDirOption = Annotated[Path | None, typer.Option(help="The folder that keeps a session's trials.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a file of another kind too.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class TaskOptions:
    file: Annotated[Path, typer.Argument(help="A matrix file.")]
    op: OperatorOption = None
    k: Annotated[int | None, typer.Option("-k", min=1, help="The dense width. By default 32.")] = None
    dtype: DtypeOption = None
    target: TargetOption = None
    calls: Annotated[int | None, typer.Option(min=1, help="How many to expect, so that set-up counts.")] = (
        None
    )
    columns: ColumnsOption = None
    variable: Annotated[str | None, typer.Option(help="Which matrix, in a file that holds several.")] = None


def with_task_options(command: Callable[..., None]) -> Callable[..., None]:
    """typer has no groups of options, so it is shown the fields in place of the command's first parameter."""
    shared = signature(TaskOptions).parameters
    _, *own = signature(command, eval_str=True).parameters.values()

    @wraps(command)
    def grouping(**given: Any) -> None:
        task_options = TaskOptions(**{name: given.pop(name) for name in shared})
        command(task_options, **given)

    shown = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in (*shared.values(), *own)]
    vars(grouping).update(__signature__=Signature(shown))
    return grouping

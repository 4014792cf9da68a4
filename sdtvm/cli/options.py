"""The arguments and options that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

FileArgument = Annotated[Path, typer.Argument(help="A matrix file.")]
ColumnsOption = Annotated[
    str | None,
    typer.Option(help="An edge list's source,target or source,target,weight: headings, or numbers from 0."),
]
VariableOption = Annotated[str | None, typer.Option(help="Which matrix, in a file that holds several.")]
OperatorOption = Annotated[
    str | None, typer.Option(help="spmv, spmm, sddmm or spgemm. By default spmm, or spmv for -k 1.")
]
WidthOption = Annotated[int | None, typer.Option("-k", min=1, help="The dense width. By default 32.")]
DtypeOption = Annotated[
    str | None,
    typer.Option(help="float32, float64, float16 or bfloat16. By default float32, if it rounds no integer."),
]
TargetOption = Annotated[str | None, typer.Option(help="By default the GPU if there is one, else this CPU.")]
TimeoutOption = Annotated[float | None, typer.Option(min=0, help="Begin no trial after so many seconds.")]
WorkDirOption = Annotated[Path | None, typer.Option(help="The folder that keeps a session's trials.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a file of another kind too.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

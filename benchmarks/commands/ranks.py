"""The commands for `sdtvm.distributed`. One GPU is enough for both."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import suite
from benchmarks.commands.options import (
    FolderArgument,
    JobsOption,
    OnlyOption,
    OutOption,
    WidthsOption,
    gpu_target,
    loaders_of,
)
from benchmarks.commands.works import lock_for, run_works
from benchmarks.results import comparison_setting, write

app = typer.Typer()

_DIVIDED = ["products_like", "mesh_renumbered"]


@app.command("one-rank")
def one_rank(
    folder: FolderArgument = None,
    only: OnlyOption = None,
    k: WidthsOption = None,
    jobs: JobsOption = 1,
    out: OutOption = Path("results"),
) -> None:
    """Time sdtvm.distributed.SparseMM on one rank of NCCL beside sdtvm.torch's, on the large suite."""
    setting = comparison_setting(machine := gpu_target()) | {"jobs": jobs}
    from benchmarks.one_rank import overhead, overhead_report, overhead_rows

    works = {
        name: partial(
            overhead, name, partial(suite.kept, out / "matrices" / f"{name}.npz", load), k or (1, 32)
        )
        for name, load in loaders_of(folder, suite.large, only).items()
    }
    save = partial(write, out, "one_rank")
    run_works(works, jobs, lock_for(jobs, machine, out), overhead_report, overhead_rows, save, setting)


@app.command("many-ranks")
def many_ranks(
    only: OnlyOption = None,
    ranks: Annotated[list[int] | None, typer.Option(min=2, help="How many; repeatable.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="The dense width.")] = 128,
    jobs: JobsOption = 1,
    out: OutOption = Path("results"),
) -> None:
    """Divide large matrices, time each rank's kernels on one GPU, and model a product on that many GPUs."""
    machine = gpu_target()
    from benchmarks.many_ranks import BETWEEN, HOST_US, NODE, WITHIN, Study, study_report, study_rows

    setting = comparison_setting(machine) | {"k": k, "jobs": jobs, "modelled": f"nodes of {NODE}"}
    setting |= {"within a node": asdict(WITHIN), "between nodes": asdict(BETWEEN), "host_us": HOST_US}
    works = {
        f"{name} on {count}": partial(Study(out / "matrices", k).run, name, load, count)
        for name, load in loaders_of(None, suite.large, only or _DIVIDED).items()
        for count in ranks or (8, 64)
    }
    save = partial(write, out, "many_ranks")
    run_works(works, jobs, lock_for(jobs, machine, out), study_report, study_rows, save, setting)

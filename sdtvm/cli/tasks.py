"""From a command's file and options to its task, and back to words about it."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sdtvm
from sdtvm.cli.options import TaskOptions
from sdtvm.cli.output import require_output, working
from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.text import duration
from sdtvm.storage.outputs import Kind, require_replaceable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from sdtvm.planning.history import History
    from sdtvm.task import Task


def read_arguments(given: TaskOptions) -> dict[str, Any]:
    """For `build` and `tune`. SpGEMM's B is A, or if that is not square its transpose."""
    with working("reading"):
        A = _read(given)
    op, dtype = given.op or ("spmv" if given.k == 1 else "spmm"), given.dtype
    if dtype is None and A.dtype.kind not in "biu":  # a dtype would permit `build` to round integers
        dtype = "complex64" if A.dtype.kind == "c" else "float32"
    arguments = {"op": op, "A": A, "k": given.k, "dtype": dtype, "target": given.target}
    arguments |= {} if given.calls is None else {"calls": given.calls}
    return arguments | ({"B": A.T} if op == "spgemm" and A.shape[0] != A.shape[1] else {})


def _read(given: TaskOptions) -> csr_array:
    from sdtvm.io.read import read_as_written
    from sdtvm.matrix.dtypes import COMPLEX, FULL

    columns = None if given.columns is None else _columns(given.columns)
    if given.dtype is None:
        return read_as_written(given.file, columns, given.variable)
    wide = given.dtype if given.dtype in FULL + COMPLEX else "float64"  # SciPy has no halves; `build` rounds
    return sdtvm.read_matrix(given.file, wide, columns=columns, variable=given.variable)


def _columns(option: str) -> list[str | int]:
    """As a line of CSV, so that a heading with a comma can be quoted."""
    names = [name.strip() for row in csv.reader(option.splitlines(), skipinitialspace=True) for name in row]
    return [int(name) if name.isdecimal() else name for name in names]


def task_sharing_matrices(arguments: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """The task, and arguments that hold its checked matrices in place of the file's: no more copies."""
    from sdtvm.matrix import Matrix
    from sdtvm.task import SpgemmTask, make_task

    task, values = make_task(**arguments)
    own: dict[str, Any] = {"dtype": task.dtype.name}
    if isinstance(task, SpgemmTask):
        values, of_b = values
        own |= {} if of_b is None else {"B": Matrix(task.B, of_b)}
    return task, arguments | own | {"A": Matrix(task.pattern, values)}


def output_for(file: Path, out: Path, work_dir: Path | None, kind: Kind, overwrite: bool) -> Path:
    """Even `overwrite` spares the matrix and the session's files, which may not exist yet."""
    from sdtvm.planning.work_folder import WINNERS

    out = require_output(out, as_path("the matrix file", file))
    if work_dir:
        folder, path = work_dir.expanduser().resolve(), out.resolve()
        is_journal = path.parent == folder and path.suffix in (".json", ".jsonl")
        if is_journal or path == folder or path.is_relative_to(folder / WINNERS):
            raise InputError(f"{out} belongs to the work folder's session; name another file")
    require_replaceable(out, kind, overwrite)
    return out


def facts_of(file: Path, task: Task, plan: sdtvm.Plan) -> dict[str, Any]:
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


def summary(facts: dict[str, Any], plan: sdtvm.Plan) -> dict[str, str]:
    (rows, cols), width = facts["shape"], f" at k={facts['k']}" if facts["k"] else ""
    return {
        "matrix": f"{facts['file']}: {rows:,} x {cols:,}, {facts['entries']:,} entries",
        "task": f"{facts['operator']}{width} in {facts['dtype']}, on {facts['target']}",
        "plan": str(plan),
    }


def tuning_of(history: History) -> tuple[dict[str, Any], dict[str, str]]:
    """A session's figures, and the same in words."""
    from sdtvm.planning.records import Record

    record, failed = Record.of(history), sum(trial.error is not None for trial in history.trials)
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
        rows["tuning"] = f"repaid by {record.repaying_calls:,} calls against the untuned plan"
    return figures, rows

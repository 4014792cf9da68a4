"""Collecting measurements to train on."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from sdtvm.cost_model.families import FAMILIES, HALF_FAMILIES, LARGE_FAMILIES
from sdtvm.cost_model.measurements import MeasuredTask, read_measurements
from sdtvm.cost_model.space import Branch
from sdtvm.errors import Error, InputError, Refusal
from sdtvm.io.read import read_matrix
from sdtvm.machine.devices import limits_of
from sdtvm.machine.target import Target
from sdtvm.matrix.memo import forget_large_results
from sdtvm.measure.processes.pool import Pool
from sdtvm.measure.temporary import temporary_folder
from sdtvm.planning.space import TaskSpace
from sdtvm.runtime.cpu import usable_cores
from sdtvm.storage.journal import Journal
from sdtvm.task import make_task
from sdtvm.tuning.sampling import all_plans, first_plans, leaders_plans
from sdtvm.tuning.sweep import Sweep, device_lock

Options = dict[str, Any]

_FINITE, _HALF = {"assume_finite": True}, {"dtype": "float16"}
_GPU_TASKS: list[Options] = [{"k": k} for k in (1, 8, 32, 128, 256)] + [{"mode": "whole"}, {"mode": "values"}]
_CPU_TASKS: list[Options] = [{"k": 1}, {"k": 32}, {"mode": "whole"}]
# Each costs its own binaries, so a matrix gets only some of them, and a sample of their plans.
_RARER_TASKS: list[Options] = [
    {"k": 3},
    {"k": 16},
    {"k": 64},
    {"k": 1, "dtype": "float64"},
    {"k": 32, "dtype": "float64"},
    {"k": 128, **_HALF},
]
_HALF_TASKS: list[Options] = [{"k": k, **_HALF, **_FINITE} for k in (32, 256)]
_TENSOR_TASKS: list[Options] = [*_HALF_TASKS, {"k": 128, "precision": "tf32", **_FINITE}]
_LARGE_TASKS: list[Options] = [{"k": k} for k in (1, 8, 32, 128)]
_RARER_LARGE_TASKS: list[Options] = [{"k": 256}, {"k": 47}, {"k": 1, "dtype": "float64"}, {"k": 64, **_HALF}]
_AT_RANDOM = 6  # plans of a leading branch, beside its first
_MOST_SAMPLED_ENTRIES = 10_000_000  # beyond which only the first plans are timed
_MOST_ENTRIES = 4_000_000  # for which all plans are timed
_MOST_PRODUCTS, _MOST_SAMPLED_PRODUCTS = 100_000_000, 500_000_000  # likewise, and for which any are
_TASK_SECONDS = 1800


@dataclass(frozen=True)
class Order:
    """One task to measure."""

    family: str
    matrix: str
    path: Path | None
    """None for a generated matrix."""
    options: Options
    is_exhaustive: bool


def orders(folder: Path | None, target: Target, generated: bool = True) -> list[Order]:
    """For the matrices under `folder`, whose subfolders are their families, and for the generated ones."""
    files = sorted(folder.rglob("*")) if folder else []
    named = ((re.fullmatch(r"(.+)\.(npz|mtx(\.gz|\.bz2)?)", path.name), path) for path in files)
    matrices: list[tuple[str, str, Path | None]] = [
        (name[1] if path.parent == folder else path.parent.name, name[1], path)
        for name, path in named
        if name
    ]
    if folder and not matrices:
        raise InputError(f"{folder} holds no .mtx or .npz file")
    if not (folder or generated):
        raise InputError("there is no matrix to measure; name a folder, or allow the generated families")
    if generated:
        matrices += [(family, name, None) for family, members in FAMILIES.items() for name in members]
    usual, listed = _GPU_TASKS if target.is_gpu else _CPU_TASKS, []
    for family, name, path in matrices:
        chance = random.Random(name)
        whole = [options for options in usual if path and ("mode" in options or not target.is_gpu)]
        rarer = chance.sample(_RARER_TASKS, 1)
        if target.is_gpu:
            rarer += _TENSOR_TASKS if family == "pruned_blocks" else chance.sample(_TENSOR_TASKS, 1)
        tasks = usual + [options for options in rarer if options not in usual]
        listed += [Order(family, name, path, options, options in whole) for options in tasks]
    for family, members in HALF_FAMILIES.items() if generated and target.is_gpu else ():
        listed += [Order(family, name, None, options, False) for name in members for options in _HALF_TASKS]
    for family, members in LARGE_FAMILIES.items() if generated and target.is_gpu else ():
        for name, rare in zip(members, cycle(_RARER_LARGE_TASKS)):
            listed += [Order(family, name, None, options, False) for options in (*_LARGE_TASKS, rare)]
    random.Random(0).shuffle(listed)  # so that a run which is cut short has some of everything
    return listed


def collect(
    wanted: Sequence[Order], target: Target, out: Path, jobs: int | None = None, timeout: float | None = None
) -> Iterator[tuple[Order, MeasuredTask | Error]]:
    """Append each task to `out` as it ends, but for those that are there already."""
    if out.suffix != ".jsonl":
        raise InputError(f"measurements are collected into a .jsonl file, not {out}; compress it afterwards")
    Journal(out).require_own("timings", "name another file")
    earlier, device = read_measurements(out) if out.exists() else [], limits_of(target).identity
    if others := {task.limits.identity for task in earlier} - {device}:
        raise InputError(f"{out} holds times of {others.pop()}, and this is {device}; name another file")
    done = set(map(_key, earlier))
    # On the CPU, a process that packs would disturb another's timing.
    pool = Pool(jobs or (max(usable_cores() - 1, 1) if target.is_gpu else 1), "the measuring process")
    with temporary_folder() as scratch, suppress(TimeoutError), pool:
        started = {
            pool.submit(partial(_measure, order, target, Path(scratch)), _TASK_SECONDS): order
            for order in wanted
            if _key(order) not in done
        }
        for future in as_completed(started, timeout):
            try:
                entry = future.result()
            except Error as error:
                yield started[future], error
            else:
                _append(out, entry)
                yield started[future], MeasuredTask.from_entry(entry)


def _append(out: Path, entry: dict[str, Any]) -> None:
    try:
        Journal(out).append(entry)
    except OSError as error:
        raise InputError(f"cannot write the measurements to {out}: {error.strerror}") from error


def _key(task: Order | MeasuredTask) -> str:
    return json.dumps([task.family, task.matrix, task.options], sort_keys=True)


def _matrix(order: Order) -> Any:
    if order.path:
        return read_matrix(order.path, "float32")
    return (FAMILIES | HALF_FAMILIES | LARGE_FAMILIES)[order.family][order.matrix]()


def _space(A: Any, order: Order, target: Target) -> TaskSpace:
    if "mode" in order.options:
        B = None if A.shape[0] == A.shape[1] else A.T
        return TaskSpace(make_task("spgemm", A, B=B, target=target, **order.options)[0])
    operator = "spmv" if order.options["k"] == 1 else "spmm"
    return TaskSpace(make_task(operator, A, target=target, **order.options)[0])


def _is_exhaustive(space: TaskSpace, order: Order) -> bool:
    features = space.features(False)
    products = features["products"] * ("mode" in order.options) * (1 if space.limits.is_gpu else 10)
    if products > _MOST_SAMPLED_PRODUCTS:
        raise Refusal(f"its {features['products']:,.0f} products would take too long")
    return order.is_exhaustive and features["entries"] <= _MOST_ENTRIES and products <= _MOST_PRODUCTS


def _measure(order: Order, target: Target, scratch: Path) -> dict[str, Any]:
    A = _matrix(order)
    is_large = A.nnz > _MOST_SAMPLED_ENTRIES and "mode" not in order.options

    @contextmanager
    def analysing() -> Iterator[None]:
        with device_lock(scratch) if target.is_gpu else nullcontext():  # the analysis runs there too
            yield
            forget_large_results()

    with analysing():
        is_exhaustive = _is_exhaustive(space := _space(A, order, target), order)
        plans = all_plans(space) if is_exhaustive else first_plans(space, is_large)
        features = [space.features(False), *[space.features(True) for _ in space.branches(True)[:1]]]
    with Sweep(space, scratch) as sweep:
        sweep.time(plans)
        with analysing():
            plans = leaders_plans(space, sweep.seconds, 0 if is_large else _AT_RANDOM)
        sweep.time(plans)
        timings = sweep.timings()
    if not timings:
        raise Refusal(f"no plan was timed: {'; '.join(sweep.failures[:3])}")
    branches = dict.fromkeys(map(Branch.of, timings))
    return MeasuredTask(
        order.matrix,
        order.family,
        space.operator,
        order.options,
        space.limits,
        is_exhaustive,
        features,
        {branch: space.promise(branch) for branch in branches},
        timings,
        sweep.failures,
    ).to_entry()

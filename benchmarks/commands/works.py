"""Running a command's tasks in several processes, and saving what they measure."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import typer

import sdtvm
from benchmarks.harness import GpuLock, Harness, Lost, run_in_workers
from benchmarks.results import Row
from sdtvm.machine.target import Target

Outcome = TypeVar("Outcome")


def lock_for(jobs: int, target: Target, out: Path) -> GpuLock:
    """Commands that have several jobs and one folder take turns with one another too."""
    if jobs == 1:
        return GpuLock()
    if not target.is_gpu:
        raise typer.BadParameter("on the CPU, --jobs would disturb one another's timings")
    out.mkdir(parents=True, exist_ok=True)
    return GpuLock(out / ".turn")


def run_works(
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

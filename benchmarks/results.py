"""A run's files: JSON, a report and a TSV table, each with the machine and the versions."""

from __future__ import annotations

import csv
import io
import json
import platform
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import sdtvm
from sdtvm.machine.devices import this_cpu
from sdtvm.machine.target import Target
from sdtvm.planning.trials import Trial
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.gpu import open_gpu
from sdtvm.storage.cache import write_atomically

Timed = tuple[str, float | str | None]
"""A plan as JSON, with its microseconds in the tuner or its error."""
Row = dict[str, str]
"""One task's figures, by column. A figure that was not measured is empty."""


def timed(trial: Trial) -> Timed:
    return trial.plan.to_json(), trial.seconds * 1e6 if trial.seconds else trial.error


def comparison_setting(target: Target) -> dict[str, Any]:
    """The machine, and on a GPU the baselines' versions."""
    if not target.is_gpu:
        return machine_setting(target)
    from sdtvm.baselines import cusparse

    packages = {own.name: own.version for own in distributions() if own.name in ("apache-tvm", "torch")}
    driver = open_gpu(0).driver.cuDriverGetVersion()[1]
    return machine_setting(target) | {"cusparse": cusparse.version(), "driver": driver} | packages


def machine_setting(target: Target) -> dict[str, Any]:
    setting = {"sdtvm": sdtvm.__version__, "target": str(target), "python": platform.python_version()}
    setting["cpu"] = this_cpu()[0]
    return setting | ({"gpu": open_gpu(0).model} if target.is_gpu else {"threads": Cpu().threads})


def describe(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in setting.items())


def columns(rows: Sequence[Row]) -> list[str]:
    """Those in which some row has a figure."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) for row in rows)]


def tsv(setting: dict[str, Any], rows: Sequence[Row]) -> str:
    """The first line is a comment, which gives the setting."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns(rows), extrasaction="ignore", delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return f"# {' '.join(describe(setting).split())}\n{text.getvalue()}"


def write(
    out: Path,
    name: str,
    setting: dict[str, Any],
    results: Any,
    tables: str,
    rows: Sequence[Row] | None = None,
) -> str:
    """Each file is replaced whole, so that a run may be cut off at any time."""
    text = f"{describe(setting)}\n\n{tables}"
    write_atomically(out / f"{name}.json", json.dumps({"setting": setting, "results": results}).encode())
    write_atomically(out / f"{name}.md", text.encode())
    if rows is not None:
        write_atomically(out / f"{name}.tsv", tsv(setting, rows).encode())
    return text

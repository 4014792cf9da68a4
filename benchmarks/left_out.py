"""Models that have not seen a matrix: those trained on the shipped measurements without its family."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

from sdtvm.cost_model.measurements import read_measurements
from sdtvm.cost_model.training import train
from sdtvm.cost_model.weights import Weights
from sdtvm.planning.choice import Choice
from sdtvm.planning.planner import Planner
from sdtvm.planning.space import TaskSpace
from sdtvm.task import Task

MEASUREMENTS = Path(__file__).parents[1] / "measurements"


def shipped_measurements(is_gpu: bool) -> Path:
    """What the shipped models were trained on."""
    return MEASUREMENTS / ("hopper.jsonl.xz" if is_gpu else "cpu.jsonl.xz")


def pick_untuned(task: Task, weights: Weights | None) -> Choice:
    """What `build` takes, under these models or else the usual ones, for a task that was never tuned."""
    return Choice(Planner(TaskSpace(task), weights).first_plan, "picked by the models")


def left_out_weights(matrices: Iterable[str], measurements: Path, folder: Path) -> dict[str, Path]:
    """The file of weights for each matrix that the measurements name. The others are new to the models.

    A file that is not in `folder` yet is trained, which needs no GPU. Its name holds a digest of the
    measurements, so that weights of other measurements are never taken for it.
    """
    tasks = read_measurements(measurements)
    families = {task.matrix: task.family for task in tasks}
    digest = hashlib.sha256(measurements.read_bytes()).hexdigest()[:12]
    files = {name: folder / f"{families[name]}-{digest}.npz" for name in matrices if name in families}
    for name, file in files.items():
        if not file.exists():
            print(f"training the models without the family {families[name]}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            train([task for task in tasks if task.family != families[name]]).save(file)
    return files

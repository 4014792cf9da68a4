"""The models' pick for a task. On the host it is cached, where a digest is quicker than the features."""

from __future__ import annotations

import json

import numpy as np

from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.cost_model.weights import own_weights_digest
from sdtvm.plan import Plan
from sdtvm.planning.few_calls import can_repay_clustering
from sdtvm.planning.stored import task_key
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived
from sdtvm.strategy.loader import find, source_key, strategies
from sdtvm.task import SpgemmTask, Task


def untuned_pick(task: Task) -> tuple[Plan, str]:
    """The plan, and where it came from."""
    if isinstance(task.pattern, DevicePattern) or None in (inputs := _inputs(task)):
        return _pick(task)

    def as_json() -> bytes:
        plan, origin = _pick(task)
        return json.dumps([plan.to_json(), origin]).encode()

    text, origin = json.loads(derived(inputs, as_json, Folder.PLANS))
    return Plan.from_json(text), origin


def _pick(task: Task) -> tuple[Plan, str]:
    from sdtvm.planning.planner import Planner  # here, since a cached pick needs no model
    from sdtvm.planning.space import TaskSpace

    planner = Planner(TaskSpace(task))
    picker = "its strategy's high promise" if planner.override else "the models"
    return planner.first_plan, f"picked by {picker}, with nothing measured"


def _inputs(task: Task) -> list[str | None]:
    """All that the planner reads. The key of records leaves out what does not change a plan's speed."""
    patterns = (task.pattern, task.B) if isinstance(task, SpgemmTask) else (task.pattern,)
    in_order = [pattern.is_in_order for pattern in patterns]
    library = strategies() if task.strategies is None else map(find, task.strategies)
    return [
        task_key(task),
        task.computation.key,
        repr((task.limits, task.leeway, can_repay_clustering(task), in_order, np.__version__)),
        own_weights_digest(task.limits),
        *map(source_key, library),
    ]

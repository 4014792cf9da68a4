"""A plan on a task and a device, as the named numbers that the ranking model reads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.cost_model.space import Branch, Space
from sdtvm.plan import Plan

Row = dict[str, float]

_REUSES = "near_reuse", "far_reuse"


def settings_of(plan: Plan) -> dict[str, Any]:
    return {**plan.representation, **vars(plan.schedule), **vars(plan.hardware)}


def describe_plans(space: Space, plans: Sequence[Plan]) -> list[Row]:
    contexts = {branch: _context(space, branch) for branch in set(map(Branch.of, plans))}
    return [_of_plan(space, plan, contexts[Branch.of(plan)]) for plan in plans]


def as_table(rows: Sequence[Row], columns: Sequence[str]) -> NDArray[np.float32]:
    """A plan has 0 for a setting that its strategy lacks."""
    numbers = {name: number for number, name in enumerate(columns)}
    table = np.zeros((len(rows), len(columns) + 1), np.float32)
    for line, row in zip(table, rows, strict=True):
        line[[numbers.get(name, -1) for name in row]] = list(row.values())
    return table[:, :-1]


def _context(space: Space, branch: Branch) -> Row:
    """What all plans of a branch share. The device enters by ratios, which carry over to another."""
    features, limits = space.features(branch.reorder), space.limits
    matrix_bytes = features["entries"] * (4 + features["value_bytes"])
    return {
        **features,
        f"operator={space.operator}": 1,
        f"strategy={branch.strategy}": 1,
        "reorder": branch.reorder,
        **{f"{name} gain": features[name] / space.features(False)[name] for name in _REUSES},
        "promise": space.promise(branch),
        "rows per processor": features["rows"] / limits.multiprocessors,
        "products per processor": features["products"] / limits.multiprocessors,
        "operand over cache": features["operand_bytes"] / limits.cache_bytes,
        "all over cache": (matrix_bytes + features["operand_bytes"] + features["output_bytes"])
        / limits.cache_bytes,
    }


def _of_plan(space: Space, plan: Plan, context: Row) -> Row:
    offered, tiling = space.first_offered(branch := Branch.of(plan)), plan.schedule
    offered = offered if plan in offered else space.offered(branch)
    settings = _numbers(settings_of(plan))
    guessed = _numbers(settings_of(next(iter(offered), plan)))
    changes = {
        f"{name} change": math.log2((settings.get(name, 0) + 0.5) / (guessed.get(name, 0) + 0.5))
        for name in settings.keys() | guessed.keys()
    }
    tiles = math.ceil(context["width"] / tiling.tile_width)
    return {
        **context,
        **settings,
        **changes,
        "changes": sum(map(bool, changes.values())),
        "place": offered.get(plan, len(offered) / 2),
        "threads": tiling.threads,
        "tiles": tiles,
        "values in flight": plan.hardware.batch * tiling.vector * tiling.repeats,
        "waves": context["rows per processor"] * tiles / tiling.slots,
    }


def _numbers(settings: Mapping[str, Any]) -> Row:
    numbers: Row = {}
    for name, value in settings.items():
        numbers |= {f"{name}={value}": 1} if isinstance(value, str) else {name: abs(value or 0)}
    return numbers

"""A plan on a task and a device, as the named numbers that the ranking model reads."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.cost_model.scale import Scale, rescaled
from sdtvm.cost_model.space import Branch, Space
from sdtvm.plan import Plan

Row = dict[str, float]

_REUSES = "near_reuse", "far_reuse"
_LAUNCH_PRODUCTS = 16_000  # which a multiprocessor works through in about the time of a launch


def settings_of(plan: Plan) -> dict[str, Any]:
    return {**plan.representation, **vars(plan.schedule), **vars(plan.hardware)}


def describe_plans(space: Space, plans: Sequence[Plan], scale: Scale | None) -> list[Row]:
    branches = list(map(Branch.of, plans))
    shared = {
        branch: (_context(space, branch, scale), space.first_offered(branch)) for branch in set(branches)
    }
    guessed = {
        branch: _numbers(settings_of(next(iter(first)))) for branch, (_, first) in shared.items() if first
    }
    return [
        _of_plan(plan, shared[branch][0], _place(space, plan, shared[branch][1]), guessed.get(branch))
        for plan, branch in zip(plans, branches, strict=True)
    ]


def as_table(rows: Sequence[Row], columns: Sequence[str]) -> NDArray[np.float32]:
    """A plan has 0 for a setting that its strategy lacks."""
    return np.array([_line(row, columns) for row in rows], np.float32).reshape(len(rows), len(columns))


def _line(row: Row, columns: Sequence[str]) -> array[float]:
    return array("f", map(row.get, columns, repeat(0.0)))


def _context(space: Space, branch: Branch, scale: Scale | None) -> Row:
    """What all plans of a branch share. The device enters by ratios, which carry over to another."""
    features, limits = space.features(branch.reorder), space.limits
    matrix_bytes = features["entries"] * (4 + features["value_bytes"])
    share = features["entries"] / limits.multiprocessors
    return {
        **rescaled(features, limits, scale),
        f"operator={space.operator}": 1,
        f"strategy={branch.strategy}": 1,
        "reorder": branch.reorder,
        **{f"{name} gain": features[name] / space.features(False)[name] for name in _REUSES},
        "promise": space.promise(branch),
        "rows per processor": features["rows"] / limits.multiprocessors,
        "products per processor": features["products"] / limits.multiprocessors,
        "entries per processor": share,
        "longest row over share": features["max_row_length"] / max(share, 1),
        "mean column length": features["entries"] / max(features["columns"], 1),
        "row bytes": features["width"] * features["value_bytes"],
        "matrix over cache": matrix_bytes / limits.cache_bytes,
        "operand over cache": features["operand_bytes"] / limits.cache_bytes,
        "all over cache": (matrix_bytes + features["operand_bytes"] + features["output_bytes"])
        / limits.cache_bytes,
    }


def _place(space: Space, plan: Plan, first_offered: Mapping[Plan, int]) -> float:
    if (place := first_offered.get(plan)) is not None:
        return place
    offered = space.offered(Branch.of(plan))
    return offered.get(plan, len(offered) / 2)


def _of_plan(plan: Plan, context: Row, place: float, guessed: Row | None) -> Row:
    """`guessed` has the settings of its strategy's first plan."""
    settings, tiling = _numbers(settings_of(plan)), plan.schedule
    guessed = guessed or settings
    changes = {
        f"{name} change": math.log2((settings.get(name, 0) + 0.5) / (guessed.get(name, 0) + 0.5))
        for name in settings.keys() | guessed.keys()
    }
    tiles = math.ceil(context["width"] / tiling.tile_width)
    longest, per_lane = context["max_row_length"] / tiling.slots, settings.get("entries_per_lane") or math.inf
    return {
        **context,
        **settings,
        **changes,
        "changes": sum(map(bool, changes.values())),
        "place": place,
        "threads": tiling.threads,
        "tiles": tiles,
        "values in flight": plan.hardware.batch * tiling.vector * tiling.repeats,
        "waves": context["rows per processor"] * tiles / tiling.slots,
        "steps": context["entries per processor"] * tiles / tiling.slots,
        "tile bytes": tiling.tile_width * context["value_bytes"],
        "tile over cache": context["operand over cache"] / max(tiles, 1),
        "block registers": tiling.threads * (plan.hardware.max_registers or 0),
        "longest row's steps": longest,
        "longest row's blocks": longest / per_lane,
        "longest row's delay": longest / (context["products per processor"] + _LAUNCH_PRODUCTS),
        "mean row's lanes": context["mean_row_length"] / per_lane,
    }


def _numbers(settings: Mapping[str, Any]) -> Row:
    numbers: Row = {}
    for name, value in settings.items():
        if isinstance(value, str):
            numbers[f"{name}={value}"] = 1
        else:
            numbers[name] = abs(value or 0)
    return numbers

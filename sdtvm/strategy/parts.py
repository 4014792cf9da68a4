"""The standard passes of a row-wise strategy."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm.ir import Expr, IRModule

from sdtvm import passes
from sdtvm.formats import Format
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.strategy.mapping import map_to_cores, map_to_grid


def lower_parts(
    mod: IRModule, layouts: Sequence[Format], plan: Plan, target: Target, width: Expr | int
) -> IRModule:
    """A scheduled function for each format, ready to be joined in one launch."""
    mod, hardware = passes.decompose_format(layouts, width)(mod), plan.hardware
    if target.is_gpu:
        mod = map_to_grid(mod, plan.schedule)
        steps = [
            passes.batch_loads(hardware.batch, hardware.ahead),
            passes.reduce_teams(),
            passes.reduce_lanes(),
            passes.stage_tiles(hardware.batch),
        ]
    else:  # an out-of-order core overlaps loads by itself, and takes a row's lanes in turn
        mod, steps = map_to_cores(mod, plan.schedule), [passes.interleave_totals(hardware.batch)]
    return tvm.transform.Sequential([*steps, passes.jam_columns(vector_arithmetic=not target.is_gpu)])(mod)


def join_parts(mod: IRModule, target: Target) -> IRModule:
    steps = [passes.fuse_parts(), passes.anchor_gathers()] if target.is_gpu else [passes.balance_threads()]
    return tvm.transform.Sequential(steps)(mod)

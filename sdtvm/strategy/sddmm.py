"""SDDMM over the formats of a row-wise strategy's plan."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm.ir import Expr, IRModule

from sdtvm import passes
from sdtvm.formats import Format
from sdtvm.machine.target import Target
from sdtvm.plan import Plan


def lower_sddmm(
    mod: IRModule, layouts: Sequence[Format], plan: Plan, target: Target, width: Expr | int, in_vectors: bool
) -> IRModule:
    """The plan's vector sets the order of a sum, so it holds even if nothing is read `in_vectors`."""
    tiling = plan.schedule
    if target.is_gpu:
        steps = [
            passes.spread_slots(tiling.column_lanes),
            passes.batch_dots(tiling, plan.hardware, in_vectors=in_vectors),
            passes.fuse_parts(),
            passes.anchor_gathers(),
        ]
    else:
        steps = [passes.vectorize_dots(tiling.vector), passes.balance_threads()]
    return tvm.transform.Sequential([passes.decompose_samples(layouts, width), *steps])(mod)

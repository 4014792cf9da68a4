"""A head-wise operator over the formats of a row-wise strategy's plan."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm import tirx
from tvm.ir import IRModule

from sdtvm import ir, passes
from sdtvm.formats import Format
from sdtvm.machine.target import Target
from sdtvm.ops.head_wise import footprint_of
from sdtvm.plan import MOST_REGISTERS, Plan
from sdtvm.programs.heads import HeadLayout

_BLOCK_REGISTERS = 1 << 16


def lower_heads(
    mod: IRModule, layouts: Sequence[Format], plan: Plan, target: Target, in_vectors: bool
) -> IRModule:
    """On a CPU, LLVM vectorises the loops over columns, but for the sums."""
    tiling = plan.schedule
    if target.is_gpu:
        steps = [
            passes.spread_heads(tiling, in_vectors=in_vectors),
            passes.batch_gathers(tiling.column_lanes, plan.hardware),
            passes.merge_lanes(),
            passes.fuse_parts(),
        ]
    else:
        steps = [passes.vectorize_dots(tiling.vector), passes.balance_threads()]
    return tvm.transform.Sequential([passes.decompose_heads(layouts, plan.reorder), *steps])(mod)


def register_budget(func: tirx.PrimFunc, plan: Plan) -> int:
    """In place of the plan's, which is a product's."""
    operand = next(own for own in func.params if tirx.is_buffer_var(own) and "float" in str(own.dtype))
    needed = HeadLayout(plan.schedule, footprint_of(func)).registers(
        plan.hardware.batch, ir.itemsize(operand)
    )
    return min(-(-needed // 8) * 8, _BLOCK_REGISTERS // plan.schedule.threads, MOST_REGISTERS)

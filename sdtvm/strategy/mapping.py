"""Mapping a decomposed operator's block and column loops to the machine, with TVM's schedule primitives."""

from __future__ import annotations

from collections.abc import Iterator

from tvm.ir import IRModule
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV

from sdtvm.passes.nest import in_order, module_pass
from sdtvm.plan import Tiling


def map_to_grid(mod: IRModule, tiling: Tiling) -> IRModule:
    """Blocks and tiles of columns span the grid; adjacent threads take adjacent vectors of a row of X.

    Before:
        for block, column in grid(blocks, k):
            body(block, column)

    After:
        for block, tile, column_lane in thread_binding(blocks, tiles, column_lanes):
            for repeat in unroll(repeats):
                for v in vectorized(vector):
                    body(block, ((tile * repeats + repeat) * column_lanes + column_lane) * vector + v)
    """

    def transform(mod: IRModule) -> IRModule:
        schedule = Schedule(mod)
        for block, tile, column_lane in _tile_columns(schedule, tiling):
            schedule.bind(block, "blockIdx.x")
            schedule.bind(tile, "blockIdx.y")
            schedule.bind(column_lane, "threadIdx.x")
        return schedule.mod

    return module_pass("map_to_grid", transform)(mod)


def map_to_cores(mod: IRModule, tiling: Tiling) -> IRModule:
    """As `map_to_grid`, but blocks run in parallel, and each takes its tiles of columns in turn."""

    def transform(mod: IRModule) -> IRModule:
        schedule = Schedule(mod)
        for block, _, _ in _tile_columns(schedule, tiling):
            schedule.parallel(block)
        return schedule.mod

    return module_pass("map_to_cores", transform)(mod)


def _tile_columns(schedule: Schedule, tiling: Tiling) -> Iterator[tuple[LoopRV, LoopRV, LoopRV]]:
    """Give each part the loops block, tile, column lane, repeat and vector; yield the first three."""
    for part in in_order(schedule.mod):
        block, column = schedule.get_loops(schedule.get_sblock(part, func_name=part))
        factors = [None, tiling.repeats, tiling.column_lanes, tiling.vector]
        tile, repeat, column_lane, vector = schedule.split(column, factors)
        schedule.reorder(column_lane, repeat)
        schedule.unroll(repeat)
        schedule.vectorize(vector)
        yield block, tile, column_lane

"""The plan for a few calls. It follows from the width and the dtype, so new matrices compile nothing."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from sdtvm.formats import BalancedCsr
from sdtvm.machine.processor import vector_bytes
from sdtvm.machine.target import Target
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.plan import WARP, Hardware, Plan, Settings, Tiling, floor_log2, power_of_two_above, widest_vector
from sdtvm.programs.heads import Footprint, HeadLayout
from sdtvm.task import AttentionTask, Task

QUICK = "balanced_csr"

# With more slots in a block, a longer row among short ones can fall to one lane.
_THREADS, _MOST_SLOTS, _MOST_COLUMN_LANES = 128, 64, 16
_GRAIN_BYTES = 512_000  # over the bytes of a tile of X: wider rows have more threads, so lanes can take more
_CPU_SETTINGS = Settings(least_per_lane=16, grain=1 << 20, is_serial=True)
_CPU_SLOTS, _CPU_TOTALS = 128, 8
# A list of edges has one table of shares, which serves all operators and widths.
_EDGE_SLOTS, _EDGE_SETTINGS = 4, Settings(least_per_lane=4, grain=2000)
LEAST_EDGE_SLOTS, LEAST_EDGE_SHARE = _EDGE_SLOTS, _EDGE_SLOTS * _EDGE_SETTINGS.least_per_lane
_HEAD_REPEATS, _HEAD_BATCH = 2, 4
_HEAD_REGISTERS = 80  # beyond which a shorter batch, with more warps, is faster


@lru_cache(maxsize=256)
def product_plan(k: int, dtype: np.dtype, target: Target, is_sddmm: bool = False) -> Plan:
    return _gpu_plan(k, dtype, is_sddmm) if target.is_gpu else _cpu_plan(k, dtype, target)


def quick_plan(task: Task) -> Plan:
    if not isinstance(task, AttentionTask):
        return product_plan(task.k, task.dtype, task.target, task.kind == "sddmm")
    footprint, vector = task.operator.footprint, widest_vector(task.dtype.itemsize)
    columns = head_columns(task.operator.heads.count, footprint.widest, vector)
    return edge_plan(footprint, columns, task.dtype, task.target)


def _gpu_plan(k: int, dtype: np.dtype, is_sddmm: bool) -> Plan:
    vector = 1 if k % widest_vector(dtype.itemsize) else widest_vector(dtype.itemsize)
    lanes = min(power_of_two_above(k / vector), _MOST_COLUMN_LANES)
    repeats = min(power_of_two_above(k / vector / lanes), 4 if vector == 1 else 2)
    tiling = Tiling(min(_THREADS // lanes, _MOST_SLOTS), lanes, vector, repeats)
    settings = Settings(least_per_lane=4, grain=_GRAIN_BYTES // (tiling.tile_width * dtype.itemsize))
    batch = 8 if vector * repeats * dtype.itemsize <= 4 and not is_sddmm else 4  # as the registers allow
    return Plan(QUICK, settings, tiling, Hardware(batch, max_registers=48 if repeats == 1 else 72))


def _cpu_plan(k: int, dtype: np.dtype, target: Target) -> Plan:
    vector = min(vector_bytes(target) // np.dtype(working_dtype(dtype)).itemsize, 1 << floor_log2(k))
    repeats = min(power_of_two_above(k / vector), _CPU_TOTALS)
    return Plan(QUICK, _CPU_SETTINGS, Tiling(_CPU_SLOTS, 1, vector, repeats))


def edge_format(is_gpu: bool) -> BalancedCsr:
    return BalancedCsr(_EDGE_SLOTS, **_EDGE_SETTINGS) if is_gpu else BalancedCsr(_CPU_SLOTS, **_CPU_SETTINGS)


def head_columns(heads: int, width: int, vector: int) -> Tiling:
    """How a GPU's slot takes so many heads, where a load may read `vector` columns."""
    vectors = -(-width // math.gcd(width, vector))
    repeats = _HEAD_REPEATS if heads * vectors > _MOST_COLUMN_LANES and vectors > 1 else 1
    lanes = power_of_two_above(vectors / repeats) * power_of_two_above(heads)
    return Tiling(1, min(lanes, WARP), vector, repeats)


def edge_plan(footprint: Footprint, columns: Tiling, dtype: np.dtype, target: Target) -> Plan:
    """For a head-wise operator on a list of edges. Its sums over columns are those of any plan so tiled."""
    if not target.is_gpu:
        return Plan(QUICK, _CPU_SETTINGS, Tiling(_CPU_SLOTS, 1, columns.vector))
    lanes = max(columns.column_lanes, WARP // _EDGE_SLOTS)
    layout = HeadLayout(replace(columns, slots=_EDGE_SLOTS, column_lanes=lanes), footprint)
    batch = _HEAD_BATCH
    while batch > 1 and layout.registers(batch, dtype.itemsize) > _HEAD_REGISTERS:
        batch //= 2
    return Plan(QUICK, _EDGE_SETTINGS, layout.tiling, Hardware(batch, ahead=True))

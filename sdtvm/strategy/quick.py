"""The plan for a few calls. It follows from the width and the dtype, so new matrices compile nothing."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from sdtvm.machine.processor import vector_bytes
from sdtvm.machine.target import Target
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.plan import Hardware, Plan, Settings, Tiling, floor_log2, widest_vector
from sdtvm.strategy.penalties import power_of_two_above

QUICK = "balanced_csr"

# With more slots in a block, a longer row among short ones can fall to one lane.
_THREADS, _MOST_SLOTS, _MOST_COLUMN_LANES = 128, 64, 16
_GRAIN_BYTES = 512_000  # over the bytes of a tile of X: wider rows have more threads, so lanes can take more
_CPU_SETTINGS = Settings(least_per_lane=16, grain=1 << 20, is_serial=True)
_CPU_SLOTS, _CPU_TOTALS = 128, 8


@lru_cache(maxsize=256)
def quick_plan(k: int, dtype: np.dtype, target: Target, is_sddmm: bool = False) -> Plan:
    return _gpu_plan(k, dtype, is_sddmm) if target.is_gpu else _cpu_plan(k, dtype, target)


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

"""The plan for a few calls. It follows from the width and the dtype, so new matrices compile nothing."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from sdtvm.machine.processor import vector_bytes
from sdtvm.machine.target import Target
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.plan import LOAD_BYTES, WARP, Hardware, Plan, Settings, Tiling, floor_log2
from sdtvm.strategy.penalties import power_of_two_above

QUICK = "balanced_csr"

_THREADS, _MOST_SLOTS = 256, 64  # with more slots, a row among many short ones could be longer for its lane
_GRAIN = 24_000
_CPU_SETTINGS = Settings(least_per_lane=16, grain=1 << 20, is_serial=True)
_CPU_SLOTS, _CPU_TOTALS = 128, 8


@lru_cache(maxsize=256)
def quick_plan(k: int, dtype: np.dtype, target: Target) -> Plan:
    return _gpu_plan(k, dtype) if target.is_gpu else _cpu_plan(k, dtype, target)


def _gpu_plan(k: int, dtype: np.dtype) -> Plan:
    vector = 1 if k * dtype.itemsize % LOAD_BYTES else LOAD_BYTES // dtype.itemsize
    lanes, repeats = min(power_of_two_above(k / vector), WARP), 1 + (k > WARP * vector)
    tiling = Tiling(min(_THREADS // lanes, _MOST_SLOTS), lanes, vector, repeats)
    settings = Settings(least_per_lane=4, grain=_GRAIN // (lanes * repeats))
    return Plan(
        QUICK, settings, tiling, Hardware(8 if vector == 1 else 4, max_registers=72 if repeats > 1 else 48)
    )


def _cpu_plan(k: int, dtype: np.dtype, target: Target) -> Plan:
    vector = min(vector_bytes(target) // np.dtype(working_dtype(dtype)).itemsize, 1 << floor_log2(k))
    repeats = min(power_of_two_above(k / vector), _CPU_TOTALS)
    return Plan(QUICK, _CPU_SETTINGS, Tiling(_CPU_SLOTS, 1, vector, repeats))

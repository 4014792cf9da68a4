"""Nonzero split: equal shares of the entries, summed by segments."""

from collections.abc import Iterator
from typing import NamedTuple

from sdtvm.strategy import (
    LINE_BYTES,
    LONG_SHOT,
    WARP,
    EqualShares,
    Hardware,
    Plan,
    Settings,
    Task,
    Tiling,
    gpu_vector,
    long_row_share,
    power_of_two_above,
)

_REGISTERS = 64  # for a thread with one vector of totals
_SMALL_BLOCK = 256  # threads
# Entries a lane. A longer share reuses more of X in L1, and a shorter one keeps more of it in L2.
_ONE_WAVE, _LONG_SHARE, _SHORT_SHARE = 1024, 96, 24
_SHORT_ROWS = 8  # entries in the mean, up to which a slot of another format has too few loads in flight
_HUGE_SHARE = 0.05  # of the entries
_OVERFLOW = 2  # times L2, from which X and Y come from DRAM however the blocks are dealt


class _Shape(NamedTuple):
    threads: int
    column_lanes: int
    share: int
    repeats: int = 1
    by_column: bool = False


class NonzeroSplit(EqualShares):
    """Suits short or very uneven rows, above all where a row of X takes about one cache line."""

    name = "nonzero_split"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        if not task.target.is_gpu or task.csr_bytes > task.limits.cache_bytes:
            return 0
        if task.k == 1:  # its lack of padding counts once A takes a quarter of L2
            return 0.3 if 4 * task.csr_bytes > task.limits.cache_bytes else LONG_SHOT
        if _overflows_l2(task):
            return 0.6 if _has_huge_rows(task) else 0.02
        is_line = LINE_BYTES // 2 <= task.row_bytes <= 2 * LINE_BYTES
        return (0.6 if is_line else 0.1) * (1.5 if task.pattern.mean_length < _SHORT_ROWS else 1)

    def plans(self, task: Task) -> Iterator[Plan]:
        self.require_gpu(task)
        runs = (4, 2) if task.row_bytes < LINE_BYTES // 2 else (2, 1)  # a long one has fewer flags to test
        return (self._plan(task, shape, run) for run in runs for shape in dict.fromkeys(_shapes(task)))

    def _plan(self, task: Task, shape: _Shape, run: int) -> Plan:
        limits, registers = task.limits, _REGISTERS * min(shape.repeats, 2)
        tiling = Tiling(
            shape.threads // shape.column_lanes, shape.column_lanes, gpu_vector(task), shape.repeats
        )
        resident = limits.multiprocessors * (limits.multiprocessor_registers // (registers * shape.threads))
        wave = max(resident // -(-task.k // tiling.tile_width), 1)
        sweep = {"by_column": True} if shape.by_column else {}
        settings = Settings(entries_per_lane=shape.share, wave=wave, run=run, **sweep)
        return Plan(self.name, settings, tiling, Hardware(max_registers=registers))


def _overflows_l2(task: Task) -> bool:
    return sum(task.pattern.shape) * task.row_bytes > _OVERFLOW * task.limits.cache_bytes


def _has_huge_rows(task: Task) -> bool:
    """They read much of X a second time, far from the short rows that share it."""
    return long_row_share(task) > _HUGE_SHARE


def _shapes(task: Task) -> list[_Shape]:
    """Narrow tiles keep X in the caches. Wide ones, in short shares, read DRAM in order."""
    vector, limits = gpu_vector(task), task.limits
    large = min(limits.block_threads, limits.block_registers // _REGISTERS)
    widest = min(power_of_two_above(task.k // vector), WARP)
    line = min(widest, LINE_BYTES // (vector * task.dtype.itemsize))
    cached = [
        _Shape(large, line, _ONE_WAVE),
        _Shape(large, min(2 * line, widest), _ONE_WAVE),
        _Shape(large // 2, line, _ONE_WAVE),
        _Shape(_SMALL_BLOCK, line, _LONG_SHARE),
    ]
    streamed = [
        _Shape(_SMALL_BLOCK, widest, _SHORT_SHARE, by_column=_has_huge_rows(task)),
        _Shape(_SMALL_BLOCK, line, _SHORT_SHARE),
        _Shape(large, line, _LONG_SHARE),
    ]
    deep = [_Shape(large // 2, line, _ONE_WAVE, repeats=4)] if widest >= 4 * line else []
    return streamed + cached[::-1] + deep if _overflows_l2(task) else cached + deep + streamed

"""Nonzero split: equal shares of the entries, summed by segments."""

from collections.abc import Iterator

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
)

_REGISTERS = 64
_SMALL_BLOCK = 256  # threads
_LONG_SHARE, _SHORT_SHARE = 96, 24  # a long one has fewer totals to join, and a short one keeps X in L2
_SHORT_ROWS = 8  # entries in the mean, up to which a slot of another format has too few loads in flight


class NonzeroSplit(EqualShares):
    """Suits SpMM on short or very uneven rows, where a row of X takes about one cache line."""

    name = "nonzero_split"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        if not task.target.is_gpu or task.csr_bytes > task.limits.cache_bytes:
            return 0
        if task.k == 1:
            return LONG_SHOT
        is_line = LINE_BYTES // 2 <= task.row_bytes <= 2 * LINE_BYTES
        return (0.6 if is_line else 0.1) * (1.5 if task.pattern.mean_length < _SHORT_ROWS else 1)

    def plans(self, task: Task) -> Iterator[Plan]:
        self.require_gpu(task)
        vector, limits = gpu_vector(task), task.limits
        large = min(limits.block_threads, limits.block_registers // _REGISTERS)
        widest = min(1 << (task.k // vector - 1).bit_length(), WARP)
        in_line = min(widest, LINE_BYTES // (vector * task.dtype.itemsize))
        shapes = [(large, _LONG_SHARE), (_SMALL_BLOCK, _LONG_SHARE), (_SMALL_BLOCK, _SHORT_SHARE)]
        runs = (4, 2) if in_line < 4 else (2, 1)  # a long one has fewer flags to test, and more padding
        for run in runs:
            for threads, share in shapes:
                for lanes in dict.fromkeys((in_line, widest)):
                    yield self._plan(task, Tiling(threads // lanes, lanes, vector), share, run)

    def _plan(self, task: Task, tiling: Tiling, share: int, run: int) -> Plan:
        limits = task.limits
        resident = limits.multiprocessors * (limits.multiprocessor_registers // (_REGISTERS * tiling.threads))
        wave = max(resident // -(-task.k // tiling.tile_width), 1)
        settings = Settings(entries_per_lane=share, wave=wave, run=run)
        return Plan(self.name, settings, tiling, Hardware(max_registers=_REGISTERS))

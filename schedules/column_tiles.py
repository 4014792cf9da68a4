"""Tiles of X in shared memory."""

from sdtvm.strategy import (
    LEAST_SHARE,
    LINE_BYTES,
    LOAD_BYTES,
    SharedTiles,
    Task,
    adjacent_share,
    fills_a_load,
    gpu_vector,
    row_lengths,
)

# A shorter row leaves too few entries in a tile to repay a total of their own. A wide X has small tiles.
_LONG_ROW, _WIDE_LONG_ROW = 32, 128
_SECTOR = 8  # columns; where most neighbours share one, the gathers of an SpMV waste few bytes anyway


class ColumnTiling(SharedTiles):
    """Suits a large matrix whose rows each have many entries in a few ranges of columns."""

    name = "column_tiles"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        """A matrix that fits in L2 has too few entries to repay the copies, and SDDMM makes none."""
        least_bytes = task.limits.cache_share_bytes * (2 if fills_a_load(task) else 1)
        if not task.target.is_gpu or task.kind == "sddmm" or task.csr_bytes <= least_bytes:
            return 0
        if gpu_vector(task) < min(task.k, LOAD_BYTES // task.dtype.itemsize):  # instructions would then bind
            return 0
        if task.k == 1 and not task.copies_x and adjacent_share(task.pattern, _SECTOR) > 0.5:
            return 0
        long_row = _LONG_ROW if task.row_bytes < LINE_BYTES else _WIDE_LONG_ROW
        share = row_lengths(task.pattern).entries_over(long_row) / task.pattern.nnz
        return share if share >= LEAST_SHARE else 0

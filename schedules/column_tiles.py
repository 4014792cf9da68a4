"""Tiles of X in shared memory."""

from sdtvm.strategy import LEAST_SHARE, SharedTiles, Task, row_lengths

_LONG_ROW = 32  # a shorter one leaves too few entries in a tile to repay a total of their own


class ColumnTiling(SharedTiles):
    """Suits a large matrix whose rows each have many entries in a few ranges of columns."""

    name = "column_tiles"
    packs_on_device = True
    needs_tuning = True

    def promise(self, task: Task) -> float:
        """A matrix that fits in L2 has too few entries to repay the copies."""
        if not task.target.is_gpu or task.csr_bytes <= task.limits.cache_share_bytes:
            return 0
        share = row_lengths(task.pattern).entries_over(_LONG_ROW) / task.pattern.nnz
        return share if share >= LEAST_SHARE else 0

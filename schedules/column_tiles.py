"""Tiles of X in shared memory."""

from sdtvm.strategy import SharedTiles, Task


class ColumnTiling(SharedTiles):
    """Suits a large matrix whose rows each have many entries in a few ranges of columns."""

    name = "column_tiles"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        """The models have not seen it, so it takes part only if named."""
        return 0

"""Block-sparse tiles on tensor cores: tall windows that are nearly full, as in pruned weights."""

from sdtvm.strategy import Tiles


class TensorTiles(Tiles):
    name = "tensor_tiles"
    heights = 16, 32, 64, 128

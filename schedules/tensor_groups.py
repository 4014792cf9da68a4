"""Block-sparse tiles of 64 rows on Hopper's tensor cores, by `wgmma`."""

from sdtvm.strategy import GroupTiles


class TensorGroups(GroupTiles):
    name = "tensor_groups"

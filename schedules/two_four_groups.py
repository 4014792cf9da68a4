"""The 2:4 pattern on Hopper's tensor cores, by the sparse `wgmma`."""

from sdtvm.strategy import SparseGroups


class TwoFourGroups(SparseGroups):
    name = "two_four_groups"
    packs_on_device = True

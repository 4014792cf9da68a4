"""SpGEMM's accumulators, in TIRx. Each is written once, for a team of GPU threads or one CPU thread."""

from sdtvm.accumulators.base import Accumulator, Finder, Placer
from sdtvm.accumulators.hash_table import HashTable
from sdtvm.accumulators.masks import Masks, TieredMasks
from sdtvm.accumulators.merge import Merge
from sdtvm.accumulators.placers import Band, Rank, Search
from sdtvm.accumulators.shares import SharedMasks
from sdtvm.formats.sizing import Demand

__all__ = [
    "Accumulator",
    "Band",
    "Demand",
    "Finder",
    "HashTable",
    "Masks",
    "Merge",
    "Placer",
    "Rank",
    "Search",
    "SharedMasks",
    "TieredMasks",
]

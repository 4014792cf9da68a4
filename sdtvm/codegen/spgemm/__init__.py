"""SpGEMM's accumulators, in TIRx. Each is written once, for a team of GPU threads or one CPU thread."""

from sdtvm.codegen.spgemm.base import Accumulator, Finder, Placer
from sdtvm.codegen.spgemm.hash_table import HashTable
from sdtvm.codegen.spgemm.masks import Masks, TieredMasks
from sdtvm.codegen.spgemm.merge import Merge
from sdtvm.codegen.spgemm.placers import Band, Rank, Search
from sdtvm.codegen.spgemm.shares import SharedMasks
from sdtvm.formats.spgemm.sizing import Demand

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

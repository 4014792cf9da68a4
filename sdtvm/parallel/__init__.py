"""Data-parallel steps for analysing and packing a matrix where it lies, written once for GPU and CPU."""

from sdtvm.parallel.hash_table import insert, mix, scramble, slot_bits
from sdtvm.parallel.kernel import Wide, kernel
from sdtvm.parallel.runs import Runs, find_runs
from sdtvm.parallel.scan import Offsets, across_lanes, most_of_lanes, scan
from sdtvm.parallel.sort import group_by, sort_by, sort_tiles
from sdtvm.parallel.step import Step
from sdtvm.parallel.vectors import (
    arena,
    beside,
    concatenate,
    empty,
    full,
    gather,
    scatter,
    sequence,
    zeros,
    zeros_for,
)
from sdtvm.runtime.vector import Vector

__all__ = [
    "Offsets",
    "Runs",
    "Step",
    "Vector",
    "Wide",
    "across_lanes",
    "arena",
    "beside",
    "concatenate",
    "empty",
    "find_runs",
    "full",
    "gather",
    "group_by",
    "insert",
    "kernel",
    "mix",
    "most_of_lanes",
    "scan",
    "scatter",
    "scramble",
    "sequence",
    "slot_bits",
    "sort_by",
    "sort_tiles",
    "zeros",
    "zeros_for",
]

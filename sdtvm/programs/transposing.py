"""The entry points by which an executor moves a column-major array into row-major order, and back."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.matrix.dtypes import result_dtype
from sdtvm.runtime.column_major import TRANSPOSE
from sdtvm.runtime.program import Entry, Launch, Program
from sdtvm.runtime.signature import Parameter, Signature

TILE_BITS = 10
"""A block moves tiles of 2**TILE_BITS elements."""

_SIGNATURE = Signature(
    [Parameter("source", "output"), Parameter("target", "output")],
    ["lines", "length", "source_pitch", "target_pitch"],
)


def with_transposes(program: Program) -> Program:
    """One for each size of element among its inputs and results. Each is named as its binary is."""
    entries, elements = dict(program.entries), ("*", "lines", "length")
    blocks = "ceil_div", elements, 1 << TILE_BITS
    for size in (program.dtype.itemsize, result_dtype(program.dtype).itemsize):
        name, traffic = f"{TRANSPOSE}{size}", ("*", elements, 4 * size)
        launch = Launch(name, [0, 1], (blocks, 1), {"blocks": blocks}, traffic=traffic)
        entries[name] = Entry(_SIGNATURE, [launch])
    return replace(program, entries=entries)

"""A few of each column's rows, drawn at random. It stands for the transpose, and needs no sort."""

from __future__ import annotations

from typing import Any

from sdtvm.analysis.clustering.hashing import disguised, revealed
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, full, kernel

_SLOT_BITS = 4
SLOTS = 1 << _SLOT_BITS
"""For each column. More rows find fainter communities, and take more memory and time."""
NO_ROW = -1
_OFFERS = 64  # entries that are read of the mean column: fewer are quicker, and miss more short columns


def sample_columns(pattern: Pattern) -> Any:
    """An entry competes for one of its column's slots. A slot that none wants holds NO_ROW."""
    indptr, indices, _ = pattern.vectors
    slots = full(indptr, pattern.cols * SLOTS, NO_ROW)
    stride = max(pattern.nnz // (pattern.cols * _OFFERS), 1)
    _offer_rows(pattern.nnz // stride, indptr, pattern.rows, indices, stride, slots)
    _read_tickets(len(slots), slots)
    return slots


@kernel
def _offer_rows(step: Step, indptr: Array, rows: Int, indices: Array, stride: Int, slots: Array) -> None:
    """The highest ticket wins. Each column ranks the rows in its own way, and a ticket tells its row."""
    jitter = (disguised(step.index, 31).astype("int64") * stride >> 31).astype("int32")
    entry = let("entry", step.index * stride + jitter)
    row, column = step.owner(indptr, rows, entry), let("column", indices[entry])
    ticket = let("ticket", disguised(row, 31) ^ disguised(column, 31))
    step.maximum(slots, column * SLOTS + (ticket >> 31 - _SLOT_BITS), ticket, often_wins=True)


@kernel
def _read_tickets(step: Step, slots: Array) -> None:
    with when(tirx.NE(ticket := let("ticket", slots[step.index]), NO_ROW)):
        slots[step.index] = revealed(ticket ^ disguised(step.index >> _SLOT_BITS, 31), 31)

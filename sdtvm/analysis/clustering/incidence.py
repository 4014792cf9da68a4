"""A few of each column's rows, drawn at random. It stands for the transpose, and needs no sort."""

from __future__ import annotations

from typing import Any

from sdtvm.analysis.clustering.hashing import hash_of, inverse_hash, invertible_hash, top_bits
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, full, kernel

_SLOT_BITS = 4
SLOTS = 1 << _SLOT_BITS
"""For each column. More rows find fainter communities, and take more memory and time."""
NO_ROW = -1
_OFFERS = 64  # rows that compete in the mean column: fewer are quicker, and miss more short columns


def sample_columns(pattern: Pattern) -> Any:
    """Rows compete for a column's slots, so equal columns get equal samples. An empty slot holds NO_ROW."""
    (indptr, indices, _), share = pattern.vectors, min(_OFFERS * pattern.cols / pattern.nnz, 1)
    slots = full(indptr, pattern.cols * SLOTS, NO_ROW)
    _offer_rows(pattern.nnz, indptr, pattern.rows, indices, int(share * MAX_INDEX), slots)
    _read_tickets(len(slots), slots)
    return slots


@kernel
def _offer_rows(step: Step, indptr: Array, rows: Int, indices: Array, limit: Int, slots: Array) -> None:
    """The highest ticket wins, and tells its row."""
    row = step.owner(indptr, rows)
    with when(hash_of(row) <= limit):
        ticket = invertible_hash(row)
        step.maximum(
            slots, indices[step.index] * SLOTS + top_bits(ticket, _SLOT_BITS), ticket, often_wins=True
        )


@kernel
def _read_tickets(step: Step, slots: Array) -> None:
    with when(tirx.NE(ticket := let("ticket", slots[step.index]), NO_ROW)):
        slots[step.index] = inverse_hash(ticket)

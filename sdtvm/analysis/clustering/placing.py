"""Orders of the columns that follow an order of the rows."""

from __future__ import annotations

from typing import Any

from sdtvm.analysis.clustering.hashing import hash_of_all, top_bits
from sdtvm.analysis.clustering.incidence import NO_ROW, SLOTS
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, empty, gather, kernel, sort_by

_MARK_BITS = 24  # of the hash that tells apart the columns of one home: each 8 take a pass of the sort


def beside_rows(pattern: Pattern, column_rows: Vector, row_places: Vector) -> Any:
    """Each column goes where its rows lie thickest, next to its equals. Unused ones go last."""
    homes, marks = empty(row_places, pattern.cols), empty(row_places, pattern.cols)
    _find_homes(pattern.cols, gather(row_places, column_rows, NO_ROW), pattern.rows, homes, marks)
    by_mark = sort_by(marks, 1 << _MARK_BITS).items
    return sort_by(gather(homes, by_mark), pattern.rows + 1, by_mark).items


@kernel
def _find_homes(step: Step, places: Array, rows: Int, homes: Array, marks: Array) -> None:
    """The place whose distances to the others have the least product. Far ones then hardly pull at it."""
    own = places.from_(let("first", step.index * SLOTS))
    home, least = Variable("home", rows), Variable("least", MAX_INDEX)
    for slot in loop("slot", 0, SLOTS):
        with when(tirx.NE(place := let("place", own[slot]), NO_ROW)):
            cost = Variable("cost", 0)
            for other in loop("other", 0, SLOTS):
                gap = tirx.abs(own[other] - place).astype("float32")
                # A float's bits are close to its logarithm, and are the same on every device.
                cost.value += tirx.Select(own[other] == NO_ROW, 0, tirx.reinterpret("int32", gap) >> 20)
            with when(cost.value < least.value):
                home.value, least.value = place, cost.value
    homes[step.index], marks[step.index] = home.value, top_bits(hash_of_all(own, SLOTS), _MARK_BITS)

"""Counting rows by the lanes that they need: the first phase of binned rows and of merge path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm.analysis.rows import bounds_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, otherwise, when
from sdtvm.matrix import MAX_INDEX
from sdtvm.parallel import Step, Vector, empty, kernel, sort_by, zeros
from sdtvm.plan import floor_log2

if TYPE_CHECKING:
    from tvm.ir import Expr

CUT, FIRST_BIN = 0, 1
"""The label of a row that is cut into pieces, and that of the widest bin. Narrower bins follow it."""

_LABELS = 32
_RUNS, _PIECES, _SPARE_RUNS, _SHORT_ROWS, _OTHER_ENTRIES, _TALLY_SIZE = range(_LABELS, _LABELS + 6)


@dataclass(frozen=True, eq=False)
class BinCounts:
    rows: Any
    labels: Any
    tally: Any
    """It starts with the rows of each label."""
    cut_rows: int
    in_bin: list[int]
    """The rows that are not cut, from the widest bin to the one with a lane for each."""
    pieces: int
    runs: int
    """Of all rows, were none cut."""
    spare_runs: int
    """The more that it takes to pad each piece."""
    cost: int
    """The entries, where a row counts for at least one lane's."""

    def ordered(self) -> Any:
        """The rows, by label."""
        if len(self.rows) in (self.cut_rows, *self.in_bin):
            return self.rows
        return sort_by(self.labels, FIRST_BIN + len(self.in_bin), self.rows).items


def count_bins(
    indptr: Vector, rows: Vector, slots: int, per_lane: int, run: int, longest: int = MAX_INDEX
) -> BinCounts:
    """A row gets up to `slots` lanes of `per_lane` entries. One of more than `longest` entries is cut."""
    labels, tally, top = empty(indptr, len(rows)), zeros(indptr, _TALLY_SIZE), floor_log2(slots)
    _label_rows(len(rows), indptr, rows, top, per_lane, floor_log2(run), longest, labels, tally)
    found = np.asarray(tally).tolist() if len(rows) else [0] * _TALLY_SIZE
    in_bin, cost = found[FIRST_BIN:][: top + 1], found[_SHORT_ROWS] * per_lane + found[_OTHER_ENTRIES]
    return BinCounts(
        rows, labels, tally, found[CUT], in_bin, found[_PIECES], found[_RUNS], found[_SPARE_RUNS], cost
    )


def in_runs(length: Expr, run_log2: Int) -> Expr:
    """Rounded up."""
    return ((length - 1) >> run_log2) + 1


def piece_count(length: Expr, share: Int) -> Expr:
    """The fewest pieces of at most `share` entries, for a row that has some."""
    return let("pieces", tirx.truncdiv(length - 1, share) + 1)


@kernel(tallies=("tally",))
def _label_rows(
    step: Step,
    indptr: Array,
    rows: Array,
    top: Int,
    per_lane: Int,
    run_log2: Int,
    longest: Int,
    labels: Array,
    tally: Array,
) -> None:
    _, length = bounds_of(indptr, let("row", rows[step.index]))
    shift = Variable("shift", 0)
    with as_long_as(tirx.all(shift.value < top, (length - 1) >> shift.value >= per_lane)):
        shift.value += 1
    labels[step.index] = label = let(
        "label", tirx.Select(length > longest, CUT, FIRST_BIN + top - shift.value)
    )
    step.add(tally, label)
    step.add(tally, _RUNS, runs := let("runs", in_runs(length, run_log2)))
    with when(length < per_lane):
        step.add(tally, _SHORT_ROWS)
    with otherwise():
        step.add(tally, _OTHER_ENTRIES, length)
    with when(length > longest):
        pieces = piece_count(length, longest)
        least, longer = let("least", length // pieces), let("longer", length % pieces)
        padded = longer * in_runs(least + 1, run_log2) + (pieces - longer) * in_runs(least, run_log2)
        step.add(tally, _PIECES, pieces)
        step.add(tally, _SPARE_RUNS, padded - runs)

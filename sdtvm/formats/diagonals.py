"""Diagonals, whose entries need no indices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.formats.blocks import sample_rows
from sdtvm.formats.format import CHUNK, PADDING, ROW_COST, Format, Part
from sdtvm.formats.walk import Leg, Scope, Walk, has_bit, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.grouping import changes
from sdtvm.matrix.memo import per_pattern
from sdtvm.plan import require_power_of_two

MAX_DIAGONALS = 31  # the bits of a row's mask, beside its sign
_LEAST_FILL = 0.1  # a diagonal costs every row a value; below this, its rows are better stored apart


@dataclass(frozen=True)
class Diagonals(Format):
    """The matrix's fullest diagonals, and for each row a mask of those on which it has an entry.

    A row with an entry elsewhere, or with a repeat, must go to another part; its mask is PADDING.
    A block stores its rows' values step by step, `run` diagonals a step. With 4 slots:

        a b . .      offsets   -1          0           1
        c d e .      masks     110  111  011  -
        . f g .      values    - c f -   | a d g -   | b e - -
        h . . i
    """

    name = "diagonals"
    run: int = 1

    def __post_init__(self) -> None:
        require_power_of_two("run", self.run, 4)

    def nbytes(self, pattern: Pattern, rows: Indices, itemsize: int) -> int:
        if (strays := np.count_nonzero(row_masks(pattern)[rows] < 0)) > 0:
            raise Refusal(
                f"{strays:,} rows have repeats, or entries off the {MAX_DIAGONALS} fullest diagonals"
            )
        blocks, steps, *_ = shape = self._shape(pattern)
        self.require_addressable("positions", positions := int(np.prod(shape, dtype=np.int64)))
        return positions * (4 + itemsize) + 4 * (blocks * self.slots + steps * self.run)

    def pack(self, pattern: Pattern, rows: Indices) -> Part:
        blocks, steps, *_ = shape = self._shape(pattern)
        offsets = fullest_diagonals(pattern)
        entries = np.full((blocks * self.slots, steps * self.run), PADDING, np.int32)
        for some in _in_chunks(rows):
            chosen, row, on_diagonal = _entries_of(pattern, some)
            entries[row, np.searchsorted(offsets, on_diagonal)] = chosen
        by_step = entries.reshape(blocks, self.slots, steps, self.run).swapaxes(1, 2)

        masks = np.full(blocks * self.slots, PADDING, np.int32)
        masks[rows] = row_masks(pattern)[rows]
        arrays = {"offsets": np.pad(offsets, (0, -len(offsets) % self.run)), "masks": masks}
        work = np.full(blocks, np.prod(shape[1:]) + ROW_COST * self.slots)
        return Part(arrays, by_step.ravel(), work, {"steps": steps})

    def _shape(self, pattern: Pattern) -> tuple[int, int, int, int]:
        """Of the values: blocks, steps, rows of a block, and the run."""
        return (
            -(-pattern.rows // self.slots),
            -(-len(fullest_diagonals(pattern)) // self.run),
            self.slots,
            self.run,
        )


@per_pattern
def fullest_diagonals(pattern: Pattern) -> Indices:
    """Their offsets, column less row, ascending. A sample of the rows decides."""
    sample = sample_rows(pattern, 1)
    rows = sample[pattern.lengths[sample] <= MAX_DIAGONALS]  # longer ones could not be held, so have no say
    offsets, counts = np.unique(_entries_of(pattern, rows)[2], return_counts=True)
    fullest = np.argsort(-counts, kind="stable")[:MAX_DIAGONALS]
    return np.sort(offsets[fullest[counts[fullest] >= _LEAST_FILL * len(sample)]])


@per_pattern
def row_masks(pattern: Pattern) -> Indices:
    """For each row, a bit for each of the fullest diagonals that it meets; PADDING if they cannot hold it."""
    offsets, masks = fullest_diagonals(pattern), np.zeros(pattern.rows, np.int32)
    may_fit = np.flatnonzero((pattern.lengths > 0) & (pattern.lengths <= len(offsets))).astype(np.int32)
    for rows in _in_chunks(may_fit):
        _, row, on_diagonal = _entries_of(pattern, rows)
        nearest = np.searchsorted(offsets[:-1], on_diagonal).astype(np.int32)
        bits = (offsets[nearest] == on_diagonal).astype(np.int32) << nearest
        masks[rows] = np.bitwise_or.reduceat(bits, np.flatnonzero(changes(row)))
    return np.where(np.bitwise_count(masks) == pattern.lengths, masks, np.int32(PADDING))


def _entries_of(pattern: Pattern, rows: Indices) -> tuple[Indices, Indices, Indices]:
    """These rows' entries, with the row and the diagonal of each."""
    entries, row = pattern.entries_of(rows), np.repeat(rows, pattern.lengths[rows])
    return entries, row, pattern.indices[entries] - row


def _in_chunks(rows: Indices) -> Iterator[Indices]:
    """Of rows that are no longer than the diagonals are many."""
    count = CHUNK // MAX_DIAGONALS
    return (rows[first : first + count] for first in range(0, len(rows), count))


@walk_of.register
def _walk(layout: Diagonals, scope: Scope) -> Walk:
    row, steps = scope.let("row", scope.block * layout.slots + scope.member), scope.size("steps")
    mask = scope.let("mask", scope.array("masks")[row])
    held, first = scope.let("held", tirx.max(mask, 0)), scope.step * layout.run
    leg = Leg(
        steps,
        column=row + scope.array("offsets")[first + scope.item],
        position=((scope.block * steps + scope.step) * layout.slots + scope.member) * layout.run + scope.item,
        run=layout.run,
        is_entry=has_bit(held >> first, scope.item),
    )
    return Walk(0, row, mask >= 0, [leg])

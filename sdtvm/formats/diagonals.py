"""Diagonals, whose entries need no indices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtvm.analysis.rows import bounds_of, split
from sdtvm.errors import Refusal
from sdtvm.formats.blocks import sample_rows
from sdtvm.formats.counted import Counted, block_work
from sdtvm.formats.format import PADDING, ROW_COST, Part
from sdtvm.formats.walk import Leg, Scope, Walk, has_bit, walk_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, Vector, beside, empty, full, insert, kernel, slot_bits, zeros, zeros_for
from sdtvm.plan import floor_log2, require_power_of_two

MAX_DIAGONALS = 31  # the bits of a row's mask, beside its sign
_LEAST_FILL = 0.1  # a diagonal costs every row a value; below this, its rows are better stored apart


@dataclass(frozen=True)
class Diagonals(Counted):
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
        self.require_slots()
        require_power_of_two("run", self.run, 4)

    def _count(self, pattern: Pattern, rows: Vector) -> tuple[Vector, int]:
        """The masks, padded to whole blocks, and the steps."""
        steps, places = (
            -(-len(fullest_diagonals(pattern)) // self.run),
            pattern.rows + -pattern.rows % self.slots,
        )
        self.require_addressable("positions", places * steps * self.run)
        self.require_addressable("rows", places)
        masks, found = full(rows, places, PADDING), zeros(rows, 1)
        _take_masks(len(rows), rows, row_masks(pattern), masks, found)
        if strays := np.asarray(found)[0]:
            raise Refusal(
                f"{strays:,} rows have repeats, or entries off the {MAX_DIAGONALS} fullest diagonals"
            )
        return masks, steps

    def _nbytes(self, counts: tuple[Vector, int], itemsize: int) -> int:
        places, stored = len(counts[0]), counts[1] * self.run
        return places * stored * (4 + itemsize) + 4 * (places + stored)

    def _fill(self, pattern: Pattern, counts: tuple[Vector, int]) -> Part:
        (indptr, indices, _), (masks, steps), fullest = pattern.vectors, counts, fullest_diagonals(pattern)
        stored, blocks = steps * self.run, len(masks) // self.slots
        offsets = beside(masks, np.concatenate([fullest, np.zeros(stored - len(fullest), np.int32)]))
        entries, shape = empty(masks, len(masks) * stored), (stored, self.slots, floor_log2(self.run))
        _fill_rows(len(masks), indptr, indices, masks, offsets, len(fullest), *shape, entries)
        work = block_work(pattern, blocks, lambda: np.full(blocks, (stored + ROW_COST) * self.slots))
        return Part({"offsets": offsets, "masks": masks}, entries, work, {"steps": steps})


@per_pattern
def fullest_diagonals(pattern: Pattern) -> Indices:
    """Their offsets, column less row, ascending, on the host. A sample of the rows decides."""
    (indptr, indices, _), sample = pattern.vectors, sample_rows(pattern, 1)
    entries, least = (
        min(len(sample) * MAX_DIAGONALS, pattern.nnz),
        max(math.ceil(_LEAST_FILL * len(sample)), 1),
    )
    bits, most = slot_bits(entries), entries // least
    table, counts, slots, listed, report = zeros_for(indptr, 2 << bits, 1 << bits, most, 1, 2 * most)
    counters = table.view(np.int64), bits, counts, least, slots, listed, report[:most]
    _count_diagonals(len(sample) * MAX_DIAGONALS, indptr, indices, beside(indptr, sample), *counters)
    _list_counts(most, counts, slots, listed, report[most:])
    offsets, counts = np.asarray(report).reshape(2, most)
    fullest = np.lexsort((offsets, -counts))[:MAX_DIAGONALS]
    return np.sort(offsets[fullest[counts[fullest] > 0]])


@per_pattern
def row_masks(pattern: Pattern) -> Any:
    """For each row, a bit for each of the fullest diagonals that it meets; PADDING if they cannot hold it."""
    (indptr, indices, _), offsets = pattern.vectors, fullest_diagonals(pattern)
    masks = empty(indptr, pattern.rows)
    _list_masks(pattern.rows, indptr, indices, beside(indptr, offsets), len(offsets), masks)
    return masks


def fitting_rows(pattern: Pattern) -> Any:
    """Those that the fullest diagonals can hold."""
    masks = row_masks(pattern)
    _label_strays(pattern.rows, masks, labels := empty(masks, pattern.rows))
    return split(labels, 2)[0]


@kernel
def _count_diagonals(
    step: Step,
    indptr: Array,
    indices: Array,
    sample: Array,
    table: Array,
    bits: Int,
    counts: Array,
    least: Int,
    slots: Array,
    listed: Array,
    offsets: Array,
) -> None:
    """A diagonal is listed when it reaches the least count. Rows too long to be held have no say."""
    row, item = let("row", sample[step.index // MAX_DIAGONALS]), step.index % MAX_DIAGONALS
    first, length = bounds_of(indptr, row)
    with when(tirx.all(item < length, length <= MAX_DIAGONALS)):
        offset = let("offset", indices[first + item] - row)
        slot, _ = insert(step, table, bits, offset.astype("uint32"))
        with when(step.add(counts, slot) + 1 == least):
            place = step.add(listed, 0)
            slots[place], offsets[place] = slot, offset


@kernel
def _list_counts(step: Step, counts: Array, slots: Array, listed: Array, found: Array) -> None:
    with when(step.index < listed[0]):
        found[step.index] = counts[slots[step.index]]


@kernel
def _list_masks(step: Step, indptr: Array, indices: Array, offsets: Array, count: Int, masks: Array) -> None:
    (first, length), mask, held = bounds_of(indptr, step.index), Variable("mask", 0), Variable("held", 0)
    with when(length <= count):
        for entry in loop("entry", first, first + length):
            offset = let("offset", indices[entry] - step.index)
            nearest = step.owner(offsets, count, offset)
            with when(tirx.all(offsets[nearest] == offset, tirx.Not(has_bit(mask.value, nearest)))):
                mask.value, held.value = mask.value | (1 << nearest), held.value + 1
    masks[step.index] = tirx.Select(held.value == length, mask.value, PADDING)


@kernel
def _label_strays(step: Step, masks: Array, labels: Array) -> None:
    labels[step.index] = (masks[step.index] < 0).astype("int32")


@kernel(tallies=("strays",))
def _take_masks(step: Step, rows: Array, all_masks: Array, masks: Array, strays: Array) -> None:
    row = let("row", rows[step.index])
    masks[row] = all_masks[row]
    with when(all_masks[row] < 0):
        step.add(strays, 0)


@kernel
def _fill_rows(
    step: Step,
    indptr: Array,
    indices: Array,
    masks: Array,
    offsets: Array,
    count: Int,
    stored: Int,
    slots: Int,
    run_log2: Int,
    entries: Array,
) -> None:
    row, member = step.index, let("member", step.index & (slots - 1))
    own = entries.from_(let("start", (row - member) * stored + (member << run_log2)))

    def position(diagonal: Any) -> Any:
        item = diagonal & ((1 << run_log2) - 1)
        return (diagonal - item) * slots + item

    for diagonal in loop("diagonal", 0, stored):
        own[position(diagonal)] = PADDING
    with when(masks[row] >= 0):
        for entry in loop("entry", indptr[row], indptr[row + 1]):
            own[position(step.owner(offsets, count, indices[entry] - row))] = entry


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

"""How full blocks would be, from samples of rows. One hash table counts the blocks of all samples."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.device_pattern import stored_vectors
from sdtvm.analysis.rows import entry_starts
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import Pattern
from sdtvm.matrix.hashing import scramble
from sdtvm.matrix.memo import per_pattern
from sdtvm.parallel import Step, beside, insert, kernel, slot_bits, zeros_for

if TYPE_CHECKING:
    from tvm.ir import Expr

_REUSE_SAMPLE = 60_000  # rows and entries that `reuse` reads: more are steadier and slower
_MOST_ENTRIES = 1 << 22  # beyond which only the start of each row is read, to bound the table
_BLOCKS = 101  # the place of their number in a sample's report, after the percents
_BLOCK, _CELL, _COPY = range(3)  # the kinds of key


class Groups(NamedTuple):
    """Rows in groups of `height`, of which the last may be short, and the width of their blocks."""

    rows: NDArray[np.integer]
    height: int
    width: int = 1


class Fullness(NamedTuple):
    blocks: int
    by_percent: NDArray[np.int32]
    """The entries in groups whose blocks are so full, rounded down."""

    def entries(self, least_percent: int = 0) -> int:
        return int(self.by_percent[max(least_percent, 0) :].sum())


def count_blocks(pattern: Pattern, samples: Sequence[Groups], counts_repeats: bool = True) -> list[Fullness]:
    """With `counts_repeats`, the n-th repeat of an entry takes an n-th block."""
    (indptr, indices, _), count = stored_vectors(pattern), len(samples)
    row_lists, heights, widths = zip(*samples, strict=True)
    header = [*accumulate(map(len, row_lists), initial=0), *heights, *widths]
    given = beside(indptr, np.concatenate([header, *row_lists], dtype=np.int32))
    rows = given[len(header) :]
    if (listed := entry_starts(indptr, rows)).total > _MOST_ENTRIES:
        listed = entry_starts(indptr, rows, max(_MOST_ENTRIES // len(rows), 1))
    bits = slot_bits(listed.total << counts_repeats)
    table, repeats, blocks, report = zeros_for(
        indptr, 2 << bits, counts_repeats << bits, len(rows), count * (_BLOCKS + 1)
    )
    groups, counters = (given, count, listed.starts), (table.view(np.int64), bits, repeats, counts_repeats)
    _insert_blocks(listed.total, indptr, indices, *groups, *counters, blocks)
    _sum_groups(len(rows), *groups, blocks, report)
    return [Fullness(int(own[_BLOCKS]), own[:_BLOCKS]) for own in np.asarray(report).reshape(count, -1)]


@per_pattern
def reuse(pattern: Pattern, height: int) -> float:
    """How many entries share each distinct column within groups of `height` consecutive rows.

    A large matrix is judged by an evenly spread sample of whole groups, at least one.
    """
    if not pattern.nnz:
        return 1.0
    groups, height = -(-pattern.rows // height), min(height, pattern.rows)
    count = min(groups, 1 + groups * _REUSE_SAMPLE // (pattern.rows + pattern.nnz))
    # A short last group would mislead a sample, and so would a stride in step with a regular matrix.
    bounds = np.arange(count + 1) * max(count, pattern.rows // height) // count
    sampled = bounds[:-1] + scramble(bounds[1:]) % np.diff(bounds)
    rows = (sampled[:, None] * height + np.arange(height)).ravel()
    (found,) = count_blocks(pattern, [Groups(rows[rows < pattern.rows], height)], counts_repeats=False)
    return found.entries() / found.blocks if found.blocks else 1.0


class _Group(NamedTuple):
    sample: Expr
    first: Expr
    end: Expr
    """Places among the rows of all samples."""
    height: Expr
    width: Expr


def _group_of(step: Step, given: Array, samples: Int, place: Expr) -> _Group:
    sample = step.owner(given, samples, place)
    height, width = (let("side", given[field * samples + 1 + sample]) for field in (1, 2))
    first = let("first", place - tirx.truncmod(place - given[sample], height))
    return _Group(sample, first, first + tirx.min(height, given[sample + 1] - first), height, width)


def _key(kind: int, high: Expr, low: Expr) -> Expr:
    return (((high.astype("int64") << 31) | low.astype("int64")) << 2) | kind


@kernel
def _insert_blocks(
    step: Step,
    indptr: Array,
    indices: Array,
    given: Array,
    samples: Int,
    starts: Array,
    table: Array,
    bits: Int,
    repeats: Array,
    counts_repeats: Int,
    blocks: Array,
) -> None:
    place = step.owner(starts, given[samples])
    group, row = _group_of(step, given, samples, place), given[3 * samples + 1 + place]
    column = let("column", indices[indptr[row] + (step.index - starts[place])])
    block, is_new = insert(step, table, bits, _key(_BLOCK, group.first, tirx.truncdiv(column, group.width)))
    with when(is_new):
        step.add(blocks, group.first)
    with when(tirx.NE(counts_repeats, 0)):
        repeat = step.add(repeats, insert(step, table, bits, _key(_CELL, place, column))[0])
        with when(repeat > 0), when(insert(step, table, bits, _key(_COPY, block, repeat))[1]):
            step.add(blocks, group.first)


@kernel
def _sum_groups(step: Step, given: Array, samples: Int, starts: Array, blocks: Array, report: Array) -> None:
    with when((count := let("count", blocks[step.index])) > 0):
        group = _group_of(step, given, samples, step.index)
        entries, own = let("entries", starts[group.end] - starts[group.first]), group.sample * (_BLOCKS + 1)
        percent = entries.astype("int64") * 100 // (count.astype("int64") * group.height * group.width)
        step.add(report, own + tirx.min(percent, 100).astype("int32"), entries)
        step.add(report, own + _BLOCKS, count)

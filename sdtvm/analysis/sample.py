"""A small sample of a pattern that keeps its local structure. It lies where the pattern does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import Pattern, hashing
from sdtvm.parallel import Step, Wide, beside, empty, gather, kernel, scan, scramble

if TYPE_CHECKING:
    from tvm.ir import Expr

HEIGHT, WIDTH = 192, 96
"""The sample is made of whole tiles of this size. Any block that divides them is seen whole too."""

_ENTRIES = 30_000  # more are steadier and slower
_LEAST_BANDS, _MOST_BANDS = 6, 160


@dataclass(frozen=True, eq=False)
class Sample:
    """Entries of some bands of rows, in the order of their rows."""

    first_rows: Any
    """Of each band, in the pattern."""
    rows: Any
    """Of each entry, counted through the bands."""
    columns: Any

    @staticmethod
    def of(pattern: Pattern) -> Sample:
        """One band from each of some equal stretches. Where rows are long, only some of the columns."""
        (indptr, indices, _), bands = pattern.vectors, -(-pattern.rows // HEIGHT)
        count = min(max(bands * _ENTRIES // max(pattern.nnz, 1), _LEAST_BANDS), _MOST_BANDS, bands)
        first_rows, sizes = empty(indptr, count), empty(indptr, count)
        _choose_bands(count, indptr, pattern.rows, Wide(bands), count, first_rows, sizes)
        offsets = scan(sizes)
        entries = pattern.nnz if count == bands else offsets.total
        rows, columns = empty(indptr, entries), empty(indptr, entries)
        _list_entries(
            entries, indptr, indices, pattern.rows, first_rows, offsets.starts, count, rows, columns
        )
        sample = Sample(first_rows, rows, columns)
        return sample._thinned() if entries > 2 * _ENTRIES else sample

    def __len__(self) -> int:
        return len(self.rows)

    def _thinned(self) -> Sample:
        """Few columns cannot be thinned so, and are cut off."""
        drawn = beside(self.columns, np.arange(0, len(self), len(self) // 1000, dtype=np.int32))
        marks = np.sort(hashing.scramble(np.asarray(gather(self.columns, drawn)) // WIDTH))
        limit = Wide(marks[(len(marks) - 1) * _ENTRIES // len(self)])
        _flag_kept(len(self), self.columns, limit, is_kept := empty(self.columns, len(self)))
        offsets = scan(is_kept)
        rows, columns = (empty(is_kept, min(offsets.total, 4 * _ENTRIES)) for _ in range(2))
        _copy_kept(len(rows), offsets.starts, len(self), self.rows, self.columns, rows, columns)
        return Sample(self.first_rows, rows, columns)


def _clipped(first: Expr, rows: Int) -> Expr:
    """The rows of the band that starts here."""
    return tirx.min(rows - first, HEIGHT)


@kernel
def _choose_bands(
    step: Step, indptr: Array, rows: Int, bands: Any, count: Int, first_rows: Array, sizes: Array
) -> None:
    """At random within a stretch, since an even stride could fall in step with the matrix."""
    low, high = (let("bound", own * bands // count) for own in (step.index, step.index + 1))
    first = let("first", (low + scramble(high) % (high - low)).astype("int32") * HEIGHT)
    first_rows[step.index], sizes[step.index] = first, indptr[first + _clipped(first, rows)] - indptr[first]


@kernel
def _list_entries(
    step: Step,
    indptr: Array,
    indices: Array,
    row_count: Int,
    first_rows: Array,
    starts: Array,
    bands: Int,
    rows: Array,
    columns: Array,
) -> None:
    band = step.owner(starts, bands)
    first = let("first", first_rows[band])
    entry = let("entry", indptr[first] + (step.index - starts[band]))
    rows[step.index] = band * HEIGHT + step.owner(indptr.from_(first), _clipped(first, row_count), entry)
    columns[step.index] = indices[entry]


@kernel
def _flag_kept(step: Step, columns: Array, limit: Any, is_kept: Array) -> None:
    is_kept[step.index] = (scramble(columns[step.index] // WIDTH) <= limit).astype("int32")


@kernel
def _copy_kept(
    step: Step,
    places: Array,
    entries: Int,
    rows: Array,
    columns: Array,
    kept_rows: Array,
    kept_columns: Array,
) -> None:
    entry = step.owner(places, entries)
    kept_rows[step.index], kept_columns[step.index] = rows[entry], columns[entry]

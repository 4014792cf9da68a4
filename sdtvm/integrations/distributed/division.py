"""Which rows of a matrix and of X go to which rank, and what each must then receive."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_count, as_flag
from sdtvm.integrations.distributed.partition import Integers, cuts, partition
from sdtvm.io.pieces import Pieces
from sdtvm.io.selection import Selection
from sdtvm.matrix import MAX_INDEX
from sdtvm.matrix.checks import checked_shape
from sdtvm.matrix.hashing import scramble

MOST_RANKS = 4096  # `received` has the square of their number


@dataclass(frozen=True, eq=False)
class Division:
    """A new numbering of a matrix's rows and columns, in which each rank's are consecutive.

    It is all NumPy arrays, so `np.savez(file, **vars(division))` stores it.
    """

    row_order: Integers
    column_order: Integers
    """For each new number, the old one. For a square matrix the two are equal."""
    row_bounds: Integers
    column_bounds: Integers
    """Rank r has the new numbers from `bounds[r]` up to `bounds[r + 1]`."""
    entries: Integers
    """Of each rank."""
    received: Integers
    """`received[r, s]` is how many rows of X rank r gets from rank s in a product."""

    def rows(self, rank: int) -> Integers:
        """The old numbers of a rank's rows: `(A @ X)[rows]` is its result."""
        return self.row_order[self._span(self.row_bounds, rank)]

    def columns(self, rank: int) -> Integers:
        """The old numbers of a rank's rows of X: `X[columns]` is its operand."""
        return self.column_order[self._span(self.column_bounds, rank)]

    def own_rows(
        self, A: Any, rank: int, *, columns: Sequence[str | int] | None = None, variable: str | None = None
    ) -> csr_array:
        """A rank's rows in the new numbering, for `SparseMM`. Only they and one piece of A are held at once.

        A and the options are as for `divide`. Each row's columns ascend. The repeats in files are summed, as
        by `read_matrix`, and those in matrices stay.
        """
        rows, (height, width) = self.rows(rank), self._shape
        places, numbers = _places(rows, height), _places(self.column_order, width)
        pieces, entries = Pieces(A, self._shape, Selection.of(columns, variable)), 0
        kept: list[tuple[NDArray, ...]] = []
        for piece in pieces:
            _, row, col, values = piece.where(places[piece.row] >= 0)
            if not entries:  # an empty piece has no say in the dtype, unless all are empty
                kept.clear()
            if len(piece.row) or not entries:
                kept.append((places[row], numbers[col], values))
            entries += len(piece.row)
        if entries != self.entries.sum():
            raise InputError(
                f"this divides a matrix of {self.entries.sum():,} entries, not {entries:,}; pass the same "
                "pieces and options as to divide"
            )
        row, col, values = map(np.concatenate, zip(*kept, strict=True))
        order = (row.astype(np.int64) * width + col).argsort(kind="stable")
        indptr = np.append(0, np.bincount(row, minlength=len(rows)).cumsum())
        indptr = indptr.astype(np.int32 if len(row) <= MAX_INDEX else np.int64)
        own = csr_array((values[order], col[order], indptr), shape=(len(rows), width))
        if pieces.has_files:
            own.sum_duplicates()
        return own

    def __str__(self) -> str:
        """The share is of the rows that gathering all of X would send the rank."""
        receives, others = self.received.sum(axis=1), len(self.column_order) - np.diff(self.column_bounds)
        figures = np.diff(self.row_bounds), self.entries, receives, self.received.sum(axis=0)
        lines = [f"rank{'rows':>15}{'entries':>15}{'receives':>15}{'sends':>15}{'share of X':>12}"]
        for rank, share in enumerate(receives / np.maximum(others, 1)):
            lines.append(f"{rank:4}{''.join(f'{own[rank]:15,}' for own in figures)}{share:12.1%}")
        return "\n".join(lines)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.row_order), len(self.column_order)

    def _span(self, bounds: Integers, rank: int) -> slice:
        rank = as_count("rank", rank, 0, len(self.entries) - 1)
        return slice(bounds[rank], bounds[rank + 1])


def divide(
    A: Any,
    ranks: int,
    *,
    reorder: bool = True,
    sample: int = 1 << 27,
    shape: tuple[int, int] | None = None,
    columns: Sequence[str | int] | None = None,
    variable: str | None = None,
) -> Division:
    """Give the ranks equal numbers of entries, in rows that need little of one another's X.

    A: a sparse matrix or a file; a list of those, which add up to the matrix; or a function that yields them.
    reorder: whether to cluster the rows. If not, they keep their numbers, as do a square's columns.
    sample: about how many entries clustering may hold. A larger matrix gives that many, evenly by rows.
    shape: the whole matrix's. Several pieces need it unless they are square.
    columns, variable: as for `read_matrix`.
    """
    ranks, sample = as_count("ranks", ranks, 1, MOST_RANKS), as_count("sample", sample, 1, MAX_INDEX // 2)
    pieces = Pieces(A, None if shape is None else checked_shape(shape), Selection.of(columns, variable))
    reorder, lengths = as_flag("reorder", reorder), _row_lengths(pieces)
    (rows, cols), pieces = pieces.shape, Pieces(A, pieces.shape, Selection.of(columns, variable))
    weights = lengths + 1 / (rows + 1)  # which spreads the rows of a matrix that has no entries
    if reorder and ranks > 1:
        order, bounds = partition(_sampled(pieces, lengths, sample), weights, ranks)
    else:
        order, bounds = np.arange(rows), cuts(weights, ranks)

    owners = np.repeat(np.arange(ranks, dtype=np.int16), np.diff(bounds))[_places(order, rows)]
    is_named = np.zeros((ranks, cols), np.bool_)
    for piece in pieces:
        is_named[owners[piece.row], piece.col] = True
    holders = owners if rows == cols else _holders(is_named)
    received = np.array([np.bincount(holders[own], minlength=ranks) for own in is_named])
    np.fill_diagonal(received, 0)
    return Division(
        order,
        order if rows == cols else holders.argsort(kind="stable"),
        bounds,
        np.append(0, np.bincount(holders, minlength=ranks).cumsum()),
        np.diff(np.append(0, lengths[order].cumsum())[bounds]),
        received,
    )


def _row_lengths(pieces: Pieces) -> NDArray[np.int64]:
    lengths = np.zeros(0, np.int64)
    for piece in pieces:
        if pieces.shape[0] > len(lengths):  # with room to spare, since an edge list may grow at every piece
            lengths = np.pad(lengths, (0, max(pieces.shape[0] - len(lengths), len(lengths))))
        np.add.at(lengths, piece.row, 1)
    return lengths[: pieces.shape[0]]


def _sampled(pieces: Pieces, lengths: Integers, entries: int) -> csr_array:
    """Ones. Long rows are thinned to one length, by a hash, so that the order of the pieces does not matter.

    A square matrix also gets its diagonal, since a rank holds the rows of X that have its rows' numbers.
    """
    caps = range(1, lengths.max(initial=0) + 1)
    cap = max(bisect_right(caps, entries, key=lambda cap: np.minimum(lengths, cap).sum()), 1)
    (rows, cols), limits = pieces.shape, cap / np.maximum(lengths, 1) * 2**32
    diagonal = np.arange(rows if rows == cols else 0)
    kept = [(diagonal, diagonal)]
    for piece in pieces:
        chosen = scramble(scramble(piece.row) + piece.col) < limits[piece.row]
        kept.append((piece.row[chosen], piece.col[chosen]))
    row, col = (np.concatenate(own, dtype=np.int32) for own in zip(*kept, strict=True))
    del kept
    return csr_array((np.ones(len(row), np.bool_), (row, col)), shape=(rows, cols)).astype(np.float32)


def _holders(is_named: NDArray[np.bool_]) -> NDArray[np.int16]:
    """Each column goes to one of the ranks that name it, or to any if none does, as if by lot."""
    lots = scramble(np.arange(is_named.shape[1])).astype(np.int64)
    holders, turns = (lots % len(is_named)).astype(np.int16), lots % np.maximum(is_named.sum(axis=0), 1)
    for rank, own in enumerate(is_named):
        holders[own & (turns == 0)] = rank
        turns -= own
    return holders


def _places(chosen: Integers, size: int) -> NDArray[np.int32]:
    """Of each number among those chosen, or -1."""
    places = np.full(size, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return places

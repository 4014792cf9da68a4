"""A graph's edges as a file lists them, on their way to its adjacency matrix."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.number_lines import Chunk
from sdtvm.io.symmetry import listed_twice
from sdtvm.io.totals import WholeNumbers
from sdtvm.matrix.csr import MAX_INDEX, Indices
from sdtvm.matrix.layouts import Entries, Shape, from_coo

NO_EDGE = "it ends before any edge; fetch or write the file again"


@dataclass(frozen=True)
class Edges:
    row: Indices
    col: Indices
    weights: NDArray

    @staticmethod
    def of(chunks: Iterable[Chunk], base: int = 0, shape: Shape | None = None) -> Edges:
        """From records of a source, a target and perhaps a weight, whose nodes count from `base`.

        Records whose direction is "U" make an undirected graph, beside the directed one of the others.
        """
        parts, marked = [], []
        for chunk in chunks:
            edges = _checked(chunk, base, shape or (MAX_INDEX, MAX_INDEX))
            if "direction" in (chunk.records.dtype.names or ()):
                is_marked = np.isin(chunk.records["direction"], ["U", "u"])
                marked.append(edges.where(is_marked))
                edges = edges.where(~is_marked)
            parts.append(edges)
        return joined([*parts, joined(marked).undirected(base)])

    @property
    def least_shape(self) -> Shape:
        if not len(self.row):
            raise InputError(NO_EDGE)
        return int(self.row.max()) + 1, int(self.col.max()) + 1

    def where(self, chosen: NDArray[np.bool_]) -> Edges:
        return Edges(self.row[chosen], self.col[chosen], self.weights[chosen])

    def outline(self) -> Edges:
        """The first edge, and among the others those with the least and the greatest of each field."""
        chosen = np.arange(len(self.row)) == 0
        for field in (self.row, self.col, self.weights) if len(chosen) > 1 else ():
            chosen[[1 + field[1:].argmin(), 1 + field[1:].argmax()]] = True
        return self.where(chosen)

    def mirrored(self, chosen: NDArray[np.bool_] | bool = True) -> Edges:
        chosen = chosen & (self.row != self.col)
        return joined([self, Edges(self.col[chosen], self.row[chosen], self.weights[chosen])])

    def undirected(self, base: int = 0) -> Edges:
        """Of a graph without parallel edges. Each may be listed once, or in both directions."""
        size = max(self.least_shape) if len(self.row) else 0
        if listed_twice(self.row, self.col, size) is None:
            return self.mirrored()
        row, col = self.row.astype(np.int64), self.col.astype(np.int64)
        has_image = np.isin(col * size + row, row * size + col)
        pairs = self.where(has_image & (row != col))
        A = scipy.sparse.csr_array((pairs.weights, (pairs.row, pairs.col)), shape=(size, size))
        if (unequal := (A != A.T).tocoo()).nnz:
            i, j = unequal.row[-1] + base, unequal.col[-1] + base
            raise InputError(
                f"it is marked undirected and lists both ({i}, {j}) and ({j}, {i}), with unequal weights or "
                "repeats; list each edge once, or mark it directed to read the lines as they stand"
            )
        return self.mirrored(~has_image)

    def entries(self, shape: Shape) -> Entries:
        entries = from_coo(shape, self.row, self.col, self.weights)
        return WholeNumbers(*entries) if self.weights.dtype.kind == "i" else entries


def _checked(chunk: Chunk, base: int, shape: Shape) -> Edges:
    records, ends = chunk.records, []
    for end, size in zip(("source", "target"), shape, strict=True):
        nodes = records[end] - base
        if (wrong := (nodes != np.floor(nodes)) | (nodes < 0) | (nodes >= size)).any():
            cause = f"node numbers are whole, count from {base}, and stay under {size + base}"
            raise chunk.error(int(np.argmax(wrong)), cause)
        ends.append(nodes.astype(np.int32))
    fields = records.dtype.names or ()
    return Edges(ends[0], ends[1], records["weight"].copy() if "weight" in fields else np.ones(len(records)))


def joined(parts: list[Edges]) -> Edges:
    # Without the empty ones, whose type would turn integer weights into floats.
    if not (parts := [part for part in parts if len(part.row)]):
        return Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    return Edges(
        *map(np.concatenate, zip(*((part.row, part.col, part.weights) for part in parts), strict=True))
    )

"""A graph's edges as a file lists them, on their way to its adjacency matrix."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.csr import MAX_INDEX, Indices
from sdtvm.matrix.layouts import Entries, Shape, from_coo
from sdtvm.matrix.number_lines import Chunk
from sdtvm.matrix.symmetry import listed_twice
from sdtvm.matrix.totals import WholeNumbers

NO_EDGE = "it ends before any edge; fetch or write the file again"


@dataclass(frozen=True)
class Edges:
    row: Indices
    col: Indices
    weights: NDArray

    @staticmethod
    def of(chunks: Iterable[Chunk], base: int = 0, shape: Shape | None = None) -> Edges:
        """From records of a source, a target and perhaps a weight, whose nodes count from `base`.

        A record whose direction is "U", for undirected, stands for its mirror image too.
        """
        parts = [_checked(chunk, base, shape or (MAX_INDEX, MAX_INDEX)) for chunk in chunks]
        if parts := [part for part in parts if len(part.row)]:
            return _joined(parts)
        return Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))

    @property
    def least_shape(self) -> Shape:
        if not len(self.row):
            raise InputError(NO_EDGE)
        return int(self.row.max()) + 1, int(self.col.max()) + 1

    def mirrored(self, chosen: NDArray[np.bool_] | bool = True) -> Edges:
        chosen = chosen & (self.row != self.col)
        return _joined([self, Edges(self.col[chosen], self.row[chosen], self.weights[chosen])])

    def undirected(self, base: int = 0) -> Edges:
        """Of a graph without parallel edges. Some files list each edge once, and some in both directions."""
        size = max(self.least_shape) if len(self.row) else 0
        if (pair := listed_twice(self.row, self.col, size)) is None:
            return self.mirrored()
        A = scipy.sparse.csr_array((self.weights, (self.row, self.col)), shape=(size, size))
        if (A != A.T).nnz:
            i, j = (node + base for node in pair)
            raise InputError(
                f"it is marked undirected and lists both ({i}, {j}) and ({j}, {i}), but is not symmetric; "
                "list each edge once, or mark it directed"
            )
        return self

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
    edges = Edges(ends[0], ends[1], records["weight"].copy() if "weight" in fields else np.ones(len(records)))
    return edges.mirrored(np.isin(records["direction"], ["U", "u"])) if "direction" in fields else edges


def _joined(parts: list[Edges]) -> Edges:
    return Edges(
        *map(np.concatenate, zip(*((part.row, part.col, part.weights) for part in parts), strict=True))
    )

"""Merging in registers, for rows with few products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.codegen.spgemm.base import Chosen, Finder, Placer
from sdtvm.codegen.spgemm.job import Job
from sdtvm.codegen.spgemm.team import Team
from sdtvm.formats.spgemm.sizing import Demand, Sizing
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Variable, as_long_as, let, when
from sdtvm.matrix import MAX_INDEX
from sdtvm.plan import require_count

if TYPE_CHECKING:
    from tvm.ir import Expr

_USED_UP = MAX_INDEX  # above every column


@dataclass(frozen=True)
class Merge(Finder, Placer):
    """One thread holds the next column of each of up to `ways` rows of B, and takes the least in turn.

        B[1]  0 . 2 .         heads   0 2 1 -> 2 2 1 -> 2 2 3 -> - - 3
        B[4]  . . 2 .         takes   0        1        2        3
        B[7]  . 1 . 3

    It needs no shared memory and no barrier, and its columns come out sorted.
    """

    ways: int

    def __post_init__(self) -> None:
        require_count("ways", self.ways, most=16)

    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return np.zeros_like(rows.products)

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        return (rows.entries <= self.ways) & (rows.products <= sizing.merged_products)

    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand:
        return Demand(room=self.room(rows, sizing))

    def count(self, team: Team, job: Job) -> None:
        count = Variable("count", 0)
        for _ in self._merge(job, with_values=False):
            count.value += 1
        with when(job.is_real):
            job.C.indptr[job.row + 1] = count.value

    def write_columns(self, team: Team, job: Job) -> None:
        place = Variable("place", job.C.indptr[job.row])
        for column, _ in self._merge(job, with_values=False):
            job.C.keys[place.value] = column
            place.value += 1

    def write_values(self, team: Team, job: Job) -> None:
        place = Variable("place", job.C.indptr[job.row])
        for _, value in self._merge(job, with_values=True):
            job.C.payloads[place.value] = value
            place.value += 1

    def _merge(self, job: Job, with_values: bool) -> Iterator[tuple[Expr, Expr]]:
        """Each column of the row, with its value."""
        ways = [_Way(job, number, with_values) for number in range(self.ways)]
        for way in ways:
            way.load(ir.const(True, "bool"))
        least = reduce(tirx.min, (way.column.value for way in ways))
        column = Variable("column", least)
        with as_long_as(column.value != _USED_UP):
            total = Variable("total", 0, job.B.payloads.dtype)
            for way in ways:
                is_taken = let("is_taken", way.column.value == column.value)
                total.value = tirx.Select(
                    is_taken, total.value + way.scale.value * way.value.value, total.value
                )
                way.place.value += is_taken.astype("int32")
                way.load(is_taken)
            yield let("column", column.value), total.value
            column.value = least


class _Way:
    """A cursor in the row of B that one entry of A names."""

    def __init__(self, job: Job, number: int, with_values: bool) -> None:
        self._B, self._with_values, dtype = job.B, with_values, job.B.payloads.dtype
        self.place, self.stop, self.column = (Variable(name, 0) for name in ("place", "stop", "column"))
        self.scale, self.value = Variable("scale", 0, dtype), Variable("value", 0, dtype)
        is_used = let("is_used", number < job.stop - job.first)
        row = let("b_row", tirx.if_then_else(is_used, job.A.keys[job.first + number], 0))
        self.place.value, self.stop.value = (
            tirx.if_then_else(is_used, job.B.indptr[row + end], 0) for end in (0, 1)
        )
        if with_values:
            self.scale.value = tirx.if_then_else(
                is_used, job.A.payloads[job.first + number], self.scale.value
            )

    def load(self, has_moved: Expr) -> None:
        """Without a branch, so that the loads of all ways are in flight together."""
        place = self.place.value
        has_next = let("has_next", tirx.all(has_moved, place < self.stop.value))
        kept = tirx.Select(has_moved, _USED_UP, self.column.value)
        self.column.value = tirx.if_then_else(has_next, self._B.keys[place], kept)
        if self._with_values:
            self.value.value = tirx.if_then_else(has_next, self._B.payloads[place], self.value.value)

"""CSR inside a fused kernel: its arrays, its division into equal shares, and a CPU's product."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdtvm import ir
from sdtvm.fusion.arithmetic import Number, apply
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, when
from sdtvm.matrix.dtypes import part_dtype

if TYPE_CHECKING:
    from tvm.ir import Expr

_ROW_COST = 2  # in entries, for its result and its share of the work on vectors


@dataclass(frozen=True)
class Numbers:
    """An array of reals, or of their pairs."""

    array: Array
    parts: int

    @staticmethod
    def argument(name: str, dtype: np.dtype) -> Numbers:
        real = np.dtype(np.uint8) if dtype.kind == "b" else part_dtype(dtype)
        return Numbers(Array.argument(name, real.name), dtype.itemsize // real.itemsize)

    def like(self, name: str, size: int, scope: str = "local") -> Numbers:
        return Numbers(Array.allocate(name, size * self.parts, self.array.dtype, scope), self.parts)

    @property
    def zero(self) -> Number:
        return (ir.const(0, self.array.dtype),) * self.parts

    def __getitem__(self, index: Int) -> Number:
        return tuple(let("loaded", self.array[index * self.parts + part]) for part in range(self.parts))

    def __setitem__(self, index: Int, number: Number) -> None:
        for part, value in enumerate(number):
            self.array[index * self.parts + part] = value

    def load(self, index: Int, dtype: str) -> Number:
        return tuple(part.astype(dtype) for part in self[index])


class Csr(NamedTuple):
    starts: Array
    columns: Array
    values: Numbers

    def work_before(self, row: Expr) -> Expr:
        return self.starts[row].astype("int64") + row.astype("int64") * _ROW_COST

    def row_at(self, work: Expr, first: Expr, end: Expr, lane: Int, lanes: int) -> Expr:
        """The last from `first` to `end` with no more work before it. Each lane probes a row at each step."""
        low, high, work = Variable("low", first), Variable("high", end), let("work", work)
        with as_long_as(low.value < high.value):
            below, span = let("below", low.value), let("span", (high.value - low.value).astype("int64"))

            def probe(number: Int) -> Expr:
                return below + 1 + (span * (number + 1) // (lanes + 1)).astype("int32")

            is_reached = self.work_before(let("probe", probe(lane))) <= work
            votes = tirx.popcount(intrinsics.ballot(is_reached)) if lanes > 1 else is_reached
            reached = let("reached", votes.astype("int32"))
            low.value = tirx.Select(reached > 0, probe(reached - 1), below)
            high.value = tirx.Select(reached < lanes, probe(reached) - 1, high.value)
        return let("row", low.value)

    def gather(self, x: Numbers | None, entry: Expr, column: Expr, dtype: str) -> Callable[[Number], Number]:
        """What makes the entry's term of its value. Without an x, only those on the diagonal count."""
        if x is not None:
            factor = x.load(column, dtype)
            return lambda value: apply("multiply", [value, factor], max(len(value), len(factor)) == 2)
        counts = let("counts", tirx.all(self.starts[column] <= entry, entry < self.starts[column + 1]))
        return lambda value: only_if(counts, value)


def only_if(condition: Expr, number: Number) -> Number:
    """Or else zero."""
    return tuple(tirx.Select(condition, part, ir.const(0, part.ty.dtype)) for part in number)


def plus(a: Number, b: Number) -> Number:
    return apply("add", [a, b], len(a) == 2)


def multiply_on_cpu(A: Csr, x: Numbers | None, y: Numbers, first: Expr, end: Expr) -> None:
    """A row's last entries are written out: LLVM's own way of unrolling takes longer than a short row."""
    total, dtype, entry = (
        y.like("total", 1),
        y.array.dtype,
        Variable("entry", A.starts[first].astype("int64")),
    )

    def add(count: int) -> None:
        places = [let("place", entry.value + own) for own in range(count)]
        terms = [
            A.gather(x, own, let("column", A.columns[own]), dtype)(A.values.load(own, dtype))
            for own in places
        ]
        total[0] = plus(total[0], reduce(plus, terms))
        entry.value += count

    for row in loop("row", first, end):
        total[0], stop = y.zero, let("stop", A.starts[row + 1].astype("int64"))
        with as_long_as(entry.value + 4 <= stop):
            add(4)
        for count in (2, 1):
            with when(entry.value + count <= stop):
                add(count)
        y[row] = total[0]

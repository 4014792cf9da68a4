"""The loop over a block's elements, in which a phase makes all its updates and reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.fusion.arithmetic import Number, apply, with_parts
from sdtvm.fusion.blocks import Blocks, Monoid
from sdtvm.fusion.csr import Numbers
from sdtvm.fusion.schedule import Schedule
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Variable, as_long_as, let

if TYPE_CHECKING:
    from tvm.ir import Expr

Stores = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class ElementLoops:
    schedule: Schedule
    phase: int
    blocks: Blocks
    rows: tuple[Expr, Expr]
    arrays: Mapping[int, Numbers]
    scalar: Callable[[int], Number]

    def emit(
        self,
        stores: Stores,
        reductions: Sequence[int] = (),
        monoids: Sequence[Monoid] = (),
        sums: Sequence[Variable] = (),
    ) -> None:
        """All of a batch's loads come before its stores, so an array may be updated in place."""
        nodes, dtype = self.schedule.graph.nodes, self.schedule.graph.precision
        wanted = {value for _, value in stores} | {
            own for place in reductions for own in nodes[place].operands
        }
        if not wanted:
            return
        computed, read = self._sources(wanted)
        scalars = {own: _cast(self.scalar(own), dtype) for own in read if not nodes[own].is_vector}
        loaded = {own: self.arrays[self.schedule.array_of[own]] for own in read if nodes[own].is_vector}
        # Sums for each place in a batch, so that no addition waits for the one before.
        spares = [[Variable("sum", own.identity) for own in monoids] for _ in range(1, self.blocks.unrolling)]
        for indices in self._batches():
            elements = [scalars | {own: loaded[own].load(at, dtype) for own in loaded} for at in indices]
            for known, own_sums in zip(elements, [sums, *spares], strict=False):
                for place in computed:
                    node = nodes[place]
                    known[place] = apply(node.op, [known[own] for own in node.operands], node.is_complex)
                _accumulate(
                    monoids, own_sums, [part for own in reductions for part in self._term(own, known)]
                )
            for owner, value in stores:
                for at, known in zip(indices, elements, strict=True):
                    self.arrays[owner][at] = with_parts(known[value], self.arrays[owner].parts)
        for spare in spares:
            _accumulate(monoids, sums, [own.value for own in spare])

    def _sources(self, wanted: set[int]) -> tuple[list[int], list[int]]:
        """In order, the nodes that the loop computes, and those that it reads."""
        nodes, computed = self.schedule.graph.nodes, set()
        for place in reversed(range(max(wanted) + 1)):
            is_elementwise = place in wanted and nodes[place].is_vector and nodes[place].op != "product"
            if is_elementwise and self.schedule.phase_of[place] == self.phase:
                computed.add(place)
                wanted.update(nodes[place].operands)
        return sorted(computed), sorted(wanted - computed)

    def _batches(self) -> Iterator[list[Expr]]:
        """A thread's indices, several at a time while they last, and then one."""
        (first, end), stride = self.rows, self.blocks.threads
        index = Variable("index", (first + self.blocks.thread).astype(self.blocks.index_dtype))
        for width in (self.blocks.unrolling, 1):
            with as_long_as(index.value + (width - 1) * stride < end):
                start = let("index", index.value)
                yield [start + own * stride for own in range(width)]
                index.value = start + width * stride

    def _term(self, reduction: int, known: dict[int, Number]) -> Number:
        node = self.schedule.graph.nodes[reduction]
        operands = [_cast(known[own], "float64") for own in node.operands]
        return apply("multiply", operands, node.is_complex) if node.op == "dot" else operands[0]


def _cast(number: Number, dtype: str) -> Number:
    return tuple(_cast_part(part, dtype) for part in number)


def _cast_part(part: Expr, dtype: str) -> Expr:
    """A constant too large for the dtype is infinite, as in NumPy. TVM would refuse it."""
    if isinstance(part, tirx.FloatImm) and abs(part.value) > float(np.finfo(dtype).max):
        with np.errstate(over="ignore"):
            return ir.const(np.dtype(dtype).type(part.value), dtype)
    return part.astype(dtype)


def _accumulate(monoids: Sequence[Monoid], sums: Sequence[Variable], terms: list[Expr]) -> None:
    for monoid, total, term in zip(monoids, sums, terms, strict=True):
        total.value = monoid.combine(total.value, term)

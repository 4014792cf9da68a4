"""A schedule as one function in TensorIR, which runs phase after phase until the host is needed.

    while turns are left, and `phase` begins with no call of the host's:
        one thread: wait for the last phase's reductions, work out the scalars, and choose the next phase
        each block: its rows of the products, and one loop for all updates and reductions of its elements

A launch names the phase with which it begins, and does nothing if that is not the one which is due. So the
host may queue an iteration before it knows that the loop has ended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.fusion.arithmetic import REAL_OPS, Number
from sdtvm.fusion.blocks import Blocks, CpuBlocks, GpuBlocks, Monoid
from sdtvm.fusion.csr import Csr, Numbers, multiply_on_cpu
from sdtvm.fusion.elements import ElementLoops, Stores
from sdtvm.fusion.gpu_product import GpuProduct, Shares, allocate_marks
from sdtvm.fusion.graph import REDUCTIONS, Role
from sdtvm.fusion.scalars import Scalars
from sdtvm.fusion.schedule import Phase, Schedule
from sdtvm.fusion.workspace import BREAK, FIRST_ROW, PHASE, Workspace
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir.emit import Array, Variable, as_long_as, let, loop, record, when
from sdtvm.passes.mark_streams import STREAMS
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr


class FusedKernel:
    """Its parameters are named `first`, `turns`, `length`, `blocks`, `status`, and the workspace's.

    Then come `array_N` for node N's array, `real_N` and `imag_N` if argument N is a number, and `starts_N`,
    `columns_N` and `values_N` if it is CSR.
    """

    def __init__(self, schedule: Schedule, on_gpu: bool) -> None:
        self._schedule, self._graph, self._on_gpu = schedule, schedule.graph, on_gpu
        self._nodes = self._graph.nodes
        self._arrays = {
            own: Numbers.argument(f"array_{own}", self._graph.dtype_of(own)) for own in schedule.arrays
        }
        self._numbers: dict[int, Number] = {}
        self._matrices: dict[int, Csr] = {}
        for place, own in enumerate(self._graph.arguments):
            if own.role is Role.NUMBER:
                parts = ("real", "imag")[: 1 + own.is_complex]
                self._numbers[place] = tuple(tvm.ir.Var(f"{part}_{place}", "float64") for part in parts)
            elif own.role is Role.CSR:
                starts, columns = (Array.argument(f"{name}_{place}") for name in ("starts", "columns"))
                values = Numbers.argument(f"values_{place}", np.dtype(own.dtype))
                self._matrices[place] = Csr(starts, columns, values)

    def prim_func(self) -> tirx.PrimFunc:
        first, turns, self._length, count = sizes = [
            tvm.ir.Var(name, "int32") for name in ("first", "turns", "length", "blocks")
        ]
        layout, status = Workspace(self._schedule), Array.argument("status")
        workspace = [Array.argument(name, dtype) for name, (dtype, _) in layout.arrays.items()]
        self._blocks: Blocks = (GpuBlocks if self._on_gpu else CpuBlocks)(count, layout, *workspace)
        self._scalars = Scalars(
            self._schedule, layout, self._blocks, self._arrays, self._numbers, self._length
        )
        arrays = [status, *workspace]
        arrays += [own.array for own in self._arrays.values()]
        arrays += [own for A in self._matrices.values() for own in (A.starts, A.columns, A.values.array)]
        numbers = (part for number in self._numbers.values() for part in number)
        body = record(lambda: self._launch(first, turns, status))
        large = (place for place, own in enumerate(self._graph.arguments) if own.is_large)
        streams = [f"{name}_{place}" for place in large for name in ("columns", "values")]
        return tirx.PrimFunc([*sizes, *(own.buffer for own in arrays), *numbers], body).with_attr(
            STREAMS, streams
        )

    def _launch(self, first: Expr, most_turns: Expr, status: Array) -> None:
        blocks, phases = self._blocks, self._schedule.phases
        stops = [len(phases), *(number for number, own in enumerate(phases) if own.calls)]
        with blocks.launch(first > 0) as is_reporter:
            is_due = tirx.any(first == 0, blocks.control[PHASE] == first)
            self._due, turns = Variable("due", first), Variable("turns", tirx.Select(is_due, most_turns, 0))
            with when(first == 0):
                self._divide_rows()
            blocks.sync()
            if self._on_gpu and self._matrices:
                self._marks, rows = allocate_marks(blocks.thread), self._blocks.rows(0)
                self._shares = {own: Shares(A, *rows, blocks.thread) for own, A in self._matrices.items()}
                blocks.sync()
            with as_long_as(turns.value > 0):
                current = let("phase", self._due.value)
                for number, phase in enumerate(phases):
                    with when(current == number):
                        self._phase(number, phase)
                turns.value = tirx.Select(self._is_due(*stops), 0, turns.value - 1)
            with when(is_reporter):
                status[0] = blocks.control[PHASE]

    def _divide_rows(self) -> None:
        """By the first matrix's entries. Without one, equally, and at whole cache lines."""
        blocks = self._blocks
        with blocks.each() as block, when(blocks.thread < 2 * blocks.lanes):
            for side in loop("side", blocks.thread // blocks.lanes, 2, 2 if self._on_gpu else 1):
                if A := next(iter(self._matrices.values()), None):
                    work = A.work_before(self._length) * (block + side) // blocks.count
                    row = A.row_at(
                        work, ir.const(0), self._length, blocks.thread % blocks.lanes, blocks.lanes
                    )
                else:
                    share = tirx.ceildiv(self._length, blocks.count * WARP) * WARP
                    row = tirx.min(share * (block + side), self._length)
                with when(blocks.thread % blocks.lanes == 0):
                    blocks.control_of(block)[FIRST_ROW + side] = row

    def _phase(self, number: int, phase: Phase) -> None:
        blocks, ended = self._blocks, [own for own in phase.scalars if self._nodes[own].op in REDUCTIONS]
        products = list(map(self._start_product, phase.products))
        # The breaks that give the same vectors share a loop.
        given = [self._vectors_among(results) for _, results in phase.breaks]
        copies = list(dict.fromkeys(given))
        with blocks.scalar_part(self._monoids(ended), gathers=bool(products)) as totals:
            self._scalars.emit(phase, totals, [1 + copies.index(own) for own in given])
        self._due.value, taken = blocks.control[PHASE], let("taken", blocks.control[BREAK])
        with blocks.each() as block:
            loops = ElementLoops(
                self._schedule, number, blocks, self._blocks.rows(block), self._arrays, self._scalars.read
            )
            for choice, stores in enumerate(copies, 1):
                with when(taken == choice):
                    loops.emit(stores)
            monoids = self._monoids(phase.reductions)
            sums = [Variable("sum", own.identity) for own in monoids]
            with when(taken == 0):
                for multiply in products:
                    multiply(block)
                loops.emit(phase.stores, phase.reductions, monoids, sums)
            gathering = (number for number, own in enumerate(self._schedule.phases) if own.products)
            blocks.post(block, monoids, [own.value for own in sums], self._is_due(-1, *gathering))

    def _is_due(self, *phases: int) -> Expr:
        return tirx.any(*(self._due.value == own for own in phases))

    def _start_product(self, place: int) -> Callable[[Expr], None]:
        """What ends it, for a block."""
        node, array_of = self._nodes[place], self._schedule.array_of
        A, y = self._matrices[node.argument], self._arrays[place]
        x = self._arrays[array_of[node.operands[0]]] if node.operands else None
        if not self._on_gpu:
            return lambda block: multiply_on_cpu(A, x, y, *self._blocks.rows(block))
        started = GpuProduct(A, self._shares[node.argument], self._marks, y, self._blocks.thread)
        return lambda _: started.multiply(x)

    def _vectors_among(self, results: Stores) -> tuple[tuple[int, int], ...]:
        return tuple(own for own in results if self._nodes[own[0]].is_vector)

    def _monoids(self, reductions: Sequence[int]) -> list[Monoid]:
        total = Monoid(REAL_OPS["add"], ir.const(0, "float64"))
        largest = Monoid(REAL_OPS["maximum"], ir.const(-np.inf, "float64"))
        nodes = (self._nodes[place] for place in reductions)
        return [total if node.op == "dot" else largest for node in nodes for _ in range(1 + node.is_complex)]

"""SDDMM on a GPU: a batch of dot products, shared among the column lanes and then dealt out to them."""

from __future__ import annotations

import math
from collections.abc import Callable

import tvm
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.ir.device_functions import shuffle_xor
from sdtvm.ops.algebra import REDUCER
from sdtvm.passes import nest
from sdtvm.passes.batch import Batch, over
from sdtvm.plan import LOAD_BYTES, Hardware, Tiling, floor_log2, power_of_two_above


def batch_dots(tiling: Tiling, hardware: Hardware, *, in_vectors: bool) -> tvm.transform.Pass:
    """Give each column lane its columns of a batch of entries, and in the end whole results of its own.

    Before:
        for step in range(steps):
            E[place(step)] = value(step) * sum(U[row, column] * V[columns[p(step)], column])

    After:
        u = U[row, the lane's columns]
        for round in range(0, the most steps in the warp, batch):
            for t in unroll(batch): column[t] = columns[p(round + t)]
            for t in unroll(batch): v[t] = V[column[t], the lane's columns]
            for t in unroll(batch): dots[t] = sum(u * v[t])
            for distance in 1, 2, 4, ...:
                keep half of the dots, swap the others with the lane at that distance, and add
            E[place(round + column_lane)] = value(round + column_lane) * dots[0]

    Halving takes about one shuffle an entry, where a butterfly for each would take up to five, and leaves
    adjacent lanes with adjacent results to store. A width past one tile adds a loop over tiles round the
    gathers, inside which U is read. Without `in_vectors` the loads are scalar, and the sums stay the same.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        def in_rounds(entries: tirx.For) -> tirx.Stmt:
            return _Dots(func, Batch(entries, hardware.batch), tiling, in_vectors).build(hardware.ahead)

        return nest.rewrite_role(func, nest.Role.ENTRIES, in_rounds)

    return nest.part_pass("batch_dots", transform)


class _Dots:
    """Rewrites one loop over entries. A cell is one turn, item and fellow of a round: one dot product."""

    def __init__(self, func: tirx.PrimFunc, batch: Batch, tiling: Tiling, in_vectors: bool) -> None:
        self.func, self.batch, self.tiling, self.in_vectors = func, batch, tiling, in_vectors
        self.lane = nest.bound_to(func, "threadIdx.x").loop_var
        self.place, self.value, _, self.columns, self.store = batch.body.seq
        self.update, self.width = self.columns.body, self.columns.extent
        loads = {load.source: load for load in ir.find(self.update, TensorLoad)}
        self.v_load, self.u_load = loads[func.params[0]], loads[func.params[4]]

        self.cell_axes = {batch.turn: batch.turns} | batch.items | batch.fellows
        self.cells = math.prod(self.cell_axes.values())
        self.padded_cells = power_of_two_above(self.cells)
        self.own_cells = max(self.padded_cells // tiling.column_lanes, 1)
        self.dots = ir.buffer("dots", (self.padded_cells,), self.update.buffer.dtype, "local")

        self.tile, self.repeat, self.element = (Var(name, "int32") for name in ("tile", "repeat", "v"))
        self.column_axes = {self.repeat: tiling.repeats, self.element: tiling.vector}
        self.u = _registers("u", batch.fellows | self.column_axes, self.u_load)
        self.v = _registers("v", {batch.turn: batch.turns} | batch.items | self.column_axes, self.v_load)

    def build(self, ahead: bool) -> tirx.Stmt:
        batch, tiles = self.batch, Analyzer().simplify(tirx.ceildiv(self.width, self.tiling.tile_width))
        read_u = over(batch.fellows, self._read(self.u, self.u_load.source, self.u_load.indices[0], True))
        column = batch.stage(self.v_load.indices[0])
        read_v = self._read(self.v, self.v_load.source, column, batch.is_entry(batch.live))
        read_v, multiply = batch.each_turn(over(batch.items, read_v)), self._multiply()
        fetch, store = self._own_results()

        if ir.constant_of(tiles) == 1:
            hoisted, gather = (ir.substitute(read, {self.tile: 0}) for read in (read_u, read_v))
        else:
            one_tile = ir.seq(read_u, read_v, multiply)
            gather = ir.rolled(tirx.For(self.tile, ir.const(0), tiles, tirx.ForKind.SERIAL, one_tile))
            hoisted = multiply = None
        identity = self.func.attrs[REDUCER].identity_element[0]
        start = ir.seq(
            tirx.AllocBuffer(self.v.source),
            tirx.AllocBuffer(self.dots),
            ir.unrolled(
                "cell", self.padded_cells, lambda cell: tirx.BufferStore(self.dots, identity, [cell])
            ),
        )
        agree, end = batch.most_steps(self.tiling.column_lanes)
        rounds = batch.rounds(
            batch.live, ir.seq(fetch, start, gather), ir.seq(multiply, self._deal(), store), ahead, end
        )
        return ir.seq(tirx.AllocBuffer(self.u.source), hoisted, agree, rounds)

    def _read(self, registers: TensorLoad, operand: Var, row: Expr, is_wanted: Expr | bool) -> tirx.Stmt:
        """The lane's columns of one row of an operand. Past the width they are 0."""
        tiling = self.tiling
        first = ((self.tile * tiling.repeats + self.repeat) * tiling.column_lanes + self.lane) * tiling.vector
        is_whole = Analyzer().can_prove_equal(self.width % tiling.tile_width, 0)

        def fill(value: Expr, element: Expr) -> tirx.Stmt:
            write = tirx.BufferStore(registers.source, value, registers.indices)
            return ir.substitute(write, {self.element: element})

        def load(element: Expr) -> tirx.Stmt:
            return fill(operand[row, first + element], element)

        def inside(column: Expr, statement: tirx.Stmt) -> tirx.Stmt:
            return statement if is_whole else ir.when(column < self.width, statement)

        if self.in_vectors:
            loads = inside(first, ir.in_loads("v", tiling.vector, LOAD_BYTES // ir.itemsize(operand), load))
        else:
            loads = ir.unrolled("v", tiling.vector, lambda element: inside(first + element, load(element)))
        clear = ir.unrolled("v", tiling.vector, lambda element: fill(ir.const(0, operand.dtype), element))
        return over({self.repeat: tiling.repeats}, ir.seq(clear, ir.when(is_wanted, loads)))

    def _multiply(self) -> tirx.Stmt:
        """The operator's update, for every cell. One that holds no entry is never stored."""
        cell = ir.const(0)
        for axis, extent in self.cell_axes.items():
            cell = cell * extent + axis
        held = {self.u_load.source: self.u, self.v_load.source: self.v, self.update.buffer: self.dots[cell]}
        value = ir.replace_loads(self.update.value, held)
        return over(self.cell_axes | self.column_axes, tirx.BufferStore(self.dots, value, [cell]))

    def _deal(self) -> tirx.Stmt:
        """Afterwards `dots[n]` is the whole of the cell `n * column_lanes + lane`."""
        dots, other = self.dots, ir.buffer("neighbour", (1,), self.dots.dtype, "local")

        def exchange(distance: int, is_halved: bool, cell: Expr) -> tirx.Stmt:
            kept = given = dots[cell]
            if is_halved:
                is_odd, even, odd = (self.lane & distance) != 0, dots[2 * cell], dots[2 * cell + 1]
                kept, given = tirx.Select(is_odd, odd, even), tirx.Select(is_odd, even, odd)
            fetch = tirx.BufferStore(other, shuffle_xor(given, distance), [0])
            return ir.seq(fetch, tirx.BufferStore(dots, nest.combine(self.func, kept, other[0]), [cell]))

        def level(distance: int) -> tirx.Stmt:
            left = self.padded_cells // distance
            return ir.unrolled("cell", max(left // 2, 1), lambda cell: exchange(distance, left > 1, cell))

        levels = (level(1 << bit) for bit in range(floor_log2(self.tiling.column_lanes)))
        return ir.seq(tirx.AllocBuffer(other), *levels)

    def _own_results(self) -> tuple[tirx.Stmt, tirx.Stmt]:
        """Fetching the place and the value of each of the lane's cells, and later storing its result.

        The store skips a negative place, which the value map has for padding, and an idle cell is given.
        """
        batch, total = self.batch, self.update.buffer
        places = ir.buffer("places", (self.own_cells,), "int32", "local")
        values = ir.buffer("values", (self.own_cells,), total.dtype, "local")

        def fetch(own: Expr) -> tirx.Stmt:
            loads = ir.seq(
                tirx.BufferStore(places, self.place.value, [own]),
                tirx.BufferStore(values, self.value.value, [own]),
            )
            cell = own * self.tiling.column_lanes + self.lane
            loads = loads if batch.is_own is None else ir.when(batch.is_own, loads)
            loads = ir.when(tirx.And(cell < self.cells, batch.step < batch.steps), loads)
            return ir.seq(
                tirx.BufferStore(places, ir.const(-1), [own]),
                tirx.BufferStore(values, ir.const(0, total.dtype), [own]),
                ir.substitute(loads, self._axes_of(cell)),
            )

        def store(own: Expr) -> tirx.Stmt:
            write = ir.replace_loads(self.store, {total: self.dots[own]})
            return ir.substitute(write, {self.place.var: places[own], self.value.var: values[own]})

        def each(statement: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
            return ir.unrolled("own", self.own_cells, statement)

        return ir.seq(tirx.AllocBuffer(places), tirx.AllocBuffer(values), each(fetch)), each(store)

    def _axes_of(self, cell: Expr) -> dict[Var, Expr]:
        """The cell's step, item and fellow."""
        axes = {}
        for axis, extent in reversed((self.batch.items | self.batch.fellows).items()):
            cell, axes[axis] = tirx.truncdiv(cell, extent), tirx.truncmod(cell, extent)
        return axes | {self.batch.step: self.batch.round + cell}


def _registers(name: str, axes: dict[Var, int], like: TensorLoad) -> TensorLoad:
    """The element at `axes` of new registers that hold what `like` loads."""
    return ir.buffer(name, tuple(axes.values()), like.source.dtype, "local")[tuple(axes)]

"""Format decomposition: an operator's one CSR loop nest becomes one nest for each part."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm import s_tir, tirx
from tvm.ir import Expr, IRModule, Range, Var

from sdtvm import ir
from sdtvm.formats import Format, part_names
from sdtvm.formats.walk import Cut, Leg, Scope, Split, Walk, walk_of
from sdtvm.ops.algebra import REDUCER
from sdtvm.ops.row_wise import RowWise
from sdtvm.passes import nest
from sdtvm.passes.nest import Role, role_loop, unrolled_role
from sdtvm.plan import floor_log2


def decompose_format(formats: Sequence[Format], width: Expr | int) -> tvm.transform.Pass:
    """Move the operator `main` from CSR onto `formats`, for operands of `width` columns.

    Before:
        for row, column in grid(rows, k):
            total = identity
            for entry in range(indptr[row], indptr[row + 1]):
                total = combine(total, term(values[entry], X[indices[entry], column]))
            Y[row, column] = total

    After, for each part, with the addressing of its walk:
        for block, column in grid(part_blocks, width):
            for member in range(rows of the block):
                total = identity
                for lane, step in grid(lanes, steps):
                    if part_columns[position] is not padding:
                        total = combine(total, term(part_values[position], X[part_columns[position], column]))
                if the member is a row:
                    Y[its row, column] = total

    Where a member is a group of rows, each element of X that is gathered serves all their totals.
    Where it is a piece of a row, its total goes to scratch memory, and a finisher writes Y.
    Where it is one of a team, it goes on with the totals of the member before, and the last stores them.
    The result is an ordinary serial program: run in order, its functions compute what `main` did.
    """

    def transform(mod: IRModule) -> IRModule:
        operator = RowWise.of(mod["main"], width)
        functions: dict[str, tirx.PrimFunc] = {}
        for name, layout in zip(part_names(formats), formats, strict=True):
            functions |= _PartBuilder(operator, name, layout).functions()
        return nest.ordered_module(functions.items())

    return nest.module_pass("decompose_format", transform)


class _PartBuilder:
    """Builds the functions of one part."""

    def __init__(self, operator: RowWise, name: str, layout: Format) -> None:
        self.operator, self.name, self.slots = operator, name, layout.slots
        self.scope, self.tile_capacity = Scope(name), layout.tile_capacity
        self.walk: Walk = walk_of(layout, self.scope)
        self.blocks = self.scope.size("blocks")
        self.values = self.scope.array("values", operator.values.dtype)
        self.width = operator.Y.shape[1]
        self.totals = ir.buffer("total", (self.walk.height,), operator.total.dtype, "local")

    def functions(self) -> dict[str, tirx.PrimFunc]:
        operator, walk = self.operator, self.walk
        entries, store = self._legs(), self._store(walk.has_row, walk.row)
        finish = None
        if walk.cut or walk.split:
            carry = self.scope.array("carry", operator.total.dtype, self.width)
        if cut := walk.cut:
            finish = self._finish_cut(cut, carry, store)
            store = ir.when(cut.pieces > 1, self._save(carry, cut.piece), store)
        elif split := walk.split:
            finish = self._finish_split(split, carry)
            store = ir.when(walk.has_row, self._save(carry, split.place))

        rows = self._rows(self.scope.row_bindings, walk.shift, entries, store)
        part = self._function(self.name, nest.rounds_loop(self.scope, walk.rounds, rows))
        if self.tile_capacity:
            part = part.with_attr(nest.TILE_CAPACITY, self.tile_capacity)
        if finish is None:
            return {self.name: part}
        name, attrs = f"{self.name}_finish", {nest.FINISHES: self.name, nest.IS_SPLIT: bool(walk.split)}
        return {self.name: part, name: self._function(name, finish).with_attr(attrs)}

    def _legs(self) -> tirx.Stmt:
        walk = self.walk
        each_own = ir.seq(*(self._entries(leg, self.values[leg.position]) for leg in walk.legs))
        if walk.uniform is None:
            return each_own
        held, working = ir.buffer("uniform", (1,), self.values.dtype, "local"), self.operator.total.dtype
        all_alike = ir.seq(*(self._entries(leg, held[0]) for leg in walk.legs))
        return ir.seq(
            tirx.AllocBuffer(held),
            tirx.BufferStore(held, self.values[walk.uniform], [0]),
            ir.when(tirx.NE(held[0].astype(working), ir.const(0, working)), all_alike, each_own),
        )

    def _entries(self, leg: Leg, value: Expr) -> tirx.Stmt:
        """The operator's update for each entry of the leg, reading the part's arrays in place of CSR's."""
        operator = self.operator
        update = ir.replace_loads(operator.update, {operator.values: value, operator.indices: leg.column})
        loop = nest.entries_loop(leg, self.scope, self.walk.height, self._on_own_total(update))
        if leg.tile is None or not self.tile_capacity:
            return loop
        return tirx.AttrStmt(leg.tile.first, nest.IN_TILE, leg.tile.count, loop)

    def _store(self, has_row: Expr, row: Expr) -> tirx.Stmt:
        return ir.when(has_row, ir.substitute(self.operator.store, {self.operator.row: row}))

    def _save(self, carry: Var, place: Expr) -> tirx.Stmt:
        return tirx.BufferStore(carry, self.operator.total[0], [place, self.operator.column])

    def _for_fellows(self, statement: tirx.Stmt) -> tirx.Stmt:
        """One of the operator's statements for each row of the group."""
        return unrolled_role(Role.FELLOWS, self.scope.fellow, self.walk.height, self._on_own_total(statement))

    def _on_own_total(self, statement: tirx.Stmt) -> tirx.Stmt:

        return ir.replace_buffers(
            statement, {self.operator.total: self.totals}, lambda _: [self.scope.fellow]
        )

    def _finish_cut(self, cut: Cut, carry: Var, store: tirx.Stmt) -> tirx.Stmt:
        def rows(shift: int, steps: Expr, piece: Expr) -> tirx.Stmt:
            return self._rows(self.scope.row_bindings, shift, self._combine(carry, steps, piece), store)

        return nest.cut_finisher(self.scope, cut, self.slots, rows)

    def _finish_split(self, split: Split, carry: Var) -> tirx.Stmt:
        """One block of a panel goes through its rows, and a slot combines a row's pieces in their order."""
        scope, (row, first, end) = self.scope, (Var(name, "int32") for name in ("row", "first", "end"))
        bindings = [
            tirx.Bind(
                row, tirx.min(split.first_row + scope.round * self.slots + scope.member, split.end_row)
            ),
            tirx.Bind(first, split.starts[row]),
            tirx.Bind(end, split.starts[tirx.min(row + 1, split.end_row)]),
        ]
        pieces = self._combine(carry, end - first, first + scope.step)
        rows = self._rows(bindings, 0, pieces, self._store(row < split.end_row, row))
        rounds = (split.end_row - split.first_row + (self.slots - 1)) >> floor_log2(self.slots)
        elected = ir.when(tirx.EQ(scope.block, split.first_block), nest.rounds_loop(scope, rounds, rows))
        return tirx.AttrStmt(split.panel, nest.AWAITS, split.blocks, elected)

    def _combine(self, carry: Var, steps: Expr, place: Expr) -> tirx.For:
        """Each step folds one saved total into the row's."""
        operator = self.operator
        combined = nest.fold(operator.reducer, operator.total[0], carry[place, operator.column])
        update = self._for_fellows(tirx.BufferStore(operator.total, combined, [0]))
        return role_loop(Role.ENTRIES, self.scope.step, steps, update)

    def _rows(
        self, bindings: Sequence[tirx.Bind], shift: Expr | int, entries: tirx.Stmt, store: tirx.Stmt
    ) -> tirx.For:
        scope = self.scope
        lanes = role_loop(Role.LANES, scope.lane, 1 << shift, entries)
        start, store = self._for_fellows(self.operator.init), self._for_fellows(store)
        if team := self.walk.team:
            start = ir.when(tirx.EQ(team.rank, 0), start)
            store = ir.when(tirx.EQ(team.rank, team.size - 1), store)
            store = tirx.AttrStmt(team.rank, nest.TEAM, team.size, store)
        row = ir.seq(*bindings, start, lanes, store)
        return role_loop(Role.ROWS, scope.member, self.slots >> shift, row)

    def _function(self, name: str, rows: tirx.Stmt) -> tirx.PrimFunc:
        """Wrap a block's rows in a schedulable block, under loops over blocks and dense columns."""
        operator, scope = self.operator, self.scope
        extents = {scope.block: self.blocks, operator.column: self.width}
        axes = [tirx.IterVar(Range(0, extent), var, tirx.IterVar.DataPar) for var, extent in extents.items()]
        # Y is left out of the reads: a point reads only the element that it writes, so points are
        # independent, and TVM would take the overlap for a dependence between them.
        reads, writes = ([_whole(operand)] for operand in (operator.X, operator.Y))
        body = ir.seq(*scope.block_bindings, rows)
        block = s_tir.SBlock(axes, reads, writes, name, body, alloc_buffers=[self.totals])

        loop_vars = [Var(var.name, "int32") for var in extents]
        body = s_tir.SBlockRealize(loop_vars, True, block)
        for var, extent in reversed(list(zip(loop_vars, extents.values(), strict=True))):
            body = tirx.For(var, ir.const(0), extent, tirx.ForKind.SERIAL, body)
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
        attrs = {
            REDUCER: operator.reducer,
            nest.SLOTS: self.slots,
            nest.OPERANDS: len(operator.operands),
            "s_tir": True,
        }
        return tirx.PrimFunc([*operator.operands, *scope.arguments], root).with_attr(attrs)


def _whole(operand: Var) -> Expr:
    return tirx.BufferRegion(operand, [Range(0, extent) for extent in operand.shape])

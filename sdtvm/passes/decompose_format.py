"""Format decomposition: an operator's one CSR loop nest becomes one nest for each part."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm import s_tir, tirx
from tvm.ir import Expr, IRModule, Range, TensorLoad, Var

from sdtvm import ir
from sdtvm.formats import Format, part_names
from sdtvm.formats.walk import Cut, Leg, Scope, Walk, walk_of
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
        self.scope = Scope(name)
        self.walk: Walk = walk_of(layout, self.scope)
        self.blocks = self.scope.size("blocks")
        self.values = self.scope.array("values", operator.values.dtype)
        self.width = operator.Y.shape[1]
        self.totals = ir.buffer("total", (self.walk.height,), operator.total.dtype, "local")

    def functions(self) -> dict[str, tirx.PrimFunc]:
        operator, walk, cut = self.operator, self.walk, self.walk.cut
        store = ir.when(walk.has_row, ir.substitute(operator.store, {operator.row: walk.row}))
        entries = ir.seq(*map(self._entries, walk.legs))
        if cut is None:
            return {self.name: self._function(self.name, self._rows(walk.shift, entries, store))}

        carry = self.scope.array("carry", operator.total.dtype, self.width)
        save = tirx.BufferStore(carry, operator.total[0], [cut.piece, operator.column])
        pieces = self._rows(walk.shift, entries, ir.when(cut.pieces > 1, save, store))
        finisher = self._function(f"{self.name}_finish", self._finish(cut, carry, store))
        return {
            self.name: self._function(self.name, pieces),
            f"{self.name}_finish": finisher.with_attr(nest.FINISHES, self.name),
        }

    def _entries(self, leg: Leg) -> tirx.For:
        """The operator's update for each entry of the leg, reading the part's arrays in place of CSR's."""
        operator = self.operator
        moved = {operator.values: self.values[leg.position], operator.indices: leg.column}
        update = ir.rewrite(operator.update, TensorLoad, lambda load: moved.get(load.source, load))
        return nest.entries_loop(leg, self.scope, self.walk.height, self._on_own_total(update))

    def _for_fellows(self, statement: tirx.Stmt) -> tirx.Stmt:
        """One of the operator's statements for each row of the group."""
        return unrolled_role(Role.FELLOWS, self.scope.fellow, self.walk.height, self._on_own_total(statement))

    def _on_own_total(self, statement: tirx.Stmt) -> tirx.Stmt:

        def own(access: ir.Access) -> ir.Access:
            is_total = ir.accessed(access).same_as(self.operator.total)
            return ir.redirect(access, self.totals, [self.scope.fellow]) if is_total else access

        return ir.rewrite(statement, (TensorLoad, tirx.BufferStore), own)

    def _finish(self, cut: Cut, carry: Var, store: tirx.Stmt) -> tirx.Stmt:
        """One block of a cut row combines the pieces, in an order that depends on nothing but the plan."""
        operator, scope = self.operator, self.scope
        piece = carry[cut.first + scope.lane + scope.step * self.slots, operator.column]
        update = tirx.BufferStore(operator.total, nest.fold(operator.reducer, operator.total[0], piece), [0])
        shift = floor_log2(self.slots)
        steps = (cut.pieces - scope.lane + (self.slots - 1)) >> shift
        rows = self._rows(shift, role_loop(Role.ENTRIES, scope.step, steps, self._for_fellows(update)), store)
        elected = ir.when(tirx.EQ(cut.piece, cut.first), rows)
        return ir.when(cut.pieces > 1, tirx.AttrStmt(cut.first, nest.AWAITS, cut.pieces, elected))

    def _rows(self, shift: Expr | int, entries: tirx.Stmt, store: tirx.Stmt) -> tirx.For:
        scope = self.scope
        lanes = role_loop(Role.LANES, scope.lane, 1 << shift, entries)
        row = ir.seq(
            *scope.row_bindings, self._for_fellows(self.operator.init), lanes, self._for_fellows(store)
        )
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

"""Format decomposition for a head-wise operator: the same formats and walks, with a tuple for the state."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tvm
from tvm import tirx
from tvm.ir import Expr, IRModule, Var

from sdtvm import ir
from sdtvm.errors import Refusal
from sdtvm.formats import Format, part_names
from sdtvm.formats.walk import Cut, Leg, Scope, walk_of
from sdtvm.matrix.dtypes import FULL
from sdtvm.ops.algebra import REDUCER, SUM_PRODUCT
from sdtvm.ops.head_wise import GATHER, HEAD_WISE, SUM, WIDTH, components, merge_in
from sdtvm.passes import nest
from sdtvm.passes.nest import Role, role_loop
from sdtvm.programs.packing import MAPPED, ROW_ORDER


def decompose_heads(formats: Sequence[Format], is_reordered: bool = False) -> tvm.transform.Pass:
    """Move the head-wise operator `main` from CSR onto `formats`.

    Before:
        for row, head in grid(rows, heads):
            init
            for entry in range(indptr[row], indptr[row + 1]):
                lift, and merge
            finish

    After, for each part, with the addressing of its walk:
        for block, head, member in grid(part_blocks, heads, rows of the block):
            init
            for lane, step in grid(lanes, steps):
                if part_columns[position] is not padding:
                    lift, and merge
            if the block holds a piece of a row:
                carry[piece, head] = state
            else:
                finish

    A part that cuts rows gets a finisher of the same form, whose terms are the states of the pieces.
    """

    def transform(mod: IRModule) -> IRModule:
        functions: dict[str, tirx.PrimFunc] = {}
        mapped = Var(MAPPED, "int32")
        order = ir.buffer(ROW_ORDER, (1,), "int32") if is_reordered else None
        for name, layout in zip(part_names(formats), formats, strict=True):
            functions |= _PartBuilder(mod["main"], name, layout, mapped, order).functions()
        return nest.ordered_module(functions.items())

    return nest.module_pass("decompose_heads", transform)


class _PartBuilder:
    def __init__(
        self, func: tirx.PrimFunc, name: str, layout: Format, mapped: Var, order: Var | None
    ) -> None:
        self.func, self.name, self.slots, self.mapped, self.order = func, name, layout.slots, mapped, order
        self.scope = Scope(name)
        self.walk = walk = walk_of(layout, self.scope)
        if walk.height > 1 or walk.split or walk.team:
            raise Refusal(f"{layout.name} groups or splits its rows, and attention takes them one by one")
        self.blocks, self.places = self.scope.size("blocks"), self.scope.array("places")

        self.heads = func.body.body
        statements = ir.statements_of(ir.rewrite(self.heads.body, tirx.For, _with_role))
        place = next(at for at, node in enumerate(statements) if _is_over_entries(node))
        self.init, self.entries = statements[:place], statements[place]
        self.finish, self.merge = ir.seq(*statements[place + 1 :]), merge_in(self.entries)
        self.components = components(self.merge)
        self.working = next(str(state.dtype) for state, _ in self.components if str(state.dtype) in FULL)

    def functions(self) -> dict[str, tirx.PrimFunc]:
        walk, legs = self.walk, ir.seq(*map(self._leg, self.walk.legs))
        finish = ir.when(walk.has_row, self.finish)
        if (cut := walk.cut) is None:
            return {self.name: self._function(self._rows(walk.shift, legs, finish))}
        words = sum(int(state.shape[0]) for state, _ in self.components)
        carry = self.scope.array("carry", self.working, self.heads.extent, words)
        part = self._rows(walk.shift, legs, ir.when(cut.pieces > 1, self._save(carry, cut.piece), finish))
        attrs = {nest.FINISHES: self.name, nest.IS_SPLIT: False}
        finisher = self._function(self._finish_cut(cut, carry)).with_attr(attrs)
        return {self.name: self._function(part), f"{self.name}_finish": finisher}

    def _leg(self, leg: Leg) -> tirx.For:
        _, indices, places = self.func.params[:3]
        column, place = Var("column", "int32"), ir.buffer("place", (1,), "int32", "local")
        body = ir.replace_loads(self.entries.body, {indices: column, places: place[0]})
        found = tirx.if_then_else(self.mapped != 0, self.places[leg.position], leg.position)
        locate = tirx.AttrStmt(0, GATHER, 0, tirx.BufferStore(place, found, [0]))
        body = ir.seq(tirx.Bind(column, leg.column), tirx.AllocBuffer(place), locate, body)
        return nest.entries_loop(leg, self.scope, 1, body)

    def _finish_cut(self, cut: Cut, carry: Var) -> tirx.Stmt:
        def rows(shift: int, steps: Expr, piece: Expr) -> tirx.Stmt:
            def restore(_: Var, term: Var, column: Expr, word: Expr) -> tirx.Stmt:
                saved = carry[piece, self.heads.loop_var, word]
                return tirx.BufferStore(term, _converted(saved, str(term.dtype)), [column])

            merge = ir.seq(self._each_word(restore), self.merge)
            return self._rows(shift, role_loop(Role.ENTRIES, self.scope.step, steps, merge), self.finish)

        return nest.cut_finisher(self.scope, cut, self.slots, rows)

    def _save(self, carry: Var, piece: Expr) -> tirx.Stmt:
        def save(state: Var, _: Var, column: Expr, word: Expr) -> tirx.Stmt:
            return tirx.BufferStore(
                carry, _converted(state[column], self.working), [piece, self.heads.loop_var, word]
            )

        return self._each_word(save)

    def _each_word(self, statement: Callable[[Var, Var, Expr, Expr], tirx.Stmt]) -> tirx.Stmt:
        """For each column of each component, with its place among all."""
        loops, first = [], 0
        for state, term in self.components:
            width = int(state.shape[0])
            column = Var("column", "int32") if width > 1 else ir.const(0)
            body = statement(state, term, column, first + column)
            marks = {WIDTH: width}
            loops.append(
                tirx.For(column, 0, width, tirx.ForKind.SERIAL, body, None, marks) if width > 1 else body
            )
            first += width
        return ir.seq(*loops)

    def _rows(self, shift: Expr | int, entries: tirx.Stmt, finish: tirx.Stmt) -> tirx.Stmt:
        """A member that pads a block reads the operands of row 0."""
        scope, walk, row = self.scope, self.walk, Var("own_row", "int32")
        own = tirx.Select(walk.has_row, walk.row, ir.const(0))
        bindings = *scope.row_bindings, tirx.Bind(row, own if self.order is None else self.order[own])
        body = ir.seq(*bindings, *self.init, role_loop(Role.LANES, scope.lane, 1 << shift, entries), finish)
        body = ir.substitute(body, {self.func.body.loop_var: row})
        rows = role_loop(Role.ROWS, scope.member, self.slots >> shift, body)
        return nest.rounds_loop(scope, walk.rounds, rows)

    def _function(self, rows: tirx.Stmt) -> tirx.PrimFunc:
        scope, operands = self.scope, self.func.params[3:-1]
        heads = role_loop(
            Role.HEADS, self.heads.loop_var, self.heads.extent, ir.seq(*scope.block_bindings, rows)
        )
        body = tirx.For(scope.block, ir.const(0), self.blocks, tirx.ForKind.PARALLEL, heads)
        attrs = {
            HEAD_WISE: self.func.attrs[HEAD_WISE],
            REDUCER: SUM_PRODUCT.reducer(self.working),
            nest.SLOTS: self.slots,
            nest.OPERANDS: len(operands) + 1,
        }
        own = [*operands, self.mapped, *scope.arguments, *([] if self.order is None else [self.order])]
        return tirx.PrimFunc(own, body).with_attr(attrs)


def _is_over_entries(node: tirx.Stmt) -> bool:
    return isinstance(node, tirx.For) and WIDTH not in node.annotations


def _with_role(loop: tirx.For) -> tirx.For:
    """A sum over columns is what SDDMM has, and takes the same pass on a CPU."""
    if SUM not in loop.annotations:
        return loop
    marks = {**role_loop(Role.COLUMNS, loop.loop_var, 1, loop.body).annotations, **loop.annotations}
    return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, None, marks)


def _converted(word: Expr, dtype: str) -> Expr:
    """Exactly. A float32 holds an int32 by its bits."""
    is_by_bits = {str(word.ty.dtype), dtype} == {"int32", "float32"}
    return tirx.reinterpret(dtype, word) if is_by_bits else word.astype(dtype)

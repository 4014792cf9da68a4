"""Format decomposition for SDDMM: the same formats and walks, with a result for each entry."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
from tvm import tirx
from tvm.ir import Expr, IRModule, Var

from sdtvm import ir
from sdtvm.formats import Format, part_names
from sdtvm.formats.walk import Leg, Scope, walk_of
from sdtvm.ops.algebra import REDUCER
from sdtvm.ops.entry_wise import EntryWise
from sdtvm.passes import nest
from sdtvm.passes.nest import Role, role_loop
from sdtvm.programs.packing import MAPPED


def decompose_samples(formats: Sequence[Format], width: Expr | int) -> tvm.transform.Pass:
    """Move the operator `main` from CSR onto `formats`, for operands of `width` columns.

    Before:
        for row in range(rows):
            for entry in range(indptr[row], indptr[row + 1]):
                E[entry] = values[entry] * sum(U[row, column] * V[indices[entry], column])

    After, for each part, with the addressing of its walk:
        for block in parallel(part_blocks):
            for member, lane, step in grid(rows of the block, lanes, steps):
                if part_columns[position] is not padding:
                    place, value = part_places[position], part_values[position]
                    E[place] = value * sum(U[its row, column] * V[part_columns[position], column])

    `part_places` is the value map, so results go straight to the caller's order. A zero that a format has
    filled in has no place, and is not stored. The pieces of a cut row have nothing to combine.
    """

    def transform(mod: IRModule) -> IRModule:
        operator, mapped = EntryWise.of(mod["main"], width), Var(MAPPED, "int32")
        parts = zip(part_names(formats), formats, strict=True)
        return nest.ordered_module((name, _part(operator, name, layout, mapped)) for name, layout in parts)

    return nest.module_pass("decompose_samples", transform)


def _part(operator: EntryWise, name: str, layout: Format, mapped: Var) -> tirx.PrimFunc:
    scope = Scope(name)
    walk, blocks = walk_of(layout, scope), scope.size("blocks")
    values, places = scope.array("values", operator.values.dtype), scope.array("places")
    row = tirx.Select(walk.has_row, walk.row, ir.const(0))  # U may then be read before any entry is known

    def entries(leg: Leg) -> tirx.For:
        place, column = Var("place", "int32"), Var("column", "int32")
        value = Var("value", operator.total.dtype)
        moved = {operator.values: value, operator.indices: leg.column}
        update, store = (ir.replace_loads(own, moved) for own in (operator.update, operator.store))
        update = ir.substitute(update, {operator.row: row, operator.column: column})
        body = ir.seq(
            tirx.Bind(place, tirx.if_then_else(mapped != 0, places[leg.position], leg.position)),
            tirx.Bind(value, values[leg.position].astype(value.ty.dtype)),
            operator.init,
            role_loop(Role.COLUMNS, column, operator.V.shape[1], update),
            ir.when(place >= 0, ir.substitute(store, {operator.entry: place})),
        )
        return nest.entries_loop(leg, scope, walk.height, body)

    lanes = role_loop(Role.LANES, scope.lane, 1 << walk.shift, ir.seq(*map(entries, walk.legs)))
    rows = role_loop(Role.ROWS, scope.member, layout.slots >> walk.shift, ir.seq(*scope.row_bindings, lanes))
    rounds = nest.rounds_loop(scope, walk.rounds, rows)
    block = ir.seq(tirx.AllocBuffer(operator.total), *scope.block_bindings, rounds)
    body = tirx.For(scope.block, ir.const(0), blocks, tirx.ForKind.PARALLEL, block)
    attrs = {REDUCER: operator.reducer, nest.SLOTS: layout.slots, nest.OPERANDS: len(operator.operands)}
    return tirx.PrimFunc([*operator.operands, mapped, *scope.arguments], body).with_attr(attrs)

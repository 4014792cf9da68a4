"""SDDMM's TensorIR taken apart into the pieces that passes move."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ops.algebra import REDUCER
from sdtvm.ops.row_wise import row_block
from sdtvm.ops.sddmm import SAMPLES


@dataclass(frozen=True)
class EntryWise:
    """The body of the loop over a row's entries, for the element `E[entry]`:

    init                                         # sets total
    for column in range(width):
        update                                   # folds U[row, column] and V[indices[entry], column] in
    store                                        # writes E[entry] from total and values[entry]
    """

    indices: Var
    values: Var
    V: Var
    E: Var
    operands: list[Var]
    """The parameters that every part takes first: V, E, alpha, beta, U, and any that passes have added."""
    total: Var
    row: Var
    entry: Var
    column: Var
    init: tirx.Stmt
    update: tirx.BufferStore
    store: tirx.Stmt
    reducer: tirx.CommReducer

    @classmethod
    def of(cls, func: tirx.PrimFunc, width: Expr | int) -> EntryWise:
        """Analyse `func` for operands of `width` columns."""
        _, indices, values, given_v, E, alpha, beta, given_u, *extras = func.params
        widened = {old: ir.buffer(old.name, (old.shape[0], width), old.dtype) for old in (given_v, given_u)}
        block = row_block(func)
        total = ir.buffer("total", (1,), block.alloc_buffers[0].dtype, "local")
        init, columns, store = ir.substitute(block.body.body, {block.alloc_buffers[0]: total}).seq
        update = ir.replace_buffers(columns.body, widened, lambda *same: same)
        operands = [widened[given_v], E, alpha, beta, widened[given_u], *extras]
        names = total, block.iter_vars[0].var, block.body.loop_var, columns.loop_var
        return cls(
            indices, values, operands[0], E, operands, *names, init, update, store, func.attrs[REDUCER]
        )


def is_entry_wise(func: tirx.PrimFunc) -> bool:
    return SAMPLES in func.attrs

"""An operator's TensorIR taken apart into the pieces that passes move."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import s_tir, tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ops.algebra import REDUCER


@dataclass(frozen=True)
class RowWise:
    """The body of an operator's row block, for the element `Y[row, column]`:

    init                                         # sets total
    for entry in range(indptr[row], indptr[row + 1]):
        update                                   # folds values[entry] and X[indices[entry], column] in
    store                                        # writes Y[row, column] from total
    """

    indptr: Var
    indices: Var
    values: Var
    X: Var
    Y: Var
    alpha: Var
    beta: Var
    extras: tuple[Var, ...]
    """The parameters that passes have added for the store, such as an epilogue's operands."""
    total: Var
    row: Var
    column: Var
    entry: Var
    init: tirx.Stmt
    update: tirx.BufferStore
    store: tirx.Stmt
    reducer: tirx.CommReducer

    @property
    def operands(self) -> list[Var]:
        """The parameters that every part takes first."""
        return [self.X, self.Y, self.alpha, self.beta, *self.extras]

    @classmethod
    def of(cls, func: tirx.PrimFunc, width: Expr | int) -> RowWise:
        """Analyse `func` for operands of `width` columns. A vector counts as one column."""
        indptr, indices, values, given_x, given_y, alpha, beta, *extras = func.params
        block = row_block(func)
        row, *columns = (axis.var for axis in block.iter_vars)
        column = columns[0] if columns else Var("column", "int32")
        X, Y = (ir.buffer(old.name, (old.shape[0], width), old.dtype) for old in (given_x, given_y))
        widened = ir.replace_buffers(block.body, {given_x: X, given_y: Y}, lambda own, *_: [own, column])
        init, entries, store = widened.seq
        (total,) = block.alloc_buffers
        buffers = indptr, indices, values, X, Y, alpha, beta, tuple(extras), total
        return cls(*buffers, row, column, entries.loop_var, init, entries.body, store, func.attrs[REDUCER])


def row_block(func: tirx.PrimFunc) -> s_tir.SBlock:
    """The block that computes one element of Y. Its last statement is the store."""
    (block,) = (block for block in ir.find(func.body, s_tir.SBlock) if block.name_hint == "row")
    return block


def rewrite_store(
    func: tirx.PrimFunc, replace: Callable[[tirx.Stmt], tirx.Stmt], extras: Sequence[Var]
) -> tirx.PrimFunc:
    """The operator with its store replaced, and with the parameters that the new one needs."""
    store = ir.statements_of(row_block(func).body)[-1]
    body = ir.rewrite(func.body, type(store), lambda node: replace(node) if node.same_as(store) else node)
    return tirx.PrimFunc([*func.params, *extras], body, attrs=func.attrs)

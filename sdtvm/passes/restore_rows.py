"""The kernel's side of reordering: rows are computed in one order and stored in the caller's."""

from __future__ import annotations

import tvm
from tvm import tirx

from sdtvm import ir
from sdtvm.ops.row_wise import rewrite_store, row_block
from sdtvm.passes import nest
from sdtvm.programs.packing import ROW_ORDER


def restore_rows() -> tvm.transform.Pass:
    """Make the operator `main`, given a matrix whose row i is the caller's `row_order[i]`, undo that.

    Before:
        Y[row, column] = alpha * total + beta * Y[row, column]

    After:
        Y[row_order[row], column] = alpha * total + beta * Y[row_order[row], column]

    An epilogue's operands follow, so it must be fused first. Formats and strategies see only the
    reordered matrix, and need to know nothing of this. In SDDMM it is U that is read by the caller's rows.
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        rows = row_block(func).iter_vars[0]
        row, order = rows.var, ir.buffer(ROW_ORDER, (rows.dom.extent,), "int32")

        def restore(store: tirx.Stmt) -> tirx.Stmt:
            if isinstance(store, tirx.For):  # SDDMM's loop over entries, whose bounds are the matrix's own
                return ir.with_body(store, restore(store.body))
            return ir.substitute(store, {row: order[row]})

        return rewrite_store(func, restore, [order])

    return nest.main_pass("restore_rows", transform)

"""Epilogue fusion: a bias, an activation or a scaling in the launch that makes the product."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ops import Epilogue
from sdtvm.ops.row_wise import rewrite_store
from sdtvm.passes import nest


def fuse_epilogue(epilogue: Epilogue) -> tvm.transform.Pass:
    """Apply the epilogue in the store of the operator `main`, before the result is rounded to Y's dtype.

    Before:
        Y[row, column] = alpha * total

    After, for a bias and ReLU:
        Y[row, column] = max(alpha * total + bias[row * bias_down + column * bias_across], 0)

    Each operand adds three parameters: its address and two strides. A stride of 0 broadcasts, so one
    binary serves a number for each row, for each column or for each element. The pass comes before
    format decomposition, so every strategy takes the epilogue along with the store.
    """
    return nest.main_pass("fuse_epilogue", lambda func: _fuse(func, epilogue))


def _fuse(func: tirx.PrimFunc, epilogue: Epilogue) -> tirx.PrimFunc:
    Y, alpha = func.params[4:6]
    # Numbered, since a user's name might be a keyword of C or the name of another parameter.
    operands = {
        name: (
            ir.buffer(f"operand{number}", (1,), Y.dtype),
            Var(f"operand{number}_down", "int64"),
            Var(f"operand{number}_across", "int64"),
        )
        for number, name in enumerate(epilogue.operand_names)
    }

    def finish(write: tirx.BufferStore) -> tirx.BufferStore:
        def element(array: Var, down: Var, across: Var) -> Expr:
            row, *columns = (index.astype("int64") for index in write.indices)
            return array[row * down + columns[0] * across if columns else row * down]

        result = write.value if Y.dtype == alpha.ty.dtype else write.value.value
        finished = epilogue.apply(result, {name: element(*operand) for name, operand in operands.items()})
        return tirx.BufferStore(Y, finished.astype(Y.dtype), write.indices)

    extras = [parameter for operand in operands.values() for parameter in operand]
    return rewrite_store(func, lambda store: ir.rewrite(store, tirx.BufferStore, finish), extras)

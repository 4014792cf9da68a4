"""Results that show a fault in their graph, which the host learns of only later."""

from __future__ import annotations

import math

import tvm
from tvm import tirx

from sdtvm import ir
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.passes import nest


def poison_if_refused() -> tvm.transform.Pass:
    """Make every number that the head-wise operator `main` stores NaN, if `verdict` is not 0.

    Before:
        Y[row, column] = total

    After:
        Y[row, column] = NaN if verdict[0] else total
    """
    return nest.main_pass("poison_if_refused", _poison)


def _poison(func: tirx.PrimFunc) -> tirx.PrimFunc:
    verdict, is_refused = ir.buffer("verdict", (1,), "int32"), tvm.ir.Var("is_refused", "bool")

    def poison(store: tirx.BufferStore) -> tirx.Stmt:
        dtype = str(store.buffer.dtype)
        if store.buffer.scope() != "global" or "float" not in dtype:
            return store
        working = working_dtype(dtype)
        value = store.value.value if working != dtype else store.value
        chosen = tirx.Select(is_refused, ir.const(math.nan, working), value)
        return tirx.BufferStore(store.buffer, chosen.astype(dtype), store.indices)

    rows, heads = func.body, func.body.body
    body = ir.seq(
        tirx.Bind(is_refused, tirx.NE(verdict[0], 0)), ir.rewrite(heads.body, tirx.BufferStore, poison)
    )
    *others, row_count = func.params
    return tirx.PrimFunc(
        [*others, verdict, row_count], ir.with_body(rows, ir.with_body(heads, body)), attrs=func.attrs
    )

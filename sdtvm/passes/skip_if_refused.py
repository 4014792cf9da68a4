"""A product that is queued behind the check of its matrix, before the host has seen the verdict."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Var

from sdtvm import ir
from sdtvm.passes import nest


def skip_if_refused() -> tvm.transform.Pass:
    """Let the GPU kernel `main` do nothing if an earlier launch has stored this call's ticket in `verdict`.

    Before:
        for block, thread in thread_binding(blocks, threads):
            body

    After:
        for block, thread in thread_binding(blocks, threads):
            if verdict[0] != ticket:
                body
    """
    return nest.main_pass("skip_if_refused", _guard)


def _guard(func: tirx.PrimFunc) -> tirx.PrimFunc:
    verdict, ticket = ir.buffer("verdict", (1,), "int32"), Var("ticket", "int32")

    def guard(loop: tirx.For) -> tirx.For:
        if ir.axis_of(loop) != "threadIdx.x":
            return loop
        return ir.with_body(loop, ir.when(tirx.NE(verdict[0], ticket), loop.body))

    body = ir.rewrite(func.body, tirx.For, guard)
    return tirx.PrimFunc([*func.params, verdict, ticket], body, attrs=func.attrs)

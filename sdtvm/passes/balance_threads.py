"""The CPU's counterpart of horizontal fusion: all parts in one parallel region, divided by entries."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, IRModule, Var

from sdtvm import ir
from sdtvm.passes import nest


def balance_threads() -> tvm.transform.Pass:
    """Give each thread one stretch of every part's blocks. The stretches hold equal work, not equal counts.

    Before:
        def merge():        for block in parallel(merge_blocks): A(block)
        def merge_finish(): for block in parallel(merge_blocks): F(block)
        def binned():       for block in parallel(binned_blocks): B(block)

    After:
        def main():
            for thread in parallel(threads):
                for block in range(merge_cuts[thread], merge_cuts[thread + 1]): A(block)
                for block in range(binned_cuts[thread], binned_cuts[thread + 1]): B(block)
            for block in range(merge_carry_rows): F(block)

    The finisher of a `Split`, which writes every row, gets a parallel region of its own.
    """
    return nest.module_pass("balance_threads", _balance)


def _balance(mod: IRModule) -> IRModule:
    functions = nest.in_order(mod)
    thread, threads = Var("thread", "int32"), Var("threads", "int32")
    parts = (name for name, func in functions.items() if nest.FINISHES not in func.attrs)
    cuts = {name: ir.buffer(f"{name}_cuts", (threads + 1,), "int32") for name in parts}

    def in_parallel(body: tirx.Stmt) -> tirx.For:
        return tirx.For(thread, ir.const(0), threads, tirx.ForKind.PARALLEL, body)

    def stretch(func: tirx.PrimFunc, part: str) -> tirx.For:
        return _over_blocks(func, cuts[part][thread], cuts[part][thread + 1] - cuts[part][thread])

    def finish(func: tirx.PrimFunc) -> tirx.For:
        part = str(func.attrs[nest.FINISHES])
        if func.attrs[nest.IS_SPLIT]:
            return in_parallel(stretch(func, part))
        return _over_blocks(func, ir.const(0), Var(f"{part}_carry_rows", "int32"))

    region = in_parallel(ir.seq(*(stretch(functions[name], name) for name in cuts)))
    finishers = (finish(func) for name, func in functions.items() if name not in cuts)
    return nest.entry_module(ir.seq(region, *finishers), next(iter(functions.values())))


def _over_blocks(func: tirx.PrimFunc, first: Expr, count: Expr) -> tirx.For:
    def unmark(mark: tirx.AttrStmt) -> tirx.Stmt:
        return mark.body if mark.attr_key in (nest.AWAITS, nest.IN_TILE) else mark

    body = ir.rewrite(func.body.body, tirx.AttrStmt, unmark)
    return tirx.For(func.body.loop_var, first, count, tirx.ForKind.SERIAL, body)

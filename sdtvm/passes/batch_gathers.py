"""Load batching for a head-wise operator, whose entries need shuffles."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ops.head_wise import GATHER, MERGE, is_marked
from sdtvm.passes import nest
from sdtvm.passes.batch import Batch, over
from sdtvm.plan import Hardware


def batch_gathers(column_lanes: int, hardware: Hardware) -> tvm.transform.Pass:
    """Issue the gathers of a batch of entries together, each into registers of its own.

    Before:
        for step in range(steps):
            k = K[columns[p(step)], head]
            term = lift(k)
            state = merge(state, term)

    After, where `live` is `round + t < steps`:
        for round in range(0, the most steps in the warp, batch):
            for t in unroll(batch): column[t] = columns[p(round + t)] if live
            for t in unroll(batch): k[t] = K[column[t], head] if live
            for t in unroll(batch):
                term = lift(k[t])
                state = merge(state, term) if live

    An idle thread lifts zeros, so that it meets its warp's shuffles, and stores nothing.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        def in_rounds(entries: tirx.For) -> tirx.Stmt:
            if nest.FINISHES in func.attrs:  # few pieces, and no shuffles
                return ir.rolled(entries)
            return _in_rounds(Batch(entries, hardware.batch), column_lanes, hardware.ahead)

        return nest.rewrite_role(func, nest.Role.ENTRIES, in_rounds)

    return nest.part_pass("batch_gathers", transform)


def _in_rounds(batch: Batch, column_lanes: int, ahead: bool) -> tirx.Stmt:
    column, *statements = ir.statements_of(batch.body)
    is_entry, axes = batch.is_entry(batch.live), {batch.turn: batch.turns} | batch.items
    statements = [ir.substitute(own, {column.var: batch.stage(column.value)}) for own in statements]
    gathers = [own for own in statements if is_marked(own, GATHER)]
    filled = (store.buffer for store in ir.find(gathers, tirx.BufferStore))
    staged = {old: ir.buffer(old.name, (*axes.values(), *old.shape), old.dtype, "local") for old in filled}

    def for_each(statement: tirx.Stmt) -> tirx.Stmt:
        own = ir.replace_buffers(statement, staged, lambda *indices: [*axes, *indices])
        return batch.each_turn(over(batch.items, own))

    def gather(rank: int) -> tirx.Stmt:
        loads = ir.seq(*(own.body for own in gathers if int(own.value) == rank))
        clears = map(_clear, dict.fromkeys(store.buffer for store in ir.find(loads, tirx.BufferStore)))
        return for_each(ir.seq(*clears, ir.when(is_entry, loads)))

    lift = [
        own for own in statements if not is_marked(own, GATHER) and getattr(own, "buffer", None) not in staged
    ]
    has_shuffles = any("shuffle" in call.op.name for call in ir.find(lift, tvm.ir.Call))
    agree, end = batch.most_steps(column_lanes) if has_shuffles else (None, None)
    loads = ir.seq(*map(tirx.AllocBuffer, staged.values()), gather(0), gather(1))
    consume = for_each(_only_if(is_entry, ir.seq(*lift)))
    return ir.seq(agree, batch.rounds(batch.live, loads, consume, ahead, end))


def _clear(registers: Var) -> tirx.Stmt:
    zero = ir.const(0, registers.dtype)
    return ir.unrolled("v", int(registers.shape[0]), lambda v: tirx.BufferStore(registers, zero, [v]))


def _only_if(is_entry: Expr, lift: tirx.Stmt) -> tirx.Stmt:
    """With the merge and every store to memory guarded."""

    def guard(node: tirx.Stmt) -> tirx.Stmt:
        is_seen = (
            node.buffer.scope() == "global" if isinstance(node, tirx.BufferStore) else is_marked(node, MERGE)
        )
        return ir.when(is_entry, node) if is_seen else node

    return ir.rewrite(lift, (tirx.BufferStore, tirx.AttrStmt), guard)

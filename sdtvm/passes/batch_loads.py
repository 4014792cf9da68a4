"""Predicated load batching: many loads in flight, and no serial remainder."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Expr, TensorLoad

from sdtvm import ir
from sdtvm.matrix.dtypes import NARROW
from sdtvm.passes import nest
from sdtvm.passes.batch import Batch, over


def batch_loads(batch: int, ahead: bool = False) -> tvm.transform.Pass:
    """Issue the loads of `batch` entries together, so that memory is awaited twice a batch.

    Before:
        for step in range(steps):
            total = combine(total, term(values[p(step)], X[columns[p(step)]]))

    After, where `live` is `round + u < steps`:
        for round in range(0, steps, batch):
            for u in unroll(batch):
                if live: value[u], column[u] = values[p(...)], columns[p(...)]
            for u in unroll(batch):
                if live: x[u] = X[column[u]]
            for u in unroll(batch):
                total = combine(total, term(value[u], x[u])) if live else total

    The positions of a run are read by one vector load. A test for padding joins `live` in the last two
    loops, so padding is never gathered or combined. A narrow float waits in registers as it was loaded.

    With `ahead`, the first loop runs a round early, behind the gathers. Memory is then awaited once a batch.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        return nest.rewrite_role(func, nest.Role.ENTRIES, lambda loop: _in_rounds(Batch(loop, batch), ahead))

    return nest.part_pass("batch_loads", transform)


def _in_rounds(batch: Batch, ahead: bool) -> tirx.Stmt:
    live = tirx.Or(tirx.EQ(batch.turn, ir.const(0)), batch.step < batch.steps)
    if batch.has_whole_rounds:
        live = ir.const(True, "bool")
    is_entry = batch.is_entry(live)
    is_taken = is_entry if batch.is_own is None else batch.stage(batch.is_own)
    consume = _consume(batch, batch.stage(batch.body), is_taken)
    loads = (batch.fill(staged, staged.load) for staged in batch.gathered)
    gather = ir.seq(*map(batch.clear, batch.gathered), ir.when(is_entry, ir.seq(*loads)))
    gathers = batch.each_turn(over(batch.items, gather)) if batch.gathered else None
    return batch.rounds(live, gathers, batch.each_turn(over(batch.items, consume)), ahead)


def _consume(batch: Batch, update: tirx.BufferStore, is_taken: Expr) -> tirx.Stmt:
    """A narrow float is widened once, ahead of the masks. Under them, ptxas would widen it for every use."""
    for_group: list[tirx.Stmt] = []
    for_fellow: list[tirx.Stmt] = []

    def widen_early(cast: tirx.Cast) -> Expr:
        if not isinstance(cast.value, TensorLoad) or str(cast.value.ty.dtype) not in NARROW:
            return cast
        widened = ir.buffer("widened", (1,), cast.ty.dtype, "local")
        steps = for_fellow if ir.uses(cast, batch.fellows) else for_group
        steps.extend([tirx.AllocBuffer(widened), tirx.BufferStore(widened, cast, [0])])
        return widened[0]

    update = ir.rewrite(update, tirx.Cast, widen_early)
    if batch.is_own is None:
        kept = tirx.Select(is_taken, update.value, update.buffer[tuple(update.indices)])
        masked = tirx.BufferStore(update.buffer, kept, update.indices)
    else:  # with selects, ptxas would copy all of a group's totals in every round
        masked = ir.when(is_taken, update)
    return ir.seq(*for_group, over(batch.fellows, ir.seq(*for_fellow, masked)))

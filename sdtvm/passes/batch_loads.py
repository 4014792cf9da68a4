"""Predicated load batching: many loads in flight, and no serial remainder."""

from __future__ import annotations

from dataclasses import dataclass, replace

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.matrix.dtypes import HALF
from sdtvm.passes import nest

_LONGEST_VECTOR = 4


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
    loops, so padding is never gathered or combined. Half precision waits in registers as it was loaded.

    With `ahead`, the first loop runs a round early, behind the gathers. Memory is then awaited once a batch.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        return nest.rewrite_role(
            func, nest.Role.ENTRIES, lambda entries: _Batcher(entries, batch).build(ahead)
        )

    return nest.part_pass("batch_loads", transform)


@dataclass(frozen=True)
class _Staged:
    """A load from memory, and the registers that hold it for each turn and each of its `axes`."""

    load: TensorLoad
    registers: Var
    axes: dict[Var, int]


class _Batcher:
    """Rewrites one loop over entries."""

    def __init__(self, entries: tirx.For, batch: int) -> None:
        self.step = entries.loop_var
        self.step_count, self.steps = entries.extent, Var("steps", "int32")
        self.round, self.turn = Var("round", "int32"), Var("turn", "int32")

        self.items, body = _peel(entries.body, nest.Role.RUN)
        guard, body = _unguard(body)
        self.fellows, body = _peel(body, nest.Role.FELLOWS)
        is_own, update = _unguard(body)
        self.batch = max(batch // max(self.items.values(), default=1), 1)  # in steps

        self.streamed: list[_Staged] = []
        self.gathered: list[_Staged] = []
        self.live = tirx.Or(tirx.EQ(self.turn, ir.const(0)), self.step < self.steps)
        if (fixed := ir.constant_of(self.step_count)) is not None and fixed % self.batch == 0:
            self.live = ir.const(True, "bool")
        self.is_entry = self.live if guard is None else tirx.And(self.live, self._stage(guard))
        self.is_taken = self.is_entry if is_own is None else self._stage(is_own)
        self.update = self._stage(update)

    def _stage(self, node: Expr | tirx.Stmt) -> Expr | tirx.Stmt:
        """Give each load from memory a register, and read that instead."""

        def to_register(load: TensorLoad) -> Expr:
            registers = [staged.registers for staged in self.streamed]
            if load.source.scope() != "global" or not ir.uses(load, [self.step, *registers]):
                return load
            stage = self.gathered if ir.uses(load, registers) else self.streamed
            staged = next((seen for seen in stage if tvm_ffi.structural_equal(seen.load, load)), None)
            if staged is None:
                name = f"{load.source.name.rpartition('_')[2].lower()}_batch"
                dtype = "int32" if load.source.dtype == "uint16" else load.source.dtype  # a register's width
                axes = {axis: n for axis, n in (self.items | self.fellows).items() if ir.uses(load, [axis])}
                staged = _Staged(load, ir.buffer(name, (self.batch, *axes.values()), dtype, "local"), axes)
                stage.append(staged)
            return staged.registers[self.turn, *staged.axes]

        return ir.rewrite(node, TensorLoad, to_register)

    def build(self, ahead: bool) -> tirx.Stmt:
        early = [replace(staged, registers=_twin(staged.registers)) for staged in self.streamed if ahead]

        def stream_early(round_: Expr) -> tirx.Stmt:
            return self._each_turn(self._stream(early, self.step < self.steps), round_)

        take_over = (
            _over(now.axes, self._fill(now, later.registers[self.turn, *later.axes]))
            for now, later in zip(self.streamed, early, strict=False)
        )
        one_round = ir.seq(
            *(tirx.AllocBuffer(staged.registers) for staged in self.streamed + self.gathered),
            self._each_turn(ir.seq(*take_over) if ahead else self._stream(self.streamed, self.live)),
            self._each_turn(_over(self.items, self._gather())) if self.gathered else None,
            stream_early(self.round + self.batch) if ahead else None,
            self._each_turn(_over(self.items, self._consume())),
        )
        # Unrolling the rounds as well only adds registers and a remainder.
        rounds = tirx.For(
            self.round, ir.const(0), self.steps, tirx.ForKind.SERIAL, one_round, step=ir.const(self.batch)
        )
        return ir.seq(
            tirx.Bind(self.steps, self.step_count),
            *(tirx.AllocBuffer(staged.registers) for staged in early),
            stream_early(ir.const(0)) if ahead else None,
            ir.rolled(rounds),
        )

    def _stream(self, streamed: list[_Staged], live: Expr) -> tirx.Stmt:
        clears = (_over(staged.axes, self._clear(staged)) for staged in streamed)
        loads = (_over(staged.axes, self._fill(staged, staged.load), in_vectors=True) for staged in streamed)
        return ir.seq(*clears, ir.when(live, ir.seq(*loads)))

    def _gather(self) -> tirx.Stmt:
        loads = (self._fill(staged, staged.load) for staged in self.gathered)
        return ir.seq(*map(self._clear, self.gathered), ir.when(self.is_entry, ir.seq(*loads)))

    def _consume(self) -> tirx.Stmt:
        """Each half is widened once, ahead of the masks. Under them, ptxas would widen it for every use."""
        for_group: list[tirx.Stmt] = []
        for_fellow: list[tirx.Stmt] = []

        def widen_early(cast: tirx.Cast) -> Expr:
            if not isinstance(cast.value, TensorLoad) or str(cast.value.ty.dtype) not in HALF:
                return cast
            widened = ir.buffer("widened", (1,), cast.ty.dtype, "local")
            steps = for_fellow if ir.uses(cast, self.fellows) else for_group
            steps.extend([tirx.AllocBuffer(widened), tirx.BufferStore(widened, cast, [0])])
            return widened[0]

        update = ir.rewrite(self.update, tirx.Cast, widen_early)
        masked = tirx.Select(self.is_taken, update.value, update.buffer[tuple(update.indices)])
        return ir.seq(
            *for_group,
            _over(self.fellows, ir.seq(*for_fellow, tirx.BufferStore(update.buffer, masked, update.indices))),
        )

    def _clear(self, staged: _Staged) -> tirx.Stmt:
        """A cleared mask takes no row. Other registers would stay reserved through the whole loop."""
        return self._fill(staged, ir.const(0, staged.registers.dtype))

    def _fill(self, staged: _Staged, value: Expr) -> tirx.Stmt:
        return tirx.BufferStore(
            staged.registers, value.astype(staged.registers.dtype), [self.turn, *staged.axes]
        )

    def _each_turn(self, body: tirx.Stmt, round_: Expr | None = None) -> tirx.Stmt:
        first = self.round if round_ is None else round_

        def at(turn: Expr) -> tirx.Stmt:
            return ir.substitute(body, {self.turn: turn, self.step: first + turn})

        return ir.unrolled("turn", self.batch, at)


def _twin(registers: Var) -> Var:
    return ir.buffer(f"next_{registers.name}", registers.shape, registers.dtype, "local")


def _peel(node: tirx.Stmt, role: nest.Role) -> tuple[dict[Var, int], tirx.Stmt]:
    """The variable and extent of this loop, and its body; or no axis, if the loop was left out."""
    return ({node.loop_var: int(node.extent)}, node.body) if nest.has_role(node, role) else ({}, node)


def _unguard(node: tirx.Stmt) -> tuple[Expr | None, tirx.Stmt]:
    return (node.condition, node.then_case) if isinstance(node, tirx.IfThenElse) else (None, node)


def _over(axes: dict[Var, int], body: tirx.Stmt, in_vectors: bool = False) -> tirx.Stmt:
    """`body` in an unrolled loop for each axis. With `in_vectors`, the innermost is vectorised."""
    if not axes:
        return body
    *outer, (axis, extent) = axes.items()
    loop = ir.in_loads(
        axis.name, extent, _LONGEST_VECTOR if in_vectors else 1, lambda at: ir.substitute(body, {axis: at})
    )
    return _over(dict(outer), loop)

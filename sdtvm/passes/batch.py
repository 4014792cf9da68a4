"""A loop over a lane's entries, rewritten as rounds in which a batch of loads is issued together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.ir.complex_numbers import is_stand_in
from sdtvm.ir.device_functions import shuffle_xor
from sdtvm.passes import nest
from sdtvm.plan import LOAD_BYTES, WARP, floor_log2

_LONGEST_VECTOR = 4


@dataclass(frozen=True)
class Staged:
    """A load from memory, and the registers that hold it for each turn and each of its `axes`."""

    load: TensorLoad
    registers: Var
    axes: dict[Var, int]


class Batch:
    """The loop taken apart. A round has `turns` steps, and a step its `items` and `fellows`.

    Loads that `stage` moves to registers are `streamed` if the step gives their address, and `gathered` if
    another load does.
    """

    def __init__(self, entries: tirx.For, batch: int) -> None:
        self.step = entries.loop_var
        self.step_count, self.steps = entries.extent, Var("steps", "int32")
        self.round, self.turn = Var("round", "int32"), Var("turn", "int32")

        self.items, body = _peel(entries.body, nest.Role.RUN)
        self.guard, body = _unguard(body)
        self.fellows, body = _peel(body, nest.Role.FELLOWS)
        self.is_own, self.body = _unguard(body)
        self.turns = max(batch // max(self.items.values(), default=1), 1)

        self.streamed: list[Staged] = []
        self.gathered: list[Staged] = []

    @property
    def has_whole_rounds(self) -> bool:
        fixed = ir.constant_of(self.step_count)
        return fixed is not None and fixed % self.turns == 0

    @property
    def live(self) -> Expr:
        """Whether the lane has this step. Its last round may pass the end."""
        return ir.const(True, "bool") if self.has_whole_rounds else self.step < self.steps

    def is_entry(self, live: Expr) -> Expr:
        """Whether an item of a step that is `live` is no padding."""
        return live if self.guard is None else tirx.And(live, self.stage(self.guard))

    def stage(self, node: Expr | tirx.Stmt) -> Expr | tirx.Stmt:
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
                staged = Staged(load, ir.buffer(name, (self.turns, *axes.values()), dtype, "local"), axes)
                stage.append(staged)
            return staged.registers[self.turn, *staged.axes]

        return ir.rewrite(node, TensorLoad, to_register)

    def rounds(
        self, live: Expr, gather: tirx.Stmt | None, consume: tirx.Stmt, ahead: bool, end: Expr | None = None
    ) -> tirx.Stmt:
        """Each round streams its `live` steps, gathers and consumes. They go on to `end`, or else `steps`.

        With `ahead`, a round's loads are streamed a round early, behind the gathers. A group's values are
        not: they are many, and are needed no sooner than X.
        """
        waiting = [own for own in self.streamed if ahead and own.axes.keys().isdisjoint(self.fellows)]
        early = [replace(staged, registers=_twin(staged.registers)) for staged in waiting]
        on_time = [own for own in self.streamed if not any(own is other for other in waiting)]

        def stream_early(round_: Expr) -> tirx.Stmt:
            return self.each_turn(self._stream(early, self.step < self.steps), round_)

        take_over = (
            over(now.axes, self.fill(now, later.registers[self.turn, *later.axes]))
            for now, later in zip(waiting, early, strict=True)
        )
        one_round = ir.seq(
            *(tirx.AllocBuffer(staged.registers) for staged in self.streamed + self.gathered),
            self.each_turn(ir.seq(*take_over, self._stream(on_time, live) if on_time else None)),
            gather,
            stream_early(self.round + self.turns) if ahead else None,
            consume,
        )
        # Unrolling the rounds as well only adds registers and a remainder.
        extent, stride = self.steps if end is None else end, ir.const(self.turns)
        rounds = tirx.For(self.round, ir.const(0), extent, tirx.ForKind.SERIAL, one_round, step=stride)
        return ir.seq(
            tirx.Bind(self.steps, self.step_count),
            *(tirx.AllocBuffer(staged.registers) for staged in early),
            stream_early(ir.const(0)) if ahead else None,
            ir.rolled(rounds),
        )

    def most_steps(self, lanes: int) -> tuple[tirx.Stmt | None, Expr | None]:
        """Every thread of a warp must meet every shuffle, so its slots go on until the last is done."""
        steps = self.step_count
        if lanes in (1, WARP) or ir.constant_of(steps) is not None:
            return None, None
        most, other = (ir.buffer(name, (1,), "int32", "local") for name in ("most_steps", "other_steps"))
        statements = [tirx.AllocBuffer(most), tirx.AllocBuffer(other), tirx.BufferStore(most, steps, [0])]
        for bit in range(floor_log2(lanes), floor_log2(WARP)):
            statements += [
                tirx.BufferStore(other, shuffle_xor(most[0], 1 << bit), [0]),
                tirx.BufferStore(most, tirx.max(most[0], other[0]), [0]),
            ]
        return ir.seq(*statements), most[0]

    def clear(self, staged: Staged) -> tirx.Stmt:
        """A cleared mask takes no row. Other registers would stay reserved through the whole loop."""
        return self.fill(staged, ir.const(0, staged.registers.dtype))

    def fill(self, staged: Staged, value: Expr) -> tirx.Stmt:
        return tirx.BufferStore(
            staged.registers, value.astype(staged.registers.dtype), [self.turn, *staged.axes]
        )

    def each_turn(self, body: tirx.Stmt, round_: Expr | None = None) -> tirx.Stmt:
        first = self.round if round_ is None else round_

        def at(turn: Expr) -> tirx.Stmt:
            return ir.substitute(body, {self.turn: turn, self.step: first + turn})

        return ir.unrolled("turn", self.turns, at)

    def _stream(self, streamed: list[Staged], live: Expr) -> tirx.Stmt:
        clears = (over(staged.axes, self.clear(staged)) for staged in streamed)
        loads = (
            over(staged.axes, self.fill(staged, staged.load), _vector_for(staged)) for staged in streamed
        )
        return ir.seq(*clears, ir.when(live, ir.seq(*loads)))


def over(axes: dict[Var, int], body: tirx.Stmt, vector: int = 1) -> tirx.Stmt:
    """`body` in an unrolled loop for each axis. The innermost is in vectors of up to this length."""
    if not axes:
        return body
    *outer, (axis, extent) = axes.items()
    loop = ir.in_loads(axis.name, extent, vector, lambda at: ir.substitute(body, {axis: at}))
    return over(dict(outer), loop)


def _vector_for(staged: Staged) -> int:
    """CUDA's vectors would not hold four complex numbers."""
    array = staged.registers
    return LOAD_BYTES // ir.itemsize(array) if is_stand_in(array.dtype) else _LONGEST_VECTOR


def _twin(registers: Var) -> Var:
    return ir.buffer(f"next_{registers.name}", registers.shape, registers.dtype, "local")


def _peel(node: tirx.Stmt, role: nest.Role) -> tuple[dict[Var, int], tirx.Stmt]:
    """The variable and extent of this loop, and its body; or no axis, if the loop was left out."""
    return ({node.loop_var: int(node.extent)}, node.body) if nest.has_role(node, role) else ({}, node)


def _unguard(node: tirx.Stmt) -> tuple[Expr | None, tirx.Stmt]:
    return (node.condition, node.then_case) if isinstance(node, tirx.IfThenElse) else (None, node)

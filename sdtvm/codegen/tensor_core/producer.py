"""The warpgroup that fills the ring."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx
from tvm.ir import Expr

from sdtvm.codegen.tensor_core import hopper, ptx
from sdtvm.codegen.tensor_core.group_shape import GROUP
from sdtvm.codegen.tensor_core.pipeline import Gather, Steps, copy_record
from sdtvm.codegen.tensor_core.ring import Ring
from sdtvm.formats import PADDING
from sdtvm.formats.swizzled import SIDE
from sdtvm.ir.emit import Array, let, loop
from sdtvm.plan import WARP

_BATCH = 4  # steps whose columns are loaded together; more would hide a longer wait, at 4 registers each
_HELD = SIDE // WARP  # of a step's columns, by one lane


def produce(ring: Ring, thread: Expr, steps: Steps, gather: Gather) -> None:
    """Copy the operands of all the block's steps. `thread` counts from the warpgroup's first."""
    for step, held in _with_columns(steps, thread & (WARP - 1)):
        columns = gather.own_from_lanes(held)
        stage = ring.await_empty()
        copy_record(thread, GROUP, stage.values, steps.values, step, SIDE * SIDE)
        gather.start(stage, columns)
        if gather.is_asynchronous:
            hopper.arrive_after_copies(ring.full)
        else:  # only an ordinary arrival publishes ordinary stores
            _await_all_copies()
            hopper.arrive(ring.full)
        ring.advance()
    _await_all_copies()


def _with_columns(steps: Steps, lane: Expr) -> Iterator[tuple[Expr, list[Expr]]]:
    """A loop over the steps, each with every 32nd of its columns. They were loaded a batch earlier."""
    count = _BATCH * _HELD
    now, later = Array.allocate("columns_now", count), Array.allocate("columns_later", count)

    def fetch(first: Expr) -> None:
        own = steps.columns.from_(first * SIDE + lane).view("own_columns", "int32")
        for place in range(count):
            later[place] = tirx.if_then_else(first + place // _HELD < steps.end, own[place * WARP], PADDING)

    fetch(steps.first)
    for first in loop("batch", steps.first, steps.end, _BATCH):
        for place in range(count):
            now[place] = later[place]
        fetch(first + _BATCH)
        for step in loop("step", first, tirx.min(first + _BATCH, steps.end)):
            held = [let("held", now[place]) for place in range(_HELD)]
            for place in range(count - _HELD):  # registers cannot be indexed by the step
                now[place] = now[place + _HELD]
            yield step, held


def _await_all_copies() -> None:
    ptx.commit_copies()
    ptx.await_copies(0)

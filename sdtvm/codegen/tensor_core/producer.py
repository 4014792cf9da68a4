"""The threads that fill the ring. In each function, `thread` counts from their first."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.codegen.tensor_core import hopper, ptx
from sdtvm.codegen.tensor_core.pipeline import Gather, Steps
from sdtvm.codegen.tensor_core.ring import Ring
from sdtvm.codegen.tensor_core.stage import PanelStage
from sdtvm.codegen.tensor_core.widening import WideningGather
from sdtvm.formats import PADDING
from sdtvm.formats.swizzled import SIDE
from sdtvm.ir.emit import Array, let, loop, when
from sdtvm.plan import WARP

_BATCH = 4  # steps whose columns are loaded together; more would hide a longer wait, at 4 registers each
_HELD = SIDE // WARP  # of a step's columns, by one lane

InOrder = Iterator[tuple[Expr, Expr]]
"""A loop over steps, each with the first of its adjacent rows of X."""


def produce_gathered(ring: Ring, thread: Expr, steps: Steps, gather: Gather) -> None:
    """For steps that list their columns."""
    for step, held in _with_columns(steps, thread & (WARP - 1)):
        columns = gather.own_from_lanes(held)
        gather.start(_begin(ring, thread, [steps.values], step), columns)
        _end(ring, gather)
    _await_all_copies()


def produce_in_order(
    ring: Ring, thread: Expr, records: list[Array], steps: InOrder, cols: Expr, gather: Gather
) -> None:
    for step, first in steps:
        gather.start_adjacent(_begin(ring, thread, records, step), first, cols)
        _end(ring, gather)
    _await_all_copies()


def produce_widened(
    ring: Ring, thread: Expr, records: list[Array], steps: InOrder, cols: Expr, gather: WideningGather
) -> None:
    gather.load(ir.const(0), cols)
    for step, first in steps:
        stage = _begin(ring, thread, records, step)
        words, following = gather.widened(), let("following", first + ring.shape.layout.depth)
        gather.load(let("first", tirx.Select(following < cols, following, 0)), cols)
        gather.store(stage, words)
        hopper.arrive(ring.full)
        ring.advance()


def _begin(ring: Ring, thread: Expr, records: list[Array], step: Expr) -> PanelStage:
    """Take the next stage, and start to copy the step's values to it, and any metadata."""
    stage, layout = ring.await_empty(), ring.shape.layout
    places = (stage.values, layout.step_values), (stage.metadata, layout.step_metadata)
    with when(thread == 0):
        for array, (to, length) in zip(records, places, strict=False):
            hopper.copy_bulk(to[0], array[step * length], length * array.itemsize, ring.full)
    return stage


def _end(ring: Ring, gather: Gather) -> None:
    if gather.is_asynchronous:
        hopper.arrive_after_copies(ring.full)
    else:  # only an ordinary arrival publishes ordinary stores
        hopper.arrive(ring.full)
    ring.advance()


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

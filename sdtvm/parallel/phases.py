"""Phases of steps that depend on one another, in one kernel. A short job then takes a single launch.

Steps take tickets from a counter, and wait until all steps of earlier phases have ended. Those hold earlier
tickets and so are running, whatever else the GPU does. A long job has a launch for each phase instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, do, let, when
from sdtvm.ir.intrinsics import Intrinsic
from sdtvm.parallel.kernel import Kernel
from sdtvm.parallel.step import Step
from sdtvm.runtime.device import Device

COUNTERS = 96
"""Words of int32, which a launch needs to be 0 and leaves so."""

_TICKETS, _ENDED, _RELEASED = 0, 32, 64  # a cache line each, so that those who wait hold up no one
_AT_ONCE = -1
_WAITING_BLOCKS = 256  # more would only ask more often

_fence = Intrinsic(
    "fence",
    "__forceinline__ __device__ void fence() {\n#ifdef __CUDA_ARCH__\n  __threadfence();\n#endif\n}",
)
_poll = Intrinsic(
    "poll_word",
    "__forceinline__ __device__ int poll_word(int* word) {\n"
    "#ifdef __CUDA_ARCH__\n  __nanosleep(100);\n#endif\n  return *(volatile int*)word;\n}",
)


class Phases:
    """In a kernel that is `in_warps`, whose first two parameters are these. Phases are written in order."""

    def __init__(self, step: Step, first: Int, counters: Array) -> None:
        self._step, self._counters = step, counters
        self._is_at_once = let("is_at_once", first == _AT_ONCE) if step.on_gpu else False
        ticket = Variable("ticket", first + step.index)
        if step.on_gpu:
            with when(self._is_at_once):
                with when(step.lane == 0):
                    ticket.value = step.add(counters, _TICKETS)
                ticket.value = intrinsics.from_lane(ticket.value, 0)
        self.ticket = let("ticket", ticket.value)

    @contextmanager
    def phase(self, first: Int, count: Int, is_last: bool = False) -> Iterator[None]:
        """Of the steps with so many tickets from `first` on. In its body, the step's index counts from 0."""
        step, first = self._step, let("first", first)
        with when(tirx.all(first <= self.ticket, self.ticket < (end := let("end", first + count)))):
            if step.on_gpu:
                self._wait_for(first)
            step.index = let("index", self.ticket - first)
            yield
            if step.on_gpu:
                self._signal(end, is_last)

    def _wait_for(self, first: Int) -> None:
        with when(tirx.all(self._is_at_once, first > 0)):
            released = Variable("released", 0)
            with as_long_as(released.value < first):
                released.value = intrinsics.from_lane(
                    let("word", _poll("int32", self._counters.from_(_RELEASED))), 0
                )
            do(_fence("void"))

    def _signal(self, end: Int, is_last: bool) -> None:
        step, counters = self._step, self._counters
        with when(self._is_at_once):
            do(_fence("void"))
            step.sync()
            with when(step.lane == 0), when(step.add(counters, _ENDED) + 1 == end):
                do(_fence("void"))
                if is_last:
                    counters[_TICKETS], counters[_ENDED], counters[_RELEASED] = 0, 0, 0
                else:
                    step.maximum(counters, _RELEASED, end)


def in_phases(kernel: Kernel, device: Device, kinds: list[Any]) -> Callable[..., None]:
    """Its launches take the stream, each phase's steps, their elements, the counters and its arguments.

    With counters it is one launch, which only a GPU can make. No phase may then be empty.
    """
    whole, each = (kernel.on(device, kinds, *most) for most in ([_WAITING_BLOCKS], []))

    def run(stream: int, steps: Sequence[int], elements: int, counters: int, *numbers: int) -> None:
        if counters:
            return whole(stream, sum(steps), elements, _AT_ONCE, counters, *numbers)
        for phase, count in enumerate(steps):
            each(stream, count, elements, sum(steps[:phase]), 0, *numbers)
        return None

    return run

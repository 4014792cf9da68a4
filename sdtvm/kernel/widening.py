"""Handing a single-precision kernel's new values on to its copy in double precision."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sdtvm.ir.emit import Array
from sdtvm.parallel import Step, kernel
from sdtvm.programs.parts import entry_count
from sdtvm.runtime.device import Memory
from sdtvm.runtime.executor import Executor


class Widening:
    """It takes an update as the narrow kernel's executor does, so it is on the same stream or graph."""

    def __init__(self, narrow: np.dtype, wide: Executor) -> None:
        self._wide, self._entries, self._dtype = wide, entry_count(wide.program), wide.program.dtype
        self._launch = _widen.on(wide.device, [narrow, self._dtype])

    def run(self, name: str, arguments: Sequence[int], *, stream: int = 0) -> None:
        if self._entries:
            with self._wide.device.queue(stream, needs_key=False):
                self._launch(stream, self._entries, 1, *arguments, self._values.address)
        self._wide.run(name, [self._values.address], stream=stream)

    @cached_property
    def _values(self) -> Memory:
        """In the caller's order. A captured update needs them at a fixed address."""
        return self._wide.device.allocate(self._entries * self._dtype.itemsize)


@kernel
def _widen(step: Step, given: Array, widened: Array) -> None:
    widened[step.index] = given[step.index].astype(widened.dtype)

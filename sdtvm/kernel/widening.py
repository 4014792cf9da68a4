"""Handing a single-precision kernel's new values on to its copy in double precision."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sdtvm.ir.emit import Array, Int, loop
from sdtvm.parallel import Step, kernel
from sdtvm.programs.parts import entry_count
from sdtvm.runtime.device import Memory
from sdtvm.runtime.executor import Executor


class Widening:
    """It takes an update as the narrow kernel's executor does, so it is on the same stream or graph."""

    def __init__(self, wide: Executor) -> None:
        self._wide, self._entries = wide, entry_count(wide.program)
        self._itemsize = wide.program.dtype.itemsize
        self._launch = _widen.on(wide.device, [np.dtype(np.float32), np.dtype(np.float64), "int32"])

    def run(self, name: str, arguments: Sequence[int], *, stream: int = 0) -> None:
        parts, widened = self._itemsize // 8, self._values.address
        if self._entries:
            with self._wide.device.queue(stream, needs_key=False):
                self._launch(stream, self._entries, parts, *arguments, widened, parts)
        self._wide.run(name, [widened], stream=stream)

    @cached_property
    def _values(self) -> Memory:
        """In the caller's order. A captured update needs them at a fixed address."""
        return self._wide.device.allocate(self._entries * self._itemsize)


@kernel
def _widen(step: Step, given: Array, widened: Array, parts: Int) -> None:
    for part in loop("part", 0, parts):
        place = step.index.astype("int64") * parts + part
        widened[place] = given[place].astype("float64")

"""Runs of equal keys, such as a sort leaves."""

from __future__ import annotations

from typing import Any, NamedTuple

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.parallel.kernel import kernel
from sdtvm.parallel.scan import scan
from sdtvm.parallel.step import Step
from sdtvm.parallel.vectors import empty, gather, zeros
from sdtvm.runtime.vector import Vector


class Runs(NamedTuple):
    starts: Any
    """Of each run, and then the number of keys."""
    numbers: Any
    """Each key's run."""
    total: int

    def firsts(self, vector: Vector) -> Any:
        """The element at the start of each run."""
        return gather(vector, self.starts[: self.total])


def find_runs(keys: Vector, *more_keys: Vector) -> Runs:
    """A run ends where any of the vectors changes. Counting the runs waits for a GPU."""
    length = len(keys)
    _mark_ends(length, ends := empty(keys, length), length, keys, *more_keys)
    numbers = scan(ends)
    _list_starts(length, numbers.starts, starts := zeros(keys, numbers.total + 1))
    return Runs(starts, numbers.starts[:length], numbers.total)


@kernel
def _mark_ends(step: Step, ends: Array, length: Int, *keys: Array) -> None:
    following = let("following", tirx.min(step.index + 1, length - 1))
    changes = (tirx.NE(own[step.index], own[following]) for own in keys)
    ends[step.index] = tirx.any(tirx.EQ(following, step.index), *changes).astype("int32")


@kernel
def _list_starts(step: Step, numbers: Array, starts: Array) -> None:
    with when((following := let("following", numbers[step.index + 1])) > numbers[step.index]):
        starts[following] = step.index + 1

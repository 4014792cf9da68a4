"""The Program: a kernel as data. It has buffers, and entry points that launch binaries on them.

Its expressions may name a buffer, which gives the address, a size of the entry's signature, and:

    threads         the CPU threads among which a launch is divided
    is_aligned      whether the call's arrays suit the entry's vectors
    block_threads   the threads along x in a block of the binary that is being launched
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sdtvm.runtime.expression import Expression
from sdtvm.runtime.signature import Signature

if TYPE_CHECKING:
    from sdtvm.runtime.vector import Vector

ELEMENT_TRAFFIC = 32  # bytes, for an element of a helper kernel, which reads a few arrays and writes one


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that launches only read. One that has several names is held once."""

    array: Vector
    is_workspace: bool = False
    """Whether it is counted with the scratch memory, and not with the matrix."""


@dataclass(frozen=True, eq=False)
class Deferred:
    """A Constant that is made when a launch first needs it, since few kernels' launches ever do."""

    make: Callable[[], Vector]


@dataclass(frozen=True)
class Mutable:
    """Memory that lasts from call to call, as a matrix's values do."""

    nbytes: int
    spare_bytes: int = 0
    """Zeros after it, which launches may read."""


@dataclass(frozen=True)
class Scratch:
    """Memory apart for each queue, so that calls may overlap. It starts as zeros."""

    nbytes: Expression


@dataclass(frozen=True)
class Count:
    """An int64 for each queue, which a launch writes and the host reads."""


@dataclass(frozen=True, eq=False)
class Cuts:
    """In int32, the first block of each CPU thread and then the number of blocks. Threads get equal work."""

    work: NDArray[np.integer]
    """The cost of each block."""


Buffer = Constant | Deferred | Mutable | Scratch | Count | Cuts


@dataclass(frozen=True)
class Launch:
    binary: str
    passes: Sequence[int]
    """The places, among the call's arguments, of the binary's first parameters. The rest go by name."""
    grid: Sequence[Expression]
    """Blocks and tiles. An empty grid launches nothing."""
    arguments: Mapping[str, Expression] = field(default_factory=dict)
    """Beside the program's, or in their place. Only these may name a Scratch or a Count."""
    shared_bytes: Expression = 0
    """A block's dynamic shared memory, if that is more than the binary declares."""
    traffic: Expression = 1 << 62
    """Roughly the bytes that it moves, by which a CPU decides how many threads share it."""
    when: Expression = 1

    @staticmethod
    def elementwise(binary: str, source: int, count: int, arguments: Mapping[str, Expression]) -> Launch:
        """Of a helper kernel over `count` elements, which reads the call's argument at `source`."""
        grid = ("ceil_div", count, "block_threads"), 1
        return Launch(binary, [source], grid, {**arguments, "count": count}, traffic=count * ELEMENT_TRAFFIC)


@dataclass(frozen=True)
class Entry:
    """An entry point: launches, in order on the caller's stream."""

    signature: Signature
    launches: Sequence[Launch]
    aligned: Sequence[int] = ()
    """The places of the arguments that must be multiples of `alignment`, for `is_aligned` to hold."""
    alignment: int = 1
    returns: str | None = None
    """A Count, which the call waits for."""


@dataclass(frozen=True)
class Program:
    name: str
    """Of the operator."""
    dtype: np.dtype
    shape: tuple[int, int]
    """Of the matrix, or of a sparse result."""
    buffers: Mapping[str, Buffer]
    arguments: Mapping[str, Expression]
    """What any binary may take by name. It may also take a buffer, a size or `threads` under its own."""
    entries: Mapping[str, Entry]
    tuned_width: int = 0
    is_linear: bool = False
    """Whether `run` computes the plain product with the matrix."""

    @property
    def launches(self) -> list[Launch]:
        return [launch for entry in self.entries.values() for launch in entry.launches]

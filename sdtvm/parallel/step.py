"""What the body of a kernel is given: the number of its step, and the means to work beside other steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, nested, on_grid, record, when
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr

THREADS = 256
"""Of a GPU's block."""

_CPU_CHUNKS = 256  # of adjacent steps, which a CPU's threads divide among them
_NO_OWNER = -2

Tallies = Sequence[tuple[Array, int]]


class Step:
    """Steps run in any order, or at once. All that they share is integers, so results repeat bit for bit.

    A CPU's code has no atomics, so a kernel that calls `add`, `maximum` or `claim` takes one thread there.
    """

    index: Expr
    lane: Int = 0
    """From 0 to `lanes`."""

    def __init__(self, on_gpu: bool, in_warps: bool) -> None:
        self.on_gpu, self.lanes, self.is_shared = on_gpu, WARP if on_gpu and in_warps else 1, False
        self._guesses: Iterator[Variable]

    def of_one_lane(self, index: Expr) -> Step:
        """A step with this index, which the lane takes by itself."""
        own = copy(self)
        own.index, own.lane, own.lanes = index, 0, 1
        return own

    def owner(self, starts: Array, segments: Int, position: Int | None = None) -> Expr:
        """The segment s for which `starts[s] <= position < starts[s + 1]`. The position defaults to `index`.

        There must be one. A CPU's thread remembers the last answer, and tries it and the next one first.
        """
        position, last = self.index if position is None else let("position", position), next(self._guesses)
        low, high = Variable("low", 0), Variable("high", ir.as_expr(segments))
        for guess in () if self.on_gpu else (last.value, last.value + 1):
            with when(tirx.all(low.value <= guess, guess < high.value, high.value - low.value > 1)):
                _bisect(starts, position, low, high, guess)
                with when(tirx.all(low.value == guess, guess + 1 < high.value)):
                    _bisect(starts, position, low, high, guess + 1)
        with as_long_as(high.value - low.value > 1):
            _bisect(starts, position, low, high, low.value + ((high.value - low.value) >> 1))
        last.value = low.value
        return let("owner", low.value)

    def add(self, array: Array, index: Int, amount: Int = 1) -> Expr:
        """Returns what the element held before."""
        return self._update("Add", array, index, lambda held, given: held + given, amount)

    def maximum(self, array: Array, index: Int, value: Int, often_wins: bool = False) -> None:
        """For int32, and for int64 that is not negative.

        If the value `often_wins`, a CPU stores without asking first, since it could not predict the answer.
        """
        index, value = let("index", index), let("value", value)
        # Asking lets many steps offer values to one element without waiting for one another.
        with when((often_wins and not self.on_gpu) or value > array[index]):
            self._update("Max", array, index, tirx.max, value)

    def claim(self, array: Array, index: Int, empty: Int, value: Int) -> Expr:
        """Store the value if the element is `empty`. Returns what it held before."""
        return self._update(
            "CAS", array, index, lambda held, old, new: tirx.Select(held == old, new, held), empty, value
        )

    def _update(self, name: str, array: Array, index: Int, combine: Callable[..., Expr], *given: Int) -> Expr:
        self.is_shared, index = True, let("index", index)
        operands = [let("operand", ir.as_expr(own).astype(array.dtype)) for own in given]
        if self.on_gpu:
            return intrinsics.atomic(name, array[index], *operands)
        array[index] = combine(held := let("held", array[index]), *operands)
        return held

    def scratch(self, name: str, size: int) -> Array:
        """Of int32, which the step's lanes share. They call `sync` between one's write and another's read."""
        if self.lanes == 1:
            return Array.allocate(name, size)
        return Array.allocate(name, THREADS // WARP * size, scope="shared").from_(self._warp * size)

    def sync(self) -> None:
        if self.lanes > 1:
            intrinsics.sync_warp()

    def over(self, count: Expr, blocks: Expr, tallies: Tallies) -> AbstractContextManager[list[Array]]:
        """The loops around the body, which is to add to the arrays that this gives in place of `tallies`."""
        return self._on_grid(count, blocks, tallies) if self.on_gpu else self._in_chunks(count, tallies)

    @contextmanager
    def _on_grid(self, count: Expr, blocks: Expr, tallies: Tallies) -> Iterator[list[Array]]:
        with on_grid(blocks, THREADS) as (block, thread):
            copies = [Array.allocate("tally", size, scope="shared") for _, size in tallies]
            for own, (_, size) in zip(copies, tallies, strict=True):
                for place in loop("place", thread, size, THREADS):
                    own[place] = 0
                intrinsics.sync_block()
            steps, self._warp = THREADS // self.lanes, thread // WARP
            self._guesses, self.lane = _guesses(), thread % self.lanes
            first = (block * steps + thread // self.lanes).astype("int64")
            for index in loop("wide", first, count.astype("int64"), (blocks * steps).astype("int64")):
                self.index = let("index", index.astype("int32"))
                yield copies
            for own, (tally, size) in zip(copies, tallies, strict=True):
                intrinsics.sync_block()
                for place in loop("place", thread, size, THREADS):
                    with when(tirx.NE(own[place], 0)):
                        intrinsics.atomic("Add", tally[place], own[place])

    @contextmanager
    def _in_chunks(self, count: Expr, tallies: Tallies) -> Iterator[list[Array]]:
        chunk = tvm.ir.Var("chunk", "int32")

        def over_chunks(body: tirx.Stmt) -> tirx.Stmt:
            kind = tirx.ForKind.SERIAL if self.is_shared else tirx.ForKind.PARALLEL
            return tirx.For(chunk, ir.const(0), ir.const(_CPU_CHUNKS), kind, body)

        with nested(over_chunks):
            first, end = (
                (count.astype("int64") * own // _CPU_CHUNKS).astype("int32") for own in (chunk, chunk + 1)
            )
            self._guesses = _guesses()
            for index in loop("index", let("first", first), end):
                self.index = index
                yield [tally for tally, _ in tallies]


def _guesses() -> Iterator[Variable]:
    """What the searches of a body remember from step to step. Beyond a few, they share."""
    return cycle([Variable("owner", _NO_OWNER) for _ in range(3)])


def _bisect(starts: Array, position: Expr, low: Variable, high: Variable, middle: Expr) -> None:
    middle = let("middle", middle)
    is_reached = let("is_reached", starts[middle] <= position)
    low.value = tirx.Select(is_reached, middle, low.value)
    high.value = tirx.Select(is_reached, high.value, middle)


@dataclass(frozen=True)
class Specialised:
    """A kernel's body, for arguments of certain kinds."""

    body: Callable[..., None]
    in_warps: bool
    kinds: Mapping[str, Any]
    """For each parameter: a vector's dtype, a tally's dtype and size, the name of a number's, or None."""
    constants: Mapping[str, Any]

    def prim_func(self, on_gpu: bool) -> tirx.PrimFunc:
        """It takes the arguments that are not None, then the number of steps, and then that of blocks."""
        step, given = (
            Step(on_gpu, self.in_warps),
            {name: _parameter(name, kind) for name, kind in self.kinds.items()},
        )
        tallies = {
            name: (given[name], kind[1]) for name, kind in self.kinds.items() if isinstance(kind, tuple)
        }
        count, blocks = tvm.ir.Var("step_count", "int32"), tvm.ir.Var("block_count", "int32")

        def write() -> None:
            with step.over(count, blocks, list(tallies.values())) as copies:
                self.body(step, *(given | dict(zip(tallies, copies, strict=True))).values(), **self.constants)

        passed = (own.buffer if isinstance(own, Array) else own for own in given.values())
        return tirx.PrimFunc([*(own for own in passed if own is not None), count, blocks], record(write))


def _parameter(name: str, kind: Any) -> Any:
    if kind is None:
        return None
    if isinstance(kind, str):
        return tvm.ir.Var(name, kind)
    return Array.argument(name, (kind[0] if isinstance(kind, tuple) else kind).name)

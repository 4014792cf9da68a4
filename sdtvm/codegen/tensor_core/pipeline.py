"""The ring of stages through which a block's steps flow. With three stages:

    multiply             0    1    2    3
    copy operands  0 1   2    3    4    5
    copy columns   2 3   4    5    6    7

A step's columns say which rows of X it gathers, so they travel a whole ring earlier, and no turn waits for
a load from global memory. The ring runs on from one window into the next, and is filled once a block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage
from sdtvm.formats import PADDING
from sdtvm.ir.device_functions import pin
from sdtvm.ir.emit import Array, Variable, as_long_as, do, let, when
from sdtvm.ir.intrinsics import from_lane, sync_block
from sdtvm.plan import LOAD_BYTES, WARP, floor_log2


@dataclass(frozen=True)
class Steps:
    """The arrays of `Windows` that hold something for each step, and a block's range of steps."""

    values: Array
    metadata: Array
    columns: Array
    first: Expr
    end: Expr


class Gather:
    """A thread's share of the rows of X that a step needs. Adjacent threads take adjacent vectors."""

    def __init__(
        self, shape: BlockShape, thread: Expr, X: Var, first_column: Expr, vector: int, threads: int
    ) -> None:
        self._size = vector * shape.itemsize
        lanes = min(shape.width // vector, threads)
        self._row = let("gather_row", thread >> floor_log2(lanes))
        self._column = let("gather_column", (thread & (lanes - 1)) * vector)
        self._downs = range(0, shape.layout.depth, threads // lanes)
        self._is_inside = {
            across: let("is_inside", first_column + self._column + across < X.shape[1])
            for across in range(0, shape.width, lanes * vector)
        }
        self._X = ir.buffer("gathered_X", X.shape, X.dtype)
        do(tirx.DeclBuffer(self._X, data=pin(X[0, first_column + self._column])))

    def own(self, columns: Array) -> list[Expr]:
        """The thread's own among a step's columns."""
        return [columns[self._row + down] for down in self._downs]

    def own_from_lanes(self, columns: Sequence[Expr]) -> list[Expr]:
        """The same, if each lane of the warp holds every 32nd of the step's columns."""
        return [from_lane(columns[down // WARP], self._row + down % WARP) for down in self._downs]

    @property
    def is_asynchronous(self) -> bool:
        return self._size >= ptx.LEAST_ASYNC_BYTES

    def start(self, stage: Stage, columns: Sequence[Expr]) -> None:
        """Padding gets zeros, not some row of X, whose inf or NaN would spread."""
        self._start(stage, [(column, tirx.NE(column, ir.const(PADDING))) for column in columns])

    def start_adjacent(self, stage: Stage, first: Expr, end: Expr) -> None:
        """For a step whose columns are those from `first` on. From `end` on they are padding."""
        self._start(stage, self._adjacent(first, end))

    def _adjacent(self, first: Expr, end: Expr) -> list[tuple[Expr, Expr]]:
        """The thread's rows, and whether X has each. In 64 bits, their addresses differ by constants."""
        own, left = let("own", (first + self._row).astype("int64")), let("rows_left", end - first - self._row)
        return [(own + down, left > down) for down in self._downs]

    def _start(self, stage: Stage, rows: Sequence[tuple[Expr, Expr]]) -> None:
        for down, (row, has_row) in zip(self._downs, rows, strict=True):
            for across, is_inside in self._is_inside.items():
                to = stage.x(self._row, self._column, down, across)
                ptx.copy(to[0], self._X[row, across], self._size, tirx.And(has_row, is_inside))


class Pipeline:
    """Making one starts the first copies. All threads of the block must then take every step."""

    def __init__(self, shape: BlockShape, thread: Expr, ring: Array, steps: Steps, gather: Gather) -> None:
        self._shape, self._thread, self._ring, self._steps, self._gather = shape, thread, ring, steps, gather
        self._ahead = shape.stages - 1
        self._step = Variable("step", steps.first)
        self._ready, self._free = Variable("ready", 0), Variable("free", self._ahead * shape.stage_words)

        leading = [steps.first + place for place in range(self._ahead)]
        columns = [self._fetch_columns(step) for step in leading]  # all at once, for one wait
        for place, step in enumerate(leading):
            with when(step < steps.end):
                self._fill(Stage(shape, ring.from_(place * shape.stage_words)), step, columns[place])
            ptx.commit_copies()

    def steps_before(self, stop: Expr) -> Iterator[Stage]:
        """A loop over the next steps. Its body may read the stage that it is given, and no other."""
        shape = self._shape
        with as_long_as(self._step.value < stop):
            ptx.await_copies(self._ahead - 1)
            # One barrier does for both: all of this step has landed, and no warp still reads the last one.
            sync_block()
            ready, later = let("ready", self._ready.value), let("later", self._step.value + self._ahead)
            stage = Stage(shape, self._ring.from_(ready))
            with when(later < self._steps.end):
                columns = [let("column", column) for column in self._gather.own(stage.columns)]
                self._fill(Stage(shape, self._ring.from_(self._free.value)), later, columns)
            ptx.commit_copies()  # even if empty, since the wait counts groups
            yield stage
            self._step.value += 1
            self._free.value = ready
            is_last = ready == self._ahead * shape.stage_words
            self._ready.value = tirx.Select(ir.as_expr(is_last), 0, ready + shape.stage_words)

    def _fetch_columns(self, step: Expr) -> list[Expr]:
        columns = self._gather.own(self._steps.columns.from_(step * self._shape.layout.depth))
        return [let("column", tirx.if_then_else(step < self._steps.end, own, PADDING)) for own in columns]

    def _fill(self, stage: Stage, step: Expr, columns: Sequence[Expr]) -> None:
        layout, steps = self._shape.layout, self._steps
        copy = partial(copy_record, self._thread, self._shape.threads)
        self._gather.start(stage, columns)
        copy(stage.values, steps.values, step, layout.step_values)
        copy(stage.metadata, steps.metadata, step, layout.step_metadata)
        with when(step + self._ahead < steps.end):
            copy(stage.columns, steps.columns, step + self._ahead, layout.depth)


def copy_record(thread: Expr, threads: int, to: Array, records: Array, step: Expr, length: int) -> None:
    """These threads start to copy the step's `length` elements as they lie."""
    vector = LOAD_BYTES // records.itemsize
    own = records.from_((step * length + thread * vector).astype("int64"))
    to = to.from_(thread * (LOAD_BYTES // to.itemsize)).view("own", f"uint{8 * records.itemsize}")
    for first in range(0, length // vector, threads):
        left = length // vector - first
        with when(left >= threads or thread < left):
            ptx.copy(to[first * vector], own[first * vector], LOAD_BYTES, True)

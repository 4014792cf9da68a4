"""How a team of GPU threads walks the rows of B that a row of A names.

The team forms groups of `lanes` threads. In one step a group takes up to `lanes` adjacent entries of one
row of B, or where those rows are long, `batch` times as many. Each thread holds one step for its group,
and the group goes through its threads' steps in turn.

Where B's rows are about equally long, a thread looks up one entry of A and holds that row's steps, one
after another. Where they are not, the team numbers all its rows' steps and deals them out evenly:

    lengths  5 1 9     with 4 lanes, steps  0 1 | 2 | 3 4 5     of which two groups take 0 2 4 and 1 3 5

Every branch round a shuffle or a vote is on a field of the block, or on a vote, so whole warps take it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.job import Clip, Job, Rows
from sdtvm.codegen.spgemm.team import Batch, Team, span_of
from sdtvm.formats.spgemm.sizing import LEAST_LANES
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, otherwise, when
from sdtvm.matrix import MAX_INDEX
from sdtvm.plan import WARP


@dataclass(frozen=True)
class Stage:
    """Shared memory with a place for each thread of a block, through which steps are dealt out."""

    ends: Array
    """The number of the step after the last of the thread's row."""
    span: list[Array]
    """The row's start and stop in B, and where values are added, its value of A."""

    @staticmethod
    def allocate(threads: int, scale_dtype: str | None) -> Stage:
        ends, *span = (Array.allocate(name, threads, scope="shared") for name in ("ends", "starts", "stops"))
        scales = [Array.allocate("scales", threads, scale_dtype, "shared")] if scale_dtype else []
        return Stage(ends, span + scales)


class Walk:
    """The first `groups` groups of the team take part. A thread has `batch` steps' loads in flight."""

    def __init__(
        self, team: Team, thread: Expr, block: Mapping[str, Expr], groups: Expr, stage: Stage, batch: int
    ) -> None:
        self.team, self.thread, self.stage, self.batch = team, thread, stage, batch
        lanes_log2, self.step_log2 = block["lanes_log2"], block["step_log2"]
        self.lanes, self.is_even = let("lanes", 1 << lanes_log2), let("is_even", block["is_even"] != 0)
        self.is_wide = let("is_wide", self.step_log2 > lanes_log2)
        self.lane = let("lane", thread & (self.lanes - 1))
        self.walkers = let("walkers", groups << lanes_log2)
        # Groups come before lanes, so that a few entries or steps spread over all groups.
        turn = self.lane * groups + (team.member >> lanes_log2)
        self.turn = let("turn", tirx.Select(team.member < self.walkers, turn, MAX_INDEX))

    def batches(self, job: Job, rows: Rows, clip: Clip | None) -> Iterator[Batch]:
        first, has_more = Variable("first", job.first), Variable("has_more", False, "bool")
        for _ in self.team.rounds(has_more):
            # The start and stop of the thread's step in B, then its value of A if this phase has values.
            held = [Variable("held", 0, array.dtype) for array in self.stage.span]
            start, stop, *scale = held
            with when(self.turn < job.stop - first.value):
                start.value, stop.value = span_of(job.A.keys[first.value + self.turn], rows, clip)
                for register in scale:
                    register.value = job.A.payloads[first.value + self.turn]

            steps, step = Variable("steps", 0), Variable("step", self.turn)
            with when(tirx.Not(self.is_even)):
                steps.value = self._number_steps(held)
                self._take_step(step, steps.value, held)
            goes_on = Variable("goes_on", intrinsics.any_in_warp(start.value < stop.value))
            with as_long_as(goes_on.value):
                yield from self._serve(rows, held)
                with when(self.is_even):
                    start.value += tirx.min(1 << self.step_log2, stop.value - start.value)
                with otherwise():
                    self._take_step(step, steps.value, held)
                goes_on.value = intrinsics.any_in_warp(start.value < stop.value)
            first.value += tirx.min(self.walkers, job.stop - first.value)
            has_more.value = first.value < job.stop

    def _steps_of(self, start: Expr, stop: Expr) -> Expr:
        return ((stop - start - 1) >> self.step_log2) + 1

    def _number_steps(self, held: list[Variable]) -> Expr:
        """Stage every thread's row, and return the team's number of steps."""
        own = let("own_steps", self._steps_of(held[0].value, held[1].value))
        before, steps = self.team.scan(own)
        self.stage.ends[self.thread] = before + own
        for array, register in zip(self.stage.span, held, strict=True):
            array[self.thread] = register.value
        self.team.sync()
        return steps

    def _take_step(self, step: Variable, steps: Expr, held: list[Variable]) -> None:
        """Hold the step of this number, or none if there are no more, and go on to the next number."""
        start, stop, *_ = held
        start.value = stop.value
        with when(step.value < steps):
            owner, half = (
                Variable("owner", self.thread - self.team.member),
                Variable("half", self.walkers >> 1),
            )
            with as_long_as(half.value > 0):
                is_past = self.stage.ends[owner.value + half.value - 1] <= step.value
                owner.value += tirx.Select(is_past, half.value, 0)
                half.value >>= 1
            for array, register in zip(self.stage.span, held, strict=True):
                register.value = array[owner.value]
            first = self.stage.ends[owner.value] - self._steps_of(start.value, stop.value)
            start.value += (step.value - first) << self.step_log2
            step.value += self.walkers

    def _serve(self, rows: Rows, held: list[Variable]) -> Iterator[Batch]:
        """Each group goes through the steps that its threads hold."""
        start, stop, *scale = (register.value for register in held)
        own = [start, let("left", stop - start), *scale]
        with when(self.is_wide):
            waiting = Variable("waiting", intrinsics.ballot(start < stop))
            with as_long_as(waiting.value != bits.no_bits()):
                holder = let("holder", bits.lowest_bit(waiting.value))
                place, left, *scales = (intrinsics.from_lane(part, holder) for part in own)
                keys, payloads = (
                    array.from_(place + self.lane).view("own", array.dtype)
                    for array in (rows.keys, rows.payloads)
                )
                steps = [(step * WARP, left - self.lane > step * WARP) for step in range(self.batch)]
                yield _load(keys, payloads, steps, scales * self.batch, is_one_row=True)
                waiting.value = bits.without_lowest_bit(waiting.value)
        with otherwise():
            last = let("last", tirx.Select(start < stop, self.lane, -1))
            first, goes_on = Variable("first_holder", 0), Variable("goes_on", True, "bool")
            with as_long_as(goes_on.value):
                steps, scales = [], []
                for step in range(self.batch):
                    place, left, *taken = (
                        intrinsics.from_lane(part, first.value + step, self.lanes) for part in own
                    )
                    steps.append(
                        (
                            place + self.lane,
                            tirx.all(self.lane < left, step < LEAST_LANES or step < self.lanes),
                        )
                    )
                    scales += taken
                yield _load(rows.keys, rows.payloads, steps, scales, is_one_row=False)
                first.value += self.batch
                goes_on.value = intrinsics.any_in_warp(last >= first.value)


def _load(
    keys: Array, payloads: Array, steps: Sequence[tuple[Int, Expr]], scales: list[Expr], is_one_row: bool
) -> Batch:
    """Issue the loads of all steps, each a place and whether there is an entry at it, before any is used."""
    batch = Batch([], [], scales, [], is_one_row)
    for place, condition in steps:
        batch.are_real.append(is_real := let("is_real", condition))
        for loaded, array in ((batch.keys, keys), (batch.payloads, payloads)):
            loaded.append(let("loaded", tirx.if_then_else(is_real, array[place], ir.const(0, array.dtype))))
    return batch

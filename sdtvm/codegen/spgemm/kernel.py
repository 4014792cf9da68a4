"""One launch for all bins: each block reads its entry of a table, and runs that bin's accumulator.

A thread's work is:

    block = blocks[first_block + blockIdx.x]
    team = the thread's team of 2 ** block.team_log2
    job = rows[block.first_job + the team's number]
    if block.accumulator == 0: ...
    if block.accumulator == 1: ...
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.codegen.spgemm.base import Accumulator
from sdtvm.codegen.spgemm.gpu_team import GpuTeam
from sdtvm.codegen.spgemm.job import Job, Rows, Share
from sdtvm.codegen.spgemm.team import Team
from sdtvm.codegen.spgemm.walk import Stage
from sdtvm.formats.spgemm.bins import BLOCK
from sdtvm.ir.device_functions import pin_shared
from sdtvm.ir.emit import Array, Variable, let, loop, nested, on_grid, record, when
from sdtvm.programs.spgemm_packing import Phase

_METHODS: dict[Phase, str] = {"count": "count", "columns": "write_columns", "values": "write_values"}


@dataclass(frozen=True)
class PhaseKernel:
    """Everything that the code of one phase depends on."""

    phase: Phase
    accumulators: Sequence[Accumulator]
    dtype: str
    is_gpu: bool
    threads: int = 1
    batch: int = 1

    def prim_func(self) -> tirx.PrimFunc:
        """Its parameters start with C's three arrays."""
        arguments = _Arguments(self.dtype)
        body = record(lambda: (self._on_gpu if self.is_gpu else self._on_cpu)(arguments))
        return tirx.PrimFunc(arguments.parameters(self.is_gpu), body)

    def _on_gpu(self, arguments: _Arguments) -> None:
        with on_grid(arguments.block_count, self.threads) as (place, thread):
            adds_values = self.phase == "values"
            rooms = Array.allocate("rooms", 1, scope="shared.dyn")
            stage = Stage.allocate(self.threads, self.dtype if adds_values else None)
            block = arguments.block(arguments.first_block + place)
            block |= {} if adds_values else {"copies": ir.const(0)}
            number = let("team", thread >> block["team_log2"])
            room_words = let("room_words", arguments.room_words << block["team_log2"])
            room = Array.at(pin_shared(rooms[number * room_words]), "room", "int32", "shared.dyn")
            team = GpuTeam(thread, block, room, room_words, stage, self.batch)
            self._dispatch(block, team, arguments.job(block, number, arguments.share(block)))

    def _on_cpu(self, arguments: _Arguments) -> None:
        """Threads take the blocks in turn. The heaviest come first, so that evens out their work."""
        thread, threads = Var("thread", "int32"), arguments.threads
        with nested(lambda body: tirx.For(thread, ir.const(0), threads, tirx.ForKind.PARALLEL, body)):
            own = thread.astype("int64") * arguments.room_words
            team = Team(arguments.rooms.from_(own).view("room", "int32"), arguments.room_words)
            for place in loop("place", thread, arguments.block_count, threads):
                block = arguments.block(arguments.first_block + place)
                for number in loop("number", 0, block["jobs"]):
                    self._dispatch(block, team, arguments.job(block, number, None))

    def _dispatch(self, block: dict[str, Expr], team: Team, job: Job) -> None:
        for place, accumulator in enumerate(self.accumulators):
            with when(block["accumulator"] == place):
                getattr(accumulator, _METHODS[self.phase])(team, job)


class _Arguments:
    """The kernel's parameters, by the names under which the runtime passes them."""

    def __init__(self, dtype: str) -> None:
        self.C, self.A, self.B = (
            Rows.arguments(f"{m}_indptr", f"{m}_indices", f"{m}_values", dtype) for m in "cab"
        )
        self.B_masks = Rows.arguments("mask_indptr", "mask_words", "masks", "uint32")
        self.blocks, self.rows, self.lows, self.highs, self.workspace, self.rooms = map(
            Array.argument, ("blocks", "rows", "lows", "highs", "workspace", "rooms")
        )
        self.first_block, self.block_count, self.room_words, self.threads = (
            Var(name, "int32") for name in ("first_block", "block_count", "room_words", "threads")
        )

    def parameters(self, is_gpu: bool) -> list[Any]:
        arrays = [array for rows in (self.C, self.A, self.B, self.B_masks) for array in rows.arrays]
        arrays += [self.blocks, self.rows, self.lows, self.highs, self.workspace]
        shared = [*(array.buffer for array in arrays), self.first_block, self.block_count, self.room_words]
        return shared if is_gpu else [*shared, self.rooms.buffer, self.threads]

    def block(self, place: Expr) -> dict[str, Expr]:
        names = BLOCK.names or ()
        entry = self.blocks.from_(let("entry", place.astype("int64") * len(names)))
        return {name: let(name, entry[field]) for field, name in enumerate(names)}

    def share(self, block: dict[str, Expr]) -> Share:
        arrivals = self.workspace.from_(block["workspace"])
        return Share(block["share"], block["shares"], block["total_copies"], arrivals)

    def job(self, block: dict[str, Expr], number: Expr, share: Share | None) -> Job:
        is_real = let("is_real", number < block["jobs"])
        row = let("row", self.rows[block["first_job"] + tirx.min(number, block["jobs"] - 1)])
        first, stop = Variable("first", self.A.indptr[row]), Variable("stop", self.A.indptr[row + 1])
        if share is not None:
            with when(share.count > 1):
                entries = let("entries", tirx.truncdiv(stop.value - first.value - 1, share.count) + 1)
                first.value += tirx.min(share.number * entries, stop.value - first.value)
                stop.value = first.value + tirx.min(entries, stop.value - first.value)
        low, high = let("low", self.lows[row]), let("high", self.highs[row])
        return Job(
            self.A,
            self.B,
            self.B_masks,
            self.C,
            row,
            is_real,
            let("first", first.value),
            let("stop", tirx.Select(is_real, stop.value, first.value)),
            let("low", tirx.Select(is_real, low, 0)),
            let("high", tirx.Select(is_real, high, -1)),
            block["table_log2"],
            share,
        )

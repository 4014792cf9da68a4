"""The ring of stages between a block's producers and its consumers. Each stage has two barriers:

    producer    await empty, start the copies, arrive at full once they land
    consumer    await full, multiply, arrive at empty

The producer waits for no copy, so it runs up to a whole ring ahead, also while a window is being stored.

A stage is not read too early, since `full` counts every producer's copies and the bytes of the bulk copies.
It is not overwritten too early, since a warp arrives at `empty` only once it has awaited the stage's
products, which have taken all that its lanes loaded. Each barrier's next phase needs every warp that waits
on it to have passed this one, so a parity is never mistaken for a later one.

With 2:4, compute-sanitizer's racecheck reports hazards. Only there do consumers load from a stage
themselves, and one lane arrives for all 32 after a warp barrier, an order that the tool may not follow.
"""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr, TensorLoad

from sdtvm import ir
from sdtvm.codegen.tensor_core import hopper
from sdtvm.codegen.tensor_core.group_shape import (
    ATOM_BYTES,
    BARRIER_WORDS,
    GroupShape,
)
from sdtvm.codegen.tensor_core.stage import PanelStage
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Variable, let, when
from sdtvm.plan import LOAD_BYTES, WARP, WARP_LOG2


class Ring:
    """The block's shared memory, and one thread's place in the ring. All threads must make it together."""

    def __init__(self, shape: GroupShape, thread: Expr) -> None:
        room = Array.allocate("ring", shape.shared_words, "uint32", "shared.dyn")
        # The mask's low bits tell the compiler that vectors stay aligned.
        skipped = -hopper.shared_address(room[0]).astype("int32") & (ATOM_BYTES - LOAD_BYTES)
        self.shape, self._stages = shape, room.from_(let("skipped", skipped >> 2))
        self.store_tiles = self._stages.from_(shape.stages * shape.stage_words)
        self._barriers = self.store_tiles.from_(shape.warps_down * shape.store_words)
        self._place, self._parity = Variable("place", 0), Variable("parity", 0)
        warp = thread >> WARP_LOG2  # a stage for each, since the lanes of one would take turns
        with when(tirx.all(warp < shape.stages, thread & (WARP - 1) == 0)):
            bulk_copies = 2 if shape.layout.step_metadata else 1
            hopper.init_barrier(self._full(warp), shape.producers + bulk_copies)
            hopper.init_barrier(self._empty(warp), shape.warps_down)
            hopper.fence_shared()
        intrinsics.sync_block()

    @property
    def full(self) -> TensorLoad:
        """The barrier at which each thread of the producers arrives, and each bulk copy, for this stage."""
        return self._full(self._place.value)

    @property
    def last_empty(self) -> TensorLoad:
        """The barrier at which each warp of the consumers arrives for the stage before."""
        place = self._place.value
        return self._empty(tirx.Select(ir.as_expr(place == 0), self.shape.stages, place) - 1)

    def await_empty(self) -> PanelStage:
        hopper.await_phase(self._empty(self._place.value), self._parity.value ^ 1)
        return self._stage()

    def await_full(self) -> PanelStage:
        hopper.await_phase(self.full, self._parity.value)
        return self._stage()

    def advance(self) -> None:
        self._place.value += 1
        with when(self._place.value == self.shape.stages):
            self._place.value = 0
            self._parity.value ^= 1

    def _stage(self) -> PanelStage:
        return PanelStage(self.shape, self._stages.from_(self._place.value * self.shape.stage_words))

    def _full(self, place: Expr) -> TensorLoad:
        return self._barriers[place * BARRIER_WORDS]

    def _empty(self, place: Expr) -> TensorLoad:
        return self._barriers[(self.shape.stages + place) * BARRIER_WORDS]

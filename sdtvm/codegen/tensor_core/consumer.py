"""The warpgroups that empty the ring."""

from __future__ import annotations

from dataclasses import replace

from tvm.ir import Expr

from sdtvm import ir
from sdtvm.codegen.tensor_core import hopper
from sdtvm.codegen.tensor_core.group_shape import ATOM_BYTES
from sdtvm.codegen.tensor_core.ring import Ring
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import PanelStage
from sdtvm.codegen.tensor_core.totals import UprightTotals, fragment
from sdtvm.formats.swizzled import SIDE
from sdtvm.ir.emit import Array, let, loop, when
from sdtvm.ir.intrinsics import sync_warp
from sdtvm.plan import LINE_BYTES

_DEPTH = 16  # of one dense instruction
_UNIT_LOG2, _ADDRESS_BITS = 4, 14  # a descriptor counts in 16 bytes
_SWIZZLE_128 = 1 << 62


class GroupProduct(UprightTotals):
    """Each warp holds 16 rows of the totals. The instruction reads both operands from shared memory."""

    def __init__(self, shape: BlockShape, thread: Expr) -> None:
        super().__init__(shape, thread)
        panel = replace(shape, width=min(shape.width, SIDE))
        self.panels = [
            UprightTotals(panel, thread, self.totals.from_(first))
            for first in range(0, shape.totals, panel.totals)
        ]
        """The totals of each 64 columns."""

    def multiply(self, ring: Ring, first: Expr, end: Expr) -> None:
        """Set the totals to the product of these steps. Each starts before the last has ended."""
        self.clear()
        hopper.hold(self.totals, self.shape.totals)
        for step in loop("step", first, end):
            stage = ring.await_full()
            # The producer cannot fence copies that it does not wait for, so the fence stands on this side.
            hopper.fence_shared()
            for number, rows in enumerate(self._batches):
                self._start(stage, rows)
                hopper.commit_products()
                hopper.await_products(1)
                if number == 0:
                    self._release_last(ring, step > first)
            ring.advance()
        sync_warp()
        hopper.await_products(0)
        hopper.hold(self.totals, self.shape.totals)
        self._release_last(ring, end > first)

    @property
    def _batches(self) -> list[range]:
        """The instructions of a step that start together, each by its first row of X."""
        return [range(0, SIDE, _DEPTH)]

    def _start(self, stage: PanelStage, rows: range) -> None:
        shape, a, x = self.shape, _units(stage.values), _units(stage.x(0, 0))
        sync_warp()
        hopper.fence_totals()
        for first in rows:
            tile = _descriptor(a, first * shape.itemsize, leading=1 << _UNIT_LOG2)
            hopper.start_product(shape.dtype, shape.width, self.totals[0], tile, self._rows_of_x(x, first))

    def _rows_of_x(self, units: Expr, first: int) -> Expr:
        return _descriptor(units, first * LINE_BYTES, leading=self.shape.layout.depth * LINE_BYTES)

    def _release_last(self, ring: Ring, is_held: Expr) -> None:
        """One lane arrives for its warp. The warp barrier orders the other lanes' loads before that."""
        sync_warp()
        with when(is_held & (self.lane == 0)):
            hopper.arrive(ring.last_empty)


class SparseGroupProduct(GroupProduct):
    """2:4 values go through registers, in the fragments of a single warp's sparse instruction."""

    @property
    def _batches(self) -> list[range]:
        """One half's registers are loaded while the other's are in use."""
        depth, stride = self.shape.layout.depth, self.shape.layout.tile_depth
        return [range(0, depth // 2, stride), range(depth // 2, depth, stride)]

    def _start(self, stage: PanelStage, rows: range) -> None:
        shape, x = self.shape, _units(stage.x(0, 0))
        held = [(fragment(*self.values(stage, first)), *self.metadata(stage, first)) for first in rows]
        sync_warp()
        hopper.fence_totals()
        for first, (a, metadata) in zip(rows, held, strict=True):
            operands = a[0], self._rows_of_x(x, first), metadata
            hopper.start_sparse_product(shape.dtype, shape.width, self.totals[0], *operands)


def _units(array: Array) -> Expr:
    """The array's address, as a descriptor has it."""
    address = hopper.shared_address(array[0]).astype("int32")
    return let("units", (address >> _UNIT_LOG2) & ((1 << _ADDRESS_BITS) - 1))


def _descriptor(units: Expr, skipped: int, leading: int) -> Expr:
    """Of a swizzled operand that starts `skipped` bytes on, with an atom after each 8 rows.

    `leading` is the bytes from one panel to the next. A's rows lie within one panel, so its own is not used.
    """
    low = units + (skipped >> _UNIT_LOG2 | leading >> _UNIT_LOG2 << 16)
    return low.astype("uint32").astype("uint64") | ir.const(
        _SWIZZLE_128 | ATOM_BYTES >> _UNIT_LOG2 << 32, "uint64"
    )

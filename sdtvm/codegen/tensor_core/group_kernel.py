"""The tensor-core part of a kernel for Hopper. A block's two warpgroups share only a ring of stages:

producer    for step in the block's steps: copy its tile of A and its rows of X
consumer    for window in the block's windows: multiply its steps, then store the totals
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm.ir import Expr

from sdtvm.codegen.tensor_core.consumer import GroupProduct
from sdtvm.codegen.tensor_core.group_shape import GROUP, GroupShape
from sdtvm.codegen.tensor_core.kernel import TensorPart
from sdtvm.codegen.tensor_core.pipeline import Gather
from sdtvm.codegen.tensor_core.producer import produce
from sdtvm.codegen.tensor_core.ring import Ring
from sdtvm.codegen.tensor_core.store import Store
from sdtvm.formats.shares import Share
from sdtvm.formats.swizzled import SIDE
from sdtvm.ir.emit import Variable, let, otherwise, when
from sdtvm.ir.intrinsics import from_lane


@dataclass(frozen=True)
class GroupPart(TensorPart):
    shape: GroupShape

    def _block(self, block: Expr, tile: Expr, thread: Expr) -> None:
        thread, first_column = let("thread", thread), tile * self.shape.width
        share, steps = self._work(block)
        ring, own = Ring(self.shape, thread), let("own_thread", thread & (GROUP - 1))
        # The shuffle tells ptxas that a warp takes one branch, so descriptors can stay in uniform registers.
        with when(from_lane(thread, 0) < GROUP):
            self._consume(ring, own, share, first_column)
        with otherwise():
            gather = Gather(self.shape, own, self.operator.X, first_column, self.tiling.vector)
            produce(ring, own, steps, gather)

    def _consume(self, ring: Ring, thread: Expr, share: Share, first_column: Expr) -> None:
        product, first = GroupProduct(self.shape, thread), Variable("first_step", share.first_step)
        stores = [
            Store(self.operator, panel, ring.trays, first_column + number * SIDE, self.tiling.vector)
            for number, panel in enumerate(product.panels)
        ]
        for window, end in self._windows(share):
            rows = stores[0].fetch_rows(self._array("rows"), window)
            product.multiply(ring, let("first", first.value), end)
            first.value = end
            for store in stores:
                store.write(rows)

"""The tensor-core part of a kernel for Hopper. A block's warpgroups share only a ring of stages:

producers   for step in the block's steps: copy its tile of A and its rows of X
consumers   for window in the block's windows: multiply its steps, then store the totals
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.codegen.tensor_core import producer
from sdtvm.codegen.tensor_core.consumer import GroupProduct, SparseGroupProduct
from sdtvm.codegen.tensor_core.group_shape import GroupShape
from sdtvm.codegen.tensor_core.kernel import TensorPart
from sdtvm.codegen.tensor_core.pipeline import Gather
from sdtvm.codegen.tensor_core.ring import Ring
from sdtvm.codegen.tensor_core.store import Store
from sdtvm.codegen.tensor_core.widening import WideningGather
from sdtvm.formats.swizzled import SIDE
from sdtvm.ir.emit import Variable, let, loop, otherwise, when
from sdtvm.ir.intrinsics import from_lane
from sdtvm.matrix.dtypes import FP8

_Role = Callable[[Ring, Expr], None]


@dataclass(frozen=True)
class GroupPart(TensorPart):
    """For dense tiles of gathered columns."""

    shape: GroupShape

    def _block(self, block: Expr, tile: Expr, thread: Expr) -> None:
        shape, first_column, (share, steps) = self.shape, tile * self.shape.width, self._work(block)

        def windows() -> Iterator[tuple[Expr, Expr, Expr]]:
            first = Variable("first_step", share.first_step)
            for window, end in self._windows(share):
                yield window, let("first", first.value), end
                first.value = end

        def consume(ring: Ring, own: Expr) -> None:
            self._consume(ring, GroupProduct(shape, own), windows(), first_column)

        def produce(ring: Ring, own: Expr) -> None:
            gather = Gather(shape, own, self.operator.X, first_column, self.tiling.vector, shape.producers)
            producer.produce_gathered(ring, own, steps, gather)

        self._specialise(thread, consume, produce)

    def _specialise(self, thread: Expr, consume: _Role, produce: _Role) -> None:
        """The consumers come first. A block's size is a power of two, so it may end with idle threads."""
        shape, thread = self.shape, let("thread", thread)
        # The shuffle tells ptxas that a warp takes one branch, so descriptors can stay in uniform registers.
        ring, leader = Ring(shape, thread), from_lane(thread, 0)
        with when(leader < shape.threads):
            consume(ring, thread)
        with otherwise(), when(leader < shape.threads + shape.producers):
            produce(ring, let("own_thread", (thread - shape.threads) & (shape.producers - 1)))

    def _consume(
        self,
        ring: Ring,
        product: GroupProduct,
        windows: Iterator[tuple[Expr, Expr, Expr]],
        first_column: Expr,
    ) -> None:
        """`windows` loops over the block's, each with its first step and the one at which it ends."""
        stores = [
            Store(self.operator, panel, ring.store_tiles, first_column + number * SIDE, self.tiling.vector)
            for number, panel in enumerate(product.panels)
        ]
        for window, first, end in windows:
            rows = stores[0].fetch_rows(self._array("rows"), window)
            product.multiply(ring, first, end)
            for store in stores:
                store.write(rows)


@dataclass(frozen=True)
class SparseGroupPart(GroupPart):
    """For `FullWindows`."""

    @cached_property
    def _sizes(self) -> list[Var]:
        return [Var(f"{self.name}_{size}", "int32") for size in ("windows", "stride", "steps", "cols")]

    def _block(self, block: Expr, tile: Expr, thread: Expr) -> None:
        shape, first_column, (count, stride, steps, cols) = self.shape, tile * self.shape.width, self._sizes

        def consume(ring: Ring, own: Expr) -> None:
            windows = ((window, ir.const(0), steps) for window in loop("window", block, count, stride))
            self._consume(ring, SparseGroupProduct(shape, own), windows, first_column)

        def produce(ring: Ring, own: Expr) -> None:
            records = [self._array("values", shape.dtype), self._array("metadata")]
            in_order = (
                (window * steps + step, let("first", step * shape.layout.depth))
                for window in loop("window", block, count, stride)
                for step in loop("step", 0, steps)
            )
            place = shape, own, self.operator.X, first_column, self.tiling.vector, shape.producers
            if shape.dtype == FP8:
                producer.produce_widened(ring, own, records, in_order, cols, WideningGather(*place))
            else:
                producer.produce_in_order(ring, own, records, in_order, cols, Gather(*place))

        self._specialise(thread, consume, produce)

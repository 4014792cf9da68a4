"""The part of a kernel that runs on tensor cores. A block's work, for its tile of X's columns, is:

    start the pipeline
    for window in the block's windows:
        totals = 0
        for step in the window's steps:
            totals += the step's tile of A @ the rows of X that its columns name
        store the totals

A block that has only a piece of a window saves its totals instead. The last piece to arrive adds them up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.codegen.tensor_core.fragments import WarpProduct
from sdtvm.codegen.tensor_core.pipeline import Gather, Pipeline, Steps
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.store import Store, merging_pieces
from sdtvm.formats.shares import Share
from sdtvm.ir.emit import Array, Variable, let, loop, record, when
from sdtvm.ops.row_wise import RowWise
from sdtvm.passes import nest
from sdtvm.plan import LOAD_BYTES, Tiling, widest_vector


@dataclass(frozen=True)
class TensorPart:
    """Everything that the part's code depends on."""

    name: str
    operator: RowWise
    shape: BlockShape
    tiling: Tiling

    def prim_func(self) -> tirx.PrimFunc:
        """The function, bound to the grid as `fuse_parts` expects."""
        operator, tiling = self.operator, self.tiling
        tiles = tirx.ceildiv(operator.Y.shape[1], tiling.tile_width)
        extents = Var(f"{self.name}_blocks", "int32"), tiles, tiling.slots, tiling.column_lanes
        block, tile, slot, column_lane = variables = [Var(axis, "int32") for axis in nest.GRID_AXES]
        body = record(lambda: self._block(block, tile, slot * tiling.column_lanes + column_lane))
        # Where operands allow no vectors the grid's tiles are narrower, and the later ones are left over.
        body = ir.when(tile < self._tiles, body)
        return tirx.PrimFunc(operator.operands, nest.on_grid(variables, extents, body))

    @property
    def _tiles(self) -> Expr:
        return tirx.ceildiv(self.operator.Y.shape[1], self.shape.width)

    @property
    def _copied_together(self) -> int:
        """Elements of X. A vector of FP8 is half a load, and X is aligned for a whole one."""
        X, vector = self.operator.X, self.tiling.vector
        width, load = ir.constant_of(X.shape[1]), LOAD_BYTES // self.shape.itemsize
        return (
            load if vector == widest_vector(self.shape.itemsize) and width and width % load == 0 else vector
        )

    def _array(self, name: str, dtype: str = "int32") -> Array:
        return Array.argument(f"{self.name}_{name}", dtype)

    def _block(self, block: Expr, tile: Expr, thread: Expr) -> None:
        shape, vector, thread = self.shape, self.tiling.vector, let("thread", thread)
        share, steps = self._work(block)

        ring = Array.allocate("ring", shape.shared_words, "uint32", "shared.dyn")
        store_tiles, first_column = ring.from_(shape.stages * shape.stage_words), tile * shape.width
        gather = Gather(shape, thread, self.operator.X, first_column, self._copied_together, shape.threads)
        pipeline = Pipeline(shape, thread, ring, steps, gather)
        product = WarpProduct.of(shape, thread)
        store = Store(self.operator, product, store_tiles, first_column, vector)

        window_rows = self._array("rows")
        for window, end in self._windows(share):
            rows = store.fetch_rows(window_rows, window)
            product.clear()
            for stage in pipeline.steps_before(end):
                product.accumulate(stage)
            with when(share.pieces == 1):
                store.write(rows)

        with when(share.pieces > 1):  # out here, the pipeline's registers are free for it
            rows = store.fetch_rows(window_rows, share.first_window)
            with merging_pieces(product, thread, share, *self._scratch(share, tile)):
                store.write(rows)

    def _work(self, block: Expr) -> tuple[Share, Steps]:
        entry = self._array("shares").from_(block * len(Share._fields))
        share = Share(*(let(name, entry[place]) for place, name in enumerate(Share._fields)))
        arrays = self._array("values", self.shape.dtype), self._array("metadata"), self._array("columns")
        return share, Steps(*arrays, share.first_step, share.end_step)

    def _windows(self, share: Share) -> Iterator[tuple[Expr, Expr]]:
        """A loop over the block's windows, each with the step at which it ends."""
        ends = self._array("ends")
        next_end = Variable("next_end", ends[share.first_window])
        for window in loop("window", share.first_window, share.end_window):
            end = let("end", tirx.min(next_end.value, share.end_step))
            next_end.value = ends[window + 1]
            yield window, end

    def _scratch(self, share: Share, tile: Expr) -> tuple[Array, TensorLoad]:
        """For each tile, a cut window has room for the totals of all its pieces, and a counter."""
        earlier, tile = share.earlier_pieces.astype("int64") * self._tiles, tile.astype("int64")
        first = (earlier + tile * share.pieces) * (self.shape.layout.height * self.shape.width)
        return self._array("carry", "float32").from_(first), self._array("arrivals")[earlier + tile]

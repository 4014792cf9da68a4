"""From a window's totals to Y."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvm import tirx
from tvm.ir import Expr, TensorLoad

from sdtvm import ir
from sdtvm.codegen.tensor_core.totals import WarpTotals
from sdtvm.formats.shares import Share
from sdtvm.formats.windows import BAND
from sdtvm.ir.device_functions import last_to_arrive
from sdtvm.ir.emit import Array, do, let, loop, when
from sdtvm.ir.intrinsics import from_lane, sync_warp
from sdtvm.ops.row_wise import RowWise
from sdtvm.plan import LOAD_BYTES, WARP, floor_log2

_QUAD = LOAD_BYTES // 4  # the totals in one load
_QUADS_IN_FLIGHT = 16  # given more to load at once, ptxas runs out of registers


class Store:
    """Writes a warp's totals through the operator's own store, with its alpha, beta and epilogue.

    A lane's totals are scattered over the rows. So they pass through the warp's store tile in shared memory,
    8 rows at a time, and come out as vectors of adjacent columns.
    """

    def __init__(
        self, operator: RowWise, product: WarpTotals, store_tiles: Array, first_column: Expr, vector: int
    ) -> None:
        self._operator, self._product, self._vector = operator, product, vector
        self._first_column = first_column + product.left
        self._tile = store_tiles.from_(product.warp * product.shape.store_words).view("store_tile", "float32")

    def fetch_rows(self, window_rows: Array, window: Expr) -> list[Expr]:
        """The warp's rows of Y, spread over its lanes. Fetched early, they do not hold up the store."""
        product, height = self._product, self._product.shape.warp_height
        top = window * product.shape.layout.height + product.top
        own = window_rows.from_(top + (product.lane & (height - 1)))
        return [let("rows", own[first]) for first in range(0, height, WARP)]

    def write(self, rows: Sequence[Expr]) -> None:
        shape, lane = self._product.shape, self._product.lane
        lanes = shape.warp_width // self._vector
        row, column = self._product.origin
        own = self._tile.from_(row * shape.store_pitch + column).view("own", "float32")
        for band, top in enumerate(range(0, shape.warp_height, BAND)):
            sync_warp()
            for down, across, total in self._product.band(band):
                own[down * shape.store_pitch + across] = total
            sync_warp()
            for first in loop("first", 0, BAND * lanes, WARP):
                down = let("down", (first + lane) >> floor_log2(lanes))
                across = let("across", ((first + lane) & (lanes - 1)) * self._vector)
                row = from_lane(rows[top // WARP], top % WARP + down)
                column = self._first_column + across
                with when(tirx.all(down < BAND, row >= 0, column < self._operator.Y.shape[1])):
                    self._write_vector(row, column, self._tile.from_(down * shape.store_pitch + across))

    def _write_vector(self, row: Expr, column: Expr, source: Array) -> None:
        operator, vector = self._operator, self._vector
        totals, source = Array.allocate("finished", vector, "float32"), source.view("source", "float32")
        do(ir.in_loads("v", vector, _QUAD, lambda v: tirx.BufferStore(totals.buffer, source[v], [v])))
        first = let("vector", column >> floor_log2(vector)) * vector  # tells TVM that it is aligned

        def widen(write: tirx.BufferStore) -> tirx.Stmt:
            def element(v: Expr) -> tirx.BufferStore:
                finished = ir.replace_loads(write, {operator.total: totals[v]})
                return ir.substitute(finished, {operator.column: first + v})

            return ir.stored_together(vector, element)

        do(ir.rewrite(ir.substitute(operator.store, {operator.row: row}), tirx.BufferStore, widen))


@contextmanager
def merging_pieces(
    product: WarpTotals, thread: Expr, share: Share, carry: Array, arrivals: TensorLoad
) -> Iterator[None]:
    """Save the totals of one piece of a window. The body runs in the last block to arrive, on the sum of all.

    The totals stay in fragment order in `carry`, so a thread moves them in vectors. They are added in the
    pieces' order, whichever block does it.
    """
    shape, totals = product.shape, product.totals
    quads = range(shape.totals // _QUAD)

    def saved(number: Expr) -> Array:
        first = number.astype("int64") * (shape.totals * shape.threads)
        return carry.from_(first + thread * _QUAD).view("saved", "float32")

    own = saved(share.piece)
    for quad in quads:
        own.store_vector(quad * shape.threads, [totals[quad * _QUAD + v] for v in range(_QUAD)])
    with when(last_to_arrive(arrivals, share.pieces)):
        product.clear()
        for first in quads[::_QUADS_IN_FLIGHT]:
            for number in loop("piece", 0, share.pieces):
                other = saved(number)
                for quad in quads[first : first + _QUADS_IN_FLIGHT]:
                    for v, total in enumerate(other.load_vector("carried", quad * shape.threads, _QUAD)):
                        totals[quad * _QUAD + v] += total
        yield

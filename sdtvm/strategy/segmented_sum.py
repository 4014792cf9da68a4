"""The GPU's code for the format `Flagged`: a segmented reduction, in the operator's own arithmetic."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.formats.flagged import CONTINUES, ENDS_LATER, HAS_CUT, NO_COLUMN, QUAD, Flagged
from sdtvm.ir import emit, intrinsics
from sdtvm.ir.device_functions import pin
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.plan import LOAD_BYTES, Tiling
from sdtvm.strategy.direct import Frame


class SegmentedSum:
    """Each slot goes through its share, and stores a row at each flag. Its loads never wait for a row.

    A row that began in an earlier slot leaves its total in shared memory, and the slot where it began adds
    those up after a barrier. A row that crosses blocks is finished by the last of them to end. Either way
    the pieces are combined in their own order, so results repeat bit for bit.
    """

    def __init__(self, frame: Frame, layout: Flagged, tiling: Tiling) -> None:
        self.frame, self.layout, self.tiling = frame, layout, tiling
        self.dtype, self.own_width = str(frame.identity.ty.dtype), tiling.vector * tiling.repeats

    def write(self) -> None:
        frame, tiling = self.frame, self.tiling
        self.block = let("block", frame.array("order")[frame.block]) if self.layout.by_column else frame.block
        self.pieces = Array.allocate("pieces", tiling.slots * tiling.tile_width, self.dtype, "shared")
        self.totals = Array.allocate("totals", self.own_width, self.dtype)
        place = self.block * tiling.slots + frame.slot
        first_row, batches, pieces, flags = frame.array("slots").load_vector("slot", place, 4)
        row, continues = Variable("row", first_row), Variable("continues", flags & CONTINUES)
        self._clear()
        self._sweep(batches, row, continues)
        target = let("target", frame.callers_row(row.value))
        with when(continues.value != 0):
            self._save(self._shared(frame.slot))
        intrinsics.sync_block()
        self._absorb_shared(frame.slot + 1, pieces)
        with when((flags & ENDS_LATER) != 0):
            self._save(self._carried(2 * self.block + 1))
        with otherwise(), when(continues.value == 0):
            self._store(target)
        with when((flags & HAS_CUT) != 0):
            self._finish_cut_rows()

    def _sweep(self, batches: Expr, row: Variable, continues: Variable) -> None:
        """The next batch's columns are loaded while this one's rows of X are on their way."""
        frame, layout = self.frame, self.layout
        X = ir.buffer("own_X", frame.X.shape, frame.X.dtype)
        emit.do(tirx.DeclBuffer(X, data=pin(frame.X[0, self._column(0)])))
        first = let("first", self.block * frame.size("depth"))
        ahead = Array.allocate("ahead", QUAD)
        self._read(frame.array("columns"), first, ahead)
        # Even an idle slot takes one turn, or the first columns would have to wait for `batches`.
        turn, goes_on = Variable("turn", 0), Variable("goes_on", 1)
        with as_long_as(goes_on.value != 0):
            words = [let("word", ahead[item]) for item in range(QUAD)]
            values = Array.allocate("values", QUAD, frame.values.dtype)
            self._read(frame.values, first + turn.value, values)
            turn.value += 1
            goes_on.value = (turn.value < batches).astype("int32")
            with when(goes_on.value != 0):
                self._read(frame.array("columns"), first + turn.value, ahead)
            heads = range(0, QUAD, layout.run)
            columns = [let("column", own & NO_COLUMN) if at in heads else own for at, own in enumerate(words)]
            gathered = [self._gather(X, column) for column in columns]
            targets = {item: self._next_target(words[item], row) for item in heads}
            for item, (column, x) in enumerate(zip(columns, gathered, strict=True)):
                if item in heads:
                    with when(words[item] < 0):
                        self._end_row(targets[item], continues)
                with when(column != NO_COLUMN):
                    for own in range(self.own_width):
                        self.totals[own] = frame.fold(self.totals[own], values[item], x[own])

    def _read(self, array: Array, batch: Expr, into: Array) -> None:
        _copy(array.from_((batch * self.layout.slots + self.frame.slot) * QUAD), into, QUAD)

    def _gather(self, X: tirx.Var, column: Expr) -> Array:
        x, vector = Array.allocate("x", self.own_width, str(X.dtype)), self.tiling.vector
        with when(column != NO_COLUMN):
            for repeat in self._vectors():
                offset = repeat * self.tiling.column_lanes * vector

                def load(v: Expr, repeat: int = repeat, offset: int = offset) -> tirx.Stmt:
                    return tirx.BufferStore(x.buffer, X[column, offset + v], [repeat * vector + v])

                emit.do(ir.vectorized("v", vector, load))
        return x

    def _next_target(self, word: Expr, row: Variable) -> Expr:
        """The row of Y, if one ends here. A reordered plan looks it up beside the gathers."""
        if self.frame.row_order is None:
            target = let("target", row.value)
        else:
            held = Array.allocate("target", 1)
            with when(word < 0):
                held[0] = self.frame.callers_row(row.value)
            target = held[0]
        row.value -= word >> 31
        return target

    def _end_row(self, target: Expr, continues: Variable) -> None:
        with when(continues.value != 0):
            self._save(self._shared(self.frame.slot))
        with otherwise():
            self._store(target)
        continues.value = 0
        self._clear()

    def _finish_cut_rows(self) -> None:
        """Block b carries its piece of an earlier block's row at 2b, and of its own last row at 2b + 1."""
        frame, slots = self.frame, self.tiling.slots
        sides = [frame.array("cuts").load_vector("cut", 2 * self.block + side, 4) for side in range(2)]
        with when(tirx.all(frame.slot == 0, sides[0][2] > 0)):
            self._clear()
            self._absorb_shared(0, sides[0][3])
            self._save(self._carried(2 * self.block))
        for row, first, blocks, _ in sides:
            with when(blocks > 0), when(frame.is_last_to_arrive(first, blocks)):
                self._clear()
                for piece in loop("piece", frame.slot, blocks, slots):
                    self._absorb(self._carried(2 * first + tirx.max(2 * piece, 1)))
                self._save(self._shared(frame.slot))
                intrinsics.sync_block()
                with when(frame.slot == 0):
                    self._absorb_shared(1, tirx.min(blocks, slots) - 1)
                    self._store(frame.callers_row(row))

    def _column(self, repeat: int) -> Expr:
        return self.frame.tile * self.tiling.tile_width + self._in_tile(repeat)

    def _in_tile(self, repeat: int) -> Expr:
        return (repeat * self.tiling.column_lanes + self.frame.column_lane) * self.tiling.vector

    def _vectors(self) -> Iterator[int]:
        """Those of the thread's vectors that lie within the width."""
        width = ir.constant_of(self.frame.width)
        is_whole = width is not None and width % self.tiling.tile_width == 0
        for repeat in range(self.tiling.repeats):
            with when(is_whole or self._column(repeat) < self.frame.width):
                yield repeat

    def _shared(self, slot: Int) -> Array:
        return self.pieces.from_(slot * self.tiling.tile_width)

    def _carried(self, piece: Expr) -> Array:
        return self.frame.carry(piece).view("carried", self.dtype)  # whose offsets have 32 bits, for vectors

    def _clear(self) -> None:
        for own in range(self.own_width):
            self.totals[own] = self.frame.identity

    def _save(self, tile: Array) -> None:
        vector = self.tiling.vector
        for repeat in range(self.tiling.repeats):
            _copy(self.totals.from_(repeat * vector), tile.from_(self._in_tile(repeat)), vector)

    def _absorb(self, tile: Array) -> None:
        other, vector = Array.allocate("other", self.own_width, self.dtype), self.tiling.vector
        for repeat in range(self.tiling.repeats):
            _copy(tile.from_(self._in_tile(repeat)), other.from_(repeat * vector), vector)
        for own in range(self.own_width):
            self.totals[own] = self.frame.combine(self.totals[own], other[own])

    def _absorb_shared(self, first: Int, count: Expr) -> None:
        """The compiler unrolls it, which a long row needs."""
        emit.do(
            ir.loop("piece", count, lambda at: emit.record(lambda: self._absorb(self._shared(first + at))))
        )

    def _store(self, target: Expr) -> None:
        vector, target = self.tiling.vector, let("target", target)
        for repeat in self._vectors():
            totals = self.totals.from_(repeat * vector)
            self.frame.store_vector(target, self._column(repeat), totals, vector)


def _copy(source: Array, target: Array, count: int) -> None:
    def copy(at: Expr) -> tirx.Stmt:
        return emit.record(partial(target.__setitem__, at, source[at]))

    emit.do(ir.in_loads("v", count, LOAD_BYTES // ir.itemsize(source.buffer), copy))

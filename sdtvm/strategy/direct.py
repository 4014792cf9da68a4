"""Strategies that write a block's code themselves, where a walk cannot say what they want."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial

from tvm import tirx
from tvm.ir import Call, Expr, IRModule, Var

from sdtvm import ir, passes
from sdtvm.formats import Format
from sdtvm.formats.walk import Scope
from sdtvm.ir import emit
from sdtvm.ir.device_functions import last_to_arrive
from sdtvm.ir.emit import Array, Int
from sdtvm.machine.target import Target
from sdtvm.ops.row_wise import RowWise
from sdtvm.passes import nest
from sdtvm.plan import LOAD_BYTES, Plan, Tiling
from sdtvm.programs.packing import ROW_ORDER
from sdtvm.strategy.parts import lower_parts
from sdtvm.strategy.row_wise import Strategy


class Frame:
    """What the code of one block may name. It works on one tile of the dense columns."""

    block: Expr
    """From 0 to `len(Part.work)`."""
    tile: Expr
    """The columns of a tile start at `tile * plan.schedule.tile_width`. The last tile may pass `width`."""
    slot: Expr
    """On a GPU, threadIdx.y: from 0 to `plan.schedule.slots`. On a CPU, where one thread runs a block, 0."""
    column_lane: Expr
    """On a GPU, threadIdx.x: from 0 to `plan.schedule.column_lanes`. On a CPU, 0."""
    width: Expr
    """The columns of X and Y: a constant in the binary for the tuned width, and a variable in the others."""
    X: Var
    """Row-major, and read as `X[row, column]`. A vector is one column."""
    Y: Var
    alpha: Var
    beta: Var
    """For an intrinsic that stores by itself. It must ignore Y if beta is 0, and applies no epilogue."""
    row_order: Array | None
    """If the plan reorders the rows: each one's row in Y. `store` looks it up by itself."""
    values: Array
    """A's values, at the positions that `Part.entries` gave them. Padding holds 0."""
    identity: Expr
    """What a total starts from, in the dtype of totals."""

    def __init__(self, operator: RowWise, part: str, tiling: Tiling, is_gpu: bool) -> None:
        scope = Scope(part)
        self._operator, self._array, self._size = operator, cache(scope.array), cache(scope.size)
        self.block, self.tile = scope.block, Var("tile", "int32")
        self.slot, self.column_lane = (
            Var(name, "int32") if is_gpu else ir.const(0) for name in ("slot", "column_lane")
        )
        self.X, self.width = operator.X, operator.X.shape[1]
        self.Y, self.alpha, self.beta = operator.Y, operator.alpha, operator.beta
        self.row_order = next((Array(extra) for extra in operator.extras if extra.name == ROW_ORDER), None)
        self.values = self.array("values", operator.values.dtype)
        self.identity = operator.reducer.identity_element[0]
        self._tile_width, self._tiles = tiling.tile_width, tirx.ceildiv(self.width, tiling.tile_width)

    def array(self, name: str, dtype: str = "int32") -> Array:
        """One of `Part.arrays`."""
        return Array(self._array(name, dtype))

    def size(self, name: str) -> Expr:
        """One of `Part.sizes`."""
        return self._size(name)

    def fold(self, total: Expr, value: Expr, x: Expr) -> Expr:
        """The total with one more entry: `total + value * x`, in the operator's own arithmetic."""
        operator = self._operator
        given = {operator.total: total, operator.values: value, operator.X: x}
        return ir.replace_loads(operator.update.value, given)

    def combine(self, left: Expr, right: Expr) -> Expr:
        """Two totals of one row, joined."""
        return nest.fold(self._operator.reducer, left, right)

    def store(self, row: Int, column: Int, total: Expr) -> None:
        """Emit the write of `Y[row, column]`, with alpha, beta and the epilogue. Do it once an element.

        Inside `ir.vectorized`, adjacent columns are stored as one vector, which a GPU needs aligned.
        """
        operator = self._operator
        store = ir.replace_loads(operator.store, {operator.total: total})
        emit.do(ir.substitute(store, {operator.row: row, operator.column: column}))

    def callers_row(self, row: Expr) -> Expr:
        """The row of Y, which a reordering plan looks up."""
        return row if self.row_order is None else self.row_order[row]

    def store_vector(self, callers_row: Expr, column: Expr, totals: Array, count: int) -> None:
        """As `store`, for adjacent columns that a GPU writes at once. They must be aligned."""
        operator = self._operator
        looked_up = {} if self.row_order is None else {self.row_order.buffer: callers_row}

        def write(store: tirx.BufferStore, at: Expr) -> tirx.BufferStore:
            places = {operator.row: callers_row, operator.column: column + at}
            return ir.substitute(ir.replace_loads(store, {operator.total: totals[at], **looked_up}), places)

        def widen(store: tirx.BufferStore) -> tirx.Stmt:
            if ir.find(store, (Call, tirx.Cast, tirx.Select)):
                return ir.stored_together(count, partial(write, store))
            return ir.in_loads("v", count, LOAD_BYTES // ir.itemsize(self.Y), partial(write, store))

        emit.do(ir.rewrite(operator.store, tirx.BufferStore, widen))

    def carry(self, piece: Int) -> Array:
        """Scratch for the totals of this tile's columns, from the tile's first. Each call has its own.

        It lets a GPU's blocks share a row. There are `Part.carry_rows` pieces, which any block may use.
        """
        return self.array("carry", self.identity.ty.dtype).from_(self._place(piece) * self._tile_width)

    def is_last_to_arrive(self, piece: Int, blocks: Int) -> Expr:
        """True in the last of so many GPU blocks to name this piece, which then sees what they all carry.

        All threads of a block must get here.
        """
        counter = self.array("arrivals")[self._place(piece)]
        return emit.let("is_last", last_to_arrive(counter, ir.as_expr(blocks)))

    def _place(self, piece: Int) -> Expr:
        return ir.as_expr(piece).astype("int64") * self._tiles + self.tile


class Direct(Strategy):
    """Its first format needs no walk, since `write_block` gives that part's code.

    Any further formats, each with another name, take the standard passes and share the launch.
    """

    wins_by_padding = True

    @abstractmethod
    def write_block(self, frame: Frame, plan: Plan, target: Target) -> None:
        """Emit the work of one block with `emit`. Every element of its rows must get a `frame.store`."""

    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        return lower_directly(
            mod, self.formats(plan), plan, target, width, lambda frame: self.write_block(frame, plan, target)
        )


def lower_directly(
    mod: IRModule,
    layouts: Sequence[Format],
    plan: Plan,
    target: Target,
    width: Expr | int,
    write_block: Callable[[Frame], None],
) -> IRModule:
    """`write_block` emits the code of the first format, and any others take the standard passes."""
    (own, *others), operator = layouts, RowWise.of(mod["main"], width)
    frame = Frame(operator, own.name, plan.schedule, target.is_gpu)
    body = emit.record(partial(write_block, frame))
    part = tirx.PrimFunc(operator.operands, _over_blocks(body, frame, plan, target))
    if others:
        rest = lower_parts(mod, others, plan, target, width)
        mod = passes.insert_part(own.name, part, before=others[0].name)(rest)
    else:
        mod = nest.ordered_module([(own.name, part.with_attr(nest.OPERANDS, len(part.params)))])
    return (passes.fuse_parts() if target.is_gpu else passes.balance_threads())(mod)


def _over_blocks(body: tirx.Stmt, frame: Frame, plan: Plan, target: Target) -> tirx.For:
    tiling, blocks = plan.schedule, frame.size("blocks")
    tiles = tirx.ceildiv(frame.width, tiling.tile_width)
    if not target.is_gpu:
        body = ir.loop("tile", tiles, lambda tile: ir.substitute(body, {frame.tile: tile}))
        return tirx.For(frame.block, ir.const(0), blocks, tirx.ForKind.PARALLEL, body)
    variables = frame.block, frame.tile, frame.slot, frame.column_lane
    return nest.on_grid(variables, (blocks, tiles, tiling.slots, tiling.column_lanes), body)

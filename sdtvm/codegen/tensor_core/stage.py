"""One step's operands in shared memory."""

from __future__ import annotations

from functools import cache

from tvm.ir import Expr
from tvm.tirx.layout import ComposeLayout, S, TileLayout

from sdtvm import ir
from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.formats.swizzled import SIDE
from sdtvm.formats.windows import BAND
from sdtvm.ir.emit import Array, Int
from sdtvm.plan import LINE_BYTES, LOAD_BYTES, floor_log2

_PERIOD = 8  # the rows after which the swizzle repeats


class Stage:
    """Views of the stage that starts at `words[0]`, in the order in which they lie."""

    def __init__(self, shape: BlockShape, words: Array) -> None:
        self._shape, words = shape, Array.at(ptx.opaque(words[0]), "stage", "uint32", "shared.dyn")
        self._x = words.view("staged_x", f"uint{8 * shape.staged_itemsize}")
        self.values = words.from_(shape.x_words)
        self.metadata = self.values.from_(shape.value_words)
        self.columns = self.metadata.from_(shape.layout.step_metadata).view("staged_columns", "int32")
        """Not this step's own, but those of the step whose copies start when this one has landed."""

    def x(self, row: Int, column: Int, down: int = 0, across: int = 0) -> Array:
        """The gathered rows of X, from the element `[row + down, column + across]` to the end of its vector.

        The constants stay out of the swizzle as far as they can, so that addresses share a register.
        """
        width, line = self._shape.width, LINE_BYTES // self._shape.itemsize
        offset = swizzle(width, self._shape.itemsize, row + down % _PERIOD, column + across % line)
        swizzled = self._x.from_(offset).view("swizzled", self._x.dtype)
        return swizzled.from_(down // _PERIOD * _PERIOD * width + across // line * line)


class PanelStage(Stage):
    """X lies in panels of 64 columns, one after the other, each swizzled on its own. Then come the values."""

    def x(self, row: Int, column: Int, down: int = 0, across: int = 0) -> Array:
        panel, place = (column + across) >> floor_log2(SIDE), (column + across) & (SIDE - 1)
        swizzled = swizzle(SIDE, self._shape.staged_itemsize, row + down % BAND, place)
        offset = panel * (self._shape.layout.depth * SIDE) + swizzled
        return self._x.from_(offset).view("swizzled", self._x.dtype).from_(down // BAND * BAND * SIDE)


def swizzle(width: int, itemsize: int, row: Int, column: Int) -> Expr:
    """Where an element lies in rows of `width`. A row's vectors of 16 bytes change places by its number:

        row 0    0 1 2 3 4 5 6 7
        row 1    1 0 3 2 5 4 7 6
        row 2    2 3 0 1 6 7 4 5

    Eight vectors then cover all banks, whether they lie along a row or down a column.
    """
    return _layout(width, itemsize).apply(ir.as_expr(row * width + column))["m"]


@cache
def _layout(width: int, itemsize: int) -> ComposeLayout:
    row_log2, line_log2 = (floor_log2(size // LOAD_BYTES) for size in (width * itemsize, LINE_BYTES))
    return ComposeLayout(
        per_element=floor_log2(LOAD_BYTES // itemsize),
        swizzle_len=min(row_log2, line_log2),
        atom_len=max(row_log2, line_log2),
        tile_layout=TileLayout(S[(_PERIOD, width) : (width, 1)]),
    )

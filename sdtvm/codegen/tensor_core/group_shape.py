"""The sizes of a block of two warpgroups, and where its operands lie in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage, swizzle
from sdtvm.errors import Refusal
from sdtvm.formats.swizzled import SIDE
from sdtvm.formats.windows import BAND
from sdtvm.ir.emit import Array, Int
from sdtvm.plan import WARP, floor_log2
from sdtvm.runtime.limits import HOPPER

GROUP_WARPS = 4
GROUP = GROUP_WARPS * WARP
"""The threads of a warpgroup."""
GROUP_WIDTHS = 64, 128
ATOM_BYTES = 1024
"""8 swizzled rows. The hardware takes a row's number from its address, so a stage starts at a multiple."""
BARRIER_WORDS = 2

_SPARE_REGISTERS = 32
_TRAY_PADDING = 8  # floats; the pairs of 4 adjacent rows then cover all banks


@dataclass(frozen=True)
class GroupShape(BlockShape):
    """`threads` and `warps_down` are those of one warpgroup: one copies, and the other multiplies."""

    most_shared_bytes = HOPPER.block_shared_bytes

    def __post_init__(self) -> None:
        if self.width not in GROUP_WIDTHS:
            raise Refusal(f"a warpgroup's width is one of {GROUP_WIDTHS}, not {self.width!r}")
        super().__post_init__()

    @property
    def least_registers(self) -> int:
        """An instruction takes all the totals at once, so they cannot be spilled."""
        return self.totals + _SPARE_REGISTERS

    @property
    def stage_words(self) -> int:
        return self.x_words + self.value_words

    @property
    def tray_pitch(self) -> int:
        """Totals are stored a panel at a time. Wider trays would cost a stage, or a second block."""
        return SIDE + _TRAY_PADDING

    @property
    def tray_words(self) -> int:
        return GROUP_WARPS * BAND * self.tray_pitch

    @property
    def shared_words(self) -> int:
        """Room to align the stages, the stages, the trays, then two barriers for each stage."""
        return ATOM_BYTES // 4 + self.stages * (self.stage_words + 2 * BARRIER_WORDS) + self.tray_words


class PanelStage(Stage):
    """X lies in panels of 64 columns, one after the other, each swizzled on its own. Then come the values."""

    def x(self, row: Int, column: Int, down: int = 0, across: int = 0) -> Array:
        panel, place = (column + across) >> floor_log2(SIDE), (column + across) & (SIDE - 1)
        offset = panel * (SIDE * SIDE) + swizzle(SIDE, self._shape.itemsize, row + down % BAND, place)
        return self._x.from_(offset).view("swizzled", self._x.dtype).from_(down // BAND * BAND * SIDE)

"""The sizes of a block of two warpgroups."""

from __future__ import annotations

from dataclasses import dataclass

from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.errors import Refusal
from sdtvm.formats.swizzled import SIDE
from sdtvm.formats.windows import BAND
from sdtvm.plan import WARP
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

"""The sizes of a block of warpgroups."""

from __future__ import annotations

from dataclasses import dataclass

from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.errors import Refusal
from sdtvm.formats.swizzled import SIDE
from sdtvm.formats.windows import BAND, Windows
from sdtvm.plan import WARP
from sdtvm.runtime.limits import HOPPER

GROUP_WARPS = 4
GROUP = GROUP_WARPS * WARP
"""The threads of a warpgroup."""
GROUP_WIDTHS = 32, 64, 128
ATOM_BYTES = 1024
"""8 swizzled rows. The hardware takes a row's number from its address, so a stage starts at a multiple."""
BARRIER_WORDS = 2

_SPARE_REGISTERS = 32
_FRAGMENT_REGISTERS = 5  # its values and their metadata
_STORE_PADDING = 8  # floats; the pairs of 4 adjacent rows then cover all banks


@dataclass(frozen=True)
class GroupShape(BlockShape):
    """`threads` and `warps_down` are those that multiply: a warpgroup for each 64 rows."""

    most_shared_bytes = HOPPER.block_shared_bytes

    producers: int = GROUP
    """The threads that copy."""

    @classmethod
    def of(cls, layout: Windows, dtype: str, width: int, stages: int, producers: int) -> GroupShape:
        if min(layout.height, layout.depth) < SIDE:
            raise Refusal(f"a warpgroup's step is at least {SIDE}x{SIDE}, not {layout.height}x{layout.depth}")
        groups = layout.height // SIDE
        return cls(layout, dtype, groups * GROUP, width, groups * GROUP_WARPS, stages, producers)

    def __post_init__(self) -> None:
        if self.width not in GROUP_WIDTHS:
            raise Refusal(f"a warpgroup's width is one of {GROUP_WIDTHS}, not {self.width!r}")
        super().__post_init__()

    @property
    def least_registers(self) -> int:
        """An instruction takes all the totals at once, so they cannot be spilled. Nor can 2:4 values."""
        fragments = self.layout.depth // self.layout.tile_depth if self.layout.step_metadata else 0
        return self.totals + fragments * _FRAGMENT_REGISTERS + _SPARE_REGISTERS

    @property
    def staged_itemsize(self) -> int:
        return 2

    @property
    def x_words(self) -> int:
        """A narrow X fills half of each row of its panel."""
        return self.layout.depth * max(self.width, SIDE) * self.staged_itemsize // 4

    @property
    def stage_words(self) -> int:
        words = self.x_words + self.value_words + self.layout.step_metadata
        return words + -words % (ATOM_BYTES // 4)

    @property
    def store_pitch(self) -> int:
        """Totals are stored a panel at a time. Wider store tiles would cost a stage, or a second block."""
        return min(self.width, SIDE) + _STORE_PADDING

    @property
    def store_words(self) -> int:
        return BAND * self.store_pitch - _STORE_PADDING

    @property
    def shared_words(self) -> int:
        """Room to align the stages, the stages, the store tiles, then two barriers for each stage."""
        ring = self.stages * (self.stage_words + 2 * BARRIER_WORDS)
        return ATOM_BYTES // 4 + ring + self.warps_down * self.store_words

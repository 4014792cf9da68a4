"""The sizes of a tensor-core block, and whether they fit together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.formats.windows import BAND, Windows
from sdtvm.plan import LINE_BYTES, LOAD_BYTES, WARP, require_count, require_power_of_two
from sdtvm.runtime.device import DYNAMIC_SHARED_BYTES

LEAST_WIDTH = 16
"""The columns of X on the wide side of an instruction."""

_MAX_TOTALS = 128  # of a thread's 255 registers
_STORE_PADDING = 4  # floats; rows 2 apart then start 8 banks apart, as the dense fragments need


@dataclass(frozen=True)
class BlockShape:
    """A block multiplies windows of `layout.height` rows by `width` columns of X, a step at a time.

    Its warps form a grid over that product, `warps_down` high.
    """

    most_shared_bytes: ClassVar[int] = DYNAMIC_SHARED_BYTES

    layout: Windows
    dtype: str
    threads: int
    width: int
    warps_down: int
    stages: int
    """The steps that shared memory holds: one being multiplied, and the others on their way."""

    def __post_init__(self) -> None:
        require_power_of_two("width", self.width, 256)
        require_power_of_two("warps_down", self.warps_down, self.threads // WARP)
        require_count("stages", self.stages, 2, 8)
        if self.warp_height < self.layout.tile_height or self.warp_width < LEAST_WIDTH:
            raise Refusal(
                f"a warp would multiply {self.warp_height} rows by {self.warp_width} columns; "
                f"{self.layout.name} needs at least {self.layout.tile_height} by {LEAST_WIDTH}"
            )
        if self.totals > _MAX_TOTALS:
            raise Refusal(
                f"a thread would hold {self.totals} totals; at most {_MAX_TOTALS} fit its registers"
            )
        if (loads := self.x_words * 4 // LOAD_BYTES) < self.threads:
            raise Refusal(f"a step gathers {loads} vectors of X, too few for {self.threads} threads")

    def shared_bytes(self, beside: int) -> int:
        """With `beside` bytes for the other parts. Raises Refusal if some GPU could not give a block that."""
        if (needed := 4 * self.shared_words + beside) > self.most_shared_bytes:
            raise Refusal(
                f"{self.stages} stages need {needed:,} bytes of shared memory, "
                f"and a block has {self.most_shared_bytes:,}"
            )
        return needed

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def staged_itemsize(self) -> int:
        """Of X in shared memory."""
        return self.itemsize

    @property
    def warps_across(self) -> int:
        return self.threads // WARP // self.warps_down

    @property
    def warp_height(self) -> int:
        return self.layout.height // self.warps_down

    @property
    def warp_width(self) -> int:
        return self.width // self.warps_across

    @property
    def totals(self) -> int:
        """The elements of the product that a thread holds."""
        return self.warp_height * self.warp_width // WARP

    @property
    def x_words(self) -> int:
        return self.layout.depth * self.width * self.itemsize // 4

    @property
    def value_words(self) -> int:
        return self.layout.step_values * self.itemsize // 4

    @property
    def stage_words(self) -> int:
        """Whole lines, so that every stage meets the banks in the same way."""
        words = self.x_words + self.value_words + self.layout.step_metadata + self.layout.depth
        return words + -words % (LINE_BYTES // 4)

    @property
    def store_pitch(self) -> int:
        return self.warp_width + _STORE_PADDING

    @property
    def store_words(self) -> int:
        """Of one warp's. Its last row needs no padding."""
        return (BAND - 1) * self.store_pitch + self.warp_width

    @property
    def shared_words(self) -> int:
        """The stages, then a store tile for each warp."""
        return self.stages * self.stage_words + self.threads // WARP * self.store_words

"""The 2:4 pattern on Hopper's warpgroups, by the sparse `wgmma`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sdtvm.analysis.fours import two_four_rows
from sdtvm.analysis.rows import entry_total
from sdtvm.codegen.tensor_core.group_shape import GROUP, GROUP_WIDTHS, GroupShape
from sdtvm.errors import Refusal
from sdtvm.formats import Windows
from sdtvm.formats.full_windows import FullWindows
from sdtvm.formats.swizzled import SIDE
from sdtvm.matrix import Pattern
from sdtvm.matrix.dtypes import FP8
from sdtvm.plan import (
    MOST_REGISTERS,
    Hardware,
    Plan,
    Settings,
    power_of_two_above,
    require_count,
    require_power_of_two,
)
from sdtvm.strategy.base import LONG_SHOT
from sdtvm.strategy.group_tiles import WarpGroups
from sdtvm.strategy.row_wise import partials_bytes
from sdtvm.strategy.structured import LEAST_SHARE
from sdtvm.strategy.tensor_guesses import TensorGuess, blocks_per_tile, covering
from sdtvm.task import Task

if TYPE_CHECKING:
    from sdtvm.codegen.tensor_core.kernel import TensorPart

_DEPTHS = 64, 128, 256
_STAGES = range(6, 2, -1)
_OFFERED = 12
_PROMISE = 16  # above that of dense tiles, and of the sparse instruction of a single warp

# Nanoseconds on an H100. A step is bound by what it copies to shared memory, or else by its barriers.
_PER_VALUE_OF_A, _PER_ELEMENT_OF_X, _PER_STEP, _LEAST_PER_STEP = 0.032, 0.013, 20, 200


class SparseGroups(WarpGroups):
    """Each 64 rows of a window have a warpgroup that multiplies, and `producers` warpgroups copy.

    A row suits by itself: it must be 2:4, and have `least_fill` percent of the entries that this allows.
    """

    layout = FullWindows
    dtypes = "float16", "bfloat16", FP8
    heights = SIDE, 2 * SIDE
    least_fill = 40

    def promise(self, task: Task) -> float:
        """Windows are never cut, so few of them leave most of the GPU idle."""
        try:
            self._require_worth_analysing(task)
            fill = max(self._fills(task.pattern, Settings(**self.own_settings(task))).values())
        except Refusal:
            return LONG_SHOT
        tiles = -(-task.pattern.rows // SIDE) * -(-task.k // SIDE)
        return _PROMISE * fill**1.5 * min(3 * tiles / task.limits.multiprocessors, 1)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Any:
        return _suited(pattern, plan.representation)

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        return _misfit(pattern, plan.representation)

    def _part(self) -> type[TensorPart]:
        from sdtvm.codegen.tensor_core.group_kernel import SparseGroupPart

        return SparseGroupPart

    def _fills(self, pattern: Pattern, settings: Settings) -> dict[Windows, float]:
        held = entry_total(pattern, rows := _suited(pattern, settings))
        if held <= LEAST_SHARE * pattern.nnz:
            raise Refusal(_misfit(pattern, settings))
        fill = min(2 * held / (len(rows) * pattern.cols), 1)
        return {FullWindows(1, height, SIDE, 1): fill for height in self.heights}

    def _guesses(self, task: Task, fills: Mapping[Windows, float], rest: Hardware) -> list[TensorGuess]:
        widths = [
            width for width in GROUP_WIDTHS if width <= max(power_of_two_above(task.k), GROUP_WIDTHS[0])
        ]
        shapes = itertools.product(self.heights, _DEPTHS, widths)
        guesses = (_guess(task, rest, *shape) for shape in sorted(shapes, key=lambda own: _time(task, *own)))
        return list(itertools.islice(filter(None, guesses), _OFFERED))

    def _producers(self, plan: Plan) -> int:
        require_power_of_two("producers", producers := plan.representation.producers, 2)
        return producers * GROUP


def _least_length(pattern: Pattern, settings: Settings) -> int:
    require_count("least_fill", settings.least_fill, 0, 100)
    return -(-pattern.cols * settings.least_fill // 200)


def _suited(pattern: Pattern, settings: Settings) -> Any:
    return two_four_rows(pattern, _least_length(pattern, settings))


def _misfit(pattern: Pattern, settings: Settings) -> str:
    return (
        f"{len(_suited(pattern, settings)):,} of {pattern.rows:,} rows have at least "
        f"{_least_length(pattern, settings):,} entries, no repeats, and at most two in four adjacent columns"
    )


def _time(task: Task, height: int, depth: int, width: int) -> float:
    waves = -(-task.pattern.rows // (height * blocks_per_tile(task, width, 1)))
    copying = depth * (height / 2 * _PER_VALUE_OF_A + width * _PER_ELEMENT_OF_X)
    steps = -(-task.pattern.cols // depth) + 1  # the first lands before any product starts
    return waves * steps * max(copying + _PER_STEP, _LEAST_PER_STEP)


def _guess(task: Task, rest: Hardware, height: int, depth: int, width: int) -> TensorGuess | None:
    """With as many stages as fit. FP8 passes through the producers' registers, so it has more of them."""
    producers, layout = 2 if task.dtype.name == FP8 else 1, FullWindows(1, height, depth, 1)
    tiling = covering(task, power_of_two_above(height // SIDE + producers) * GROUP, width)
    hardware = Hardware(
        rest.batch, min(task.limits.multiprocessor_registers // tiling.threads, MOST_REGISTERS)
    )
    for stages in _STAGES:
        with suppress(Refusal):
            shape = GroupShape.of(layout, task.dtype.name, width, stages, producers * GROUP)
            shape.shared_bytes(beside=partials_bytes(task, tiling))
            sizes = {"height": height, "depth": depth, "width": width, "stages": stages}
            blocks = blocks_per_tile(task, width, 1)
            return TensorGuess(sizes | {"producers": producers, "blocks": blocks}, tiling, hardware)
    return None

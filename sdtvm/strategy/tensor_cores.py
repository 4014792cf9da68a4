"""Strategies that multiply windows of rows on tensor cores, and the thin rest on ordinary ones.

A window keeps only the columns in which one of its rows has an entry, and its fill is the share of its packed
values that are entries. A step multiplies `depth` of those columns by the rows of X that they name. Beside
the ordinary parts' settings, a plan has:

    height, depth   the rows of a window, and the columns of a step
    width           the columns of X that a block covers; it must equal `schedule.tile_width`
    warps_down      the warps that share a window's rows; the block's other warps share its width
    stages          the steps in shared memory, 2 to 8
    blocks          the most blocks for each `width` columns
    least_piece     the fewest steps in a piece of a cut window
    least_fill      in percent; thinner windows go to ordinary cores
    exact           for tiles: take only windows without gaps, so that X may hold inf and NaN
    producers       for the sparse `wgmma`: the warpgroups that copy, 1 or 2

Warpgroups never cut a window, so `warps_down` and `least_piece` do not apply to them, and plain tiles may be
faster on a matrix with a few long windows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from sdtvm.codegen.tensor_core.shape import LEAST_WIDTH, BlockShape
from sdtvm.errors import Refusal
from sdtvm.formats import Windows
from sdtvm.formats.blocks import rows_of_groups, sample_rows
from sdtvm.machine.target import FIRST_FP8_ARCH, Target
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.dtypes import FP8
from sdtvm.plan import Hardware, Plan, Settings, require_count
from sdtvm.strategy.base import LONG_SHOT, require_launchable
from sdtvm.strategy.guesses import guesses
from sdtvm.strategy.row_wise import partials_bytes
from sdtvm.strategy.structured import LEAST_SHARE, Structured
from sdtvm.strategy.tensor_guesses import TensorGuess, tensor_guesses
from sdtvm.task import Task

if TYPE_CHECKING:
    from tvm.ir import Expr, IRModule

    from sdtvm.codegen.tensor_core.kernel import TensorPart

_FIRST_ARCH = 80  # with asynchronous copies, TF32 and the sparse instruction


class TensorCores(Structured):
    """A subclass names its format and the heights to try, and may narrow down the windows that suit it."""

    layout: ClassVar[type[Windows]] = Windows
    dtypes: ClassVar[tuple[str, ...]] = ("float16", "bfloat16", "float32", FP8)
    heights: ClassVar[tuple[int, ...]]
    least_fill: ClassVar[int]
    """In percent. A window with fewer entries among its values goes to ordinary cores."""

    def own_settings(self, task: Task) -> dict[str, int]:
        """The settings that decide which windows suit."""
        return {"least_fill": self.least_fill}

    def suits(
        self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings
    ) -> NDArray[np.bool_]:
        """For each window of these rows, whether it goes to tensor cores."""
        require_count("least_fill", settings.least_fill, 0, 100)
        return layout.are_filled(pattern, rows, settings.least_fill / 100)

    def describe(self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings) -> str:
        """How these rows would fit, with numbers."""
        return f"windows of {layout.height} rows would be {layout.fill(pattern, rows):.0%} full"

    def promise(self, task: Task) -> float:
        """The fuller and taller the windows, the further ahead of ordinary cores."""
        try:
            self._require_worth_analysing(task)
            fills = self._fills(task.pattern, Settings(**self.own_settings(task)))
        except Refusal:
            return LONG_SHOT
        return 1.5 * max(math.sqrt(min(layout.height, 64)) * fill**1.5 for layout, fill in fills.items())

    def needs_finite(self, plan: Plan) -> bool:
        return True

    def needs_tf32(self, plan: Plan) -> bool:
        return True

    def plans(self, task: Task) -> Iterator[Plan]:
        self._require_worth_analysing(task)
        own, rest = self.own_settings(task), next(guesses(task))
        for guess in self._guesses(task, self._fills(task.pattern, Settings(**own)), rest.hardware):
            settings = own | guess.settings | self.rest_settings(task, rest, guess.tiling.slots)
            yield Plan(self.name, Settings(**settings), guess.tiling, guess.hardware)

    def own_format(self, plan: Plan) -> Windows:
        chosen = plan.representation
        return self.layout(
            plan.schedule.slots, chosen.height, chosen.depth, chosen.blocks, chosen.least_piece
        )

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        rows = np.arange(pattern.rows, dtype=np.int32)
        return self._suited(pattern, rows, self.own_format(plan), plan.representation)

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        rows = np.arange(pattern.rows, dtype=np.int32)
        return self.describe(pattern, rows, self.own_format(plan), plan.representation)

    def require_fit(self, task: Task, plan: Plan) -> None:
        self._require_supported(task)
        require_launchable(task.limits, plan)
        shape = self._shape(plan, task.dtype.name)
        if shape.width != plan.schedule.tile_width:
            raise Refusal(
                f"the width is {shape.width}, but the schedule's tile is {plan.schedule.tile_width}"
            )
        shape.shared_bytes(beside=partials_bytes(task, plan.schedule))
        super().require_fit(task, plan)

    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        from sdtvm import passes
        from sdtvm.ops.row_wise import RowWise
        from sdtvm.strategy.parts import lower_parts

        operator, own = RowWise.of(mod["main"], width), self.own_format(plan)
        shape = self._shape(plan, str(operator.X.dtype))
        part = self._part()(own.name, operator, shape, plan.schedule)
        formats = self.formats(plan)
        mod = lower_parts(mod, [layout for layout in formats if layout != own], plan, target, width)
        mod = passes.insert_part(own.name, part.prim_func(), before=formats[-1].name)(mod)
        return passes.anchor_gathers()(passes.fuse_parts()(mod))

    def _part(self) -> type[TensorPart]:

        from sdtvm.codegen.tensor_core.kernel import TensorPart

        return TensorPart

    def _guesses(self, task: Task, fills: Mapping[Windows, float], rest: Hardware) -> list[TensorGuess]:
        return tensor_guesses(task, fills, rest)

    def _shape(self, plan: Plan, dtype: str) -> BlockShape:
        chosen, threads = plan.representation, plan.schedule.threads
        return BlockShape(
            self.own_format(plan), dtype, threads, chosen.width, chosen.warps_down, chosen.stages
        )

    def _suited(self, pattern: Pattern, rows: Indices, layout: Windows, settings: Settings) -> Indices:
        if pattern.cols < layout.span:
            return rows[:0]
        return rows_of_groups(rows, layout.height, self.suits(pattern, rows, layout, settings))

    def _fills(self, pattern: Pattern, settings: Settings) -> dict[Windows, float]:
        """For each height that enough of a sample suits, its shallowest format and how full that would be."""
        fills, misfits = {}, []
        for height in self.heights:
            layout, rows = self.layout(1, height, self.layout.tile_depth, 1, 1), sample_rows(pattern, height)
            held = pattern.lengths[self._suited(pattern, rows, layout, settings)].sum()
            if held > LEAST_SHARE * pattern.lengths[rows].sum():
                fills[layout] = layout.fill(pattern, rows)
            else:
                misfits.append(self.describe(pattern, rows, layout, settings))
        if not fills:
            raise Refusal(misfits[0])
        return fills

    def _require_worth_analysing(self, task: Task) -> None:
        """The analysis is on the host, so a matrix on the GPU is spared it if no plan would be allowed."""
        self._require_supported(task)
        if task.k < LEAST_WIDTH:
            raise Refusal(f"tensor cores need k of {LEAST_WIDTH} or more to pay, and k is {task.k}")
        if not (task.assume_finite or self.own_settings(task).get("exact")):
            raise Refusal(f"{self.name} multiplies filled-in zeros; allow that with assume_finite=True")
        if task.dtype == np.float32 and not task.allows_tf32:
            raise Refusal(f'{self.name} rounds float32 to TF32; allow that with precision="tf32"')

    def _require_supported(self, task: Task) -> None:
        if not task.target.is_gpu or task.target.capability < _FIRST_ARCH:
            raise Refusal(
                f"{self.name} needs a GPU of sm_{_FIRST_ARCH} or later, and the target is {task.target}"
            )
        if not task.is_sum_product:
            raise Refusal(f"tensor cores only multiply and add, so they cannot run {task.operator}")
        if task.operator.ranks == (1,):
            raise Refusal(f"tensor cores multiply by a matrix, and {task.operator.name} takes a vector")
        if task.dtype.name not in self.dtypes:
            raise Refusal(f"{self.name} takes {', '.join(self.dtypes)}, not {task.dtype}")
        if task.dtype.name == FP8 and task.target.capability < FIRST_FP8_ARCH:
            raise Refusal(f"{self.name} needs sm_{FIRST_FP8_ARCH} for FP8, and the target is {task.target}")

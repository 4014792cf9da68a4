"""Tensor-core strategies that run on Hopper's warpgroups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sdtvm.codegen.tensor_core.group_shape import GROUP, GroupShape
from sdtvm.errors import Refusal
from sdtvm.formats import Windows
from sdtvm.formats.swizzled import SIDE, SwizzledWindows
from sdtvm.formats.windows import UNCUT
from sdtvm.machine.target import Target
from sdtvm.plan import MOST_REGISTERS, Hardware, Plan, power_of_two_above
from sdtvm.strategy.base import LONG_SHOT
from sdtvm.strategy.tensor_cores import TensorCores
from sdtvm.strategy.tensor_guesses import TensorGuess, blocks_per_tile, covering
from sdtvm.strategy.tiles import Tiles
from sdtvm.task import Task

if TYPE_CHECKING:
    from sdtvm.codegen.tensor_core.kernel import TensorPart

_CAPABILITY = 90
_THREADS = 2 * GROUP

# Width, stages, and the blocks that a multiprocessor then holds. A deep ring hides a longer wait for X;
# a second block multiplies while the first stores.
_DEEP, _PAIRED = [(128, 8, 1), (64, 8, 1)], [(128, 4, 2), (64, 6, 2)]
_OTHERS = [(128, 5, 1), (64, 4, 2), (128, 3, 2)]
_EVENING_WAVES = 3  # blocks for each place on the GPU, which even out what the packer misjudges


class WarpGroups(TensorCores):
    """Some warpgroups of a block copy, and the others multiply by `wgmma`. No window is cut."""

    def compiled_for(self, target: Target) -> Target:
        return Target("cuda", (("arch", f"sm_{_CAPABILITY}a"),))

    def own_format(self, plan: Plan) -> Windows:
        chosen = plan.representation
        return self.layout(plan.schedule.slots, chosen.height, chosen.depth, chosen.blocks, UNCUT)

    def _producers(self, plan: Plan) -> int:
        return GROUP

    def _shape(self, plan: Plan, dtype: str) -> GroupShape:
        chosen, threads = plan.representation, plan.schedule.threads
        shape = GroupShape.of(
            self.own_format(plan), dtype, chosen.width, chosen.stages, self._producers(plan)
        )
        if threads != (needed := power_of_two_above(shape.threads + shape.producers)):
            raise Refusal(f"the warpgroups need a block of {needed} threads, and the plan has {threads}")
        if (registers := plan.hardware.max_registers or MOST_REGISTERS) < shape.least_registers:
            raise Refusal(f"the totals need {shape.least_registers} registers, and the plan has {registers}")
        return shape

    def _require_supported(self, task: Task) -> None:
        if not task.target.is_gpu or task.target.capability != _CAPABILITY:
            raise Refusal(
                f"{self.name} needs wgmma, which only sm_{_CAPABILITY} has, and the target is {task.target}"
            )
        super()._require_supported(task)


class GroupTiles(WarpGroups, Tiles):
    """Dense tiles of 64 rows, for which one warpgroup gathers and one multiplies."""

    layout = SwizzledWindows
    dtypes = "float16", "bfloat16"
    heights = (SIDE,)

    def promise(self, task: Task) -> float:
        """With a wide X, `wgmma` on half-full tiles even passes the sparse instruction."""
        promise = super().promise(task)
        return promise if promise == LONG_SHOT else promise * (3 if task.k >= 128 else 1.2)

    def _part(self) -> type[TensorPart]:
        from sdtvm.codegen.tensor_core.group_kernel import GroupPart

        return GroupPart

    def _guesses(self, task: Task, fills: Mapping[Windows, float], rest: Hardware) -> list[TensorGuess]:
        """Wide tiles copy A less often, so they come first wherever they can occupy the GPU."""
        wide_tiles = -(-task.pattern.rows // SIDE) * -(-task.k // 128)
        shapes = [*_DEEP, *_PAIRED] if wide_tiles <= task.limits.multiprocessors else [*_PAIRED, *_DEEP]
        if task.k <= SIDE or 2 * wide_tiles <= task.limits.multiprocessors:
            shapes.sort(key=lambda shape: shape[0])
        choices = [(*shape, 1) for shape in shapes + _OTHERS] + [
            (*shape, _EVENING_WAVES) for shape in _PAIRED
        ]
        return [_guess(task, rest, *choice) for choice in choices if choice[0] < task.k + SIDE]


def _guess(task: Task, rest: Hardware, width: int, stages: int, resident: int, waves: int) -> TensorGuess:
    tiling = covering(task, _THREADS, width)
    settings = {
        "height": SIDE,
        "depth": SIDE,
        "width": width,
        "stages": stages,
        "blocks": blocks_per_tile(task, width, resident * waves),
    }
    return TensorGuess(
        settings,
        tiling,
        Hardware(
            rest.batch, min(task.limits.multiprocessor_registers // (resident * _THREADS), MOST_REGISTERS)
        ),
    )

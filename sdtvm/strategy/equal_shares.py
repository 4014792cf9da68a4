"""The base of strategies over `Flagged`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm.errors import Refusal
from sdtvm.formats.flagged import Flagged
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.strategy.base import require_shared
from sdtvm.strategy.row_wise import Strategy
from sdtvm.task import Task

if TYPE_CHECKING:
    from tvm.ir import Expr, IRModule


class EqualShares(Strategy):
    """A plan's settings are those of `Flagged`, and its code is a segmented reduction."""

    wins_by_padding = True

    def formats(self, plan: Plan) -> list[Flagged]:
        return [Flagged(plan.schedule.slots, **plan.representation)]

    @staticmethod
    def require_gpu(task: Task) -> None:
        if not task.target.is_gpu:
            raise Refusal("its slots run at once, so it needs a GPU; on a CPU, merge_path has equal shares")

    def require_fit(self, task: Task, plan: Plan) -> None:
        self.require_gpu(task)
        require_shared(plan.schedule.slots * plan.schedule.tile_width * task.working_dtype.itemsize)
        super().require_fit(task, plan)

    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        from sdtvm.strategy.direct import lower_directly
        from sdtvm.strategy.segmented_sum import SegmentedSum

        (layout,) = self.formats(plan)
        return lower_directly(
            mod,
            [layout],
            plan,
            target,
            width,
            lambda frame: SegmentedSum(frame, layout, plan.schedule).write(),
        )

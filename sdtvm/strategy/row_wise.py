"""The strategies of SpMV, SpMM and other row-wise operators: how to pack and lower each plan."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from sdtvm import formats
from sdtvm.analysis.rows import all_rows
from sdtvm.errors import Refusal
from sdtvm.formats import Format
from sdtvm.machine.target import Target
from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import last_per_pattern
from sdtvm.plan import LOAD_BYTES, MOST_REGISTERS, WARP, Plan, Tiling
from sdtvm.programs.heads import HeadLayout
from sdtvm.programs.packing import Packing
from sdtvm.strategy.base import BaseStrategy, require_launchable, require_registers, require_shared
from sdtvm.strategy.loader import is_built_in, strategies
from sdtvm.task import AttentionTask, SddmmTask, Task

if TYPE_CHECKING:
    from tvm.ir import Expr, IRModule

MAX_GROWTH = 4.0
"""A kernel holds at most this many times the bytes of its CSR."""
_PLAIN_SHARE = 0.625  # of that, 2.5 times: a format that only pads cannot win beyond it
_SCRATCH_GROWTH = 4  # the most times CSR and Y that the totals of split rows may take
_SMALL_BYTES = 1 << 16  # padding to whole blocks is allowed beyond that, or no plan would fit a tiny matrix


class Strategy(BaseStrategy[Task]):
    """A strategy file defines one subclass. It needs a name, `plans` and `formats`."""

    task_type = Task
    wins_by_padding: ClassVar[bool] = False
    """Whether its padding buys something, so that it may take all of MAX_GROWTH."""
    serves_attention: ClassVar[bool] = False
    """Whether it has no lowering of its own, and its walks have no `height`, `split` or `team`."""

    def serves(self, task: Task) -> bool:
        """SDDMM has passes of its own for any format, so it takes every strategy that has no lowering."""
        if isinstance(task, AttentionTask):
            return self.serves_attention
        return type(self).lower is Strategy.lower if isinstance(task, SddmmTask) else super().serves(task)

    @abstractmethod
    def formats(self, plan: Plan) -> Sequence[Format]:
        """The format of each part, in the order of their blocks. It depends on the plan alone."""

    def divide(self, pattern: Pattern, plan: Plan) -> Sequence[Any]:
        """The rows of each part. By default the one part takes them all."""
        return [all_rows(pattern)]

    def nbytes(self, task: Task, plan: Plan) -> int:
        """The device memory that the packed matrix would take. Raises Refusal if it does not fit a format."""
        parts = zip(self.formats(plan), _division(task.pattern, self, plan), strict=True)
        return sum(layout.nbytes(task.pattern, rows, task.dtype.itemsize) for layout, rows in parts)

    def max_growth(self, task: Task, plan: Plan) -> float:
        """The most times its CSR that the kernel may hold. Half precision shrinks only the values."""
        is_plain = not (self.wins_by_padding or plan.reorder) and task.dtype == task.working_dtype
        return MAX_GROWTH * (_PLAIN_SHARE if is_plain else 1)

    def require_fit(self, task: Task, plan: Plan) -> None:
        if task.target.is_gpu:
            _require_launchable(task, plan, self.formats(plan))
            if isinstance(task, AttentionTask):
                _require_room_for_heads(task, plan)
        moved_rows, moved_columns = task.pattern.rows * plan.reorder, task.pattern.cols * task.copies_x
        needed = self.nbytes(task, plan) + 4 * (moved_rows + moved_columns)
        scratch = moved_columns * task.row_bytes + self._totals_bytes(task, plan)
        in_all = needed + scratch
        taken = f"the packed matrix{' and its scratch memory' * bool(scratch)} would take {in_all:,} bytes"
        if task.memory_limit is not None and in_all > task.memory_limit:
            raise Refusal(f"{taken}, past memory_limit={task.memory_limit:,}")
        operands = sum(task.pattern.shape) * task.row_bytes
        # Operands that overflow by themselves are no plan's fault: the calls may be narrower than k.
        if task.target.is_gpu and in_all > (room := task.limits.memory_bytes - operands) >= 0:
            raise Refusal(f"{taken}, and X and Y leave {room:,} on the GPU")
        if not task.target.is_gpu:  # there the pattern kept for .T lies in the same memory
            pattern = task.pattern
            needed += sum(
                array.nbytes
                for array in (pattern.indptr, pattern.indices, pattern.order)
                if array is not None
            )
        if needed > (growth := task.leeway * self.max_growth(task, plan)) * task.csr_bytes + _SMALL_BYTES:
            raise Refusal(
                f"the kernel would hold {needed:,} bytes, {needed / task.csr_bytes:.1f} times its CSR; "
                f"at most {growth:g} times is allowed"
            )

    def _totals_bytes(self, task: Task, plan: Plan) -> int:
        """Of split rows. Raises Refusal if they would dwarf the matrix and the result."""
        layouts = self.formats(plan)
        if isinstance(task, SddmmTask) or not any(layout.splits_rows for layout in layouts):
            return 0
        parts = zip(layouts, _division(task.pattern, self, plan), strict=True)
        width, itemsize = plan.schedule.tile_width, task.working_dtype.itemsize
        row_bytes = -(-task.k // width) * width * itemsize  # in whole tiles
        scratch = row_bytes * sum(layout.split_places(task.pattern, rows) for layout, rows in parts)
        most = int(task.leeway * _SCRATCH_GROWTH * (task.csr_bytes + task.pattern.rows * row_bytes))
        if scratch > most:
            raise Refusal(f"the totals of its pieces would take {scratch:,} bytes, and {most:,} are allowed")
        return scratch

    def pack(self, pattern: Pattern, plan: Plan) -> Packing:
        is_whole = type(self).divide is Strategy.divide
        is_trusted = is_whole or (self in strategies() and is_built_in(self.name))
        return formats.pack(pattern, self.formats(plan), _division(pattern, self, plan), is_trusted)

    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        """Turn the operator `main`, over CSR, into one scheduled function over the plan's parts."""
        from sdtvm.strategy.parts import join_parts, lower_parts

        return join_parts(lower_parts(mod, self.formats(plan), plan, target, width), target)


@last_per_pattern
def _division(pattern: Pattern, strategy: Strategy, plan: Plan) -> Sequence[Any]:
    """The same lists for sizing and for packing, so that the formats count them once."""
    return list(strategy.divide(pattern, plan))


def partials_bytes(task: Task, tiling: Tiling) -> int:
    """The shared memory in which the warps of a row combine their totals."""
    return tiling.threads // WARP * tiling.tile_width * task.working_dtype.itemsize


def _require_launchable(task: Task, plan: Plan, layouts: Sequence[Format]) -> None:
    tiling, itemsize = plan.schedule, task.dtype.itemsize
    column_bytes = sum(
        layout.tile_capacity * itemsize + layout.team_totals * task.working_dtype.itemsize
        for layout in layouts
    )
    require_launchable(
        task.limits, plan, 0 if isinstance(task, SddmmTask) else column_bytes * tiling.tile_width
    )
    if tiling.vector * itemsize > LOAD_BYTES:
        raise Refusal(f"a GPU loads {LOAD_BYTES} bytes at once, not a vector of {tiling.vector} {task.dtype}")
    require_shared(partials_bytes(task, tiling))


def _require_room_for_heads(task: AttentionTask, plan: Plan) -> None:
    layout, itemsize = HeadLayout(plan.schedule, task.operator.footprint), task.dtype.itemsize
    registers = min(layout.registers(plan.hardware.batch, itemsize), MOST_REGISTERS)
    require_registers(task.limits, plan.schedule.threads, registers)
    require_shared(layout.shared_bytes(itemsize))

"""Packing a task's matrices as a plan says, into a Program."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sdtvm.analysis.lengths import each_length
from sdtvm.ops.scores import scale_divisor
from sdtvm.plan import Plan
from sdtvm.programs.attention import attention_program
from sdtvm.programs.parts import PackedMatrix
from sdtvm.programs.row_wise import row_wise_program
from sdtvm.programs.sddmm import sddmm_program
from sdtvm.programs.spgemm import spgemm_program
from sdtvm.programs.transposing import with_transposes
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.program import Program
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import as_seen_by, pack_in_order
from sdtvm.task import AttentionTask, SddmmTask, SpgemmTask, Task


def pack_program(task: Task, strategy: Any, plan: Plan, b_follows_a: bool = False) -> Program:
    if isinstance(task, SpgemmTask):
        entries = {"a": task.pattern.nnz, "b": task.B.nnz}
        packed = strategy.pack(as_seen_by(strategy, task), plan)
        return spgemm_program(packed, task.dtype, task.target.is_gpu, entries, b_follows_a)
    packing, operator = pack_in_order(strategy, task, plan), task.operator
    if operator.reduction:
        packing = replace(packing, row_lengths=each_length(task.pattern))
    A = PackedMatrix(packing, plan.schedule, task.dtype, task.k, task.target.is_gpu)
    if isinstance(task, SddmmTask):
        return with_transposes(sddmm_program(A))
    if isinstance(task, AttentionTask):
        heads = task.operator.heads
        return attention_program(
            A,
            heads[:3],
            task.operator.footprint,
            bool(heads.weight_widths),
            scale_divisor(heads.score, heads.key_width),
        )
    program = row_wise_program(
        A, operator.name, operator.ranks, task.operand_names, task.is_linear, takes_x_last=plan.reorder
    )
    return with_transposes(program) if 2 in operator.ranks else program


def tuned_binaries(task: Task, plan: Plan) -> list[str]:
    """The names of those that the plan decides, for the call that the task is tuned for."""
    if isinstance(task, SpgemmTask):
        return list(find(plan.strategy).steps(plan))
    vector, is_gpu = plan.schedule.vector, task.target.is_gpu
    return [Variant.serving(task.k, True, vector=vector, tuned_width=task.k, is_gpu=is_gpu).name]

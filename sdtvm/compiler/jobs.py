"""Compilations as calls that any process can make."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import tvm
from tvm import tirx

from sdtvm.compiler.lowering import compile_plan, compile_spgemm
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.strategy.loader import StrategyFile, file_of, install
from sdtvm.task import SpgemmTask, Task

Compilation = partial[list[Binary]]


class Operands(NamedTuple):
    """What a call is given, which decides the binary that serves it."""

    width: int
    is_aligned: bool = True

    def variant(self, plan: Plan, tuned_width: int, target: Target) -> Variant:
        return Variant.serving(
            *self, vector=plan.schedule.vector, tuned_width=tuned_width, is_gpu=target.is_gpu
        )

    def __str__(self) -> str:
        return f"k={self.width}{'' if self.is_aligned else ' with X and Y misaligned'}"


def compilations(task: Task, plans: Sequence[Plan], operands: Operands | None = None) -> list[Compilation]:
    """For each plan, a call that any process can make. Its arguments are all that the binaries depend on."""
    if isinstance(task, SpgemmTask):
        compile_one: Callable[..., list[Binary]] = partial(_compile_steps, task.dtype.name, task.target)
    else:
        operator_ir, operands = tvm.ir.save_json(task.prim_func()), operands or Operands(task.k)
        compile_one = partial(_compile_row_wise, operator_ir, task.k, operands, task.target)
    return [partial(compile_one, file_of(plan.strategy), plan) for plan in plans]


def _compile_steps(dtype: str, target: Target, file: StrategyFile, plan: Plan) -> list[Binary]:
    strategy = install(file)
    return [compile_spgemm(strategy, plan, target, dtype, step) for step in strategy.steps(plan)]


def _compile_row_wise(
    operator_ir: str, k: int, operands: Operands, target: Target, file: StrategyFile, plan: Plan
) -> list[Binary]:
    variant = operands.variant(plan, k, target)
    return [compile_plan(_operator(operator_ir), install(file), plan, target, variant)]


@lru_cache(maxsize=4)
def _operator(operator_ir: str) -> tirx.PrimFunc:
    return tvm.ir.load_json(operator_ir)

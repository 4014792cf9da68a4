"""Compilations as calls that any process can make."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import tvm
from tvm import tirx

from sdtvm.compiler.binaries import keyed_binary, plan_key
from sdtvm.compiler.lowering import compile_plan, compile_spgemm
from sdtvm.imports.fingerprint import fingerprint
from sdtvm.ir.complex_numbers import register_operations
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.storage.derived import unbroken_fingerprint
from sdtvm.strategy.base import BaseStrategy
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


class _Origin(NamedTuple):
    """The key of the task's Computation, and the fingerprint of the process that made the key and the IR."""

    key: str | None
    fingerprint: str | None


def compilations(task: Task, plans: Sequence[Plan], operands: Operands | None = None) -> list[Compilation]:
    """For each plan, a call that any process can make. Its arguments are all that the binaries depend on.

    It finds and stores them by the keys of `PlanBinaries`, so that a later build of the plan lowers nothing.
    """
    if isinstance(task, SpgemmTask):
        compile_one: Callable[..., list[Binary]] = partial(_compile_steps, task.dtype.name)
    else:
        with tvm.transform.PassContext():  # the caller's is no part of the key
            operator_ir = tvm.ir.save_json(task.prim_func())
        compile_one = partial(_compile_row_wise, operator_ir, task.k, operands or Operands(task.k))
    origin = _Origin(task.computation.key, unbroken_fingerprint())
    return [partial(compile_one, origin, task.target, file_of(plan.strategy), plan) for plan in plans]


def _compile_steps(
    dtype: str, origin: _Origin, target: Target, file: StrategyFile, plan: Plan
) -> list[Binary]:
    strategy = install(file)
    key, make = _key(origin, strategy, plan), partial(compile_spgemm, strategy, plan, target, dtype)
    return [keyed_binary(step, key, target, partial(make, step)) for step in strategy.steps(plan)]


def _compile_row_wise(
    operator_ir: str,
    k: int,
    operands: Operands,
    origin: _Origin,
    target: Target,
    file: StrategyFile,
    plan: Plan,
) -> list[Binary]:
    strategy, variant = install(file), operands.variant(plan, k, target)
    make = partial(compile_plan, _operator(operator_ir), strategy, plan, target, variant)
    return [keyed_binary(variant.name, _key(origin, strategy, plan), target, make)]


def _key(origin: _Origin, strategy: BaseStrategy, plan: Plan) -> list[str | None]:
    """The origin's key stands for the IR only if that process runs the same code as this one."""
    return [origin.key if origin.fingerprint == fingerprint() else None, *plan_key(strategy, plan)]


@lru_cache(maxsize=4)
def _operator(operator_ir: str) -> tirx.PrimFunc:
    register_operations()
    return tvm.ir.load_json(operator_ir)

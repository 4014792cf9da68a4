"""From a Plan to its binaries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tvm import tirx
from tvm.ir import IRModule, Var

from sdtvm.codegen.backend import compile_elementwise, compile_function, compile_module
from sdtvm.codegen.spgemm import offsets
from sdtvm.codegen.spgemm.kernel import PhaseKernel
from sdtvm.codegen.spgemm.replay import REPLAY_REGISTERS, ReplayKernel
from sdtvm.codegen.transposition import transposition
from sdtvm.errors import CompileError, Error
from sdtvm.imports.fingerprint import fingerprint
from sdtvm.ir.interrupts import deferred_interrupt
from sdtvm.machine.target import Target
from sdtvm.ops import SPGEMM
from sdtvm.ops.entry_wise import is_entry_wise
from sdtvm.ops.gather import gather_rows, gather_values, merge_values
from sdtvm.ops.head_wise import is_head_wise
from sdtvm.passes import await_operands, mark_streams, restore_rows, take_x_last
from sdtvm.plan import Plan
from sdtvm.programs.packing import ROW_LENGTHS
from sdtvm.programs.parts import GATHER
from sdtvm.programs.row_wise import GATHER_ROWS
from sdtvm.programs.spgemm_packing import PHASES
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.runtime.column_major import TRANSPOSE
from sdtvm.strategy import SpgemmStrategy, Strategy
from sdtvm.strategy.heads import lower_heads, register_budget
from sdtvm.strategy.loader import source_key
from sdtvm.strategy.sddmm import lower_sddmm
from sdtvm.task import Computation

STEP_PREFIX = "sdtvm_spgemm_"
"""With a step's name, the symbol of its binary."""
ROW_WISE_HELPERS = {GATHER: gather_values, GATHER_ROWS: gather_rows}
"""The functions that all plans share, by the names of their binaries."""


def lower(func: tirx.PrimFunc, strategy: Strategy, plan: Plan, target: Target, variant: Variant) -> IRModule:
    """The operator `func`, scheduled as the plan says for the variant's operands."""
    if is_head_wise(func):
        return lower_heads(IRModule({"main": func}), strategy.formats(plan), plan, target, variant.vector > 1)
    width = Var("k", "int32") if variant.width is None else variant.width
    if variant.width is None and target.is_gpu:
        width = width // variant.vector * variant.vector  # tells TVM that every vector is aligned
    mod = IRModule({"main": func})
    mod = restore_rows()(mod) if plan.reorder else mod
    if is_entry_wise(func):
        mod = lower_sddmm(mod, strategy.formats(plan), plan, target, width, in_vectors=variant.vector > 1)
    else:
        plan = replace(plan, schedule=replace(plan.schedule, vector=variant.vector))
        mod = strategy.lower(mod, plan, target, width)
    if target.is_gpu:
        is_scattered = plan.reorder and variant.width == 1
        mod = mark_streams(plan.hardware.streams, output=not is_scattered)(mod)
    if plan.reorder and not is_entry_wise(func):
        after_x = func.params[4:]  # before it come the arrays of CSR
        mod = take_x_last(sum(param.name != ROW_LENGTHS for param in after_x))(mod)
    return mod


def compile_named(computation: Computation, strategy: Any, plan: Plan, target: Target, name: str) -> Binary:
    """One of `PlanBinaries`."""
    if computation.operator is SPGEMM:
        return compile_spgemm(strategy, plan, target, computation.dtype, name)
    if name.startswith(TRANSPOSE):
        func = transposition(int(name.removeprefix(TRANSPOSE)), target.is_gpu)
        return compile_function(func, f"sdtvm_{name}", target)
    if name in ROW_WISE_HELPERS:
        return compile_elementwise(ROW_WISE_HELPERS[name](computation.dtype), target)
    return compile_plan(computation.prim_func(), strategy, plan, target, Variant.named(name))


def compile_plan(
    func: tirx.PrimFunc, strategy: Strategy, plan: Plan, target: Target, variant: Variant
) -> Binary:
    symbol = re.sub(r"[^A-Za-z0-9]", "_", f"sdtvm_{strategy.name}")
    with _blamed_on(plan, target):
        mod = lower(func, strategy, plan, target, variant)
        registers = plan.hardware.max_registers
        if is_head_wise(func):
            registers = register_budget(func, plan)
        elif target.is_gpu:
            mod = await_operands({param.name for param in func.params} - {ROW_LENGTHS})(mod)
        return compile_module(mod, symbol, strategy.compiled_for(target), registers)


@contextmanager
def _blamed_on(plan: Plan, target: Target) -> Iterator[None]:
    try:
        with deferred_interrupt():
            yield
    except Error:
        raise
    except Exception as error:  # TVM and a user's strategy raise many kinds
        raise CompileError(f"{plan} did not compile for {target}: {error}") from error


def compile_spgemm(strategy: SpgemmStrategy, plan: Plan, target: Target, dtype: str, name: str) -> Binary:
    """A step of the plan, or a helper that all plans share."""
    if name not in strategy.steps(plan):
        return compile_spgemm_helper(target, dtype, name)
    with _blamed_on(plan, target):
        registers = plan.hardware.max_registers if name in PHASES else REPLAY_REGISTERS[dtype]
        kernel = strategy.lower(name, plan, target, dtype)
        if source_key(strategy) and fingerprint():  # or else equal kernels may yet differ in their code
            return _compile_shared_step(kernel, name, target, registers)
        return _compile_step(kernel, name, target, registers)


def _compile_step(
    kernel: PhaseKernel | ReplayKernel, name: str, target: Target, max_registers: int | None
) -> Binary:
    return compile_function(kernel.prim_func(), STEP_PREFIX + name, target, max_registers)


_compile_shared_step = lru_cache(maxsize=128)(_compile_step)
"""Most plans differ only in their bins, and share their code."""


def spgemm_helpers(target: Target) -> list[str]:
    """The names of the binaries that all plans share."""
    return ["merge_values", "scan", "sum_tiles"] if target.is_gpu else ["merge_values", "scan"]


def compile_spgemm_helper(target: Target, dtype: str, name: str) -> Binary:
    if name == "merge_values":
        return compile_elementwise(merge_values(dtype), target)
    steps = {
        "sum_tiles": offsets.sum_tiles,
        "scan": offsets.scan_tiles if target.is_gpu else offsets.scan_serially,
    }
    return compile_function(steps[name](), f"sdtvm_{name}", target)

"""Telling the measuring process about a task."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tvm.ir import IRModule

from sdtvm.codegen.backend import compile_elementwise, compile_module
from sdtvm.compiler.lowering import compile_spgemm_helper, spgemm_helpers
from sdtvm.machine.target import Target
from sdtvm.matrix import Pattern
from sdtvm.measure.checks import kernels
from sdtvm.measure.checks.dense import CheckSpec
from sdtvm.ops.gather import gather_values
from sdtvm.runtime.binary import Binary
from sdtvm.task import SddmmTask, SpgemmTask, Task

_ANY_CPU = Target("llvm", (("mcpu", "generic"),))


def describe(task: Task, folder: Path) -> str:
    """Write the task's patterns and helper kernels to `folder`, and return the rest of it as JSON."""
    patterns = {"A": task.pattern}
    fields: dict[str, Any] = {"dtype": task.dtype.name, "target": str(task.target), "device": task.device}
    if isinstance(task, SpgemmTask):
        patterns |= {} if task.B is task.pattern else {"B": task.B}
        fields |= {"mode": task.mode, "memory_limit": task.memory_limit}
    else:
        fields |= {"k": task.k, "check": asdict(check_spec(task))}
    helpers = check_helpers(task)
    for name, binary in helpers.items():
        (folder / f"{name}.bin").write_bytes(binary.to_bytes())
    saved = {name: (pattern.shape, _save(pattern, name, folder)) for name, pattern in patterns.items()}
    return json.dumps(fields | {"patterns": saved, "helpers": list(helpers)})


def check_spec(task: Task) -> CheckSpec:
    return CheckSpec(
        task.is_sum_product,
        task.operator.algebra.is_exact(task.working_dtype.name),
        task.allows_tf32,
        hides_errors=task.epilogue is not None or task.dtype != task.working_dtype,
        operand_names=task.operand_names,
        needs_row_lengths=task.operator.reduction is not None,
        is_sddmm=isinstance(task, SddmmTask),
    )


def check_helpers(task: Task) -> dict[str, Binary]:
    """The kernels that the task's checker runs. They serve any pattern and width."""
    return _spgemm_helpers(task) if isinstance(task, SpgemmTask) else _row_wise_helpers(task)


def _save(pattern: Pattern, name: str, folder: Path) -> list[str]:
    arrays = [array for array in ("indptr", "indices", "order") if getattr(pattern, array) is not None]
    for array in arrays:
        np.save(folder / f"{name}_{array}.npy", getattr(pattern, array))
    return arrays


def _row_wise_helpers(task: Task) -> dict[str, Binary]:
    operator, dtype = task.operator, task.dtype.name
    if isinstance(task, SddmmTask):
        bound = kernels.bound_samples(dtype)
    else:
        bound = kernels.bound(operator.algebra, operator.reduction, task.epilogue, dtype)
    helpers = {
        "gather": gather_values(dtype),
        "draw": kernels.draw(dtype),
        "bound": bound,
        "compare": kernels.compare(dtype),
    }
    return {name: compile_elementwise(func, task.target) for name, func in helpers.items()}


def _spgemm_helpers(task: SpgemmTask) -> dict[str, Binary]:
    target, dtype = task.target, task.dtype.name
    operator = IRModule({"main": task.operator.prim_func("float64")})
    return {name: compile_spgemm_helper(target, dtype, name) for name in spgemm_helpers(target)} | {
        "reference": compile_module(operator, "sdtvm_reference", _ANY_CPU if task.remote else Target("llvm")),
        "compare_sparse": compile_elementwise(kernels.compare_sparse(dtype), target),
    }

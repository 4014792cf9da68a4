"""build, plans and tune."""

from __future__ import annotations

from itertools import islice
from numbers import Real
from typing import Any, Literal, overload

from sdtvm.errors import DeviceError, InputError
from sdtvm.kernel import Kernel, SpgemmKernel, kernel_for
from sdtvm.machine import open_device
from sdtvm.ops import Operator
from sdtvm.plan import Plan
from sdtvm.runtime.cpu import Absent
from sdtvm.session import Session
from sdtvm.task import as_count, make_task
from sdtvm.tuning.builder import LocalBuilder
from sdtvm.tuning.planner import valid_plans
from sdtvm.tuning.runner import LocalRunner
from sdtvm.tuning.search import search


@overload
def build(op: Literal["spgemm"], A: Any, *, plan: Plan | None = None, **options: Any) -> SpgemmKernel: ...
@overload
def build(op: Operator | str, A: Any, *, plan: Plan | None = None, **options: Any) -> Kernel: ...
def build(op: Operator | str, A: Any, *, plan: Plan | None = None, **options: Any) -> Kernel | SpgemmKernel:
    """Compile `op` for the sparse matrix `A`, with `plan` or else the best guess. Nothing is measured.

    `op` is "spmv", "spmm", "spgemm" or an Operator. `A` is any SciPy, torch or CuPy sparse matrix, or a
    SparseMatrix; it is copied. The options are the same for `plans` and `tune`:

    target: "cuda -arch=sm_90", "cuda", "llvm", a dict or a TVM Target. By default the GPU, else the CPU.
    k: the width of X to tune for; other widths work too. By default 32 for "spmm", else 1.
    B: for "spgemm", the right operand. By default A.
    mode: for "spgemm", the call to tune for: "whole" for `g()`, the default, or "values" for `g(out=C)`.
    dtype: "float32", "float64", or "float16" or "bfloat16", which are added up in float32 and do not serve
        "spgemm". By default A's; integers and booleans become float32.
    epilogue: what the same launch does to each result: "bias", "relu", "row_scale", a function such as
        `lambda y, bias: T.tanh(y + bias)`, or a list of these. Calls pass its operands by name.
    precision: "tf32" lets plans round float32 to TF32, for tensor cores.
    device: the number of the GPU.
    memory_limit: the most bytes that the packed matrix may take, or for "spgemm" the workspace.
    assume_finite: whether plans may multiply filled-in zeros, so that inf or NaN in X would spread.
    strategy: a name or a list of names, to list only the plans of those strategies.
    reorder: True or False, to list only plans that do, or do not, bring similar rows together.
    deterministic: whether results must repeat bit for bit. By default they must, except for "spgemm".
    """
    return kernel_for(*make_task(op, A, **options), plan)


def plans(op: Operator | str, A: Any, **options: Any) -> list[Plan]:
    """Every valid Plan for the task, best guess first. The options are those of `build`."""
    return list(valid_plans(make_task(op, A, **options)[0]))


def tune(
    op: Operator | str, A: Any, *, max_trials: int = 32, timeout: float | None = None, **options: Any
) -> Session:
    """Check and time the first `max_trials` of `plans(op, A, ...)`, stopping early after `timeout` seconds.

    The options are those of `build`. A candidate that is wrong, crashes or hangs is recorded as failed.
    """
    max_trials = as_count("max_trials", max_trials, least=1, most=1 << 30)
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
        raise InputError(f"timeout must be a number of seconds, or None for no limit; got {timeout!r}")
    task, values = make_task(op, A, **options)
    if isinstance(device := open_device(task.target, task.device), Absent):
        raise DeviceError(f"tuning measures on the target, but {device.reason}")
    with LocalBuilder() as builder, LocalRunner() as runner:
        trials = list(search(task, islice(valid_plans(task), max_trials), builder, runner, timeout))
    return Session(task, values, trials)

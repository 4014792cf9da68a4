"""One task's kernel beside its baselines and its bound, all timed here and now."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Failure, Timings
from sdtvm.baselines.dense_comparison import call_of, own_time, require_agreement, time_baselines
from sdtvm.baselines.fixtures import CpuSddmmFixture, Fixture, SddmmFixture, fixture_for
from sdtvm.baselines.numerics import Numerics
from sdtvm.baselines.spgemm_comparison import (
    first_product_us,
    on_device,
    time_cusparse,
    time_scipy,
    values_us,
)
from sdtvm.errors import DeviceError, Error, Refusal
from sdtvm.errors.text import duration, times
from sdtvm.kernel.recipe import kernel_for
from sdtvm.machine.devices import open_device
from sdtvm.matrix import Pattern
from sdtvm.matrix.canonical import canonical
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.measure.bandwidth_bound import least_bytes, streaming_seconds
from sdtvm.planning.choice import Choice
from sdtvm.planning.choice import choose as choose_plan
from sdtvm.planning.records import calls_to_repay
from sdtvm.runtime.cpu import Absent
from sdtvm.task import SddmmTask, SpgemmTask, Task
from sdtvm.testing.generate import with_values


@dataclass(frozen=True)
class Comparison:
    """Times are in seconds. Every baseline that has one gave the same answer as the kernel."""

    choice: Choice
    seconds: float
    """Of one call, or with `includes_analysis` of the build and the first call."""
    opponents: dict[str, float]
    """Each baseline's time, the fastest first. The name is a key of `bench --json`."""
    default: str | None
    """The baseline that a user gets without choosing."""
    failures: dict[str, str]
    bound_bytes: int
    bound_seconds: float
    """Of a kernel that only streams those bytes."""
    build_seconds: float
    cusparse_version: str | None = None
    """Of the library that was timed, such as "12.9.8". None on the CPU."""
    preprocessing_seconds: dict[str, float] = field(default_factory=dict)
    """What each baseline spent on the matrix before its timed calls."""
    interleaved_speedup: float | None = None
    """On a GPU, with a small kernel between calls, over the baseline that is the best then."""
    includes_analysis: bool = False
    """Whether this is a whole SpGEMM, for which the baselines analyse the matrices in every call."""
    new_values: Comparison | None = None
    """Beside a whole SpGEMM on a GPU: its values alone, in a structure that both sides know."""

    @property
    def best(self) -> str | None:
        return next(iter(self.opponents), None)

    @property
    def speedup(self) -> float | None:
        return self.opponents[self.best] / self.seconds if self.best else None

    @property
    def verdict(self) -> str:
        """The speed-up in words."""
        if not self.best:
            return "unknown, and the answer unchecked: no baseline could run"
        ours = duration(self.seconds) + " to analyse, build and multiply once," * self.includes_analysis
        version = f" (version {self.cusparse_version})" if self.cusparse_version else ""
        theirs = f"{duration(self.opponents[self.best])} for the best baseline, {self.best}{version}"
        clauses = [f"{times(self.speedup or 0)}x: {ours} against {theirs}"]
        if self.interleaved_speedup:
            clauses.append(f"{self.interleaved_speedup:.2f}x with a small kernel between calls")
        if self.new_values:
            clauses.append(f"for new values in a known structure, {self.new_values.verdict}")
        return "; ".join(clauses)

    @property
    def set_up_seconds(self) -> float:
        return self.build_seconds + (self.choice.record.tuning_seconds if self.choice.record else 0)

    @property
    def repaying_calls(self) -> int | None:
        """After which the time saved over the best baseline pays for the longer set-up. None if never."""
        if not self.best:
            return None
        extra = max(self.set_up_seconds - self.preprocessing_seconds.get(self.best, 0), 0)
        return calls_to_repay(extra, self.opponents[self.best] - self.seconds)

    @property
    def figures(self) -> dict[str, Any]:
        """For JSON."""
        own = {name: value for name, value in vars(self).items() if name != "choice"}
        own["new_values"] = self.new_values and self.new_values.figures
        derived = ("best", "speedup", "set_up_seconds", "repaying_calls")
        return own | {name: getattr(self, name) for name in derived}


def require_comparable(task: Task) -> None:
    """Raises Refusal if the task has no baseline on this machine, and DeviceError if torch is missing."""
    if isinstance(task, SpgemmTask):
        if task.mode == "values" and not task.target.is_gpu:
            raise Refusal("SciPy cannot compute a product's values alone")
    elif not (isinstance(task, SddmmTask) or task.is_linear):
        raise Refusal("the baselines compute only the plain product, with no other reduction or epilogue")
    if not (task.pattern.nnz and getattr(task, "B", task.pattern).nnz):
        raise Refusal("the matrix has no entries, so there is nothing to time")
    if task.remote:
        raise Refusal("the task is another machine's, and the baselines are timed on this one")
    if isinstance(device := open_device(task.target, task.device), Absent):
        raise Refusal(f"{task.target} cannot be timed here (" + device.reason + ")")
    if task.device:
        raise Refusal(f"the baselines run on GPU 0, not {task.device}; choose it with CUDA_VISIBLE_DEVICES")
    if task.target.is_gpu:
        _require_torch()


def _require_torch() -> None:
    remedy = "install a CUDA build of it with `pip install torch`"
    try:
        torch = import_module("torch")
    except (ImportError, OSError) as error:
        raise DeviceError(f"timing cuSPARSE needs torch, which does not load ({error}); {remedy}") from error
    if not torch.cuda.is_available():
        raise DeviceError(f"timing cuSPARSE needs torch, and torch {torch.__version__} sees no GPU; {remedy}")


def compare(task: Task, choose: Callable[[], Choice]) -> Comparison:
    """Build the plan that `choose` gives, and time it. Choosing counts as part of the build.

    All get the pattern sorted and merged, as cuSPARSE needs it, and random values: a file's own may be all
    ones, which hides a misplaced entry, or may overflow.
    """
    require_comparable(task)
    start = time.perf_counter()
    choice = choose()
    choosing_seconds, timings = time.perf_counter() - start, Timings()
    try:
        time_task = _time_sparse if isinstance(task, SpgemmTask) else _time_dense
        microseconds, build_seconds, nbytes = time_task(task, choice, timings)
    except Error:
        raise
    except RuntimeError as error:  # from torch or cuSPARSE, most often for want of memory
        raise DeviceError(f"cannot time the baselines: {Failure.of('', error).reason}") from error
    prefix = "cuSPARSE " if task.target.is_gpu else ""
    ranked = sorted(timings.opponents.items(), key=lambda item: item[1])
    is_whole, new_values = isinstance(task, SpgemmTask) and task.mode == "whole", None
    if isinstance(task, SpgemmTask) and is_whole and task.target.is_gpu:
        values_task = replace(task, mode="values")
        new_values = compare(values_task, partial(choose_plan, values_task))
    best_interleaved = min(timings.opponents_interleaved.values(), default=None)
    return Comparison(
        choice,
        seconds=microseconds / 1e6,
        opponents={prefix + name: theirs / 1e6 for name, theirs in ranked},
        default=prefix + timings.default if timings.default else None,
        failures={prefix + name: reason for name, reason in timings.failures.items()},
        bound_bytes=nbytes,
        bound_seconds=streaming_seconds(open_device(task.target), task.target, nbytes),
        build_seconds=choosing_seconds + build_seconds,
        cusparse_version=import_module("sdtvm.baselines.cusparse").version() if task.target.is_gpu else None,
        preprocessing_seconds={prefix + name: own for name, own in timings.preprocessing_seconds.items()},
        interleaved_speedup=best_interleaved
        and timings.interleaved
        and best_interleaved / timings.interleaved,
        includes_analysis=is_whole,
        new_values=new_values,
    )


def _time_dense(task: Task, choice: Choice, timings: Timings) -> tuple[float, float, int]:
    """Fill in the timings. Returns the kernel's microseconds, the seconds of its build, and its bytes."""
    task = replace(task, pattern=canonical(task.pattern).pattern)
    A = _with_random_values(task.pattern, task.dtype)
    kernel, build_seconds = _timed_build(task, A.data.astype(task.dtype, copy=False), choice)
    fixture = _fixture(task, A)
    X, Y, baselines = fixture.operands(task.k)
    shape = Y.shape
    if Y.ndim not in task.operator.ranks and not isinstance(task, SddmmTask):
        X, Y = X[:, None], Y[:, None]  # SpMM at k=1, where the baselines take vectors
    product: Any = call_of(kernel, X, None)()
    fixture.time(call := call_of(kernel, X, Y))  # the device has idled through the build, so this one is off
    microseconds = own_time(kernel, X, Y, product, fixture)
    if task.target.is_gpu:
        timings.interleaved = timing.interleaved_us(call, microseconds)
    time_baselines(timings, baselines, product.reshape(shape), fixture)
    require_agreement(timings, "this matrix")
    return microseconds, build_seconds, least_bytes(task)


def _time_sparse(task: Any, choice: Choice, timings: Timings) -> tuple[float, float, int]:
    """As `_time_dense`, for a SpgemmTask."""
    is_square = task.B is task.pattern
    task = replace(task, pattern=task.product.A.pattern, B=task.product.B.pattern)
    A = _with_random_values(task.pattern, task.dtype)
    B = A if is_square else _with_random_values(task.B, task.dtype)
    kernel, build_seconds = _timed_build(task, (A.data, None if is_square else B.data), choice)
    if task.mode == "values":
        C = kernel()
        values_us(kernel, C)  # which is off, as above
        microseconds = values_us(kernel, C)
        timings.interleaved = timing.interleaved_us(partial(kernel, out=C), microseconds)
    else:
        microseconds = first_product_us(
            task, *on_device(A, B, task.target), (lambda _: choice) if choice.record else choose_plan
        )
        C = kernel()  # only now, so that two products are never held together
    if task.target.is_gpu:
        time_cusparse(timings, task.mode, A, B, C)
    else:
        time_scipy(timings, A, B, C)
    return microseconds, build_seconds, least_bytes(task, C.nnz)


def _timed_build(task: Task, values: Any, choice: Choice) -> tuple[Any, float]:
    start = time.perf_counter()
    kernel = kernel_for(task, values, choice)
    return kernel, time.perf_counter() - start


def _with_random_values(pattern: Pattern, dtype: np.dtype) -> csr_array:
    A = Numerics(dtype.name).matrix(with_values(pattern.indptr, pattern.indices, pattern.cols))
    return A.astype(working_dtype(dtype), copy=False)


def _fixture(task: Task, A: csr_array) -> Fixture:
    numerics = Numerics(task.dtype.name, "tf32" if task.allows_tf32 else None)
    if not isinstance(task, SddmmTask):
        return fixture_for(A, numerics, task.target)
    return SddmmFixture(A, numerics, is_weights=False) if task.target.is_gpu else CpuSddmmFixture(A, numerics)

"""One sparse product of the benchmark: tune both calls, check them, and time them beside the opponents."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import sdtvm
from benchmarks import cpu_opponents, timing
from benchmarks.opponent import Failure, Opponent
from sdtvm.kernel import kernel_for
from sdtvm.session import Session
from sdtvm.target import Target
from sdtvm.task import make_task
from sdtvm.tuning.choice import Choice
from sdtvm.tuning.parts import Builder, Runner
from sdtvm.tuning.planner import first_plan
from sdtvm.tuning.tuner import Budget, Tuner

_AGREEMENT = 1e-3  # of the largest element: far above float32's rounding, far below a wrong row


@dataclass
class Call:
    """The whole product, or its values alone. Times are in microseconds unless their names say otherwise."""

    plan: str
    tuned: float
    untuned: float
    deterministic: float
    """Untuned."""
    tune_seconds: float
    build_seconds: float
    trials: list[tuple[str, float | str | None]]
    workspace_bytes: int
    peak_bytes: int = 0
    """A, B, C and everything else on the device."""
    opponents: dict[str, float] = field(default_factory=dict)
    opponents_peak_bytes: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    default: str = ""
    cold: float | None = None
    opponents_cold: dict[str, float] = field(default_factory=dict)
    python_call: float | None = None

    @property
    def best(self) -> str:
        return min(self.opponents, key=self.opponents.__getitem__)


@dataclass
class ProductResult:
    matrix: str
    products: int = 0
    entries: int = 0
    calls: dict[str, Call] = field(default_factory=dict)
    with_set_up: float = 0.0
    """From SciPy matrices on the host to a finished C, with the binaries at hand."""
    refusal: str = ""


class ProductContest:
    def __init__(self, target: Target, builder: Builder, runner: Runner, max_trials: int) -> None:
        self.target, self.builder, self.runner, self.max_trials = target, builder, runner, max_trials

    def run(self, name: str, A: csr_array) -> ProductResult:
        B = A if A.shape[0] == A.shape[1] else csr_array(A.T)
        start = time.perf_counter()
        try:
            entries = sdtvm.build("spgemm", A, B=B, target=self.target)().nnz
        except (sdtvm.Refusal, sdtvm.DeviceError) as refusal:
            return ProductResult(name, refusal=f"{refusal} (after {time.perf_counter() - start:.2f} s)")
        result = ProductResult(name, int(np.diff(B.indptr)[A.indices].sum(dtype=np.int64)), entries)
        for mode in ("whole", "values") if self.target.is_gpu else ("whole",):
            call, tuned = self._tune(*make_task("spgemm", A, B=B, target=self.target, mode=mode))
            C = tuned()
            call.peak_bytes = tuned.nbytes + tuned.workspace_bytes + C.nbytes
            (_face_cusparse if self.target.is_gpu else _face_scipy)(call, mode, A, B, C)
            result.calls[mode] = call
            if mode == "values":
                call.cold = timing.cold_us(partial(tuned, out=C))
                call.python_call = timing.call_us(
                    partial(tuned, out=C), calls=int(min(200, 1 + 5000 / call.tuned))
                )
            else:
                result.with_set_up = self._with_set_up(A, B, tuned.plan)
        return result

    def _tune(self, task: Any, values: Any) -> tuple[Call, sdtvm.SpgemmKernel]:
        start = time.perf_counter()
        session = Session(task, values)
        Tuner(self.builder, self.runner).run([session], Budget(self.max_trials))
        tuned_at = time.perf_counter()
        kernels = {session.best: (tuned := session.build())}
        built_at = time.perf_counter()
        compared = session.best, first_plan(task), first_plan(replace(task, deterministic=True))
        kernels |= {
            plan: kernel_for(task, values, Choice.given(task, plan)) for plan in {*compared} - {*kernels}
        }
        best, untuned, deterministic = (self._time(kernels[plan], task.mode) for plan in compared)
        C = tuned()
        if not all(_agrees(C, *_arrays(kernel())) for kernel in kernels.values()):
            raise RuntimeError("two of sdtvm's plans disagree")
        trials = [(t.plan.to_json(), t.seconds * 1e6 if t.seconds else t.error) for t in session.trials]
        seconds = tuned_at - start, built_at - tuned_at
        return Call(
            session.best.to_json(), best, untuned, deterministic, *seconds, trials, tuned.workspace_bytes
        ), tuned

    def _time(self, kernel: sdtvm.SpgemmKernel, mode: str) -> float:
        if mode == "values":
            C = kernel()
            return timing.graph_us(lambda: kernel(out=C))
        return timing.whole_us(kernel) if self.target.is_gpu else _cpu_us(kernel)

    def _with_set_up(self, A: csr_array, B: csr_array, plan: sdtvm.Plan) -> float:
        start = time.perf_counter()
        C = sdtvm.build("spgemm", A, B=B, target=self.target, plan=plan)()
        C._lease.device.synchronize()
        return (time.perf_counter() - start) * 1e6


def _cpu_us(run: timing.Run) -> float:
    cpu_opponents.wait_until_idle()
    return timing.cpu_us(run)


def _face_scipy(call: Call, mode: str, A: csr_array, B: csr_array, C: sdtvm.SparseMatrix) -> None:
    def multiply() -> csr_array:
        product = A @ B
        product.sort_indices()
        return product

    call.opponents["SciPy"] = _cpu_us(multiply)
    # SciPy drops entries that cancel, so the two are compared as matrices.
    if not abs(multiply() - C.to_scipy()).max() <= _AGREEMENT * abs(C.data).max(initial=0):
        raise RuntimeError("sdtvm and SciPy disagree")


def _face_cusparse(call: Call, mode: str, A: csr_array, B: csr_array, C: sdtvm.SparseMatrix) -> None:
    import torch

    from benchmarks import cusparse, cusparse_spgemm

    held_before = torch.cuda.memory_allocated()
    left = cusparse.DeviceMatrix(A)
    right = left if B is A else cusparse.DeviceMatrix(B)
    contenders: Callable[..., Any] = cusparse_spgemm.whole if mode == "whole" else cusparse_spgemm.values_only
    opponents: Iterator[Opponent | Failure]
    with closing(contenders(left, right)) as opponents:
        for opponent in opponents:
            if isinstance(opponent, Failure):
                call.failures[opponent.name] = opponent.reason
                continue
            call.opponents_peak_bytes[opponent.name] = torch.cuda.max_memory_allocated() - held_before
            if mode == "values":
                call.opponents[opponent.name] = timing.graph_us(opponent.run)
                call.opponents_cold[opponent.name] = timing.cold_us(opponent.run)
            else:
                call.opponents[opponent.name] = timing.whole_us(opponent.run)
            if opponent.default:
                call.default = opponent.name
            if not _agrees(C, *opponent.result()):
                raise RuntimeError(f"sdtvm and {opponent.name} disagree")


def _arrays(C: sdtvm.SparseMatrix) -> list[Any]:
    """As NumPy's on the CPU, and as torch's on a GPU."""
    arrays = [C.indptr, C.indices, C.data]
    return arrays if isinstance(C.data, np.ndarray) else list(map(import_module("torch").from_dlpack, arrays))


def _agrees(C: sdtvm.SparseMatrix, indptr: Any, indices: Any, data: Any) -> bool:
    own_indptr, own_indices, own_data = _arrays(C)
    if len(indices) != C.nnz or not ((own_indptr == indptr).all() and (own_indices == indices).all()):
        return False
    return not C.nnz or bool(abs(own_data - data).max() <= _AGREEMENT * abs(data).max())

"""The check of a proposal's kernel, which may be wrong in ways that no built-in pass can be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from sdtvm.compiler.jobs import Operands
from sdtvm.compiler.machine_code import global_variables
from sdtvm.kernel.values import read_values
from sdtvm.matrix.dtypes import FP8
from sdtvm.measure.checks.dense import Case, CheckSpec, DenseChecker
from sdtvm.measure.checks.guards import POISON, WrongAnswer
from sdtvm.measure.checks.sparse import Reference, SparseChecker
from sdtvm.measure.checks.write_guards import WriteGuardedDevice
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Memory
from sdtvm.runtime.executor import Executor
from sdtvm.task import SpgemmTask, Task

_REPEATS = 3
_SCALINGS = (-0.5, 2.0), (-0.5, 0.0), (1.0, 1.0)  # a kernel may have a shortcut for alpha=1 or for beta=0
_UNDRAWN = 4  # a small integer that no drawn one equals


class Claims(NamedTuple):
    """What a strategy says of its plan."""

    is_deterministic: bool
    needs_finite: bool


class StrictDenseChecker(DenseChecker):
    """Every run has new operands, at the addresses of the old ones."""

    device: WriteGuardedDevice

    def __init__(
        self,
        device: WriteGuardedDevice,
        task: Task,
        spec: CheckSpec,
        helpers: Mapping[str, Binary],
        operands: Operands,
    ) -> None:
        self._misalignment = 0 if operands.is_aligned else task.result_dtype.itemsize
        super().__init__(device, replace(task, k=operands.width), spec, helpers)
        self._random, integers = np.random.default_rng(), self.cases[0]
        scaled = self._case("", (integers.X, integers.values), True, beta=1.0)
        self.cases[-1:-1] = (  # they share their bounds' memory, which `_try` fills anew
            replace(scaled, name=f"integers with alpha={alpha:g} and beta={beta:g}", alpha=alpha, beta=beta)
            for alpha, beta in _SCALINGS
        )
        if task.dtype.kind == "c":
            name = "the conjugate matrix, with alpha=2j and beta=-1j"
            self.cases.insert(-1, replace(scaled, name=name, alpha=2j, beta=-1j, imag_sign=-1.0))
        device.protect(self._operands)

    def check_strictly(self, executor: Executor, claims: Claims) -> None:
        """The last case's values stay loaded, as after `check`."""
        integers, spec = self.cases[0], self.spec
        self._try_equal_values(executor)
        for case in self.cases:
            self._try_afresh(executor, case)
        self._try_on_old_results(executor, integers)
        if spec.is_sum_product and not claims.needs_finite:  # padding that is multiplied gives NaN
            self._redraw(integers.values, whole=True, signed=False)
            if self.dtype.name == FP8:  # it has no inf, and NaN everywhere would prove nothing
                self._try_on_constant(
                    executor, replace(integers, name="NaN in X's first row"), np.nan, rows=1
                )
            else:
                self._try_on_constant(
                    executor, replace(integers, name="positive values and an X of inf"), np.inf
                )
        if spec.is_sum_product and not (spec.hides_errors or spec.allows_tf32):
            tiny = float(ml_dtypes.finfo(self.dtype).smallest_subnormal)
            self._try_on_constant(executor, replace(integers, name="an X of denormals"), tiny)
        self._try_afresh(executor, self.cases[-1])
        if claims.is_deterministic:
            _require_repeats(self.device, self.Y, lambda: self.run(executor, 0))
        self.device.require_constants_unchanged()

    def _allocate(self, count: int) -> Memory:
        return self.device.allocate(count * self.dtype.itemsize, self._misalignment)

    def _try_afresh(self, executor: Executor, case: Case) -> None:
        for memory in (case.X, case.values):
            self._redraw(memory, case.is_whole, self.spec.is_sum_product)
        self.poison()
        self._try(executor, case)

    def _try_on_old_results(self, executor: Executor, case: Case) -> None:
        """Y keeps the last result, and as little changes as would be enough for a cache to go stale."""
        self._try_afresh(executor, case)
        for name, memory in (("X", case.X), ("A's values", case.values)):
            self._redraw(memory, True, self.spec.is_sum_product)
            self._try(executor, replace(case, name=f"a further call with new {name}"))
        if self._pattern.nnz:
            entry, column = self._random.integers([self._pattern.nnz, self.k])
            element = int(self._pattern.indices[entry]) * self.k + int(column)
            for name, memory, place in (("X", case.X, element), ("A", case.values, int(entry))):
                size = self.dtype.itemsize
                self.device.write(
                    Memory(memory.address + place * size, size), np.full(1, _UNDRAWN, self.dtype)
                )
                self._try(executor, replace(case, name=f"a further call with one new element of {name}"))

    def _try_on_constant(
        self, executor: Executor, case: Case, number: float, rows: int | None = None
    ) -> None:
        constant = np.full(case.X.nbytes // self.dtype.itemsize, number, self.dtype)[: rows and rows * self.k]
        self.device.write(Memory(case.X.address, constant.nbytes), constant)
        self.poison()
        self._try(executor, case)
        self._redraw(case.X, case.is_whole, signed=True)  # for later checks, which expect integers

    def _try(self, executor: Executor, case: Case) -> None:
        before = self.device.checksum(self._settle(case).X)
        try:
            super()._try(executor, case)
        finally:  # these faults explain a wrong result better than the result does
            self.device.require_in_bounds(self.outputs | {case.X: "X"})
            if self.device.checksum(case.X) != before:
                raise WrongAnswer("it changes its input X")
            if read_values(executor).tobytes() != self.device.download(case.values, self.dtype).tobytes():
                raise WrongAnswer("it changes A's values, or its packing does not hold each entry")


class StrictSparseChecker(SparseChecker):
    device: WriteGuardedDevice

    def __init__(
        self, device: WriteGuardedDevice, task: SpgemmTask, spec: CheckSpec, helpers: Mapping[str, Binary]
    ) -> None:
        super().__init__(device, task, spec, helpers)
        self._task, self._operator = task, Reference(task.pattern, task.B, task.dtype, helpers["reference"])

    def check_strictly(self, executor: Executor, claims: Claims) -> None:
        try:
            self._try_afresh(executor, claims.is_deterministic)
        finally:
            self.device.require_in_bounds(self.outputs)
            self.device.require_constants_unchanged()

    def _try_afresh(self, executor: Executor, is_deterministic: bool) -> None:
        self._cases.clear()
        self._cases += self._draw_cases(self._task, self._operator)
        self.check(executor)
        for case in self._cases:  # C keeps the last result
            self._load(executor, case)
            for _ in range(2):  # the second call would meet values that the first has changed
                self.run_values(executor, 0)
                self._check_entries(case, f"on a further call with {case.name}, ")
        if is_deterministic:
            _require_repeats(self.device, self._C.values, lambda: self.run_whole(executor, 0))


def require_no_globals(binaries: Iterable[Binary]) -> None:
    """Calls on two streams or threads would race on them, which no run here would show."""
    if names := next(filter(None, map(global_variables, binaries)), None):
        raise WrongAnswer(
            f"it has global variables ({', '.join(names)}), which overlapping calls would share; "
            "make a table const in C, or __constant__ in CUDA"
        )


def _require_repeats(device: WriteGuardedDevice, result: Memory, run: Callable[[], None]) -> None:
    first = device.checksum(result)
    for _ in range(_REPEATS):
        device.fill(result, POISON)
        run()
        if device.checksum(result) != first:
            raise WrongAnswer("the same call gives other bits when it is repeated")

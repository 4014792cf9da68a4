"""The check that every candidate with a dense result passes before its time counts."""

from __future__ import annotations

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from sdtvm.matrix.dtypes import working_dtype
from sdtvm.measure.checks.guards import POISON, GuardedDevice, WrongAnswer
from sdtvm.programs.packing import MAPPED, UNIFORM
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.broadcast import runs_down
from sdtvm.runtime.device import BoundLaunch, Memory
from sdtvm.runtime.executor import Executor
from sdtvm.task import AttentionTask, Task

# Rounding in any order of a sum of zero-mean terms stays under 3 eps of their magnitudes; TF32 is 8192 eps.
ALLOWED_EPS = 16
_UNIFORM_BYTE = 0x3F  # every byte of an ordinary positive number, in any dtype
_TF32_ROUNDING = 2.0**-10  # of a product, both of whose factors are rounded to 11 bits


@dataclass(frozen=True)
class CheckSpec:
    """What the operator allows the check to assume."""

    is_sum_product: bool
    is_exact: bool
    """Whether it maps small integers to integers without rounding."""
    allows_tf32: bool
    hides_errors: bool
    """Whether rounding to half precision, or an epilogue, could hide a small error in a large total."""

    @staticmethod
    def of(task: Task) -> CheckSpec:
        is_exact = not isinstance(task, AttentionTask) and task.operator.algebra.is_exact(
            task.working_dtype.name
        )
        hides_errors = task.epilogue is not None or task.result_dtype != task.working_dtype
        return CheckSpec(task.is_sum_product, is_exact, task.allows_tf32, hides_errors)


@dataclass(frozen=True)
class Case:
    name: str
    X: Memory
    values: Memory
    low: Memory
    high: Memory
    start: Memory
    """What Y holds before a call whose beta is not 0. The call then all but cancels it."""
    is_whole: bool
    alpha: complex = 1.0
    beta: complex = 0.0
    is_uniform: bool = False
    """Whether its values are equal, and the kernel is told so."""
    imag_sign: float = 1.0


class IntervalChecker(ABC):
    """Holds sets of operands on the device, with the bounds of their right answers."""

    run_waits = False
    """Whether `run` has finished when it returns, and so cannot be captured."""

    cases: list[Case]

    def __init__(
        self, device: GuardedDevice, task: Task, spec: CheckSpec, helpers: Mapping[str, Binary]
    ) -> None:
        self.device, self.dtype, self.k, self.spec, self._helpers = device, task.dtype, task.k, spec, helpers
        self._pattern, self._result_dtype = task.pattern, task.result_dtype
        self._parts = 2 if task.dtype.kind == "c" else 1  # of a number; they are drawn and compared as reals
        self._elements = self._sizes()[1]
        self.Y, self._wrong = self._allocate_results(self._elements), device.allocate(8)
        self.outputs = {self.Y: "Y"}

    @abstractmethod
    def check(self, executor: Executor) -> None:
        """Raise WrongAnswer unless every case comes out right."""

    @abstractmethod
    def _run(self, executor: Executor, case: Case, stream: int) -> None: ...

    def _sizes(self) -> tuple[int, int]:
        """The elements of X and of Y."""
        return self._pattern.cols * self.k, self._pattern.rows * self.k

    def _element_name(self, place: int) -> str:
        return "Y[{}, {}]".format(*divmod(place, self.k))

    def _bind_bound(self, **named: int) -> BoundLaunch:
        """The kernel that works out the bounds, on the pattern as CSR."""
        pattern, (indptr, indices, order) = self._pattern, self._pattern.vectors
        csr = {"indptr": indptr, "indices": indices, "order": indptr[:1] if order is None else order}
        self._csr = {name: self.device.upload(vector) for name, vector in csr.items()}
        named |= {name: memory.address for name, memory in self._csr.items()}
        named |= {"ordered": int(order is not None), "k": self.k, "rows": pattern.rows, "cols": pattern.cols}
        return self.device.bind_elementwise(self._helpers["bound"], named, self._elements, 0)

    def poison(self) -> None:
        self.device.fill(self.Y, POISON)

    def run(self, executor: Executor, stream: int) -> None:
        """Queue the last case again."""
        self._run(executor, self.cases[-1], stream)

    def check_again(self) -> None:
        """Check what `run` left: a kernel must not go wrong by being repeated."""
        self._compare(self.cases[-1], "repeated calls")

    def _compare(self, case: Case, occasion: str) -> None:
        self.device.fill(self._wrong, 0)
        compare = self.device.bind_elementwise(self._helpers["compare"], {}, self._elements * self._parts, 0)
        compare(case.low.address, case.high.address, self.Y.address, self._wrong.address)
        self.device.synchronize()
        if place := int(self.device.download(self._wrong, np.int64)[0]):
            place = (place - 1) // self._parts
            got, low, high = (self._element(memory, place) for memory in (self.Y, case.low, case.high))
            expected = low if low == high else f"between {low} and {high}"
            raise WrongAnswer(f"on {occasion}, {self._element_name(place)} is {got} and should be {expected}")

    def _element(self, memory: Memory, place: int) -> complex:
        size = self._result_dtype.itemsize
        return self.device.download(Memory(memory.address + place * size, size), self._result_dtype).item()

    def _allocate_results(self, count: int) -> Memory:
        return self._allocate(count * self._result_dtype.itemsize // self.dtype.itemsize)

    def _allocate(self, count: int) -> Memory:
        return self.device.allocate(count * self.dtype.itemsize)

    def _draw(self, count: int, whole: bool, signed: bool) -> Memory:
        return self._redraw(self._allocate(count), whole, signed)

    def _redraw(self, memory: Memory, whole: bool, signed: bool) -> Memory:
        draw = self.device.bind_elementwise(
            self._helpers["draw"], {}, memory.nbytes // self.dtype.itemsize * self._parts, 0
        )
        draw(memory.address, secrets.randbits(60), int(whole), int(signed))
        return memory


class DenseChecker(IntervalChecker):
    """For a row-wise operator.

    Small integers must match exactly, which finds one dropped entry in a huge row. Random reals must
    match a float64 reference to rounding, which finds lowered precision. Where the store could hide
    a small error, the integers run once more with beta=1, on a Y that cancels the totals.
    """

    def __init__(
        self, device: GuardedDevice, task: Task, spec: CheckSpec, helpers: Mapping[str, Binary]
    ) -> None:
        super().__init__(device, task, spec, helpers)
        pattern, k, x_elements = task.pattern, task.k, self._sizes()[0]
        span = max(pattern.rows, k)
        self._operands = self._allocate_results(count := span * len(task.operand_names))
        if count:
            draw = device.bind_elementwise(helpers["draw_operands"], {}, count * self._parts, 0)
            draw(self._operands.address, secrets.randbits(60), 1, 0)
        self._extras = [
            argument
            for number, name in enumerate(task.operand_names)
            for argument in (
                self._operands.address + number * span * task.result_dtype.itemsize,
                *((1, 0) if runs_down(name) or k == 1 else (0, 1)),
            )
        ]
        self._bound = self._bind_bound(operands=self._operands.address, span=span)

        # Positive numbers keep a user's logarithm or root defined.
        integers, reals = (
            [self._draw(count, whole, spec.is_sum_product) for count in (x_elements, pattern.nnz)]
            for whole in (True, False)
        )
        self.cases = [self._case("small integers", integers, True), self._case("random reals", reals, False)]
        if spec.hides_errors:
            self.cases.insert(1, self._case("cancelled integers", integers, True, beta=1.0))
        device.synchronize()

    def _extras_of(self, case: Case) -> Sequence[float]:
        return [case.imag_sign] * (self._parts - 1) + self._extras

    def _case(
        self, name: str, operands: Sequence[Memory], is_whole: bool, alpha: float = 1.0, beta: float = 0.0
    ) -> Case:
        X, values = operands
        low, high, start = (
            self._allocate_results(self._elements * is_used) for is_used in (True, True, beta != 0)
        )
        return self._settle(Case(name, X, values, low, high, start, is_whole, alpha, beta))

    def _settle(self, case: Case) -> Case:
        """Queue the working out of the case's bounds, from what its operands hold now."""
        spec, eps = self.spec, float(np.finfo(working_dtype(self.dtype)).eps)
        rounding = ALLOWED_EPS * eps
        # A user's terms need not cancel or be well-conditioned, so their errors may grow with the row.
        slack = (
            (rounding + _TF32_ROUNDING * spec.allows_tf32, 0.0) if spec.is_sum_product else (0.0, rounding)
        )
        exact_below = math.inf if spec.is_sum_product else 1 / eps if spec.is_exact else 0.0
        addresses = (memory.address for memory in (case.low, case.high, case.start, case.X, case.values))
        self._bound(
            *addresses, *slack, exact_below if case.is_whole else 0.0, *self._scalars(case), case.imag_sign
        )
        return case

    def _scalars(self, case: Case) -> list[float]:
        return [part for own in (case.alpha, case.beta) for part in (own.real, own.imag)[: self._parts]]

    def check(self, executor: Executor) -> None:
        """The last case's values stay loaded."""
        self._try_equal_values(executor)
        for case in self.cases:
            self.poison()
            self._try(executor, case)

    def _try_equal_values(self, executor: Executor) -> None:
        """A kernel that skips them has other code for that."""
        if UNIFORM in executor.program.arguments:
            self.poison()
            self._try(executor, self._settle(self._equal_values))

    @cached_property
    def _equal_values(self) -> Case:
        self.device.fill(values := self._allocate(self._pattern.nnz), _UNIFORM_BYTE)
        return replace(self._case("equal values", (self.cases[-1].X, values), False), is_uniform=True)

    def _try(self, executor: Executor, case: Case) -> None:
        if case.beta:
            unmapped = {"value_map": 0, MAPPED: 0}
            words = self.Y.nbytes // self.dtype.itemsize
            copy = self.device.bind_elementwise(self._helpers["gather"], unmapped, words, 0)
            copy(case.start.address, self.Y.address)
        executor.run("update", [case.values.address])
        if case.is_uniform:
            size, position = self.dtype.itemsize, cast(int, executor.program.arguments[UNIFORM])
            self.device.synchronize()  # a fill does not wait for the update
            self.device.fill(Memory(executor.memory["values"].address + position * size, size), _UNIFORM_BYTE)
        self._run(executor, case, 0)
        self._compare(case, case.name)

    def _run(self, executor: Executor, case: Case, stream: int) -> None:
        arguments = case.X.address, self.Y.address, *self._scalars(case), *self._extras_of(case)
        executor.run("run", arguments, (self.k,), stream)


class SddmmChecker(DenseChecker):
    """A case's X holds V, and after it U."""

    def _sizes(self) -> tuple[int, int]:
        return sum(self._pattern.shape) * self.k, self._pattern.nnz

    def _extras_of(self, case: Case) -> Sequence[int]:
        return [case.X.address + self._pattern.cols * self.k * self.dtype.itemsize]

    def _element_name(self, place: int) -> str:
        return f"the result of entry {place}"

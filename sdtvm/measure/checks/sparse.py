"""The check that every candidate for a sparse product passes before its time counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.matrix import Pattern
from sdtvm.matrix.dtypes import wide_dtype
from sdtvm.measure.checks.dense import ALLOWED_EPS, CheckSpec
from sdtvm.measure.checks.guards import POISON, GuardedDevice, WrongAnswer
from sdtvm.programs.spgemm import require_countable
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.device import Memory
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.pool import CsrMemory
from sdtvm.task import SpgemmTask
from sdtvm.testing.awkward import fractions, whole_numbers

_MOST_MARKS = 1 << 27  # over all threads of the reference: a gigabyte
_FAULTS = (
    "are not in ascending order",
    "lack column {column}",
    "have {got} in column {column}, not {expected}",
)


class Reference:
    """The operator itself, on the CPU in double precision, on the caller's unsorted and repeated entries."""

    def __init__(self, A: Pattern, B: Pattern, dtype: np.dtype, operator: Binary) -> None:
        self._A, self._B, self._dtype, cpu = A, B, dtype, Cpu()
        # The operator keeps a mark for each column, so very many are renumbered.
        self._used = np.unique(B.indices) if B.cols > B.nnz else None
        b_indices = B.indices if self._used is None else np.searchsorted(self._used, B.indices)
        cols = B.cols if self._used is None else len(self._used)
        threads = max(min(cpu.threads, _MOST_MARKS // max(cols, 1)), 1)
        self._arrays = {"a_indptr": A.indptr, "a_indices": A.indices, "b_indptr": B.indptr}
        self._arrays["b_indices"] = b_indices.astype(np.int32, copy=False)
        self._arrays |= {name: np.empty(threads * cols, np.int32) for name in ("last_row", "place")}
        arguments = {name: array.ctypes.data for name, array in self._arrays.items()}
        self._launch = cpu.bind(
            operator, arguments | {"rows": A.rows, "cols": cols, "threads": threads}, (1, 1), 0
        )

    def count(self) -> NDArray[np.int64]:
        """C's row pointers."""
        counts = np.zeros(self._A.rows + 1, np.int32)
        self._arrays["last_row"].fill(-1)
        self._launch(counts.ctypes.data, 0, 0, 0, 0, 0)
        return np.cumsum(counts, dtype=np.int64)

    def multiply(self, indptr: NDArray[np.int32], a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
        """C's columns and values, for values in the caller's order. A row's columns are not sorted."""
        a, b = (
            (values if pattern.order is None else values[pattern.order]).astype(wide_dtype(self._dtype))
            for pattern, values in ((self._A, a), (self._B, b))
        )
        indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], a.dtype)
        self._arrays["last_row"].fill(-1)
        self._launch(*(array.ctypes.data for array in (indptr, indices, values, a, b)), 1)
        return indices if self._used is None else self._used[indices], values


@dataclass(frozen=True)
class _Case:
    name: str
    a: Memory
    b: Memory
    expected: Memory
    magnitudes: Memory
    slack: float
    """Of each entry's magnitude: the sum of its products' absolute values."""


class SparseChecker:
    """Holds two sets of values on the device with their products, and the memory of one result.

    Each phase is checked before the next runs, since wrong row pointers would send it out of bounds.
    """

    def __init__(
        self, device: GuardedDevice, task: SpgemmTask, spec: CheckSpec, helpers: Mapping[str, Binary]
    ) -> None:
        self.device, self._dtype, self._compare = device, task.dtype, helpers["compare_sparse"]
        self.run_waits = task.mode == "whole"
        reference = Reference(task.pattern, task.B, task.dtype, helpers["reference"])
        indptr = reference.count()
        self.entries = int(indptr[-1])
        require_countable(self.entries, task.dtype)
        self._indptr = indptr.astype(np.int32)
        sizes = self._indptr.nbytes, 4 * self.entries, task.dtype.itemsize * self.entries
        needed = sum(sizes) + (4 + 3 * wide_dtype(task.dtype).itemsize) * self.entries
        free = min(device.free_bytes(), Cpu().free_bytes())
        if needed > free:
            raise MemoryError(
                f"the product has {self.entries:,} entries, and checking them takes {needed:,} bytes of "
                f"{free:,} free; tune a slice of A's rows, and build the whole with its plan"
            )
        self._C, self._wrong = CsrMemory(*map(device.allocate, sizes)), device.allocate(8)
        self.outputs = dict(zip(self._C, ("C.indptr", "C.indices", "C.data"), strict=True))
        self._cases = list(self._draw_cases(task, reference))

    def check(self, executor: Executor) -> None:
        """Raise WrongAnswer unless both cases come out right. The last case's values stay loaded."""
        for memory in self._C:
            self.device.fill(memory, POISON)
        self._counted = executor.run("count", [self._C.indptr.address])
        self._check_count()
        executor.run("columns", self._C.addresses)
        self._check_entries(None, "after the columns step, ")
        for case in self._cases:
            self.poison()
            self._load(executor, case)
            self.run_values(executor, 0)
            self._check_entries(case, f"on {case.name}, ")

    def poison(self) -> None:
        self.device.fill(self._C.values, POISON)

    def _load(self, executor: Executor, case: _Case) -> None:
        executor.run("update_a", [case.a.address])
        executor.run("update_b", [case.b.address])

    def run(self, executor: Executor, stream: int) -> None:
        """The call that the task is tuned for."""
        (self.run_whole if self.run_waits else self.run_values)(executor, stream)

    def run_values(self, executor: Executor, stream: int) -> None:
        executor.run("values", self._C.addresses, stream=stream)

    def run_whole(self, executor: Executor, stream: int) -> None:
        """The whole product, waited for."""
        self._counted = executor.run("count", [self._C.indptr.address], stream=stream)
        executor.run("columns", self._C.addresses, stream=stream)
        executor.run("values", self._C.addresses, stream=stream)
        self.device.wait(stream)

    def check_again(self) -> None:
        """Check what the last run left: a kernel must not go wrong by being repeated."""
        self._check_count()
        self._check_entries(self._cases[-1], "on repeated calls, ")

    def _draw_cases(self, task: SpgemmTask, reference: Reference) -> Iterator[_Case]:
        upload, random, sizes = self.device.upload, np.random.default_rng(), (task.pattern.nnz, task.B.nnz)
        a, b = (whole_numbers(size, task.dtype, random) for size in sizes)
        indices, expected = map(upload, reference.multiply(self._indptr, a, b))
        self._reference = upload(self._indptr), indices
        yield _Case("small integers", upload(a), upload(b), expected, expected, 0.0)

        a, b = (fractions(size, task.dtype, random) for size in sizes)
        expected, magnitudes = (
            upload(reference.multiply(self._indptr, *x)[1]) for x in ((a, b), (abs(a), abs(b)))
        )
        yield _Case(
            "random reals", upload(a), upload(b), expected, magnitudes, ALLOWED_EPS * np.finfo(task.dtype).eps
        )

    def _check_count(self) -> None:
        self.device.synchronize()
        indptr = self.device.download(self._C.indptr, np.int32)
        if self._counted != self.entries:
            raise WrongAnswer(f"it counts {self._counted:,} entries, and there are {self.entries:,}")
        if len(wrong := np.flatnonzero(indptr != self._indptr)):
            raise WrongAnswer(
                f"indptr[{wrong[0]}] is {indptr[wrong[0]]} and should be {self._indptr[wrong[0]]}"
            )

    def _check_entries(self, case: _Case | None, occasion: str) -> None:
        """Without a case, only the columns are compared."""
        arrays = self._C.indices, self._C.values, *self._reference, self._wrong
        known = (
            (case.expected.address, case.magnitudes.address, float(case.slack), 1) if case else (0, 0, 0.0, 0)
        )
        self.device.fill(self._wrong, 0)
        compare = self.device.bind_elementwise(
            self._compare, {"rows": len(self._indptr) - 1}, self.entries, 0
        )
        compare(*(memory.address for memory in arrays), *known)
        self.device.synchronize()
        if code := int(self.device.download(self._wrong, np.int64)[0]):
            raise WrongAnswer(occasion + self._describe(*divmod(code - 1, len(_FAULTS)), case))

    def _describe(self, entry: int, fault: int, case: _Case | None) -> str:
        def part(memory: Memory, dtype: np.dtype | type, start: int, count: int = 1) -> NDArray:
            size = np.dtype(dtype).itemsize
            return self.device.download(Memory(memory.address + start * size, count * size), dtype)

        row = int(np.searchsorted(self._indptr, entry, "right")) - 1
        start, stop = map(int, self._indptr[row : row + 2])
        column = part(self._reference[1], np.int32, entry)[0]
        place = start + int(np.argmax(part(self._C.indices, np.int32, start, stop - start) == column))
        got, expected = (
            part(self._C.values, self._dtype, place)[0],
            case and part(case.expected, wide_dtype(self._dtype), entry)[0],
        )
        return f"the entries of row {row} " + _FAULTS[fault].format(column=column, got=got, expected=expected)

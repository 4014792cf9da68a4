"""The kernels of one matrix: one for each operator, direction, width, dtype and device that is called."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from sdtvm.analysis import grouping
from sdtvm.analysis.intake import matrix_of, rounded
from sdtvm.analysis.lengths import each_length
from sdtvm.api import tune
from sdtvm.integrations.torch.graphs import Group
from sdtvm.integrations.torch.vectors import as_tensor, as_vector, gpu_of, target_options
from sdtvm.kernel.recipe import kernel_for
from sdtvm.matrix import Matrix, Pattern
from sdtvm.matrix.dtypes import value_dtype
from sdtvm.matrix.origin import Origin
from sdtvm.ops.attention import Attention, Heads
from sdtvm.parallel import Vector, beside, concatenate, full
from sdtvm.planning.choice import Choice, choose
from sdtvm.planning.records import Records
from sdtvm.planning.sharing import plan_packing_as
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.forks import fork_safe
from sdtvm.task import make_task

SAMPLE = "sample"
"""In place of a reduction's name, the kernel that takes a dot product at each entry."""

# A kernel is fastest at its own width, but may hold its own copy of the matrix. So a large matrix gets two
# widths, as a network's hidden and last layers need, and a small one as many as fit in these entries.
_FEWEST_WIDTHS, _MOST_WIDTHS, _SPARE_ENTRIES = 2, 8, 1 << 25

_ONE = int(np.float32(1).view(np.int32))

_ARRAYS: dict[str, Callable[[Matrix], Vector]] = {
    "values": lambda matrix: matrix.values,
    "lengths": lambda matrix: each_length(matrix.pattern),
    "column_lengths": lambda matrix: each_length(grouping.transpose(matrix.pattern)),
}


@dataclass(frozen=True)
class Settings:
    """How kernels are built. `widths` are sure to get their own."""

    widths: tuple[int, ...] = ()
    trials: int = 0
    precision: str | None = None
    assume_finite: bool = False
    memory_limit: int | None = None
    reorder: bool | None = None
    calls: int | None = None
    has_one_width: bool = False
    """Whether the kernel for the first of `widths` serves all, so that no later call builds or compiles."""

    def options(self, role: Role, width: int) -> dict[str, Any]:
        """For `build`."""
        options = {
            "dtype": role.dtype,
            "memory_limit": self.memory_limit,
            "reorder": self.reorder,
            "calls": self.calls,
        }
        if isinstance(role.kind, Heads):
            return options | target_options(role.device)
        options["k"] = width
        if role.kind == "sum" and width > 1:
            options["assume_finite"] = self.assume_finite
            options["precision"] = self.precision if role.dtype is torch.float32 else None
        if role.kind != SAMPLE:
            options["reduce"] = role.kind
        return options | target_options(role.device)

    def trials_for(self, width: int) -> int:
        return self.trials if width in self.widths or not self.widths else 0

    def require_valid(self) -> None:
        """So that the first call is not the one to refuse them."""
        role = Role("sum", False, torch.float32, torch.device("cpu"))
        if self != Settings():
            make_task("spmm", scipy.sparse.csr_array((1, 1)), **self.options(role, 2))


class Role(NamedTuple):
    """What a kernel does, at whatever width."""

    kind: str | Heads
    """A reduction's name, SAMPLE, or attention's heads."""
    transposed: bool
    dtype: torch.dtype
    device: torch.device


class Kernels:
    """The matrix lies where it was last needed. No caller can reach it, so no kernel falls behind it."""

    def __init__(self, matrix: Matrix, settings: Settings) -> None:
        self.matrix, self.settings = matrix, settings
        self.origin: Origin | None = None
        self.built: dict[Role, dict[int, Any]] = {}
        """For each role, its kernels by the width that they were built for."""
        self._serving: dict[tuple[Any, ...], Any] = {}
        """A width keeps the kernel that first served it, since another might round differently."""
        self._arrays: dict[tuple[str, torch.dtype, torch.device], Tensor] = {}
        self.snapshot: Callable[[], Tensor | None] = lambda: None
        """The last handle that holds the matrix as it is, so that a program that calls it twice has one."""
        self._grouped: dict[torch.device, Tensor] = {}
        self._transposed: Pattern | None = None
        self._lock = fork_safe(threading.Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernels, (self.matrix, self.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Kernels:
        return Kernels(self.matrix, self.settings)  # nothing writes to a Matrix

    def serving(self, kind: str, transposed: bool, X: Tensor) -> Any:
        """The kernel for operands like the matrix X. This is on the path of every call."""
        key = kind, transposed, X.dtype, X.device, X.shape[1]
        kernel = self._serving.get(key)
        if kernel is None:
            with self._lock:
                kernel = self._serving.get(key) or self._assign(Role(*key[:-1]), max(key[-1], 1))
                self._serving[key] = kernel
        return kernel

    def attention(self, heads: Heads, transposed: bool, V: Tensor) -> Any:
        key = heads, transposed, V.dtype, V.device
        if key not in self._serving:
            with self._lock:
                self._serving[key] = self._serving.get(key) or self._build(
                    Role(*key), heads.count * heads.width
                )
        return self._serving[key]

    def grouped(self, device: torch.device) -> Tensor:
        """Both sides of the pattern, as a Graph holds them. Any stream may read it."""
        with self._lock, torch.inference_mode(False):
            if device not in self._grouped:
                pattern = self.matrix.pattern
                edges = as_tensor(coordinates(pattern)).to(device)
                self._grouped[device] = Group.run(edges, *pattern.shape, 0, False, True, 2)
                if edges.is_cuda:
                    torch.cuda.current_stream(device).synchronize()
            if device.type == "cuda":
                self._grouped[device].record_stream(torch.cuda.current_stream(device))
            return self._grouped[device]

    def array(self, name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
        """One of the _ARRAYS, kept on the device. Do not write to it."""
        with self._lock:
            if (name, dtype, device) not in self._arrays:
                with torch.inference_mode(False):
                    own = as_tensor(_ARRAYS[name](self.matrix))
                    self._arrays[name, dtype, device] = own.to(device, dtype, copy=True)
            return self._arrays[name, dtype, device]

    def update_values(self, tensor: Tensor) -> None:
        """Addresses stay, so captured CUDA graphs see the change."""
        with self._lock:
            self.matrix = replace(self.matrix, values=beside(self.matrix.values, as_vector(tensor)))
            self.snapshot = lambda: None
            for role, built in self.built.items():
                for kernel in built.values() if role.kind != SAMPLE else ():
                    kernel._device.synchronize()  # for calls on other streams, before and after
                    kernel.update_values(tensor.to(role.device, role.dtype))
                    kernel._device.synchronize()
            for (name, _, _), array in self._arrays.items():
                if name == "values":
                    array.copy_(tensor)

    def _assign(self, role: Role, width: int) -> Any:
        built = self.built.get(role, {})
        if width not in built:
            if not self._has_room(width, set(built)):
                width = min({*built, *self.settings.widths}, key=lambda other: _mismatch(width, other))
            if width not in built:
                built = self.built[role] = built | {width: self._build(role, width)}
                if self.settings.has_one_width:
                    _load_for_other_widths(built[width])
        return built[width]

    def _has_room(self, width: int, built: set[int]) -> bool:
        """Vectors always have room, so that a softmax takes none from the products."""
        room = np.clip(_SPARE_ENTRIES // max(self.matrix.pattern.nnz, 1), _FEWEST_WIDTHS, _MOST_WIDTHS)
        if self.settings.has_one_width:
            return False
        return (
            width == 1 or width in self.settings.widths or len({*built, *self.settings.widths} - {1}) < room
        )

    def _build(self, role: Role, width: int) -> Any:
        if (placed := matrix_of(self.matrix, None, gpu=gpu_of(role.device))) is not self.matrix:
            self.matrix, self._transposed = placed, None
        pattern, is_sample = self._pattern(role.transposed), role.kind == SAMPLE
        values = full(placed.values, pattern.nnz, _ONE).view(np.float32) if is_sample else placed.values
        op = Attention._of(role.kind) if isinstance(role.kind, Heads) else "sddmm" if is_sample else "spmm"
        matrix = Matrix(pattern, rounded(values, value_dtype(values.dtype, role.dtype)))
        options = self.settings.options(role, width)
        task, values = make_task(op, matrix, **options)
        trials = self.settings.trials_for(width)
        # A record from as many trials is enough, so copies and later runs take the same plan.
        if trials and trials > getattr(Records(task).best(), "trials", 0):
            return tune(op, matrix, max_trials=trials, **options).build()
        siblings, choice = self.built.get(role, {}), choose(task)
        if task.target.is_gpu and pattern.nnz > _SPARE_ENTRIES and width > 1 and not choice.record:
            plans = (plan_packing_as(task, own.plan, other) for other, own in siblings.items() if other > 1)
            if plan := next(filter(None, plans), None):
                choice = Choice(plan, "adapted to share the packed matrix of another width")
        return kernel_for(task, values, choice, siblings.values())

    def _pattern(self, transposed: bool) -> Pattern:
        """A copy, which keeps the arrays that planning caches on it from outliving the build."""
        if not transposed:
            return self.matrix.pattern.bare()
        pattern = self._transposed or grouping.transpose(self.matrix.pattern)
        self._transposed = pattern.bare()
        return pattern


def coordinates(pattern: Pattern) -> Any:
    """The row and the column of each entry, in the caller's order."""
    return concatenate(grouping.coordinates(pattern)).reshape(2, pattern.nnz)


def _load_for_other_widths(kernel: Any) -> None:
    """The binary for those that its vectors divide. The first call might not need it."""
    kernel._executor.binaries[Variant(None, kernel.plan.schedule.vector).name]


def _mismatch(width: int, built_for: int) -> tuple[bool, int]:
    """Idle lanes cost less than further passes over the matrix, so a wider kernel is preferred."""
    return built_for < width, abs(built_for - width)

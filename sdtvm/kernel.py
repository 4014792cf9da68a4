"""The kernels that users hold: the runtime's, with what needs the compiler."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from sdtvm.compiler.lowering import PlanCode, compile_spgemm
from sdtvm.errors import InputTypeError, Refusal
from sdtvm.errors.arguments import as_path
from sdtvm.errors.shortage import on_host
from sdtvm.export import row_wise_manifest, sddmm_manifest, side_manifest, spgemm_manifest
from sdtvm.formats.format import look_up
from sdtvm.machine.devices import open_device
from sdtvm.matrix import transpose
from sdtvm.matrix.entry_order import EntryOrder
from sdtvm.plan import Plan
from sdtvm.planning.choice import Choice, choose
from sdtvm.planning.explain import explain
from sdtvm.runtime import container
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.executable import Executable, SddmmExecutable
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.kernel import RuntimeKernel
from sdtvm.runtime.new_values import NewValues
from sdtvm.runtime.packing import Packing
from sdtvm.runtime.sddmm_kernel import RuntimeSddmm
from sdtvm.runtime.spgemm_executable import SpgemmExecutable
from sdtvm.runtime.spgemm_kernel import RuntimeSpgemm
from sdtvm.storage.outputs import EXPORT, require_replaceable
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.task import AnyTask, SddmmTask, SpgemmTask, Task, with_matrices

_REBIND_LEEWAY = 4  # more padding than a build would accept is better than an error in mid-training


class _Built:
    """What a kernel keeps of its build."""

    plan: Plan
    _task: Task
    _choice: Choice

    def explain(self) -> str:
        """Where the plan came from, how the strategies rank, what decided that, and which ones refused."""
        return explain(_bare(self._task), self._choice)


class _BuiltOnFormats(_Built):
    """And what one does whose strategy packs the matrix in formats."""

    _executable: Executable
    _new_values: NewValues

    def _build(
        self, kind: type[Executable], task: Task, values: NDArray, choice: Choice, code: PlanCode | None
    ) -> Executable:
        self.plan = plan = choice.plan
        self._task, self._choice = _bare(task), choice
        self._code = code = code or PlanCode(task.prim_func(), find(plan.strategy), plan, task.target)
        packing, device = self._pack(task), open_device(task.target, task.device)
        executable = kind(device, packing, code, plan.schedule, task.dtype, task.k)
        executable.write_packed_values(_packed(values, packing))
        self.source = code.product(executable.variant(task.k)).source
        """The code for operands of width k: CUDA for a GPU, scheduled TensorIR for the CPU."""
        return executable

    def _pack(self, task: Task) -> Packing:
        packing = pack_in_order(self._code.strategy, task.pattern, self.plan)
        return replace(packing, row_lengths=task.pattern.lengths) if task.operator.reduction else packing

    def _side(self, values: NDArray) -> container.Manifest:
        """It is packed again, since a GPU's kernel keeps no copy on the host."""
        task = _bare(self._task)
        packing = self._pack(task)
        side = side_manifest(task, self._code, self._executable, packing, _packed(values, packing))
        return side | {"entry_order": self._new_values.manifest()}

    def __repr__(self) -> str:
        task, (rows, cols) = self._task, self._task.pattern.shape
        what = f"{task.operator} {rows}x{cols} {task.dtype}"
        return f"<sdtvm.{type(self).__name__} {what} for {task.target}: {self.plan}>"


class Kernel(_BuiltOnFormats, RuntimeKernel):
    """One operator on one sparse matrix, compiled for one machine. Made by `build` or a tuning session."""

    def __init__(self, task: Task, values: NDArray, choice: Choice, code: PlanCode | None = None) -> None:
        executable = self._build(Executable, task, values, choice, code)
        name, ranks = task.operator.name, task.operator.ranks
        super().__init__(
            name, ranks, executable, _new_values(task), task.operand_names, is_linear=task.is_linear
        )
        self._twin_code: list[PlanCode] = []
        """The last transpose's. Kernels that `rebind` made of one another share the list."""
        # Only the kernel built first holds the other: a cycle would keep GPU memory until a collection.
        self._twin: Callable[[], Kernel | None] = lambda: None
        self._twin_lock = fork_safe(threading.Lock())

    @property
    @on_host("transposing the matrix")
    def T(self) -> Kernel:
        """The kernel of A's transpose, built on first use. The two share values, entry order and epilogue."""
        with self._twin_lock:
            twin = self._twin()
            if twin is None:
                task = replace(
                    self._task, pattern=transpose(self._task.pattern), strategies=None, reorder=None
                )
                try:
                    twin = self._transposed(task, self._executable.read_values())
                except Refusal as refusal:
                    raise Refusal(f"for the transpose, {refusal}") from None
                # One lock, or updates through the two could leave each with other values.
                self._twin, twin._twin, twin._twin_lock = (lambda: twin), weakref.ref(self), self._twin_lock
            return twin

    def _transposed(self, task: Task, values: NDArray) -> Kernel:
        for code in self._twin_code:
            with suppress(Refusal):
                return Kernel(task, values, _rebound(task, code.plan), code)
        twin = Kernel(task, values, choose(task))
        self._twin_code[:] = [twin._code]
        return twin

    @on_host("packing the matrix")
    def rebind(self, A: Any) -> Kernel:
        """A kernel for a matrix of any shape, with this one's plan and options. Nothing is compiled."""
        task, values = with_matrices(self._task, A)
        kernel = Kernel(task, values, _rebound(task, self.plan), self._code)
        kernel._twin_code = self._twin_code
        return kernel

    @on_host("exporting the kernel")
    def export(
        self, path: str | os.PathLike[str], *, transpose: bool = False, overwrite: bool = False
    ) -> None:
        """Write one file for `sdtvm.load`, with the current values. With `transpose` it holds `T` too.

        Without `overwrite`, only an empty file or another export is replaced.
        """
        file, kernels = _export_file(path, overwrite), [self, self.T] if transpose else [self]
        with self._twin_lock:  # which an update holds
            values = self._executable.read_values()
        container.write(file, row_wise_manifest(self._task, [kernel._side(values) for kernel in kernels]))

    def update_values(self, values: Any) -> None:
        with self._twin_lock:
            self._update(
                values, [kernel._executable for kernel in (self, self._twin()) if kernel is not None]
            )


class SddmmKernel(_BuiltOnFormats, RuntimeSddmm):
    """A dense product at one sparse matrix's entries, compiled for one machine. Made as a Kernel is."""

    def __init__(self, task: Task, values: NDArray, choice: Choice, code: PlanCode | None = None) -> None:
        super().__init__(self._build(SddmmExecutable, task, values, choice, code), _new_values(task))

    @on_host("packing the matrix")
    def rebind(self, A: Any) -> SddmmKernel:
        """A kernel for a matrix of any shape, with this one's plan and options. Nothing is compiled."""
        task, values = with_matrices(self._task, A)
        return SddmmKernel(task, values, _rebound(task, self.plan), self._code)

    @on_host("exporting the kernel")
    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file for `sdtvm.load`, with the current values."""
        file = _export_file(path, overwrite)
        container.write(file, sddmm_manifest(self._side(self._executable.read_values())))

    def _pack(self, task: Task) -> Packing:
        return super()._pack(task).without_carries()


class SpgemmKernel(_Built, RuntimeSpgemm):
    """The product of two sparse matrices, compiled for one machine. Made by `build` or a tuning session."""

    _task: SpgemmTask

    def __init__(
        self,
        task: SpgemmTask,
        values: tuple[NDArray, NDArray | None],
        choice: Choice,
        code: Callable[[str], Binary] | None = None,
    ) -> None:
        self.plan = plan = choice.plan
        strategy, (a, b), product = find(plan.strategy), values, task.product
        code = code or cache(partial(compile_spgemm, strategy, plan, task.target, task.dtype.name))
        self.source = "\n".join(code(step).source for step in strategy.steps(plan))
        """The code of the count, the columns and the values: CUDA for a GPU, TensorIR for the CPU."""
        device = open_device(task.target, task.device)
        executable = SpgemmExecutable(device, strategy.pack(task, plan), code, task.dtype)
        executable.write_merged_values("a", product.A.values(a))
        executable.write_merged_values("b", product.B.values(a if b is None else b))
        entries, new_a = {"a": task.pattern.nnz, "b": task.B.nnz}, _new_values(task)
        new_values = {"a": new_a, "b": new_a if b is None else _new_values(task, of_b=True)}
        super().__init__(executable, entries, new_values, b is None, strategy.is_deterministic(plan))
        self._task, self._choice, self._code, self._strategy = _bare(task), choice, code, strategy

    @on_host("packing the matrix")
    def rebind(self, A: Any, B: Any = None) -> SpgemmKernel:
        """A kernel for other matrices, with this one's plan and options. Nothing is compiled."""
        if B is None and not self._b_follows_a:
            raise InputTypeError("this kernel was built with a B of its own; call rebind(A, B)")
        task, values = with_matrices(self._task, A, B)
        return SpgemmKernel(task, values, _rebound(task, self.plan), self._code)

    @on_host("exporting the kernel")
    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file for `sdtvm.load`, with the current values."""
        file = _export_file(path, overwrite)
        manifest = spgemm_manifest(_bare(self._task), self._strategy, self.plan, self._code)
        manifest["values"] = {name: self._executable.read_merged_values(name) for name in self._entries}
        manifest["entry_orders"] = {name: own.manifest() for name, own in self._new_values.items()}
        container.write(file, manifest | {"entries": self._entries, "b_follows_a": self._b_follows_a})

    def __repr__(self) -> str:
        rows, cols = self.shape
        return f"<sdtvm.SpgemmKernel {rows}x{cols} {self.dtype} for {self._task.target}: {self.plan}>"


@on_host("packing the matrix")
def kernel_for(task: Task, values: Any, choice: Choice) -> Any:
    """The kind of kernel that the task needs, from what `make_task` gave."""
    if isinstance(task, SpgemmTask):
        return SpgemmKernel(task, values, choice)
    return (SddmmKernel if isinstance(task, SddmmTask) else Kernel)(task, values, choice)


def _new_values(task: Any, of_b: bool = False) -> NewValues:
    pattern = replace(task.B if of_b else task.pattern)
    return NewValues(lambda: EntryOrder.of(replace(pattern)), task.dtype, task.may_round, task.origins[of_b])


def _export_file(path: str | os.PathLike[str], overwrite: bool) -> Path:
    require_replaceable(file := as_path("path", path), EXPORT, overwrite)
    return file


def _packed(values: NDArray, packing: Packing) -> NDArray:
    return values if packing.value_map is None else look_up(values, packing.value_map, 0)


def _bare(task: AnyTask) -> AnyTask:
    """With fresh Patterns, without the arrays that planning caches on them."""
    pattern = replace(task.pattern)
    if isinstance(task, SpgemmTask):
        return replace(task, pattern=pattern, B=pattern if task.B is task.pattern else replace(task.B))
    return replace(task, pattern=pattern)


def _rebound(task: Task, plan: Plan) -> Choice:
    if not isinstance(task, SpgemmTask):
        task = replace(task, leeway=_REBIND_LEEWAY)
    try:
        return Choice.given(task, plan, "taken over by rebind from a kernel for another matrix")
    except Refusal as refusal:
        raise Refusal(f"{plan} does not fit the new matrix: {refusal}; call sdtvm.build for it") from None

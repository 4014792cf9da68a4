"""Building a kernel for a task, and what the kernel keeps of that to explain, rebind and export itself."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.analysis.diagonal import diagonal_of
from sdtvm.analysis.grouping import are_same, transpose
from sdtvm.analysis.intake import matrix_of, rounded
from sdtvm.analysis.sources import arrays_of
from sdtvm.compiler.binaries import PlanBinaries
from sdtvm.compiler.packing import pack_program, tuned_binaries
from sdtvm.errors import InputTypeError, Refusal
from sdtvm.errors.shortage import on_host
from sdtvm.export.container import Manifest
from sdtvm.kernel import KERNEL_CLASSES
from sdtvm.kernel.base import BaseKernel, Side
from sdtvm.kernel.new_values import NewValues
from sdtvm.kernel.values import read_values, with_deferred_map, write_values
from sdtvm.machine.devices import open_device
from sdtvm.matrix import Pattern
from sdtvm.matrix.dtypes import dtype_name, wide_dtype
from sdtvm.matrix.entry_order import EntryOrder
from sdtvm.plan import Plan
from sdtvm.planning.choice import Choice, choose
from sdtvm.planning.sharing import packs_alike
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.program import Program
from sdtvm.runtime.vector import DeviceVector, Vector
from sdtvm.task import AttentionTask, SpgemmTask, Task, with_matrices

_REBIND_LEEWAY = 4  # more padding than a build would accept is better than an error in mid-training


@on_host("packing the matrix")
def kernel_for(task: Task, values: Any, choice: Choice, siblings: Iterable[BaseKernel] = ()) -> Any:
    """The kind of kernel that the task needs, from what `make_task` gave.

    `siblings` differ from it only in their widths and plans. If one packs alike, the two share their
    arrays, and from then on their values.
    """
    alike = (own for own in siblings if packs_alike(task, choice.plan, own.plan, own._program.tuned_width))
    sharing = next((own._executor for own in alike), None)
    return KERNEL_CLASSES[task.kind](
        _side(task, values, choice, PlanBinaries(task, choice.plan), [], sharing)
    )


@dataclass(frozen=True)
class Recipe:
    task: Task
    choice: Choice
    binaries: PlanBinaries
    source: str
    needs_b: bool
    """Whether a sparse product was given a B of its own."""
    transposes: list[PlanBinaries]
    """The binaries of the last one. Kernels that `rebind` made of one another share the list."""

    def explain(self) -> str:
        from sdtvm.planning.explain import explain

        return explain(_bare(self.task), self.choice)

    def code(self, program: Program) -> Manifest:
        """Every binary that the program launches, as an export holds it."""
        from sdtvm.compiler.portability import exported_code

        target = self.binaries.strategy.compiled_for(self.task.target)
        return exported_code(program, self.binaries, target)

    def rebind(self, A: Any, B: Any = None) -> Side:
        if B is None and self.needs_b:
            raise InputTypeError("this kernel was built with a B of its own; call rebind(A, B)")
        task, values = with_matrices(self.task, A, B)
        return _side(task, values, _rebound(task, self.choice.plan), self.binaries, self.transposes)

    def values_in_place(self, A: Any) -> DeviceVector | None:
        """Those of a matrix that has the kernel's own dtype and entry order, if its pattern is on a GPU."""
        task = self.task
        if not isinstance(task.pattern, DevicePattern) or arrays_of(A) is None:
            return None
        if dtype_name(A.dtype) != task.dtype.name or getattr(A, "requires_grad", False):
            return None
        own = task.pattern.bare()
        matrix = matrix_of(A, None, gpu=own.vectors.indptr.device)
        return (
            matrix.values
            if isinstance(matrix.pattern, DevicePattern) and are_same(own, matrix.pattern)
            else None
        )

    def values(self, executor: Executor) -> Vector:
        """Those that the executor holds now, where the pattern lies."""
        return read_values(executor, on_gpu=isinstance(self.task.pattern, DevicePattern))

    def diagonal(self, executor: Executor, k: int) -> Vector:
        return diagonal_of(self.task.pattern.bare(), self.values(executor), k)

    def widened(self, executor: Executor) -> Side:
        """In double precision, by a plan of its own."""
        task, limit = _bare(self.task), self.task.memory_limit
        task = replace(task, dtype=wide_dtype(task.dtype), memory_limit=limit and 2 * limit)
        task = replace(task, allows_tf32=False, strategies=None)
        choice, values = choose(task), rounded(self.values(executor), task.dtype)
        return _side(task, values, choice, PlanBinaries(task, choice.plan), [])

    def transpose(self, executor: Executor) -> Side:
        """With the values that the executor holds now."""
        values = self.values(executor)
        reorder = False if self.task.reorder is False else None  # the columns need not suit what the rows do
        task = replace(self.task, pattern=transpose(self.task.pattern), strategies=None, reorder=reorder)
        for binaries in self.transposes:
            with suppress(Refusal):
                return _side(task, values, _rebound(task, binaries.plan), binaries, [])
        try:
            choice = choose(task)
            side = _side(task, values, choice, binaries := PlanBinaries(task, choice.plan), [])
        except Refusal as refusal:
            raise Refusal(f"for the transpose, {refusal}") from None
        self.transposes[:] = [binaries]
        return side


def _side(
    task: Task,
    values: Any,
    choice: Choice,
    binaries: PlanBinaries,
    transposes: list[PlanBinaries],
    sharing: Executor | None = None,
) -> Side:
    own = _new_values(task, task.pattern, 0)
    needs_b, new_values = False, {"values": own}
    if isinstance(task, AttentionTask):
        new_values = {}
    elif isinstance(task, SpgemmTask):
        needs_b = values[1] is not None
        new_values = {"a": own, "b": _new_values(task, task.B, 1) if needs_b else own}
    program = pack_program(task, binaries.strategy, choice.plan, b_follows_a=not needs_b)
    device = open_device(task.target, task.device)
    executor = Executor(
        device, with_deferred_map(program, task, binaries.strategy, choice.plan), binaries, sharing
    )
    if sharing is None and new_values:
        write_values(executor, task, program, values)
    # Now, so that a plan which does not compile fails here, and not in a call.
    source = "\n".join(binaries[name].source for name in tuned_binaries(task, choice.plan))
    recipe = Recipe(_bare(task), choice, binaries, source, needs_b, transposes)
    return Side(choice.plan, executor, new_values, recipe)


def _new_values(task: Task, pattern: Pattern, operand: int) -> NewValues:
    bare = pattern.bare()
    return NewValues(lambda: EntryOrder.of(bare.bare()), task.dtype, task.may_round, task.origins[operand])


def _bare(task: Task) -> Task:
    """With fresh Patterns, without the arrays that planning caches on them."""
    pattern = task.pattern.bare()
    if isinstance(task, SpgemmTask):
        return replace(task, pattern=pattern, B=pattern if task.B is task.pattern else task.B.bare())
    return replace(task, pattern=pattern)


def _rebound(task: Task, plan: Plan) -> Choice:
    if not isinstance(task, SpgemmTask):
        task = replace(task, leeway=_REBIND_LEEWAY)
    try:
        return Choice.given(task, plan, "taken over by rebind from a kernel for another matrix")
    except Refusal as refusal:
        raise Refusal(f"{plan} does not fit the new matrix: {refusal}; call sdtvm.build for it") from None

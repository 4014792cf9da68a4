"""A plan's binaries, by name."""

from __future__ import annotations

from sdtvm.codegen.backend import compile_elementwise
from sdtvm.compiler.lowering import compile_plan, compile_spgemm
from sdtvm.ops.gather import gather_values
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.strategy.loader import find
from sdtvm.task import SpgemmTask, Task


class PlanBinaries:
    """Compiles each binary when it is first asked for. It keeps nothing of the task's matrices.

    A row-wise operator and SDDMM have one for each `Variant.name`, and "gather". SpGEMM has the steps of its
    strategy, and the helpers "merge_values", "scan" and, on a GPU, "sum_tiles".
    """

    def __init__(self, task: Task, plan: Plan) -> None:
        self.plan, self.strategy = plan, find(plan.strategy)
        self._func = None if isinstance(task, SpgemmTask) else task.prim_func()
        self._target, self._dtype = task.target, task.dtype.name
        self._known: dict[str, Binary] = {}

    def __getitem__(self, name: str) -> Binary:
        if name not in self._known:
            self._known[name] = self._compile(name)
        return self._known[name]

    def _compile(self, name: str) -> Binary:
        if self._func is None:
            return compile_spgemm(self.strategy, self.plan, self._target, self._dtype, name)
        if name == "gather":
            return compile_elementwise(gather_values(self._dtype), self._target)
        return compile_plan(self._func, self.strategy, self.plan, self._target, Variant.named(name))

"""A plan's binaries, by name. One whose key is in the cache runs no pass and imports no compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from sdtvm.imports.lazy_tvm import tvm
from sdtvm.machine.target import Target
from sdtvm.machine.toolchain import toolchain
from sdtvm.ops import SPGEMM
from sdtvm.plan import Plan
from sdtvm.programs.parts import GATHER
from sdtvm.programs.row_wise import GATHER_ROWS
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.column_major import TRANSPOSE
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.loader import find, source_key
from sdtvm.task import Task


class PlanBinaries:
    """Finds or compiles each binary when it is first asked for. It keeps nothing of the task's matrices.

    A row-wise operator and SDDMM have one for each `Variant.name`, "gather", "gather_rows" and their
    transposes. SpGEMM has its strategy's steps, "merge_values", "scan" and, on a GPU, "sum_tiles".
    """

    def __init__(self, task: Task, plan: Plan) -> None:
        self.plan, self.strategy = plan, find(plan.strategy)
        self._computation, self._target = task.computation, task.target
        self._known: dict[str, Binary] = {}

    def __getitem__(self, name: str) -> Binary:
        if name not in self._known:
            key = [self._computation.key, *self._code_key(name)]
            self._known[name] = keyed_binary(name, key, self._target, partial(self._compile, name))
        return self._known[name]

    def _code_key(self, name: str) -> list[str | None]:
        """All plans share the helpers."""
        if self._computation.operator is SPGEMM:
            is_own = name in self.strategy.steps(self.plan)
        else:
            is_own = name not in (GATHER, GATHER_ROWS) and not name.startswith(TRANSPOSE)
        return plan_key(self.strategy, self.plan) if is_own else []

    def _compile(self, name: str) -> Binary:
        from sdtvm.compiler.lowering import compile_named

        return compile_named(self._computation, self.strategy, self.plan, self._target, name)


def keyed_binary(name: str, key: Sequence[str | None], target: Target, make: Callable[[], Binary]) -> Binary:
    """`key` is the Computation's, and then the `plan_key` unless all plans share the binary."""

    def as_bytes() -> bytes:
        with tvm.transform.PassContext():  # the caller's is no part of the key, so it must not reach the code
            return make().to_bytes()

    return Binary.from_bytes(derived(["binary", name, *key, toolchain(target)], as_bytes, Folder.KEYED))


def plan_key(strategy: BaseStrategy, plan: Plan) -> list[str | None]:
    return [repr(plan), source_key(strategy)]

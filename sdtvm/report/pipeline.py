"""A plan's way through the compiler: the IR after each pass, watched during a real lowering."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import tvm
from tvm.ir import IRModule
from tvm.ir.instrument import pass_instrument

from sdtvm import ir, passes
from sdtvm.compiler.jobs import Operands
from sdtvm.compiler.lowering import compile_plan, compile_spgemm, lower
from sdtvm.plan import Plan
from sdtvm.report.division import summary_of
from sdtvm.strategy import mapping
from sdtvm.strategy.direct import Direct
from sdtvm.strategy.loader import find
from sdtvm.strategy.tensor_cores import TensorCores
from sdtvm.task import SpgemmTask, Task

_OURS = "sdtvm."  # the start of our passes' names. TVM's own run inside them, or merely list them


@dataclass(frozen=True)
class Stage:
    name: str
    about: str
    lines: list[tuple[str, bool]]
    """Each line of the IR, and whether the stage wrote it. There are none if it changed nothing."""


@dataclass(frozen=True)
class Pipeline:
    stages: list[Stage]
    note: str
    """What is written directly, and so comes from no pass."""
    sources: dict[str, str]


def pipeline(task: Task, plan: Plan) -> Pipeline:
    return _of_product(task, plan) if isinstance(task, SpgemmTask) else _of_passes(task, plan)


class _Stages:
    def __init__(self, operator: list[str]) -> None:
        self._last = operator
        about = "What is computed, in TensorIR over CSR, before any format or schedule."
        self.found = [Stage("the operator", about, [(line, False) for line in self._last])]

    def add(self, name: str, about: str, mod: IRModule) -> None:
        lines = _script(mod)
        # A new loop indents all that it holds, which is no change to those lines.
        matcher = SequenceMatcher(None, list(map(str.strip, self._last)), list(map(str.strip, lines)))
        kept = {start + n for _, start, size in matcher.get_matching_blocks() for n in range(size)}
        marked = [(line, place not in kept) for place, line in enumerate(lines)]
        self.found.append(Stage(name, about, [] if lines == self._last else marked))
        self._last = lines

    def catch_up(self, mod: IRModule) -> None:
        if _script(mod) != self._last:
            self.add("the strategy's own code", "The strategy wrote this itself, outside any pass.", mod)


@pass_instrument
class _Watcher:
    def __init__(self, stages: _Stages) -> None:
        self._stages = stages

    def run_before_pass(self, mod: IRModule, info: Any) -> None:
        if info.name.startswith(_OURS):
            self._stages.catch_up(mod)

    def run_after_pass(self, mod: IRModule, info: Any) -> None:
        if info.name.startswith(_OURS):
            name = info.name.removeprefix(_OURS)
            function = getattr(passes, name, None) or getattr(mapping, name, None)
            self._stages.add(name, summary_of(function) if function else "", mod)


def _of_passes(task: Task, plan: Plan) -> Pipeline:
    strategy, target = find(plan.strategy), task.target
    variant = Operands(task.k).variant(plan, task.k, target)
    stages = _Stages(_script(IRModule({"main": task.operator.prim_func(task.dtype.name)})))
    with tvm.transform.PassContext(instruments=[_Watcher(stages)]):
        func = task.prim_func()
        stages.catch_up(lower(func, strategy, plan, target, variant))
    note = ""
    if isinstance(strategy, Direct | TensorCores):
        note = (
            f"The main part of {plan.strategy} is written directly: no pass derives it from the operator. "
            "Any other part takes the usual passes, and then they are joined."
        )
    return Pipeline(
        stages.found, note, {"The kernel": compile_plan(func, strategy, plan, target, variant).source}
    )


def _of_product(task: SpgemmTask, plan: Plan) -> Pipeline:
    strategy, target, dtype = find(plan.strategy), task.target, task.dtype.name
    stages, sources = _Stages(_lines(ir.script(task.operator.prim_func(dtype)))).found, {}
    for step in strategy.steps(plan):
        lines = _script(IRModule({"main": strategy.lower(step, plan, target, dtype).prim_func()}))
        stages.append(Stage(step, "One step of the product, as written.", [(line, False) for line in lines]))
        sources[step] = compile_spgemm(strategy, plan, target, dtype, step).source
    note = "SpGEMM's steps are written directly in TensorIR: no pass derives them from the operator."
    return Pipeline(stages, note, sources)


def _script(mod: IRModule) -> list[str]:
    return _lines(mod.script())


def _lines(script: str) -> list[str]:
    """Without the printer's preamble of commented imports."""
    return [line for line in script.splitlines() if line and not line.startswith("# from")]

"""The one process that runs a proposal's Python. It turns plans into Programs and their binaries."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sdtvm.compiler.jobs import Operands, compilations
from sdtvm.compiler.lowering import lower
from sdtvm.compiler.packing import pack_program
from sdtvm.errors import InputError, Refusal
from sdtvm.measure.checks.strict import Claims
from sdtvm.measure.sandbox.artifacts import OWN, Build, Setting
from sdtvm.measure.sandbox.process import Announce
from sdtvm.measure.sandbox.samples import sample_operands
from sdtvm.passes import walk_of
from sdtvm.plan import Plan
from sdtvm.planning.fit import require_fit, serving
from sdtvm.strategy import Refinement, loader
from sdtvm.strategy.reordering import as_ordered
from sdtvm.task import SpgemmTask, Task

MOST_PLANS = 6

_MOST_LISTED = 200  # plans, among which those that fit are sought


class CompileWorker:
    def __init__(self, announce: Announce) -> None:
        self._announce = announce

    def open(self, setting: str) -> None:
        self._setting = Setting.load(Path(setting))
        for file in self._setting.library:
            loader.install(file)
        # Their modules are imported on use, which would be too late to know them unchanged.
        for package in map(import_module, ("sdtvm.ops", "sdtvm.codegen", "sdtvm.strategy")):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                import_module(module.name)
        self._definitions = _definitions()

    def load(self, path: str, kind: str, measured: list[str]) -> list[str]:
        """The plans to try. `measured` are the library's, best first.

        They reorder the rows if the best one does, unless the proposal refuses that.
        """
        self._announce("load")
        task, known = self._setting.tasks[OWN], list(map(Plan.from_json, measured))
        strategy = serving(task, loader.load(path).name)
        if kind == "primitive" and not isinstance(strategy, Refinement):
            raise InputError("a primitive is the rewrite of a class that derives from refinement_of(...)")
        try:
            fitting = _fitting(task, _plans(strategy, task, known, known[0].reorder))
        except Refusal:
            if task.reorder or not known[0].reorder:
                raise
            fitting = _fitting(task, _plans(strategy, task, known, reorder=False))
        self._require_sdtvm_unchanged()
        return [plan.to_json() for plan in fitting]

    def build(self, text: str, path: str, in_full: bool) -> None:
        """For the task alone, or in full: for every sample and width."""
        plan, tasks = Plan.from_json(text), self._setting.tasks
        operands = sample_operands(tasks[OWN], plan)
        if not in_full:
            tasks, operands = {OWN: tasks[OWN]}, operands[:1]
        make_build(plan, tasks, operands, self._announce).save(Path(path))
        self._require_sdtvm_unchanged()

    def _require_sdtvm_unchanged(self) -> None:
        """A winner runs later beside other kernels, which it must not alter."""
        now, known = _definitions(), self._definitions
        classes = {owner for owner, _ in known if isinstance(owner, type)}
        for owner, name in known.keys() | {key for key in now if key[0] in classes}:
            if now.get((owner, name)) is not known.get((owner, name)):
                self._announce("load")
                raise InputError(f"it changes sdtvm's own {owner.__name__}.{name}; subclass or copy instead")


def make_build(
    plan: Plan, tasks: Mapping[str, Task], operands: list[Operands], announce: Announce = lambda *_: None
) -> Build:
    own, strategy = tasks[OWN], loader.find(plan.strategy)
    binaries, programs = {}, {}
    for served in operands:
        announce("lower", place := f"{plan}, for {served}")
        names = _lower(own, strategy, plan, served)
        announce("compile", place)
        binaries[served] = dict(zip(names, compilations(own, [plan], served)[0](), strict=True))
    for name, task in tasks.items():
        announce("pack", f"{plan}, on {name!r}")
        try:
            require_fit(task, plan)
            programs[name] = pack_program(task, strategy, plan)
        except Refusal:
            if name == OWN:
                raise
    claims = Claims(bool(strategy.is_deterministic(plan)), bool(strategy.needs_finite(plan)))
    return Build(programs, binaries, claims)


def _lower(task: Task, strategy: Any, plan: Plan, operands: Operands) -> list[str]:
    """The names of the binaries. They are lowered so that a failure here is told from one of the compiler."""
    if isinstance(task, SpgemmTask):
        for step in strategy.steps(plan):
            strategy.lower(step, plan, task.target, task.dtype.name).prim_func()
        return list(strategy.steps(plan))
    lower(
        task.prim_func(), strategy, plan, task.target, variant := operands.variant(plan, task.k, task.target)
    )
    return [variant.name]


def _fitting(task: Task, plans: Iterator[Plan]) -> list[Plan]:
    """The first that fit. If none does, the last one's Refusal is raised."""
    fitting, refusal = list[Plan](), Refusal("its plans() lists no plan")
    for plan in islice(plans, _MOST_LISTED):
        try:
            require_fit(task, plan)
        except Refusal as error:
            refusal = error
        else:
            fitting += [plan] * (plan not in fitting)
        if len(fitting) == MOST_PLANS:
            break
    if not fitting:
        raise refusal
    return fitting


def _plans(strategy: Any, task: Task, measured: list[Plan], reorder: bool) -> Iterator[Plan]:
    """A refinement that lists no plans of its own starts from its base's fastest."""
    inherited = list[Plan]()
    if isinstance(strategy, Refinement) and "plans" not in vars(type(strategy)):
        inherited = [plan for plan in measured if plan.strategy == strategy.base]
    for plan in chain(inherited, strategy.plans(as_ordered(task, reorder))):
        yield replace(plan, strategy=strategy.name, reorder=reorder)


def _definitions() -> dict[tuple[Any, str], object]:
    """What sdtvm's modules and classes hold, and the walk of each of its formats."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("sdtvm")]
    values = (value for module in modules for value in vars(module).values())
    classes = {value for value in values if isinstance(value, type) and value.__module__.startswith("sdtvm")}
    held = {(owner, name): value for owner in [*modules, *classes] for name, value in vars(owner).items()}
    held |= {(layout, "walk"): walk for layout, walk in walk_of.registry.items()}
    return {key: value for key, value in held.items() if not key[1].startswith("__")}

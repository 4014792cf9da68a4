"""Strategies that take over another's plans and packing, and add a schedule primitive of their own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.strategy.loader import find
from sdtvm.strategy.spgemm import SpgemmStrategy

if TYPE_CHECKING:
    from tvm.ir import Expr, IRModule

Rewrite = Callable[["tirx.PrimFunc", Plan, Target], "tirx.PrimFunc"]


class Refinement:
    """What a class from `refinement_of` has beside its strategy's own methods."""

    base: str
    """The name of the strategy that it refines."""

    def rewrite(self, func: tirx.PrimFunc, plan: Plan, target: Target) -> tirx.PrimFunc:
        """Change the scheduled function, as the last step before code generation.

        SpGEMM has several, and `func.attrs["step"]` says which: "count", "columns", "values" or "replay".
        """
        return func


def refinement_of(name: str) -> type:
    """A base class that behaves as the strategy `name` does. Override `rewrite`, or any other method.

    class Prefetching(refinement_of("row_split")):
        name = "prefetching"

        def rewrite(self, func, plan, target):
            return func.with_body(ir.rewrite(func.body, tirx.For, add_prefetch))
    """
    base = type(find(name))
    if issubclass(base, Refinement):  # whose own rewrite is then reached by super()
        return type(f"Refined{base.__name__}", (base,), {"base": name})
    mixin = _OfSpgemm if issubclass(base, SpgemmStrategy) else _OfRowWise
    return type(f"Refined{base.__name__}", (mixin, base), {"base": name})


class _OfRowWise(Refinement):
    def lower(self, mod: IRModule, plan: Plan, target: Target, width: Expr | int) -> IRModule:
        scheduled = super().lower(mod, plan, target, width)  # type: ignore[misc]
        return tvm.IRModule({"main": self.rewrite(scheduled["main"], plan, target)})


class _OfSpgemm(Refinement):
    def lower(self, step: str, plan: Plan, target: Target, dtype: str) -> _RewrittenStep:
        kernel = super().lower(step, plan, target, dtype)  # type: ignore[misc]
        return _RewrittenStep(kernel, self.rewrite, step, plan, target)


@dataclass(frozen=True)
class _RewrittenStep:
    kernel: Any
    rewrite: Rewrite
    step: str
    plan: Plan
    target: Target

    def prim_func(self) -> tirx.PrimFunc:
        return self.rewrite(self.kernel.prim_func().with_attr("step", self.step), self.plan, self.target)

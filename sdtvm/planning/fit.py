"""Whether a plan suits a task: its options, its device and its memory."""

from __future__ import annotations

from sdtvm.errors import InputTypeError, Refusal
from sdtvm.plan import Plan
from sdtvm.strategy.base import BaseStrategy
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import as_ordered, as_seen_by
from sdtvm.task import SpgemmTask, Task


def require_fit(task: Task, plan: Plan) -> None:
    """Raise Refusal, before anything is packed, unless the plan fits the machine and the memory."""
    if not isinstance(plan, Plan):
        raise InputTypeError(
            f"plan must be an sdtvm.Plan, not {type(plan).__name__}; take one from sdtvm.plans"
        )
    strategy = serving(task, plan.strategy)
    if task.strategies is not None and plan.strategy not in task.strategies and not strategy.is_model_written:
        raise Refusal(f"the plan is {plan.strategy}'s, which strategy= rules out; leave one of them out")
    if task.reorder is not None and plan.reorder != task.reorder:
        raise Refusal(f"the plan has reorder={plan.reorder}, unlike the option; leave one of them out")
    if plan.reorder and isinstance(task, SpgemmTask):
        raise Refusal("spgemm keeps its rows in order; take a plan from sdtvm.plans")
    if task.deterministic and not strategy.is_deterministic(plan):
        raise Refusal(f"{plan} does not repeat bit for bit; allow that with deterministic=False")
    if not task.assume_finite and strategy.needs_finite(plan):
        raise Refusal(f"{plan} multiplies filled-in zeros; allow that with assume_finite=True")
    if not task.is_sum_product and strategy.needs_finite(plan):
        raise Refusal(f"{plan} fills in zeros, which would be terms of their own in {task.operator}")
    if task.dtype.name == "float32" and not task.allows_tf32 and strategy.needs_tf32(plan):
        raise Refusal(f'{plan} rounds float32 to TF32; allow that with precision="tf32"')
    try:
        strategy.require_fit(as_seen_by(strategy, as_ordered(task, plan.reorder)), plan)
    except (AttributeError, TypeError) as error:
        raise Refusal(f"{plan} lacks the settings that {plan.strategy} takes ({error})") from error


def serving(task: Task, name: str) -> BaseStrategy:
    strategy = find(name)
    if not strategy.serves(task):
        raise Refusal(f"{name} is no strategy for {task.operator.name}; take a plan from sdtvm.plans")
    return strategy

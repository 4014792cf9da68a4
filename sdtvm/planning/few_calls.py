"""Whether the expected calls repay the set-up of a faster plan than the quick one. Only sizes decide."""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import median

from sdtvm.errors import Refusal
from sdtvm.errors.text import duration
from sdtvm.plan import Plan
from sdtvm.planning.fit import require_fit
from sdtvm.planning.history import History
from sdtvm.planning.records import Record, calls_to_repay
from sdtvm.strategy.loader import find
from sdtvm.strategy.quick import quick_plan
from sdtvm.task import SpgemmTask, Task


@dataclass(frozen=True)
class _Cost:
    """In seconds. A row counts as an entry."""

    fixed: float
    per_entry: float

    def of(self, entries: float) -> float:
        return self.fixed + self.per_entry * entries


@dataclass(frozen=True)
class _Machine:
    """What a chosen plan costs and saves, against the quick one."""

    planning: _Cost
    packing: _Cost
    saving: _Cost
    """In a call, for each byte of an entry and of its row of X."""
    reordering: _Cost = _Cost(0, 0)


_GPU = _Machine(
    planning=_Cost(3e-3, 0.05e-9),
    packing=_Cost(1.5e-3, 0.1e-9),
    saving=_Cost(1.5e-6, 0.05e-12),
    reordering=_Cost(10e-3, 1.3e-9),
)
_CPU = _Machine(
    planning=_Cost(30e-3, 60e-9),
    packing=_Cost(1e-3, 10e-9),
    saving=_Cost(1e-6, 2e-12),
    reordering=_Cost(0, 130e-9),
)
_CPU_SPMV = replace(_CPU, saving=_Cost(1e-6, 15e-12))
"""Its plans use the vectors that the quick one leaves idle."""
_PRODUCT_MAP = _Machine(planning=_Cost(3e-3, 0), packing=_Cost(9e-3, 0.5e-9), saving=_Cost(5e-6, 2e-12))
"""For each product of a sparse product."""
_REORDERED_SAVING = 0.05e-12, 4e-12
"""What a GPU's call gains by clustering: for each byte of an entry's row of X, and for each entry."""
_ENTRY_BYTES = 16
_MOST_GAIN = 0.5  # of an untuned call's time; tuning has not been seen to save more


@dataclass(frozen=True)
class Trade:
    """The seconds that a plan takes longer to set up than the quick one, and that it saves in a call."""

    calls: int
    setup: float
    saving: float

    @staticmethod
    def of(task: Task, record: Record | None = None) -> Trade:
        """Of the record's plan, which needs no planning, or else of an untuned build's."""
        if isinstance(task, SpgemmTask):
            machine, entries, entry_bytes = _PRODUCT_MAP, task.pattern.nnz * task.B.mean_length, 1
        else:
            machine = _GPU if task.target.is_gpu else _CPU_SPMV if task.k == 1 else _CPU
            entries, entry_bytes = task.pattern.nnz + task.pattern.rows, _ENTRY_BYTES + task.row_bytes
        setup, saving = machine.packing.of(entries), machine.saving.of(entries * entry_bytes)
        if record is None:
            setup += machine.planning.of(entries)
        else:
            setup += machine.reordering.of(entries) * record.best.plan.reorder
            saving += record.saved_seconds
        return Trade(task.calls or 0, setup, saving)

    @property
    def is_repaid(self) -> bool:
        return self.calls * self.saving > self.setup

    def __str__(self) -> str:
        return (
            f"would take about {duration(self.setup)} longer to set up and save {duration(self.saving)} "
            f"a call, which takes {calls_to_repay(self.setup, self.saving):,} calls to repay"
        )


def can_repay_clustering(task: Task) -> bool:
    """In an untuned build for a GPU."""
    (per_byte, per_entry), entries = _REORDERED_SAVING, task.pattern.nnz + task.pattern.rows
    saving = task.pattern.nnz * (per_entry + per_byte * task.row_bytes)
    return task.calls is None or task.calls * saving > _GPU.reordering.of(entries)


def can_repay_a_trial(history: History) -> bool:
    """Whether tuning, with one more trial, would still take less than it could save the task's calls."""
    first = next((trial.seconds for trial in history.trials if trial.can_win), None)
    if history.task.calls is None or first is None:
        return True
    spent = [trial.spent for trial in history.trials]
    return sum(spent) + median(spent) <= history.task.calls * first * _MOST_GAIN


def plan_for_few_calls(task: Task) -> Plan | None:
    """The quick plan, if the task names its calls and its options allow that plan."""
    if task.calls is None:
        return None
    try:
        if not isinstance(task, SpgemmTask):
            plan = quick_plan(task)
        elif task.mode == "values" and task.target.is_gpu:
            plan = next(iter(find("mixed_bins").plans(task)))
        else:  # where no plan has a product map, all take as long to set up
            return None
        require_fit(task, plan)
    except Refusal:
        return None
    return plan

"""Tasks and trials as work folders and records keep them."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np

from sdtvm.matrix import Pattern
from sdtvm.matrix.memo import per_pattern
from sdtvm.ops.attention import Attention
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived
from sdtvm.strategy.loader import is_trusted, stamp
from sdtvm.task import Computation, SpgemmTask, Task

FORMAT = 1

_LEAST_SECONDS, _MOST_SECONDS = 1e-12, 1e9

Fields = dict[str, Any]


def task_fields(task: Task) -> Fields:
    """All that a trial's outcome depends on, beside its plan and its strategy."""
    reduction = task.operator.reduction
    # A later release may write the IR of a built-in operator otherwise.
    is_plain = (task.is_sum_product or reduction) and task.epilogue is None
    fields = {
        "operator": task.operator.name,
        "reduce": reduction and reduction.name,
        "formula": None if is_plain else _formula(task.computation),
        "pattern": _pattern_name(task.pattern),
        "dtype": task.dtype.name,
        "k": task.k,
        "target": str(task.target).removesuffix(f" -mcpu={task.limits.arch}"),
        "device": task.limits.identity,
        "assume_finite": task.assume_finite,
        "deterministic": task.deterministic,
        "memory_limit": task.memory_limit,
        "precision": "tf32" if task.allows_tf32 else None,
        "strategy": task.strategies and sorted(set(task.strategies)),
        "reorder": task.reorder,
    }
    if isinstance(task, SpgemmTask):
        fields |= {"B": _pattern_name(task.B), "mode": task.mode}
    # So that an option which a later release adds leaves the keys of earlier records as they are.
    return {name: value for name, value in fields.items() if value is not None}


def task_key(task: Task) -> str:
    return key_of(task_fields(task))


def key_of(fields: Fields) -> str:
    return _digest(json.dumps(fields, sort_keys=True).encode())


def trial_entry(key: str, trial: Trial) -> Fields:
    fields = vars(trial) | {"plan": json.loads(trial.plan.to_json())}
    version = None if trial.proposal else stamp(trial.plan.strategy)
    return {"format": FORMAT, "task": key, "strategy": version, "trial": fields}


def is_foreign(trial: Trial) -> bool:
    """Whether it is a winning proposal whose file has been neither accepted nor loaded here."""
    return trial.is_accepted and not is_trusted(trial.plan.strategy, str(trial.proposal))


def require_format(entry: Fields) -> None:
    if entry["format"] > FORMAT:
        raise ValueError(f"its format is {entry['format']}, and this sdtvm reads up to {FORMAT}")


def read_trial(entry: Fields) -> Trial:
    """Raises one of `MALFORMED` unless it is a trial of a strategy as that is now."""
    require_format(entry)
    trial = Trial(**entry["trial"] | {"plan": Plan.from_json(json.dumps(entry["trial"]["plan"]))})
    if not all(isinstance(text, str | None) for text in (trial.code, trial.error, trial.proposal)):
        raise ValueError("it is no trial")
    read_seconds(trial.spent)
    read_seconds(trial.seconds or 0)
    if trial.proposal is not None:  # its file is not run to be asked for its version
        return trial
    if (current := stamp(name := trial.plan.strategy)) != entry["strategy"] or current is None:
        raise ValueError(f"its strategy, {name}, {'has changed since' if current else 'is not loaded'}")
    return trial


def read_seconds(value: Any) -> float:
    """Times are added up and divided by one another, which an absurd one would overflow."""
    if not (value == 0 or _LEAST_SECONDS <= value <= _MOST_SECONDS):
        raise ValueError(f"it has a time of {value!r:.20} s")
    return float(value)


def _formula(computation: Computation) -> str:
    if isinstance(computation.operator, Attention):
        return _digest(json.dumps(computation.operator.heads).encode())

    def digest() -> bytes:
        return _digest(computation.prim_func().script().encode()).encode()

    return derived(["formula", computation.key], digest, Folder.OPERATORS).decode()


@per_pattern
def _pattern_name(pattern: Pattern) -> str:
    arrays = (np.ascontiguousarray(array, "<i4").data for array in pattern.vectors[:2])
    return f"{pattern.rows}x{pattern.cols}, {pattern.nnz} entries, {_digest(*arrays)}"


def _digest(*parts: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
